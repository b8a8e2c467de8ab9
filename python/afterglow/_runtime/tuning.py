"""Hands a model to the compiler's search for a lower precision, which calls back to run it."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

from afterglow import _core
from afterglow._errors import InputError
from afterglow._reports.explain import Accuracy, Layer
from afterglow._reports.progress import Progress
from afterglow._reports.steps import Step, reports_of

Precision = Literal["float32", "bfloat16", "float16", "int8", "int8_weights", "int4_weights"]
#: From a batch's outputs in the lower precision, and those in float32, to their error.
Metric = Callable[[Any, Any], float]

#: How far below 0 a metric such as 1 - cosine may come by rounding.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class PrecisionChoice:
    """The user's arguments of these names. Making one checks them."""

    precision: str = "float32"
    float_layers: Sequence[str] = ()
    clip: bool = False
    group_size: int = 64
    metric: Metric | None = None

    def __post_init__(self) -> None:
        if self.precision not in (known := list(_core.Precision.__members__)):
            raise ValueError(f"unknown precision {self.precision!r}; expected one of {known}")
        if self.clip and self.precision != "float16":
            raise ValueError('clip is for precision="float16"')
        if type(self.group_size) is not int or self.group_size < 2 or self.group_size % 2:
            raise ValueError(f"group_size must be even and positive, not {self.group_size!r}")
        layers = (self.float_layers,) if isinstance(self.float_layers, str) else self.float_layers
        object.__setattr__(self, "float_layers", tuple(layers))
        if not all(isinstance(name, str) for name in self.float_layers):
            raise TypeError("float_layers takes the names of layers, as in model.named_modules()")
        if self.metric is not None and not callable(self.metric):
            raise TypeError(f"metric must be a function of (actual, exact), not {self.metric!r}")

    def check_tuning(self, calibration: object, max_error: float | None) -> None:
        if self.precision == "float32":
            if calibration is not None or max_error is not None or self.float_layers:
                raise ValueError("calibration, max_error and float_layers need a lower precision=")
            if self.metric is not None:
                raise ValueError("metric needs a lower precision=")
        if max_error is not None and not max_error >= 0:
            raise ValueError(f"max_error must be at least 0, not {max_error}")

    def native(self) -> _core.PrecisionOptions:
        precision = _core.Precision[self.precision]
        return _core.PrecisionOptions(
            precision, bool(self.clip), self.group_size, self.float_layers
        )


@dataclass(frozen=True)
class Batch:
    #: The position of the function that it is for.
    function: int
    leaves: list[Any]
    #: From what the function's code returns to the model's outputs, in their own structure.
    unflatten: Callable[[Any], Any] = tuple


class Candidate(Protocol):
    """The model as one trial has compiled it."""

    @property
    def steps(self) -> Sequence[Step]: ...

    def run(self, batch: Batch) -> list[Any]:
        """The results of its function's code. It changes neither the batch nor any state."""

    def as_array(self, result: Any) -> Any:
        """Dense and real, or None if it is no tensor."""


C = TypeVar("C", bound=Candidate)


@dataclass(frozen=True)
class Found(Generic[C]):
    candidate: C
    trial: _core.Trial
    accuracy: Accuracy
    #: The notes that deserve a warning.
    warnings: tuple[str, ...]


def search(
    compile_trial: Callable[[_core.Trial], C],
    choice: PrecisionChoice,
    calibration: Sequence[Batch],
    examples: Sequence[Batch],
    max_error: float | None,
    winograd: bool,
    progress: Progress,
) -> Found[C]:
    """Errors are measured on the calibration data, or else on the examples."""
    batches = calibration or examples
    found = _core.tune(
        choice.native(),
        lambda trial: _Runner(compile_trial(trial), batches),
        len(batches),
        len(calibration),
        max_error,
        None if choice.metric is None else functools.partial(_measure, choice.metric),
        winograd,
        lambda activity: setattr(progress, "activity", activity),
    )
    layers = tuple(Layer(x.name, x.precision.name, x.error, x.remark) for x in found.layers)
    accuracy = Accuracy(choice.precision, layers, found.error, tuple(found.notes))
    return Found(found.model.candidate, found.trial, accuracy, accuracy.notes[: found.warnings])


def accuracy_fields(accuracy: Accuracy) -> dict[str, Any]:
    """As a saved file has them. The notes are about this CPU, and are left out."""
    layers = [asdict(layer) for layer in accuracy.layers]
    return {"precision": accuracy.precision, "layers": layers, "error": accuracy.error}


def layers_of(steps: Sequence[Step]) -> list[_core.LayerReport]:
    return [layer for report in reports_of(steps) for layer in report.layers]


class _Runner:
    """A candidate as the compiler calls it."""

    def __init__(self, candidate: Candidate, batches: Sequence[Batch]) -> None:
        self.candidate = candidate
        self.layers = layers_of(candidate.steps)
        self._batches = batches
        self._functions = 1 + max((batch.function for batch in batches), default=0)

    def run(self, number: int) -> tuple[dict[int, Any], Callable[[], Any]]:
        """The tensors, by keys that are the same for all batches of a function, and what makes the
        outputs. Those are copies, which a metric may write to."""
        batch = self._batches[number]
        results = self.candidate.run(batch)
        arrays = {
            position * self._functions + batch.function: array
            for position, array in enumerate(map(self.candidate.as_array, results))
            if array is not None
        }
        return arrays, lambda: batch.unflatten(copy.deepcopy(results))


def _measure(metric: Metric, actual: Callable[[], Any], exact: Callable[[], Any]) -> float:
    outputs = actual(), exact()
    try:
        result: object = metric(*outputs)
    except Exception as cause:
        raise InputError(f"metric(actual, exact) raised {type(cause).__name__}: {cause}") from cause
    error = _as_number(result)
    if not error >= -_ROUNDING:
        raise InputError(f"metric must return an error of at least 0, with 0 for none, not {error}")
    return max(error, 0.0)


def _as_number(result: Any) -> float:
    if not isinstance(result, str | bytes | bool):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            return float(result.item() if hasattr(result, "item") else result)
    got = f"shape {tuple(result.shape)}" if hasattr(result, "shape") else type(result).__name__
    raise InputError(f"metric must return one number, got {got}")
