"""Calls one function of a module, whether that was compiled here or loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from afterglow import _core
from afterglow._reports.steps import Step, Timing


class Code(Protocol):
    """What a function runs."""

    steps: list[Step]
    #: The slots of the model's state that it uses, and those of them that it gives new tensors.
    slots: list[int]
    replaced: list[int]

    def run(
        self,
        arguments: Sequence[Any],
        state: _core.State | None = None,
        timings: list[Timing] | None = None,
    ) -> list[Any]:
        """Without a `state`, the arguments end in its tensors and the results in their
        replacements. It adds to `timings`, if given."""


@dataclass(frozen=True)
class ArrayKind:
    """PyTorch's tensors or NumPy's arrays."""

    is_numpy: bool
    #: By the dtype's number. Each takes a shape and strides.
    allocators: Sequence[Callable[..., Any]]
    #: Is told of the arguments that a call has written to.
    count_writes: Callable[[list[Any]], None]


class ModuleCode:
    def __init__(
        self,
        function: _core.Function,
        kind: ArrayKind,
        threads: int = 0,
        unwanted: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """`unwanted` lists, for each variant, the results that are left as None."""
        variants = function.variants
        unwanted = unwanted or [[] for _ in variants]
        self._caller = _core.Caller(function, kind.is_numpy, kind.allocators, unwanted, threads)
        self._written = [i for i in range(len(function.inputs)) if function.may_write_to(i)]
        self._count_writes = kind.count_writes
        self.steps = [Step(variants[0].report)]
        self.slots, self.replaced = function.state, function.replaced

    def run(
        self,
        arguments: Sequence[Any],
        state: _core.State | None = None,
        timings: list[Timing] | None = None,
    ) -> list[Any]:
        """As for `Code`. With several variants, the results end in the number of that which ran."""
        if timings is not None:
            results, timed = self._caller.time(state, *arguments)
            timings.append(Timing(timed.report, timed.seconds, timed))
        elif state is None:
            results = self._caller.run(*arguments)
        else:
            results = self._caller.run_on(state, *arguments)
        if self._written:
            self._count_writes([arguments[i] for i in self._written if i < len(arguments)])
        return results
