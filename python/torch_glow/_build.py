"""Builds the bridge to libtorch, the only code that depends on PyTorch's C++ ABI.

As a script it prints the compiler's flags for a folder of sources, which clang-tidy needs. It
therefore imports nothing from this package.
"""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

LIBRARY = "libtorch_glow.so"
EXTENSION = "_glow.so"
#: Holds the `torch_fingerprint` that the library beside it was built for. It is written last.
STAMP = "built_for.txt"

_TORCH = Path(torch.__file__).parent
# conda-forge links this from the environment's lib, and keeps the headers beside that.
_LIBTORCH = (_TORCH / "lib" / "libtorch_cpu.so").resolve()


class BuildError(Exception):
    pass


def torch_fingerprint() -> str:
    """Differs between any two builds of PyTorch, even of one version."""
    build = f"{sys.implementation.cache_tag} {torch.version.git_version} {_LIBTORCH.stat().st_size}"
    return f"{torch.__version__}-{hashlib.sha256(build.encode()).hexdigest()[:12]}"


def is_built(folder: Path) -> bool:
    stamp = folder / STAMP
    return (
        (folder / LIBRARY).exists() and stamp.exists() and stamp.read_text() == torch_fingerprint()
    )


def compile_flags(sources: Path) -> list[str]:
    headers = [
        _TORCH / "include",
        _LIBTORCH.parent.parent / "include",
        sysconfig.get_path("include"),
    ]
    return [
        *("-std=c++20", "-O1", "-fPIC", "-DFMT_HEADER_ONLY"),
        *("-Wall", "-Wno-missing-field-initializers", f"-I{sources}"),
        *(f"-isystem{folder}" for folder in headers),
    ]


def _compiler() -> list[str]:
    for name in (os.environ.get("CXX", ""), "c++", "g++", "clang++"):
        command = shlex.split(name)
        if command and shutil.which(command[0]):
            return ["ccache", *command] if shutil.which("ccache") and len(command) == 1 else command
    raise BuildError("there is no C++ compiler. Install one with: sudo apt-get install g++")


def _run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BuildError(f"this command failed:\n{shlex.join(command)}\n{done.stderr[:8000]}")


def build(sources: Path, core: Path, folder: Path) -> None:
    """Builds the bridge in `sources` against the library `core` into `folder`."""
    compiler = _compiler()
    flags = [*compile_flags(sources), "-w"]
    bridge = sources / "frontend/torchscript"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / STAMP).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:

        def compile_one(source: Path) -> str:
            result = f"{scratch}/{source.stem}.o"
            _run([*compiler, *flags, "-c", str(source), "-o", result])
            return result

        def link(name: str, objects: list[str], libraries: list[str]) -> None:
            search = [
                f"-L{path}" for path in (folder, core.parent, _LIBTORCH.parent, _TORCH / "lib")
            ]
            needed = [*libraries, "-lafterglow_core", "-ltorch_cpu", "-lc10"]
            options = [
                "-shared",
                "-s",
                "-Xlinker",
                f"-rpath=$ORIGIN:{core.parent}",
                f"-Wl,-soname,{name}",
            ]
            _run([*compiler, *options, *objects, *search, *needed, "-o", f"{scratch}/{name}"])
            Path(scratch, name).replace(folder / name)

        # Each compiler takes over a gigabyte for PyTorch's headers.
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 4)) as pool:
            bindings = pool.submit(compile_one, bridge / "python/bindings.cpp")
            objects = list(pool.map(compile_one, sorted(bridge.glob("*.cpp"))))
        link(LIBRARY, objects, ["-Wl,-z,defs"])
        link(EXTENSION, [bindings.result()], ["-ltorch_glow", "-ltorch_python"])
    (folder / STAMP).write_text(torch_fingerprint())


if __name__ == "__main__":
    print(shlex.join(compile_flags(Path(sys.argv[1]))))
