"""How far a result is from its reference. It is in NumPy, since PyTorch may be absent."""

from __future__ import annotations

import math
from typing import Any

import numpy

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float64": 1e-7}
_USUAL_TOLERANCE = 1e-4


def usual_tolerance(value: object) -> float:
    """That of an array's or a tensor's dtype."""
    name = str(getattr(value, "dtype", "")).removeprefix("torch.")
    return _TOLERANCES.get(name, _USUAL_TOLERANCE)


def relative_error(actual: numpy.ndarray[Any, Any], expected: numpy.ndarray[Any, Any]) -> float:
    """As in `RouteResult.error`."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return math.inf
    if expected.dtype.kind not in "fc":
        return 0.0 if numpy.array_equal(actual, expected) else math.inf
    differs = (actual != expected) & ~(numpy.isnan(actual) & numpy.isnan(expected))
    if not differs.any():
        return 0.0
    wide = expected.astype(numpy.promote_types(expected.dtype, "float64"), copy=False)
    with numpy.errstate(all="ignore"):
        scale = numpy.abs(wide[numpy.isfinite(wide)]).max(initial=0)
        error = float(numpy.abs(actual[differs] - wide[differs]).max() / scale)
    return math.inf if math.isnan(error) else error
