"""An .afterglow or .agx file. It needs PyTorch only for tensors of bfloat16, which NumPy lacks."""

from __future__ import annotations

import argparse
import copy
import functools
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import afterglow
from afterglow._cli.comparing import against_float32, against_interpreter, verification
from afterglow._cli.inputs import read_inputs
from afterglow._cli.names import is_named_as_code
from afterglow._cli.tuning import check_tuning, tuning_of
from afterglow._errors import UsageError
from afterglow._inputs.call import Call
from afterglow._inputs.conversion import Array
from afterglow._inputs.made_up import made_up_call
from afterglow._loading import LoadedCode
from afterglow._runtime import trees


def load_file(path: Path, threads: int | None) -> Any:
    """Only a name that says so lets a file bring code."""
    load = afterglow.load_compiled if is_named_as_code(path) else afterglow.load
    return load(path, threads=threads)


class SavedFile:
    def __init__(self, path: Path, options: argparse.Namespace) -> None:
        self._path, self._options = path, options
        self._is_quantized = options.precision != "float32"
        if not options.winograd:
            raise UsageError(
                "an .afterglow or .agx file keeps the options that it was compiled with"
            )
        check_tuning(options)

    @functools.cached_property
    def _loaded(self) -> afterglow.CompiledModel:
        return load_file(self._path, self._options.threads)  # type: ignore[no-any-return]

    @functools.cached_property
    def model(self) -> afterglow.CompiledModel:
        options = self._options
        if not self._is_quantized:
            return self._loaded
        batches = [self._read([path]).kwargs for path in options.calibration]
        return afterglow.quantize(
            self._path, calibration=batches or None, threads=options.threads, **tuning_of(options)
        )

    def call(self) -> Call:
        if self._options.inputs:
            return self._read(self._options.inputs)
        if self._options.command == "run" and self._described.inputs:
            raise UsageError("give the inputs with --inputs")
        return made_up_call(self.model, self._options.sizes, self._arranged)

    def verify(self, call: Call) -> afterglow.Verification:
        """Eager PyTorch is not in the file, so the interpreter is the reference."""
        model, tolerance = self.model, self._options.tolerance
        source: Path | bytes = self._path
        if self._is_quantized:
            model.save(buffer := io.BytesIO())
            source = buffer.getvalue()

        def results(of: afterglow.CompiledModel) -> Any:
            return of(**copy.deepcopy(call.kwargs))  # a call may write to them

        actual, plain = results(model), results(afterglow.load(source, backend="interpreter"))
        if not self._is_quantized:
            return verification(model, [against_interpreter(model, actual, plain, tolerance)])
        exact = results(self._loaded)
        routes = [
            against_float32(model, actual, exact, "the float32 model", tolerance),
            against_interpreter(model, actual, plain, None),
        ]
        return verification(model, routes)

    @property
    def _described(self) -> afterglow.CompiledModel:
        """One with the file's inputs. Calibration needs those before there is a quantized one."""
        return self._loaded if self._options.calibration else self.model

    def _read(self, paths: list[Path]) -> Call:
        return self._arranged(read_inputs(paths, {x.name: x.dtype for x in self._described.inputs}))

    def _arranged(self, arrays: Mapping[str, Array]) -> Call:
        model, tensors = self._described, dict[str, Any](arrays)
        if any(x.dtype == "bfloat16" for x in (*model.inputs, *model.outputs)):
            from afterglow._cli.pytorch_files import as_tensor

            tensors = {x.name: as_tensor(arrays[x.name], x.dtype) for x in model.inputs}
        code, rest = model._function.code, iter(tensors.values())
        assert isinstance(code, LoadedCode)
        arguments = code.description.arguments.items()
        return Call((), {k: trees.unflatten(_plain(tree), rest) for k, tree in arguments}, tensors)


def _plain(tree: trees.Tree) -> trees.Tree:
    """The arrays for complex leaves are complex already, and not the graph's pairs."""
    if trees.is_leaf(tree):
        return trees.TENSOR if tree == trees.COMPLEX else tree
    return tree | {"items": list(map(_plain, tree["items"]))}
