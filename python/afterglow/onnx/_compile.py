"""`afterglow.compile` for an ONNX model."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from afterglow._errors import InputError
from afterglow._loading import check_backend, compile_stored
from afterglow._quantizing import in_precision
from afterglow._runtime.binding import describe, mismatch
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.reading import naming, read_onnx
from afterglow._runtime.threads import check_threads
from afterglow._runtime.tuning import PrecisionChoice

Sizes = Mapping[str, int | Sequence[int]]


@dataclass(frozen=True)
class Request:
    """The arguments of `compile` that have these names."""

    source: Any
    choice: PrecisionChoice = field(default_factory=PrecisionChoice)
    example_inputs: Any = None
    example_kwargs: Mapping[str, Any] | None = None
    calibration: Iterable[Any] | None = None
    max_error: float | None = None
    sizes: Sizes | None = None
    constants: Mapping[str, Any] | None = None
    backend: str = "cpu"
    winograd: bool = True
    tune: bool = False
    threads: int | None = None

    def example(self, names: Sequence[str]) -> dict[str, Any] | None:
        """By the names of the inputs."""
        given, named = self.example_inputs, dict(self.example_kwargs or {})
        if given is None and not named:
            return None
        if isinstance(given, Mapping):
            return {**given, **named}
        values = given if isinstance(given, tuple | list) else [given] * (given is not None)
        if len(values) > len(names):
            raise InputError(f"the model takes {len(names)} inputs {names}, got {len(values)}")
        return dict(zip(names, values, strict=False)) | named


def compile_onnx(request: Request) -> CompiledModel:
    request.choice.check_tuning(request.calibration, request.max_error)
    check_backend(request.backend)
    check_threads(request.threads)
    start = time.perf_counter()
    with naming(request.source):
        proto = read_onnx(request.source)
        constants = {k: _as_array(x) for k, x in (request.constants or {}).items()}
        example = request.example([name for name, _, _ in proto.inputs if name not in constants])
        shapes = {name: _shape_of(name, x) for name, x in (example or {}).items()}
        model = proto.imported(shapes, *_split(request.sizes or {}), constants)
        model.winograd = bool(request.winograd)
        settings = request.backend, request.threads or 0, request.tune, start
        if request.choice.precision == "float32":
            return compile_stored(model, *settings)  # type: ignore[no-any-return]
        return in_precision(
            model, request.choice, request.calibration, example, request.max_error, *settings
        )


def _as_array(value: Any) -> Any:
    import numpy

    return numpy.asarray(value)


def _shape_of(name: str, value: Any) -> list[int]:
    if not hasattr(value, "shape"):
        mismatch(name, "an array", describe(value))
    return list(value.shape)


def _split(sizes: Sizes) -> tuple[dict[str, int], dict[str, list[int]]]:
    """Those of dimensions, and the shapes of inputs."""
    if not isinstance(sizes, Mapping):
        raise TypeError(f'sizes must be a mapping such as {{"batch": 1}}, not {sizes!r}')
    dimensions, shapes = {}, {}
    for name, size in sizes.items():
        if isinstance(size, Integral):
            dimensions[name] = int(size)
        elif isinstance(size, tuple | list) and all(isinstance(x, Integral) for x in size):
            shapes[name] = list(map(int, size))
        else:
            raise TypeError(f"sizes[{name!r}] must be a whole number or a shape, not {size!r}")
    return dimensions, shapes
