""".pt2 and TorchScript files. Opening one can run any code, as with all of PyTorch's."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

import afterglow
from afterglow._cli.inputs import Arguments, UsageError, read_arrays
from afterglow._errors import Error
from afterglow._reports.verification import INTERPRETER, slack_against_interpreter
from afterglow._torch._compat.core import load_script, pytree
from afterglow._torch.arguments import Parameters, TensorLeaf
from afterglow._torch.capture.export import parameters_of
from afterglow._torch.verify.trials import error_of, usual_tolerance


class PyTorchFile:
    def __init__(self, options: argparse.Namespace, *, is_script: bool) -> None:
        self._options = options
        if options.threads:
            torch.set_num_threads(options.threads)
        try:
            self._program: Any = (
                load_script(options.model, "cpu").eval()
                if is_script
                else torch.export.load(options.model)
            )
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise Error(f"PyTorch cannot load {options.model}: {cause}") from error
        self._stored = None if is_script else self._program.example_inputs

    def _read(self, paths: Sequence[Path]) -> Arguments:
        if self._stored is None:
            formals = parameters_of(self._program) or []
            arrays = read_arrays(paths)
            names = [formal.name for formal in formals]
            if len(arrays) <= len(names):
                arrays = read_arrays(paths, names[: len(arrays)])
            return [torch.tensor(array) for array in arrays], {}
        signature = Parameters(self._program, *self._stored)
        names = [leaf.name for leaf in signature.leaves if isinstance(leaf, TensorLeaf)]
        rest = iter(read_arrays(paths, names))
        leaves = signature.flatten(*self._stored)
        return signature.unflatten(
            [torch.tensor(next(rest)) if torch.is_tensor(x) else x for x in leaves]
        )

    def arguments(self) -> Arguments:
        if self._options.inputs:
            return self._read(self._options.inputs)
        if self._stored is None:
            raise UsageError("the file holds no example: give one with --inputs")
        return self._stored  # type: ignore[no-any-return]

    def _tuning(self) -> dict[str, Any]:
        options = self._options
        batches = [self._read([path]) for path in options.calibration]
        return {
            "precision": options.precision,
            "calibration": [(*args, *kwargs.values()) for args, kwargs in batches] or None,
            "float_layers": options.float_layers,
            "max_error": options.max_error,
        }

    @functools.cached_property
    def model(self) -> afterglow.CompiledModel:
        return afterglow.compile(
            self._program,
            *self.arguments(),
            fallback=self._options.command not in ("compile", "bundle"),
            winograd=self._options.winograd,
            **self._tuning(),
        )

    def verify(self) -> afterglow.Verification:
        tolerance = self._options.tolerance
        return afterglow.verify(
            self._program, *self.arguments(), tolerance=tolerance, **self._tuning()
        )


def compare_backends(
    model: afterglow.CompiledModel,
    reference: afterglow.CompiledModel,
    arguments: Arguments,
    tolerance: float | None,
) -> afterglow.Verification:
    def results(function: afterglow.CompiledModel) -> list[Any]:
        _, kwargs = pytree.tree_map(
            lambda x: torch.tensor(x) if hasattr(x, "dtype") else x, arguments
        )
        called = function._function
        return function.state._call(called.code, called.flatten((), kwargs))

    explanation, expected = model.explain(), results(reference)
    error = max(map(error_of, results(model), expected), default=0.0)
    if tolerance is None:
        slack = slack_against_interpreter(explanation.precision, explanation.error)
        tolerance = max([slack, *map(usual_tolerance, expected)])
    route = afterglow.RouteResult(
        "cpu against the interpreter", error, error <= tolerance, tolerance, INTERPRETER
    )
    return afterglow.Verification((route,), layers=explanation.layers, reference=INTERPRETER)
