"""Reads a saved model or an ONNX model, from whatever holds it."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path

from afterglow import _core
from afterglow._errors import FormatError


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """A FormatError gets the file's path."""
    try:
        yield
    except FormatError as error:
        where = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
        raise FormatError(f"{where}{error}") from None


def read_source(source: object) -> _core.Model:
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        with Path(source).open("rb") as file:
            if not _core.is_onnx(file.read(1)):
                return _core.Model.from_file(file.fileno())
    elif not _core.is_onnx(source := _contents_of(source)):
        return _core.Model.from_bytes(source)
    return read_onnx(source).imported({}, {}, {}, {})


def is_onnx_source(source: object) -> bool:
    """As opposed to something that PyTorch can call."""
    is_stored = isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | io.IOBase)
    return is_stored or type(source).__name__ == "ModelProto"


def read_onnx(source: object) -> _core.OnnxModel:
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        return _core.OnnxModel.from_path(Path(source).absolute())
    return _core.OnnxModel.from_bytes(_contents_of(source))


def _contents_of(source: object) -> bytes:
    if isinstance(source, str | os.PathLike):
        source = Path(source).read_bytes()
    elif hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        source = source.read()
    if not isinstance(source, bytes | bytearray | memoryview):
        raise TypeError(f"expected a path, a binary file or bytes, got {type(source).__name__}")
    return bytes(source)
