"""`afterglow.verify` for an ONNX model."""

from __future__ import annotations

import importlib.util
import io
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy

from afterglow._errors import Error, InputError, UnsupportedError, UsageError
from afterglow._loading import load
from afterglow._reports.distance import relative_error, usual_tolerance
from afterglow._reports.verification import TOLERANCES, RouteResult, Verification
from afterglow._runtime.model import CompiledModel
from afterglow.onnx._alias import is_replaced
from afterglow.onnx._compile import Request, compile_onnx
from afterglow.onnx._made_up import made_up_feed

_NAMES = {"onnxruntime": "ONNX Runtime", "onnx": "ONNX's reference"}


def verify_onnx(request: Request, tolerance: float | None, reference: str | None) -> Verification:
    reference = _chosen(reference)
    if hasattr(request.source, "read"):  # it is read twice
        request = replace(request, source=request.source.read())
    model = compile_onnx(request)
    feed = request.example([x.name for x in model.inputs])
    if feed is not None:
        return against_reference(model, request, feed, tolerance, reference)
    try:
        call = made_up_feed(model, {})
    except UsageError as error:
        cause = str(error).partition(": ")[2]
        raise InputError(f"the model refuses made-up inputs, so give an example: {cause}") from None
    report = against_reference(model, request, call.tensors, tolerance, reference)
    shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in call.tensors.items())
    return replace(report, notes=(*report.notes, f"The inputs were made up: {shapes}."))


def against_reference(
    model: CompiledModel,
    request: Request,
    feed: Mapping[str, Any],
    tolerance: float | None,
    reference: str | None = None,
) -> Verification:
    """`model` is what `request` compiles to."""
    reference = _chosen(reference)
    arrays = {name: numpy.asarray(x) for name, x in feed.items()}
    results = {"cpu": model(**arrays)}
    notes = []
    try:
        model.save(buffer := io.BytesIO())
        results["saved and loaded"] = load(buffer.getvalue(), threads=request.threads)(**arrays)
    except (UnsupportedError, InputError) as error:
        notes.append(f"A saved model was not tried: {error}.")
    constants = {name: numpy.asarray(x) for name, x in (request.constants or {}).items()}
    expected = _flat(_results_of(reference, request.source, arrays | constants))

    explanation = model.explain()
    operators = {name for kernel in explanation.kernels for name in kernel.operators}
    if tolerance is None:
        # A sum in another order tips some activations to the next level.
        rounds = any("Quantize" in name or "::Q" in name or "QLinear" in name for name in operators)
        slack = TOLERANCES.get("int8" if rounds else explanation.precision, 0.0)
        tolerance = max([slack, *map(usual_tolerance, expected)])
    if any(name.startswith("Random") for name in operators):
        notes.append("The model draws random numbers, which differ between runtimes.")
    errors = {name: _distance(_flat(x), expected) for name, x in results.items()}
    routes = [
        RouteResult(k, x, x <= tolerance, tolerance, _NAMES[reference]) for k, x in errors.items()
    ]
    return Verification(
        tuple(routes), layers=explanation.layers, reference=_NAMES[reference], notes=tuple(notes)
    )


def _chosen(reference: str | None) -> str:
    if reference not in (None, *_NAMES):
        raise ValueError(f"unknown reference {reference!r}; expected one of {list(_NAMES)}")
    if reference == "onnxruntime" and is_replaced():
        raise Error("onnxruntime has been replaced by Afterglow, so it is no reference")
    usable = (
        x for x in _NAMES if importlib.util.find_spec(x) and not (x != "onnx" and is_replaced())
    )
    if found := reference or next(usable, None):
        return found
    raise ImportError("verifying an ONNX model needs a reference: pip install onnxruntime")


def _results_of(reference: str, source: Any, feed: Mapping[str, Any]) -> Any:
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    source = os.fspath(source) if isinstance(source, str | os.PathLike) else bytes(source)
    run = _onnxruntime(source) if reference == "onnxruntime" else _evaluator(source)
    try:
        return run(feed)
    except Exception as error:
        raise Error(f"{_NAMES[reference]} cannot run the model: {error}") from error


def _onnxruntime(source: str | bytes) -> Callable[[Mapping[str, Any]], Any]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its rewrites approximate, and its 8-bit sums saturate on CPUs without VNNI.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    providers = ["CPUExecutionProvider"]
    return lambda feed: onnxruntime.InferenceSession(source, options, providers).run(None, feed)


def _evaluator(source: str | bytes) -> Callable[[Mapping[str, Any]], Any]:
    import onnx.reference

    model = onnx.load(source) if isinstance(source, str) else onnx.load_from_string(source)
    return lambda feed: onnx.reference.ReferenceEvaluator(model).run(None, dict(feed))


def _flat(results: Any) -> list[Any]:
    if isinstance(results, tuple | list):
        return [array for part in results for array in _flat(part)]
    return [numpy.asarray(results)]


def _distance(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    if len(actual) != len(expected):
        return math.inf
    return max(map(relative_error, map(_widened, actual), map(_widened, expected)), default=0.0)


def _widened(array: Any) -> Any:
    return array.astype("float32") if array.dtype.name == "bfloat16" else array
