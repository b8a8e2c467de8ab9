""".pt2 and TorchScript files. Opening one can run any code, as with all of PyTorch's."""

from __future__ import annotations

import argparse
import copy
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import afterglow
from afterglow._cli.errors import cause_of
from afterglow._cli.inputs import blaming, by_name, read_arrays, read_inputs
from afterglow._cli.tuning import tuning_of
from afterglow._errors import Error, UsageError
from afterglow._inputs.call import Call
from afterglow._inputs.conversion import Array, converted, dtype_of
from afterglow._inputs.made_up import made_up_call
from afterglow._torch._compat.core import load_script, pytree
from afterglow._torch.arguments import Parameters, TensorLeaf
from afterglow._torch.capture.export import parameters_of
from afterglow._torch.capture.guards import traced_arguments


def as_tensor(array: Array, dtype: str) -> torch.Tensor:
    return torch.tensor(array).to(getattr(torch, dtype))


class PyTorchFile:
    def __init__(self, path: Path, options: argparse.Namespace, *, is_script: bool) -> None:
        self._options = options
        if options.threads:
            torch.set_num_threads(options.threads)
        self._program = _load(path, is_script)
        self._stored = None if is_script else _example_of(self._program)

    @functools.cached_property
    def model(self) -> afterglow.CompiledModel:
        if self._options.fixes_shapes and any(x.ranges for x in self._compiled.inputs):
            # Another trace fixes them.
            return self._compile(self._program.module(check_guards=False), self.call())
        return self._compiled

    @functools.cached_property
    def _compiled(self) -> afterglow.CompiledModel:
        return self._compile(self._program, self._example())

    def _compile(self, program: Any, example: Call) -> afterglow.CompiledModel:
        return afterglow.compile(
            program,
            example.args,
            example.kwargs,
            fallback=self._options.command not in ("compile", "bundle"),
            winograd=self._options.winograd,
            **self._tuning(),
        )

    def call(self) -> Call:
        has_values = self._options.inputs or getattr(self._program, "example_inputs", None)
        if has_values and not self._options.sizes:
            return self._example()
        if self._options.command == "run" and self._compiled.inputs:
            raise UsageError("the file holds no example: give one with --inputs")
        return made_up_call(self._compiled, self._options.sizes, self._arranged)

    def verify(self, call: Call) -> afterglow.Verification:
        tolerance = self._options.tolerance
        return afterglow.verify(
            self._program, call.args, call.kwargs, tolerance=tolerance, **self._tuning()
        )

    def _example(self) -> Call:
        """To compile for."""
        if self._options.inputs:
            return self._read(self._options.inputs)
        if self._stored is None:
            raise UsageError("the file holds no example or shapes: give one with --inputs")
        return self._stored

    def _read(self, paths: Sequence[Path]) -> Call:
        if self._stored is None:
            return _call_of_script(self._program, paths)
        dtypes = {name: dtype_of(x) for name, x in self._stored.tensors.items()}
        return self._arranged(read_inputs(paths, dtypes))

    def _arranged(self, arrays: Mapping[str, Array]) -> Call:
        stored = self._stored
        assert stored is not None
        tensors = {k: as_tensor(arrays[k], dtype_of(x)) for k, x in stored.tensors.items()}
        signature, rest = (
            Parameters(self._program, stored.args, stored.kwargs),
            iter(tensors.values()),
        )
        leaves = signature.flatten(stored.args, stored.kwargs)
        args, kwargs = signature.unflatten(
            [next(rest) if torch.is_tensor(x) else x for x in leaves]
        )
        return Call(args, kwargs, tensors)

    def _tuning(self) -> dict[str, Any]:
        options = self._options
        batches = [self._read([path]) for path in options.calibration]
        calibration = [(*x.args, *x.kwargs.values()) for x in batches]
        return tuning_of(options) | {"calibration": calibration or None}


def _load(path: Path, is_script: bool) -> Any:
    """Export logs the real cause with a traceback, and then raises an error that points to that."""
    causes: list[BaseException] = []

    def keep_cause(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            causes.append(record.exc_info[1])
        return False

    logger = logging.getLogger("torch.export")
    logger.addFilter(keep_cause)
    try:
        with path.open("rb") as file:  # given a path, export insists on its suffix
            return load_script(file, "cpu").eval() if is_script else torch.export.load(file)
    except Exception as error:
        cause = cause_of([*causes, error][0])
        raise Error(f"PyTorch {torch.__version__} cannot load {path}: {cause}") from error
    finally:
        logger.removeFilter(keep_cause)


def _example_of(program: torch.export.ExportedProgram) -> Call:
    args, kwargs = program.example_inputs or _stand_ins_for(program)
    signature = Parameters(program, args, kwargs)
    pairs = zip(signature.leaves, signature.flatten(args, kwargs), strict=True)
    return Call(args, kwargs, {leaf.name: x for leaf, x in pairs if isinstance(leaf, TensorLeaf)})


def _stand_ins_for(program: torch.export.ExportedProgram) -> Any:
    """For a program that was saved without its example, which its placeholders still describe."""

    def known(size: Any) -> Any:
        return size.node.hint if isinstance(size, torch.SymInt) else size

    def stand_in(x: Any) -> Any:
        is_tensor = torch.is_tensor(x)
        return torch.ones(list(map(known, x.shape)), dtype=x.dtype) if is_tensor else known(x)

    leaves = list(map(stand_in, traced_arguments(program)))
    return pytree.tree_unflatten(leaves, program.call_spec.in_spec)


def _call_of_script(module: Any, paths: Sequence[Path]) -> Call:
    """TorchScript does not state its dtypes, so the first that it runs on are taken: the files',
    or else the weights' for floats and int64 for integers, or else the weights' for all."""
    found, names = read_arrays(paths), [formal.name for formal in parameters_of(module) or []]
    arrays = by_name(found, names[: len(found)])
    real = next((dtype_of(x) for x in module.parameters() if x.is_floating_point()), "float32")

    def call_with(by_kind: Mapping[str, str]) -> Call:
        dtypes = {k: by_kind.get(x.dtype.kind, x.dtype.name) for k, x in arrays.items()}
        tensors = {k: as_tensor(converted(k, x, dtypes[k]), dtypes[k]) for k, x in arrays.items()}
        return Call(list(tensors.values()), {}, tensors)

    def runs(call: Call) -> bool:
        try:
            with torch.no_grad():  # on copies, since it may write to its buffers and arguments
                copy.deepcopy(module)(*copy.deepcopy(call.args))
        except (RuntimeError, torch.jit.Error):
            return False
        return True

    if all(x.dtype.name == real for x in arrays.values()):
        return call_with({})
    choices = [{}, {"f": real, "i": "int64", "u": "int64"}, dict.fromkeys("fiub", real)]
    with blaming(paths):
        return next(filter(runs, map(call_with, choices)), None) or call_with({})
