"""Reads tensors from .npy and .npz files."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy

from afterglow._errors import InputError

Array = numpy.ndarray[Any, Any]
Arguments = tuple[Sequence[Any], dict[str, Any]]


class UsageError(Exception):
    """The command line asks for something that cannot be meant."""


def read_arrays(paths: Sequence[Path], names: Sequence[str] = ()) -> list[Array]:
    """In the order of the files, unless the keys of .npz files are the model's `names`."""
    found: list[tuple[str | None, Array]] = []
    for path in paths:
        try:
            contents = numpy.load(path, allow_pickle=False)
            if isinstance(contents, numpy.ndarray):
                found.append((None, contents))
            else:
                with contents:
                    found += [(None if k.startswith("arr_") else k, v) for k, v in contents.items()]
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(f"{path} is not a valid .npy or .npz file of numbers") from None
    arrays = [array.astype(array.dtype.newbyteorder("="), copy=False) for _, array in found]
    keys = [key for key, _ in found]
    if names and len(arrays) != len(names):
        raise InputError(f"the model takes {len(names)} tensors {list(names)}, got {len(arrays)}")
    if len(names) <= 1 or not any(keys):
        return arrays
    if set(keys) != set(names):
        raise InputError(f"the model's tensors are called {list(names)}, but the file has {keys}")
    return [arrays[keys.index(name)] for name in names]
