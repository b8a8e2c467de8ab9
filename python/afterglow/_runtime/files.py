"""Writes files so that a failure leaves the old one whole."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from afterglow import _core

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once all of it is on the disk."""
    target = Path(path)
    if target.exists() and not target.is_file():  # a pipe or a device must stay one
        with target.open("wb") as stream:
            yield stream
        return

    target = target.resolve()
    # Not named after the target, whose name may already be as long as the file system allows.
    temporary = target.with_name(f".afterglow.{os.urandom(8).hex()}.part")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_model(model: _core.Model, destination: PathLike | IO[bytes]) -> None:
    if isinstance(destination, str | os.PathLike):
        with replacing(destination) as file:
            model.write(file.write)
    elif isinstance(destination, io.RawIOBase):  # which may take only part of a write
        buffered = io.BufferedWriter(destination)
        try:
            model.write(buffered.write)
        finally:
            buffered.detach()
    elif hasattr(destination, "write"):
        model.write(destination.write)
    else:
        raise TypeError(f"expected a path or a binary file, got {type(destination).__name__}")
