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


def _read_file(path: Path) -> list[tuple[str | None, object]]:
    try:
        contents = numpy.load(path, allow_pickle=False)
        if isinstance(contents, numpy.ndarray):
            return [(None, contents)]
        with contents:
            if not any(member.endswith("/data.pkl") for member in contents.files):
                return [(None if k.startswith("arr_") else k, v) for k, v in contents.items()]
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise _not_numbers(path) from None
    raise InputError(
        f"{path} is from torch.save, and inputs are .npy or .npz files: "
        'write a tensor with numpy.save("x.npy", x.numpy())'
    )


def _checked(path: Path, array: object) -> Array:
    # NumPy gives an archive's other members as bytes.
    if not isinstance(array, numpy.ndarray) or array.dtype.kind not in "biufc":
        raise _not_numbers(path)
    if array.dtype.type in (numpy.longdouble, numpy.clongdouble):
        raise InputError(f"{path} holds {array.dtype}, which no model takes")
    return array


def _not_numbers(path: Path) -> InputError:
    return InputError(f"{path} is not a valid .npy or .npz file of numbers")


def read_arrays(paths: Sequence[Path], names: Sequence[str] = ()) -> list[Array]:
    """In the order of the files, unless the keys of .npz files are the model's `names`."""
    found: list[tuple[str | None, Array]] = []
    for path in paths:
        found += [(key, _checked(path, array)) for key, array in _read_file(path)]
    arrays = [array.astype(array.dtype.newbyteorder("="), copy=False) for _, array in found]
    keys = [key for key, _ in found]
    if names and len(arrays) != len(names):
        raise InputError(f"the model takes {len(names)} tensors {list(names)}, got {len(arrays)}")
    if len(names) <= 1 or not any(keys):
        return arrays
    if set(keys) != set(names):
        raise InputError(f"the model's tensors are called {list(names)}, but the file has {keys}")
    return [arrays[keys.index(name)] for name in names]
