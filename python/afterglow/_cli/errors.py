"""What the commands raise, and how each error is worded."""

from __future__ import annotations

import sys

_MODELS = 'pip install "torch-afterglow[models]"'
#: By the name of a module: what needs it, and how to get it.
_NEEDS = {
    "torch": (
        "PyTorch's files, Hugging Face's models and bfloat16 need PyTorch",
        "pip install torch",
    ),
    "transformers": ("a Hugging Face name or folder needs transformers", _MODELS),
    "huggingface_hub": ("a Hugging Face or timm name needs huggingface_hub", _MODELS),
    "timm": ("this model needs timm", _MODELS),
    "PIL": ("images need Pillow", "pip install pillow"),
    # Not by an extra, which would bring PyTorch into an installation without it.
    **dict.fromkeys(["jinja2", "tokenizers"], ("text needs it", "pip install jinja2 tokenizers")),
    **dict.fromkeys(["soundfile", "soxr"], ("recordings need it", "pip install soundfile soxr")),
    **dict.fromkeys(["rich", "tabulate"], ("tables need it", "pip install rich tabulate")),
}


def cause_of(error: BaseException) -> str:
    """Another library's error, in one line."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def message_for(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.filename is not None and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ImportError):
        message = " ".join(str(error).split())
        need = _NEEDS.get((error.name or "").partition(".")[0])
        return f"{message}; {need[0]}: {need[1]}" if need else message
    return str(error)


def warn(message: object) -> None:
    print(f"afterglow: warning: {message}", file=sys.stderr)
