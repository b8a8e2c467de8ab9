"""Captures a model, and works out the sizes for which the capture holds.

Models often branch on a size of 0 or 1 only to save work: one token needs no causal mask. So the
model is traced again along such a branch, and those sizes stay allowed if both traces provably
compute the same there. Otherwise the other trace is a variant, which calls pick by their sizes.
So is the other side of a branch on a growing buffer's size, which every long sequence will reach.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy
from torch.export import ExportedProgram

from afterglow._core import Condition
from afterglow._errors import Error
from afterglow._torch.capture.allowed_sizes import Constraints, claims_of, constrain
from afterglow._torch.capture.examples import Arguments, Dims, FixedSizes
from afterglow._torch.capture.export import Capturer, is_plain, made_plain
from afterglow._torch.capture.guards import traced_arguments
from afterglow._torch.ir.assumptions import Assumptions, watching_model
from afterglow._torch.ir.shape_reads import copy_marks
from afterglow._torch.ir.sizes import environment_of, expression_of, is_true_at, sizes_in
from afterglow._torch.ir.symbols import Symbols, all_of, any_of
from afterglow._torch.lower.equivalence import are_identical, conditions_for_equality

#: Each takes as long as the first.
_MOST_EXTRA_TRACES = 8
#: How many sizes may be 0 or 1 at once, on a branch that is tried.
_MOST_SMALL_SIZES = 3
#: A growing buffer is followed through the powers of two below this.
_LARGEST_POWER_TRIED = 24

_Point = Mapping[sympy.Symbol, int]


@dataclass(frozen=True)
class Captured:
    program: ExportedProgram
    constraints: Constraints


def trace(
    model: object,
    arguments: Arguments,
    dynamic_shapes: Any,
    names: Sequence[str],
    fallback: bool,
    state_count: int,
) -> list[Captured]:
    """The example's trace, and then the variants. `names` are those of the arguments' leaves, of
    which the last `state_count` are state. An exported program is its own specification, so it
    holds wherever its guards do."""
    if isinstance(model, ExportedProgram):
        return [Captured(model, _constrain_exported(model, names, fallback))]
    capturer = Capturer(model, arguments, dynamic_shapes)
    if not capturer.dynamic_shapes:
        program = capturer.run()
        return [Captured(program, _constrain_exported(program, names, fallback))]

    retrace = functools.partial(_Trace.of, capturer, names)
    main = retrace({})
    constraints = constrain(main.program, names, main.claims, fallback)
    constraints.symbols.layouts = main.layouts
    search = _Search(main, retrace, constraints)
    others = search.run()
    search.follow_growth(len(names) - state_count)
    results = main.program.call_spec.out_spec
    variants = [
        v.alone(names, fallback) for v in search.variants if v.program.call_spec.out_spec == results
    ]
    if not others:
        return [main.alone(names, fallback), *variants]
    here = all_of(constraints.symbols.conditions(main.branches))
    constraints.conditions.append(any_of([here, *others]))
    return [Captured(main.program, constraints), *variants]


def _constrain_exported(
    program: ExportedProgram, names: Sequence[str], fallback: bool
) -> Constraints:
    is_fixed = environment_of(traced_arguments(program)) is None
    return constrain(program, names, [] if is_fixed else claims_of(program, names), fallback)


@dataclass(frozen=True)
class _Trace:
    program: ExportedProgram
    #: Where one is false, no trace holds.
    claims: list[sympy.Basic]
    #: With the place of each.
    branches: dict[sympy.Basic, str]
    layouts: frozenset[sympy.Basic]

    @staticmethod
    def of(
        capturer: Capturer, names: Sequence[str], pretended: _Point, fixed: FixedSizes | None = None
    ) -> _Trace:
        seen = Assumptions()

        @contextlib.contextmanager
        def watching() -> Iterator[None]:
            nonlocal seen
            with watching_model(pretended) as seen:
                yield

        program = capturer.run(watching, fixed)
        arguments = traced_arguments(program)
        if (environment := environment_of(arguments)) is None:
            return _Trace(program, [], {}, frozenset())

        def final(e: Any) -> Any:
            """Tracing may have found some symbols to be others, or to be fixed."""
            e = e if isinstance(e, int) else environment.replace(e)
            return int(e) if isinstance(e, sympy.Integer) else e

        claims = [
            *claims_of(program, names, map(final, seen.guards)),
            *map(final, seen.checks),
            *_bounds(arguments, capturer.dims),
            *(() if is_plain(program) else map(final, seen.clamps)),
        ]
        return _Trace(
            program,
            list(dict.fromkeys(claims)),
            {final(claim): place for claim, place in seen.branches.items()},
            frozenset(map(final, seen.layouts)),
        )

    def alone(self, names: Sequence[str], fallback: bool) -> Captured:
        """For the sizes that take its branches."""
        constraints = constrain(self.program, names, [*self.claims, *self.branches], fallback)
        constraints.symbols.layouts = self.layouts
        constraints.conditions = constraints.symbols.conditions(self.claims) + [
            Condition(condition.margin, f"{condition.text} (the model branches at {place})")
            for claim, place in self.branches.items()
            for condition in constraints.symbols.conditions([claim])
        ]
        return Captured(self.program, constraints)

    @functools.cached_property
    def sizes(self) -> dict[tuple[int, Any], sympy.Expr]:
        """Of the arguments, by position and axis."""
        return {
            (position, axis): sympy.sympify(expression_of(size))
            for position, value in enumerate(traced_arguments(self.program))
            for axis, size in sizes_in(value)
        }


def _bounds(arguments: Sequence[Any], dims: Dims) -> Iterator[sympy.Basic]:
    """Export does not keep a minimum of 1 or 2 for every kind of Dim."""
    for position, axes in dims.items():
        sizes = dict(sizes_in(arguments[position]))
        for axis, dim in axes.items():
            size = sizes.get(axis if axis is None else axis % len(sizes))
            if size is not None and dim.min:
                yield sympy.Ge(expression_of(size), int(dim.min))


def _holds(claims: Any, values: _Point) -> bool:
    return all(is_true_at(claim, values) for claim in claims if claim.free_symbols <= values.keys())


class _Search:
    """Looks for small sizes at which the model takes other branches."""

    def __init__(
        self, main: _Trace, retrace: Callable[..., _Trace], constraints: Constraints
    ) -> None:
        self._main = main
        self._retrace = retrace
        self._names = constraints.names
        self._symbols = constraints.symbols
        self._environment = environment_of(constraints.arguments)
        self._traces: list[_Trace] = []
        self._attempts = 0
        #: The sizes whose branches could not be traced with the sizes left varying.
        self._stubborn: list[_Point] = []
        #: The traces that may compute something else.
        self.variants: list[_Trace] = []

    def run(self) -> list[Condition]:
        """One for each set of sizes with the same result. The main trace gets what they rely on."""
        regions = [list(self._main.branches)]
        found = []
        for small in self._points():
            values = {**self._example, **small}
            if any(_holds(r, values) for r in regions) or not _holds(self._main.claims, values):
                continue
            if (other := self._trace_at(small)) and (proof := self._prove(other, small)):
                regions.append([*other.branches, *proof[0]])
                own = [claim for claim in other.claims if claim not in self._main.claims]
                claims = dict.fromkeys([*regions[-1], *own])
                found.append(all_of([*self._symbols.conditions(claims), *proof[1]]))
            elif other and not any(other is variant for variant in self.variants):
                self.variants.append(other)
        return found

    def follow_growth(self, first_state: int) -> None:
        """Adds variants for the branches that are taken as the state's sizes grow."""
        growing = [s for s, at in self._symbols.sources.items() if at.position >= first_state]
        if not growing:
            return
        for size in (1 << power for power in range(1, _LARGEST_POWER_TRIED)):
            point = dict.fromkeys(filter(self._example.__contains__, growing), size)
            values = {**self._example, **point}
            if not any(_holds(t.branches, values) for t in [self._main, *self._traces]):
                if not (other := self._trace_told(values)):
                    return
                self._traces.append(other)
                self.variants.append(other)

    @functools.cached_property
    def _example(self) -> dict[sympy.Symbol, int]:
        known = self._environment.backed_var_to_val
        return {symbol: int(known[symbol]) for symbol in self._symbols.sources if symbol in known}

    def _points(self) -> Iterator[_Point]:
        asked = {symbol for claim in self._main.branches for symbol in claim.free_symbols}
        sizes = [
            symbol
            for symbol in self._symbols.sources
            if symbol in asked and symbol in self._example
        ]
        for count in range(1, _MOST_SMALL_SIZES + 1):
            for values in itertools.product((1, 0), repeat=count):
                for chosen in itertools.combinations(sizes, count):
                    point = dict(zip(chosen, values, strict=True))
                    if all(self._symbols.ranges[s][0] <= value for s, value in point.items()):
                        yield point

    def _trace_at(self, small: _Point) -> _Trace | None:
        """The model is first only told that sizes are small, which serves 0 and 1 with one trace.
        Its other path may also need them to be."""
        values = {**self._example, **small}
        if known := next((t for t in self._traces if _holds(t.branches, values)), None):
            return known
        other = None
        if not any(point.keys() <= small.keys() for point in self._stubborn):
            other = self._trace_told(values)
        if other is None:
            self._stubborn.append(small)
            other = self._trace_fixed(small)
        self._traces += [other] if other else []
        return other

    def _trace_told(self, values: _Point) -> _Trace | None:
        # A new trace has the same symbols, and has yet to find out which are equal.
        environment = self._environment
        told = {s: environment.replace(s).xreplace(values) for s in environment.backed_var_to_val}
        return self._attempt(self._main.sizes, told)

    def _trace_fixed(self, small: _Point) -> _Trace | None:
        sizes = {place: size.subs(small) for place, size in self._main.sizes.items()}
        fixed = {
            p: int(size)
            for p, size in sizes.items()
            if size != self._main.sizes[p] and size.is_Integer
        }
        if any(axis is None for _, axis in sizes) or not (other := self._attempt(sizes, {}, fixed)):
            return None
        return replace(other, branches=other.branches | {sympy.Eq(*x): "" for x in small.items()})

    def _attempt(
        self, sizes: object, told: _Point, fixed: FixedSizes | None = None
    ) -> _Trace | None:
        """A trace is of use only if its arguments have these `sizes`."""
        self._attempts += 1
        with contextlib.suppress(Error):
            if (
                self._attempts <= _MOST_EXTRA_TRACES
                and (other := self._retrace(told, fixed)).sizes == sizes
            ):
                return other
        return None

    def _prove(
        self, other: _Trace, small: _Point
    ) -> tuple[list[sympy.Basic], list[Condition]] | None:
        """Where `other` computes what the main trace does, as claims and further conditions."""
        layouts = self._symbols.layouts | other.layouts
        if are_identical(self._main.program, other.program):
            self._symbols.layouts = layouts
            copy_marks(other.program.graph_module, self._main.program.graph_module)
            return [], []
        fixed: Symbols = self._symbols.at(small)
        fixed.layouts = layouts
        programs = map(made_plain, (self._main.program, other.program))
        conditions = conditions_for_equality(next(programs), next(programs), self._names, fixed)
        return None if conditions is None else ([sympy.Eq(*x) for x in small.items()], conditions)
