"""Holds a compiled model's results to a reference, by `afterglow.verify`'s measure but in NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy

from afterglow._cli.conversion import Array, as_array, dtype_of
from afterglow._cli.outputs import named_results
from afterglow._reports.verification import (
    INTERPRETER,
    TOLERANCES,
    RouteResult,
    Verification,
    slack_against_interpreter,
)
from afterglow._runtime.model import CompiledModel

_BY_DTYPE = {"float16": 1e-2, "bfloat16": 5e-2, "float64": 1e-7}
_USUAL_TOLERANCE = 1e-4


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
        errors = (_error_of(as_array(actual[k]), as_array(x)) for k, x in expected.items())
        error = max(errors, default=0.0)
    if tolerance is None:
        dtypes = (dtype_of(x) for x in expected.values() if hasattr(x, "dtype"))
        tolerance = max([slack, *(_BY_DTYPE.get(x, _USUAL_TOLERANCE) for x in dtypes)])
    return RouteResult(name, error, error <= tolerance, tolerance, reference)


def _error_of(actual: Array, expected: Array) -> float:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return math.inf
    if expected.dtype.kind not in "fc":
        return 0.0 if numpy.array_equal(actual, expected) else math.inf
    differs = (actual != expected) & ~(numpy.isnan(actual) & numpy.isnan(expected))
    if not differs.any():
        return 0.0
    wide = expected.astype(numpy.promote_types(expected.dtype, "float64"))
    with numpy.errstate(all="ignore"):
        scale = numpy.abs(wide[numpy.isfinite(wide)]).max(initial=0)
        error = float(numpy.abs(actual[differs] - wide[differs]).max() / scale)
    return math.inf if math.isnan(error) else error
