"""Tells what a file is by its contents, since .pt and .bin are used for everything."""

from __future__ import annotations

import codecs
import enum
import re
import zipfile
from pathlib import Path

from afterglow._errors import Error

_BYTES_READ = 4096


class Kind(enum.Enum):
    """Each value completes "The file is"."""

    AFTERGLOW = "an Afterglow model"
    COMPILED = "a compiled Afterglow model"
    EXPORTED = "a program from torch.export.save"
    SCRIPT = "a TorchScript model"
    CHECKPOINT = "from torch.save"
    SAFETENSORS = "a safetensors checkpoint"
    PICKLE = "a pickle"
    ONNX = "an ONNX model"
    GGUF = "a GGUF model"
    TFLITE = "a TensorFlow Lite model"
    NPY = "a NumPy array"
    NPZ = "an archive of NumPy arrays"
    HDF5 = "an HDF5 file"
    MATLAB = "a MATLAB file"
    PARQUET = "a Parquet table"
    ZIP = "a ZIP archive"
    ARCHIVE = "a compressed file or a tar archive"
    DOCUMENT = "a PDF or an office document"
    IMAGE = "an image"
    AUDIO = "a recording"
    CSV = "a CSV table"
    JSON = "JSON text"
    TEXT = "text"
    WIDE_TEXT = "text in UTF-16 or UTF-32"
    #: It can be read only once, so it is not looked into.
    STREAM = "a pipe or a device"
    UNKNOWN = "of an unknown kind, or damaged in its first bytes"


TEXTS = (Kind.TEXT, Kind.CSV, Kind.JSON)
_SIGNATURES = {
    Kind.AFTERGLOW: rb"\x89(AF|A?\Z)",
    Kind.COMPILED: rb"\x89AG",
    Kind.NPY: rb"\x93(NU|N?\Z)",
    Kind.SAFETENSORS: rb".{5}\0\0\0\{",
    Kind.PICKLE: rb"\x80[\x02-\x05]",
    Kind.GGUF: rb"GGUF",
    # The version of its IR, and then the tag of another field.
    Kind.ONNX: rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
    Kind.TFLITE: rb".{4}TFL3",
    Kind.HDF5: rb"\x89HDF",
    Kind.MATLAB: rb"MATLAB \d",
    Kind.PARQUET: rb"PAR1",
    Kind.ARCHIVE: rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|.{257}ustar",
    Kind.DOCUMENT: rb"%PDF-|\xd0\xcf\x11\xe0",
    Kind.IMAGE: rb"\x89PNG|\xff\xd8\xff|GIF8|BM|II\*\0|MM\0\*|RIFF.{4}WEBP|.{4}ftyp(avif|heic)",
    Kind.AUDIO: rb"RIFF.{4}WAVE|fLaC|OggS|ID3|\xff[\xfb\xf3\xf2]",
    Kind.WIDE_TEXT: rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|([\t-~]\0){8}|(\0[\t-~]){8}",
}
_BY_MEMBER = {
    "constants.pkl": Kind.SCRIPT,
    "archive_format": Kind.EXPORTED,
    "serialized_exported_program.json": Kind.EXPORTED,
    "data.pkl": Kind.CHECKPOINT,
    "[Content_Types].xml": Kind.DOCUMENT,
}


def kind_of(path: Path) -> Kind:
    """Raises OSError or Error for a file that is of no use whatever it is meant to be."""
    if path.is_fifo() or path.is_char_device():
        return Kind.STREAM
    with path.open("rb") as file:
        start = file.read(_BYTES_READ)
    if not start:
        raise Error(f"{path} is empty")
    if (text := _as_text(start)) is not None:
        return _kind_of_text(path, text)
    if start.startswith(b"PK"):
        return _kind_of_zip(path)
    found = (kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL))
    return next(found, Kind.UNKNOWN)


def _as_text(start: bytes) -> str | None:
    if re.search(rb"[\0-\x08\x0e-\x19]|\A%PDF-", start):
        return None
    try:
        return codecs.getincrementaldecoder("utf-8-sig")().decode(start).lstrip()
    except UnicodeDecodeError:
        return None


def _kind_of_text(path: Path, text: str) -> Kind:
    if text.startswith("version https://git-lfs"):
        raise Error(f"{path} is a Git LFS pointer, and not the file itself: run `git lfs pull`")
    if re.match(r"(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b", text, re.IGNORECASE):
        raise Error(f"{path} is an HTML page: download the file itself, and not a page about it")
    if path.suffix.lower() in (".csv", ".tsv") or re.search(r"\d([,;\t] ?[-\d.e]+)+\r?\n", text):
        return Kind.CSV
    return Kind.JSON if re.match(r'\{\s*"|\[\s*[-\d"\[{]', text) else Kind.TEXT


def _kind_of_zip(path: Path) -> Kind:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise Error(f"{path} is a truncated or damaged archive") from None
    plain = Kind.NPZ if all(name.endswith(".npy") for name in members) else Kind.ZIP
    return next((kind for member, kind in _BY_MEMBER.items() if member in members), plain)


def wrong_kind(path: Path, kind: Kind, wanted: str, advice: str | None = None) -> Error:
    advice = advice or ("unpack it first" if kind in (Kind.ZIP, Kind.ARCHIVE) else None)
    return Error(f"{path} is {kind.value}, not {wanted}" + (f": {advice}" if advice else ""))
