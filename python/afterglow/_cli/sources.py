"""The kinds of model file, behind one interface."""

from __future__ import annotations

import argparse
import functools
import zipfile
from pathlib import Path
from typing import Any, Protocol

import numpy

import afterglow
from afterglow._cli.inputs import Arguments, Array, UsageError, read_arrays
from afterglow._errors import STATE_DICT_ADVICE, Error
from afterglow._loading import LoadedCode
from afterglow._runtime import trees


class Source(Protocol):
    @property
    def model(self) -> afterglow.CompiledModel: ...

    def arguments(self) -> Arguments:
        """From --inputs, or else the best that the file suggests."""

    def verify(self) -> Any: ...


def open_source(options: argparse.Namespace) -> Source:
    """Goes by the contents, since .pt is used for everything."""
    path: Path = options.model
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"PK"):
        try:
            with zipfile.ZipFile(path) as archive:
                members = {name.rpartition("/")[2] for name in archive.namelist()}
        except zipfile.BadZipFile:
            raise Error(f"{path} is a truncated or damaged archive") from None
        if members & {"constants.pkl", "archive_format", "serialized_exported_program.json"}:
            from afterglow._cli.pytorch_files import PyTorchFile

            return PyTorchFile(options, is_script="constants.pkl" in members)
        if "data.pkl" not in members:
            raise Error(f"{path} is not a .pt2, TorchScript or .afterglow model")
    is_pickle, is_safetensors = start.startswith((b"PK", b"\x80")), start[5:] == b"\0\0\0{"
    if is_pickle or is_safetensors:
        raise Error(f"{path} is a checkpoint and not a model: {STATE_DICT_ADVICE}")
    return SavedFile(options)


class SavedFile:
    """Needs no PyTorch."""

    def __init__(self, options: argparse.Namespace) -> None:
        if (
            options.precision != "float32"
            or options.calibration
            or options.float_layers
            or options.max_error is not None
            or not options.winograd
        ):
            raise UsageError("an .afterglow file keeps the options that it was compiled with")
        self._options = options

    @functools.cached_property
    def model(self) -> afterglow.CompiledModel:
        loaded = afterglow.load(self._options.model, threads=self._options.threads)
        if not isinstance(loaded, afterglow.CompiledModel):
            raise UsageError(f"{self._options.model} is a generator: use `chat` or `transcribe`")
        return loaded

    def arguments(self) -> Arguments:
        code = self.model._function.code
        assert isinstance(code, LoadedCode)
        inputs = self.model.inputs
        if self._options.inputs:
            arrays = read_arrays(self._options.inputs, [x.name for x in inputs])
        elif self._options.command == "run" and inputs:
            raise UsageError("give the inputs with --inputs")
        else:
            arrays = [_made_up(x.name, x.dtype, *x.shape) for x in inputs]
        rest = iter(arrays)
        return (), {
            k: trees.unflatten(tree, rest) for k, tree in code.description.arguments.items()
        }

    def verify(self) -> Any:
        """Eager PyTorch is not in the file, so the interpreter is the reference."""
        from afterglow._cli.pytorch_files import compare_backends

        reference = afterglow.load(self._options.model, backend="interpreter")
        return compare_backends(self.model, reference, self.arguments(), self._options.tolerance)


def _made_up(name: str, dtype: str, *shape: int | str) -> Array:
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) < len(shape) or dtype == "bfloat16":
        raise UsageError(f"no input can be made up for '{name}': give the inputs with --inputs")
    if dtype.startswith("float"):
        return numpy.asarray(numpy.random.default_rng(0).standard_normal(sizes), dtype)
    return numpy.ones(sizes, dtype)
