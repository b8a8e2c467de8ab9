"""Compiles one function of a model: as a whole if possible, and else in stages."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from afterglow import _core
from afterglow._errors import Blocker, Error, InternalError, UnsupportedError
from afterglow._reports.steps import fallbacks_of
from afterglow._runtime.calls import Code
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import FxProgram
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.lower.partition import Partition, partition
from afterglow._torch.lower.whole import Whole, WholeCode, compile_whole


@dataclass(frozen=True)
class Variant:
    """One trace of a function."""

    program: FxProgram
    #: On the sizes for which it holds.
    conditions: Sequence[_core.Condition] = ()
    #: So many of the state's first slots are its last arguments.
    assigned: int = 0
    #: The slots that its last results go to.
    replaced: Sequence[int] = ()
    #: Whether the sizes of the state vary, which only a whole checks.
    grows: bool = False


@dataclass(frozen=True)
class Lowered:
    code: Code
    #: What can be saved. If that is nothing, the blockers say why.
    wholes: list[Whole] = field(default_factory=list)
    blockers: tuple[Blocker, ...] = ()
    #: What its operators ask of the arguments' sizes.
    conditions: Sequence[_core.Condition] = ()
    #: Those of the model's state that the wholes take.
    slots: Sequence[int] = ()

    @property
    def checks_sizes(self) -> bool:
        """Otherwise the caller must, before any stage has written to an argument."""
        return isinstance(self.code, WholeCode)

    def function(self, name: str, description: str) -> _core.Function:
        return _function(name, self.wholes, self.slots, self.code.replaced, description)


def state_of(programs: Sequence[FxProgram]) -> list[torch.Tensor]:
    """The tensors that any of them writes to, which so become state to all."""
    changing = set().union(*(Aliases(program).changing for program in programs))
    if not changing:
        return []
    for program in programs:
        program.changing = changing
    return list({id(x): x for p in programs for x in Aliases(p).state.values()}.values())


def writes_to_shared_state(variants: Sequence[Variant]) -> bool:
    """Whether an assignment leaves two slots in one memory, and a write in place could show that.
    A loaded model gives each its own."""
    is_shared = is_written = False
    for variant in filter(operator.attrgetter("assigned"), variants):
        program, aliases = variant.program, Aliases(variant.program)
        before = program.placeholders[-variant.assigned :]
        results: Any = program.graph.output_node().args[0]
        after = dict(enumerate(before))
        after |= zip(variant.replaced, results[len(results) - len(variant.replaced) :], strict=True)
        roots = list(map(aliases.root_of, after.values()))
        if not aliases.state.keys().isdisjoint(roots):
            return True
        is_shared |= len(set(roots)) < len(roots)
        is_written |= any(map(aliases.is_written, before))
    return is_shared and is_written


def lower(
    variants: Sequence[Variant], state: Sequence[torch.Tensor], options: UserOptions
) -> Lowered:
    """`state` is the model's. Raises UnsupportedError as `partition` does. Only a whole has the
    variants after the first, so that stages refuse their sizes."""
    main, *others = variants
    places = {id(tensor): slot for slot, tensor in enumerate(state)}
    states = (Aliases(v.program).state.values() if state else () for v in variants)
    used = [[places[id(x)] for x in tensors] for tensors in states]
    slots = sorted(set().union(*used))

    def whole_of(variant: Variant, number: int) -> Whole:
        own = [state[slot] for slot in slots]
        return compile_whole(variant.program, own, variant.conditions, options.for_graph(number))

    def in_stages(options: UserOptions) -> Partition:
        parts = partition(main.program, options, used[0])
        parts.plan.slots[:0], parts.plan.replaced[:] = range(main.assigned), main.replaced
        return parts

    try:
        wholes = [whole_of(main, 0)]
    except UnsupportedError as error:
        if main.grows:
            message = "cannot let a buffer change its shape unless all of the model compiles"
            raise UnsupportedError(f"{message}: {error}", error.blockers) from None
        parts = in_stages(options)
        blockers = fallbacks_of(parts.plan.steps) or error.blockers
        return Lowered(parts.plan, [], blockers, parts.conditions)
    taken = [*range(main.assigned), *slots]
    if wholes[0].ignores_strides and not main.grows:  # so it serves only for saving
        parts = in_stages(replace(options, first_graph=options.first_graph + 1))
        return Lowered(parts.plan, wholes, (), parts.conditions, taken)

    for number, variant in enumerate(others, 1):
        with _unless_it_fails():
            whole = whole_of(variant, number)
            if (
                _interface(variant, whole) == _interface(main, wholes[0])
                and not whole.ignores_strides
            ):
                wholes.append(whole)
    code = WholeCode(_function("", wholes, taken, main.replaced, ""), wholes, main.program)
    return Lowered(code, wholes, (), wholes[0].conditions, taken)


def _interface(variant: Variant, whole: Whole) -> object:
    """The C API states one dtype and one rank for each result, whatever the sizes."""
    results = fx_nodes.traced(variant.program.graph.output_node().args[0])
    return whole.leaves, [(x.dtype, x.ndim) for x in results if isinstance(x, torch.Tensor)]


def _function(
    name: str,
    wholes: Sequence[Whole],
    slots: Sequence[int],
    replaced: Sequence[int],
    description: str,
) -> _core.Function:
    variants = [whole.compiled for whole in wholes]
    return _core.Function(name, variants, list(slots), list(replaced), description)


@contextlib.contextmanager
def _unless_it_fails() -> Iterator[None]:
    try:
        yield
    except InternalError:
        raise
    except Error:
        return
