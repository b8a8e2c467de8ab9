"""Holds a compiled model's results to a reference, by `afterglow.verify`'s measure."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from afterglow._cli.outputs import named_results
from afterglow._inputs.conversion import as_array
from afterglow._reports.distance import relative_error, usual_tolerance
from afterglow._reports.verification import (
    INTERPRETER,
    TOLERANCES,
    RouteResult,
    Verification,
    slack_against_interpreter,
)
from afterglow._runtime.model import CompiledModel


def against_float32(
    model: CompiledModel, actual: Any, expected: Any, reference: str, tolerance: float | None
) -> RouteResult:
    slack = TOLERANCES.get(model.explain().precision, 0.0)
    return _route("cpu", actual, expected, reference, tolerance, slack)


def against_interpreter(
    model: CompiledModel, actual: Any, expected: Any, tolerance: float | None
) -> RouteResult:
    explanation = model.explain()
    slack = slack_against_interpreter(explanation.precision, explanation.error)
    return _route("cpu against the interpreter", actual, expected, INTERPRETER, tolerance, slack)


def verification(model: CompiledModel, routes: Sequence[RouteResult]) -> Verification:
    return Verification(tuple(routes), layers=model.explain().layers, reference=routes[0].reference)


def _route(
    name: str, actual: Any, expected: Any, reference: str, tolerance: float | None, slack: float
) -> RouteResult:
    actual, expected = named_results(actual), named_results(expected)
    error = math.inf
    if actual.keys() == expected.keys():
        errors = (relative_error(as_array(actual[k]), as_array(x)) for k, x in expected.items())
        error = max(errors, default=0.0)
    if tolerance is None:
        tensors = (x for x in expected.values() if hasattr(x, "dtype"))
        tolerance = max([slack, *map(usual_tolerance, tensors)])
    return RouteResult(name, error, error <= tolerance, tolerance, reference)
