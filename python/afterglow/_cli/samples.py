"""Reads the texts and images that a model is calibrated on."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from afterglow._cli.errors import cause_of
from afterglow._cli.kinds import TEXTS, Kind, kind_of, wrong_kind
from afterglow._errors import Error


def read_text(path: Path) -> str:
    if (kind := kind_of(path)) not in (*TEXTS, Kind.STREAM, Kind.UNKNOWN):
        raise wrong_kind(path, kind, "text in UTF-8")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise Error(f"{path} is not text in UTF-8: {error.reason} in line {line}") from None
    if "\0" in text:
        raise Error(f"{path} is not text in UTF-8: it holds zero bytes")
    if not text.strip():
        raise Error(f"{path} is empty but for white space")
    return text


def read_lines(path: Path) -> list[str]:
    """Without the blank ones."""
    return [text for line in read_text(path).split("\n") if (text := line.strip())]


def read_image(path: Path) -> Any:
    """In RGB, and turned as its camera says."""
    from PIL import Image, ImageOps

    kind = kind_of(path)
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        if kind is not Kind.IMAGE:
            raise wrong_kind(path, kind, "an image") from None
        cause = cause_of(error)
        raise Error(f"{path} is a truncated, damaged or unsupported image: {cause}") from None
