"""Hands a model to the compiler's search for a lower precision, which calls back to run it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from afterglow import _core
from afterglow._reports.explain import Accuracy, Layer
from afterglow._reports.progress import Progress
from afterglow._reports.steps import Step, reports_of
from afterglow._torch.lower.lowering import Lowered
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.tensors import as_real


@dataclass(frozen=True)
class Batch:
    #: The position of the function that it is for.
    function: int
    leaves: list[Any]
    #: From what the function's code returns to the model's outputs, in their own structure.
    unflatten: Callable[[Sequence[Any]], Any] = tuple


@dataclass(frozen=True)
class Tuned:
    functions: list[Lowered]
    #: With which they were compiled.
    options: UserOptions
    accuracy: Accuracy
    #: The notes that deserve a warning.
    warnings: tuple[str, ...] = ()


def tune(
    lower_all: Callable[[UserOptions], list[Lowered]],
    state: Sequence[torch.Tensor],
    options: UserOptions,
    calibration: Sequence[Batch],
    examples: Sequence[Batch],
    max_error: float | None,
    progress: Progress,
) -> Tuned:
    """Errors are measured on the calibration data, or else on the examples."""
    if options.precision == "float32":
        return Tuned(lower_all(options), options, Accuracy())
    batches = calibration or examples

    def compile_trial(trial: _core.Trial) -> _Candidate:
        probing = {"backend": "cpu", "can_be_saved": False} if trial.measures else {}
        return _Candidate(lower_all(replace(options, trial=trial, **probing)), state, batches)  # type: ignore[arg-type]

    found = _core.tune(
        options.for_tuning(),
        compile_trial,
        len(batches),
        len(calibration),
        max_error,
        bool(options.winograd),
        lambda activity: setattr(progress, "activity", activity),
    )
    layers = tuple(Layer(x.name, x.precision.name, x.error, x.remark) for x in found.layers)
    accuracy = Accuracy(options.precision, layers, found.error, tuple(found.notes))
    tuned = replace(options, trial=found.trial)
    return Tuned(found.model.functions, tuned, accuracy, accuracy.notes[: found.warnings])


def layers_of(steps: Sequence[Step]) -> list[_core.LayerReport]:
    return [layer for report in reports_of(steps) for layer in report.layers]


class _Candidate:
    def __init__(
        self, functions: list[Lowered], state: Sequence[torch.Tensor], batches: Sequence[Batch]
    ) -> None:
        self.functions = functions
        self._state = state
        self._batches = batches
        self.layers = [layer for lowered in functions for layer in layers_of(lowered.code.steps)]

    def run(self, number: int) -> dict[int, torch.Tensor]:
        """On copies. A result's key is the same for all batches of its function."""
        batch = self._batches[number]
        code = self.functions[batch.function].code
        given = [*batch.leaves, *(self._state[slot] for slot in code.slots)]
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            copies = copy.deepcopy([x.detach() if torch.is_tensor(x) else x for x in given])
            results = code.run(copies)
        return {
            position * len(self.functions) + batch.function: as_real(
                result.to_dense().resolve_neg()
            )
            for position, result in enumerate(results)
            if isinstance(result, torch.Tensor)
        }
