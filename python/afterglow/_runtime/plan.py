"""What a call runs: compiled stages, and PyTorch's operators between them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

from afterglow import _core
from afterglow._errors import Blocker


class Code(Protocol):
    """Something that the compiler has made."""

    @property
    def report(self) -> _core.Report: ...

    def time(self, *arguments: Any) -> tuple[list[Any], list[float], list[int]]:
        """The results, and each kernel's seconds and multiply-adds."""


@dataclass(frozen=True)
class Step:
    """A compiled stage, or an operator that falls back on PyTorch."""

    work: Code | Blocker
    #: The steps whose results it uses.
    sources: tuple[int, ...]


@dataclass(frozen=True)
class Timing:
    """Of one step in one call."""

    start: float
    #: For each kernel, or for the operator.
    seconds: list[float]
    multiply_adds: list[int]


class Plan:
    """Its code is a straight Python function, which finds steps and constants in a namespace."""

    def __init__(
        self, code: Callable[..., list[Any]], held: dict[str, Any], steps: list[Step]
    ) -> None:
        self._code = code
        self._held = held
        self.steps = steps
        #: Takes the program's arguments, and returns its results.
        self.run: Callable[..., list[Any]] = code.__get__(SimpleNamespace(**held))

    @property
    def fallbacks(self) -> tuple[Blocker, ...]:
        return tuple(dict.fromkeys(s.work for s in self.steps if isinstance(s.work, Blocker)))

    @property
    def reports(self) -> list[_core.Report]:
        return [step.work.report for step in self.steps if not isinstance(step.work, Blocker)]

    def with_state(self, state: Sequence[Any]) -> Plan:
        """Takes the model's tensors that it writes to, in the program's order. Everything else that
        a plan holds is never changed, and is shared."""
        held = self._held | {f"state{i}": tensor for i, tensor in enumerate(state)}
        return Plan(self._code, held, self.steps)

    def time(self, *arguments: Any) -> list[Timing]:
        """Makes one call."""
        timings = []

        def timed(step: Step, plain: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                start = time.perf_counter()
                if isinstance(step.work, Blocker):
                    result = plain(*args, **kwargs)
                    timings.append(Timing(start, [time.perf_counter() - start], [0]))
                else:
                    result, seconds, multiply_adds = step.work.time(*args)
                    timings.append(Timing(start, seconds, multiply_adds))
                return result

            return call

        steps = {f"step{i}": timed(s, self._held[f"step{i}"]) for i, s in enumerate(self.steps)}
        self._code(SimpleNamespace(**self._held | steps), *arguments)
        return timings
