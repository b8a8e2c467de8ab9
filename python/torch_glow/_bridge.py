"""Finds the bridge that fits this PyTorch, building it if there is none, and loads it."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from afterglow import _core
from torch_glow import _build

_CORE = Path(_core.__file__).with_name("libafterglow_core.so")
# Not this file's folder: in an editable install, that is the checkout.
_SOURCES = _CORE.parent.parent / "torch_glow/src"


def _cache_folder() -> Path:
    """One for each pair of an installation of Afterglow and a build of PyTorch."""
    key = hashlib.sha256(os.fsencode(f"{_CORE} {_core.build_id()}")).hexdigest()[:12]
    root = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not root.is_absolute():  # the XDG specification says to ignore it
        root = Path(os.path.expanduser("~/.cache"))  # noqa: PTH111
    folder = root / "afterglow" / f"bridge-{_build.torch_fingerprint()}-{key}"
    try:
        if folder.is_absolute():  # it is not for a user without a home
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _build.is_built(folder) or os.access(folder, os.W_OK):
                return folder
    except OSError:
        pass
    return Path(tempfile.mkdtemp(prefix="afterglow-bridge-"))


def _find_or_build() -> Path:
    folder = _cache_folder()
    if _build.is_built(folder):
        return folder
    with FileLock(folder / "lock"):
        if not _build.is_built(folder):
            print(
                f"torch_glow: building its bridge for PyTorch {torch.__version__} in {folder}. "
                "This takes a minute or two, once.",
                file=sys.stderr,
            )
            _build.build(_SOURCES, _CORE, folder)
    return folder


def _load() -> tuple[Path, Any]:
    try:
        library = _find_or_build() / _build.LIBRARY
    except _build.BuildError as error:
        retry = shlex.join([sys.executable, "-c", "import torch_glow"])
        raise ImportError(
            f"torch_glow's bridge must be built for PyTorch {torch.__version__}, but {error}\n"
            f"Then build it with: {retry}\n`import afterglow` works without it."
        ) from None
    torch.ops.load_library(library)
    name = "torch_glow._glow"
    spec = importlib.util.spec_from_file_location(name, library.with_name(_build.EXTENSION))
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return library, module


#: `native` is the module that src/frontend/torchscript/python defines.
_LIBRARY, native = _load()


def library_path() -> Path:
    """The library that a C++ program links in order to load lowered modules."""
    return _LIBRARY
