"""What a call runs if PyTorch has a part in it: compiled stages, and operators between them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from afterglow import _core
from afterglow._errors import Blocker
from afterglow._reports.steps import Step, Timing


class Plan:
    """Its code is a straight Python function, which finds steps and constants in a namespace."""

    def __init__(
        self,
        code: Callable[..., list[Any]],
        held: dict[str, Any],
        steps: list[Step],
        slots: Sequence[int],
    ) -> None:
        self._code = code
        self._held = held
        self.steps = steps
        self.slots = list(slots)
        self.replaced: list[int] = []
        #: Takes the program's arguments and then its state, and returns its results.
        self.call: Callable[..., list[Any]] = code.__get__(SimpleNamespace(**held))

    def run(
        self,
        arguments: Sequence[Any],
        state: _core.State | None = None,
        timings: list[Timing] | None = None,
    ) -> list[Any]:
        if timings is None:
            return self.call(*arguments)

        def timed(step: Step, plain: Any) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                start = time.perf_counter()
                if isinstance(step.work, Blocker):
                    result = plain(*args, **kwargs)
                    timings.append(Timing(step.work, [time.perf_counter() - start]))
                else:
                    result, details = plain.__self__.time(None, *args)
                    timings.append(Timing(step.work, details.seconds, details))
                return result

            return call

        steps = {f"step{i}": timed(s, self._held[f"step{i}"]) for i, s in enumerate(self.steps)}
        return self._code(SimpleNamespace(**self._held | steps), *arguments)
