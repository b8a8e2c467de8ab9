"""What a call consists of, as the reports see it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from afterglow import _core
from afterglow._errors import Blocker

#: Compiled code, or an operator that falls back on PyTorch.
Work = _core.Report | Blocker


@dataclass(frozen=True)
class Step:
    work: Work
    #: The steps whose results it uses.
    sources: tuple[int, ...] = ()


@dataclass(frozen=True)
class Timing:
    """Of one step in one call."""

    work: Work
    #: For each kernel, or for the operator.
    seconds: list[float]
    #: None for an operator that falls back.
    details: _core.TimedCall | None = None


def fallbacks_of(steps: Sequence[Step]) -> tuple[Blocker, ...]:
    return tuple(dict.fromkeys(step.work for step in steps if isinstance(step.work, Blocker)))


def reports_of(steps: Sequence[Step]) -> list[_core.Report]:
    return [step.work for step in steps if not isinstance(step.work, Blocker)]
