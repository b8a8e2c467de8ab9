"""Searches for a lower precision of a model that comes from PyTorch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from afterglow import _core
from afterglow._reports.explain import Accuracy
from afterglow._reports.progress import Progress
from afterglow._runtime.tuning import Batch, search
from afterglow._torch.lower.lowering import Lowered
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.tensors import as_real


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

    # A pool would keep the weights of the trials that are given up, and their plans need no timing.
    finishes_later = (options.pool is not None or options.tune) and max_error is not None

    def compile_trial(trial: _core.Trial) -> _Candidate:
        own = replace(options, trial=trial)
        if finishes_later or trial.measures:
            own = replace(own, pool=None, tune=False)
        if trial.measures:
            own = replace(own, backend="cpu", can_be_saved=False)
        return _Candidate(lower_all(own), state)

    winograd = bool(options.winograd)
    found = search(
        compile_trial, options.choice, calibration, examples, max_error, winograd, progress
    )
    tuned = replace(options, trial=found.trial)
    functions = lower_all(tuned) if finishes_later else found.candidate.functions
    return Tuned(functions, tuned, found.accuracy, found.warnings)


class _Candidate:
    def __init__(self, functions: list[Lowered], state: Sequence[torch.Tensor]) -> None:
        self.functions = functions
        self.steps = [step for lowered in functions for step in lowered.code.steps]
        self._state = state

    def run(self, batch: Batch) -> list[Any]:
        code = self.functions[batch.function].code
        given = [*batch.leaves, *(self._state[slot] for slot in code.slots)]
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            copies = copy.deepcopy([x.detach() if torch.is_tensor(x) else x for x in given])
            results = code.run(copies)
        return list(results[: len(results) - len(code.replaced)])

    def as_array(self, result: Any) -> torch.Tensor | None:
        return as_real(result.to_dense().resolve_neg()) if torch.is_tensor(result) else None
