"""Tells a model's name from a file's, without asking the hub or importing its libraries."""

from __future__ import annotations

import contextlib
import difflib
import re
from pathlib import Path

TIMM_PREFIX = "hf-hub:"
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
#: Names have dots too, as in resnet18.a1_in1k and whisper-tiny.en.
_FILE_SUFFIX = re.compile(
    r"\.(pt\w?|ts|jit|bin|ckpt|pkl|onnx|safetensors|gguf|tflite|h5|np[yz]|zip|tar|gz|json|txt|csv"
    r"|png|jpe?g|agx)"
)


def is_name(model: str) -> bool:
    """Or a folder, which stands for one."""
    path, suffix = Path(model), Path(model).suffix.lower()
    if path.exists() or path.is_symlink():
        return path.is_dir()
    is_like_file = _FILE_SUFFIX.fullmatch(suffix) or _closest(suffix, [".afterglow"])
    return model.startswith(TIMM_PREFIX) or bool(_NAME.fullmatch(model) and not is_like_file)


def is_named_as_code(path: Path) -> bool:
    return path.suffix.lower() == ".agx"


def default_output(model: str, suffix: str = ".afterglow") -> Path:
    """Beside a file, and for a name or a folder here."""
    if not is_name(model):
        return Path(model).with_suffix(suffix)
    path = Path(model).resolve() if Path(model).is_dir() else Path(model.removeprefix(TIMM_PREFIX))
    return Path(path.name + suffix)


def suggestion(missing: str) -> str:
    """The end of a message, if a file has a name like that."""
    path = Path(missing)
    with contextlib.suppress(OSError):
        near = [x.name for x in path.parent.iterdir()]
        same_stem = (x for x in sorted(near) if Path(x).stem == path.name)
        if name := _closest(path.name, near) or next(same_stem, None):
            return f"; did you mean {path.parent / name}?" if name != path.name else ""
    return ""


def _closest(word: str, words: list[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, words, 1, 0.8)), None)
