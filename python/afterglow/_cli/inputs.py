"""Reads tensors from .npy and .npz files."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy

from afterglow._cli.errors import cause_of
from afterglow._cli.kinds import Kind, kind_of, wrong_kind
from afterglow._errors import InputError
from afterglow._inputs.conversion import Array, converted

#: Each with its name, if it has one.
Found = list[tuple[str | None, Array]]

_WANTED = "a valid .npy or .npz file"
_RESAVE = "load it in Python, and write its tensors with numpy.savez"
_ADVICE = {
    Kind.CHECKPOINT: 'write a tensor with numpy.save("x.npy", x.numpy())',
    Kind.CSV: 'write it with numpy.save("x.npy", numpy.loadtxt(..., "float32", delimiter=","))',
    Kind.TEXT: 'for a text model, write numpy.savez("x.npz", **tokenizer([text]))',
    Kind.IMAGE: "preprocess it as the model needs, and write the result with numpy.save",
    Kind.AUDIO: "write its samples or features with numpy.save",
    Kind.STREAM: "write it to a file first",
    **dict.fromkeys(
        [Kind.PICKLE, Kind.SAFETENSORS, Kind.HDF5, Kind.MATLAB, Kind.PARQUET, Kind.JSON], _RESAVE
    ),
}
#: NumPy raises ValueError for them all, so its words have to tell them apart. It takes a file that
#: ends within its first bytes for a pickle.
_FAULTS = {
    "Object arrays": "holds an object array, which is a pickle: save arrays of numbers, with rows "
    "of one length, and a mapping as numpy.savez(file, **mapping)",
    "format version": "is in a newer format than this NumPy reads, or damaged",
    "EOF:|read all data|reshape|pickled": "is truncated",
}


def read_arrays(paths: Sequence[Path]) -> Found:
    return [(key, _checked(path, array)) for path in paths for key, array in _read_file(path)]


def by_name(found: Found, names: Sequence[str]) -> dict[str, Array]:
    """In the order of the files, unless the keys of .npz files are the model's `names`."""
    keys, arrays = [key for key, _ in found], [array for _, array in found]
    if len(arrays) != len(names):
        got = f"{len(arrays)} {keys}" if any(keys) else len(arrays)
        raise InputError(f"the model takes {len(names)} tensors {list(names)}, got {got}")
    if len(names) <= 1 or not any(keys):
        return dict(zip(names, arrays, strict=True))
    if set(keys) != set(names):
        raise InputError(f"the model's tensors are called {list(names)}, but the file has {keys}")
    return {name: arrays[keys.index(name)] for name in names}


def read_inputs(paths: Sequence[Path], dtypes: Mapping[str, str]) -> dict[str, Array]:
    """One call's, for a model whose tensors have these names and dtypes."""
    found = read_arrays(paths)
    with blaming(paths):
        return {k: converted(k, x, dtypes[k]) for k, x in by_name(found, list(dtypes)).items()}


@contextlib.contextmanager
def blaming(paths: Sequence[Path]) -> Iterator[None]:
    """An InputError gets the files' paths."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{', '.join(map(str, paths))}: {error}") from None


def _read_file(path: Path) -> Found:
    if (kind := kind_of(path)) not in (Kind.NPY, Kind.NPZ):
        raise wrong_kind(path, kind, _WANTED, _ADVICE.get(kind))
    try:
        contents = numpy.load(path, allow_pickle=False)
        if isinstance(contents, numpy.ndarray):
            return [(None, contents)]
        with contents:
            return [(None if k.startswith("arr_") else k, v) for k, v in contents.items()]
    except MemoryError as error:
        raise InputError(f"{path} is damaged, or too large: {cause_of(error)}") from None
    except Exception as error:  # noqa: BLE001 - those of zipfile, zlib and Python's parser too
        cause = cause_of(error)
        known = (fault for words, fault in _FAULTS.items() if re.search(words, cause))
        raise InputError(f"{path} {next(known, f'is truncated or damaged: {cause}')}") from None


def _checked(path: Path, array: object) -> Array:
    if not isinstance(array, numpy.ndarray):  # NumPy gives a member that is no array as bytes
        raise InputError(f"{path} is damaged: one of its members is no array")
    if array.dtype.kind not in "biufc":
        held = {"U": "strings", "S": "strings", "V": "records or raw bytes"}.get(
            array.dtype.kind, array.dtype
        )
        raise InputError(f"{path} holds {held}, so it is not {_WANTED} of numbers")
    return array.astype(array.dtype.newbyteorder("="), copy=False)
