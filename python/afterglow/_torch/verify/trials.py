"""Runs of one program that start from the same state, and their comparison."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from afterglow._reports.distance import relative_error, usual_tolerance
from afterglow._torch._compat.core import pytree
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import FxProgram
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.lower.partition import partition


@dataclass(frozen=True)
class Route:
    options: UserOptions
    spreads_inputs: bool = False

    def copy_input(self, value: Any) -> Any:
        return spread(value) if self.spreads_inputs else _copy(value)


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def spread(value: Any) -> Any:
    """A copy with a gap after each element."""
    if not isinstance(value, torch.Tensor):
        return value
    strides = [2 * stride for stride in torch.empty_like(value).stride()]
    return value.new_empty_strided(value.shape, strides).copy_(value.detach())


def error_of(actual: Any, expected: Any) -> float:
    if not isinstance(expected, torch.Tensor) or not isinstance(actual, torch.Tensor):
        return 0.0 if repr(actual) == repr(expected) else math.inf
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return math.inf
    actual, expected = actual.to_dense(), expected.to_dense()
    if not (expected.is_floating_point() or expected.is_complex()):
        return 0.0 if torch.equal(actual, expected) else math.inf
    wide = torch.complex128 if expected.is_complex() else torch.float64  # NumPy lacks bfloat16
    return relative_error(*(x.detach().to(wide).numpy(force=True) for x in (actual, expected)))


class Trials:
    def __init__(
        self,
        program: FxProgram,
        arguments: Sequence[Any],
        tolerance: float | None,
        slack: float = 0,
    ) -> None:
        """Without a tolerance, each result has its dtype's, or `slack` if that is more."""
        self._slack = slack
        self._arguments = arguments
        self._tolerance = tolerance
        self._state = list(Aliases(program).state.values())

    def for_other(self, program: FxProgram, arguments: Sequence[Any]) -> Trials:
        return Trials(program, arguments, self._tolerance, self._slack)

    def run(self, function: Callable[..., Any], copy: Callable[[Any], Any] = _copy) -> list[Any]:
        """The results, and then the arguments and the model's state as the call leaves them."""
        arguments = [copy(value) for value in self._arguments]
        with self._undone():
            results = function(*arguments)
            return [_copy(x) for x in pytree.tree_leaves([results, arguments, self._state])]

    def without_state(self, outcome: list[Any]) -> list[Any]:
        """Of what `run` has returned."""
        return outcome[: len(outcome) - len(self._state)]

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        before = [_copy(tensor) for tensor in self._state]
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            try:
                yield
            finally:
                for tensor, value in zip(self._state, before, strict=True):
                    tensor.copy_(value)

    def run_program(self, program: FxProgram, route: Route | None) -> list[Any]:
        """Without a route, in PyTorch."""
        if route is None:
            with torch.autocast("cpu", enabled=False):  # the program has its conversions
                return self.run(program.as_module())
        plan, state = partition(program, route.options).plan, Aliases(program).state.values()
        return self.run(lambda *arguments: plan.call(*arguments, *state), route.copy_input)

    def tolerance_for(self, value: Any) -> float:
        if self._tolerance is not None:
            return self._tolerance
        return max(usual_tolerance(value), self._slack)

    def largest_tolerance(self, values: Sequence[Any]) -> float:
        return max(map(self.tolerance_for, values), default=0.0)

    def compare(self, actual: Sequence[Any], expected: Sequence[Any]) -> tuple[float, bool]:
        """The largest error, and whether all are small enough."""
        if len(actual) != len(expected):
            return math.inf, False
        errors = list(map(error_of, actual, expected))
        allowed = map(self.tolerance_for, expected)
        return max(errors, default=0.0), all(
            e <= most for e, most in zip(errors, allowed, strict=True)
        )
