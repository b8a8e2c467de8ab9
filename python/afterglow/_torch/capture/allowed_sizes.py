"""The sizes for which an exported program holds, and the check of a call against them."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from afterglow import _core
from afterglow._core import Condition, Size
from afterglow._torch._compat.tracing import ConstantSource, Max
from afterglow._torch.capture.guards import guards_of, traced_arguments
from afterglow._torch.ir import dtypes
from afterglow._torch.ir.sizes import (
    Limits,
    Narrowing,
    Source,
    environment_of,
    evaluator,
    expression_of,
    find_sources,
    limits_of,
    sizes_in,
)
from afterglow._torch.ir.symbols import Symbols
from afterglow._torch.tensors import as_real

#: Export traces as if every size were at least this, and reports that as the size's range.
LEAST_TRACED = 2

_suggested_names: weakref.WeakKeyDictionary[Any, dict[sympy.Symbol, str]] = (
    weakref.WeakKeyDictionary()
)


@dataclass
class Constraints:
    """`symbols` hold what can be said of one size alone, and `conditions` the rest."""

    arguments: list[Any]
    names: Sequence[str]
    symbols: Symbols
    conditions: list[Condition] = field(default_factory=list)

    @property
    def varying(self) -> list[int]:
        """The positions of the arguments whose sizes vary."""
        return [
            position
            for position, value in enumerate(self.arguments)
            if any(not isinstance(expression_of(size), int) for _, size in sizes_in(value))
        ]

    def values_at(self, leaves: Sequence[Any]) -> dict[sympy.Symbol, int]:
        return {s: evaluator(s, self.symbols.sources)(*leaves) for s in self.symbols.sources}

    def fixed_at(self, leaves: Sequence[Any]) -> Symbols:
        """Symbols that allow only these arguments' sizes."""
        return self.symbols.at(self.values_at(leaves))


class SizeCheck:
    """Hands a call's arguments to the runtime's check, before any stage has written to them."""

    def __init__(self, constraints: Constraints, more: Iterable[Condition] = ()) -> None:
        symbols = constraints.symbols
        self.conditions = [*constraints.conditions, *more]
        self._tensors: list[int] = []
        numbers: dict[str, Callable[..., int]] = {}
        for position in constraints.varying:
            traced, name = constraints.arguments[position], constraints.names[position]
            if isinstance(traced, torch.Tensor):
                self._tensors.append(position)
            elif symbols.sources.get(traced.node.expr) != Source(position, None):
                own = Size.symbol(name, -_core.UNBOUNDED, _core.UNBOUNDED)  # it follows from others
                numbers[name] = lambda *leaves, position=position: leaves[position]
                self.conditions.append(own.same(symbols.number(traced)))

        shapes = [symbols.shape(constraints.arguments[position]) for position in self._tensors]
        self._signature = _core.Signature(list(map(symbols.size, symbols.sources)), self.conditions)
        for position, shape in zip(self._tensors, shapes, strict=True):
            dtype = constraints.arguments[position].dtype
            pairs = [2] if dtype.is_complex else []
            name = constraints.names[position]
            self._signature.add_input(name, dtypes.of_parts(dtype), [*shape, *pairs])
        self._given = [
            numbers.get(str(size)) or symbols.evaluator(size)
            for size in self._signature.given_sizes
        ]

    def __call__(self, leaves: Sequence[Any]) -> None:
        """Raises InputError."""
        given = [value_of(*leaves) for value_of in self._given]
        self._signature.check([as_real(leaves[position]) for position in self._tensors], given)

    def limits(self) -> _core.SizeLimits:
        return self._signature.limits()


def claims_of(
    program: ExportedProgram, names: Sequence[str], more_guards: Iterable[sympy.Basic] = ()
) -> list[sympy.Basic]:
    """Export's guards. One may be false for a size of 0 or 1 only because tracing never saw those,
    so it need hold only with such sizes raised."""
    sources = find_sources(traced_arguments(program))
    raised = {s: Max(s, LEAST_TRACED) for s, source in sources.items() if source.axis is not None}
    return [guard | guard.xreplace(raised) for guard in (*guards_of(program, names), *more_guards)]


def constrain(
    program: ExportedProgram, names: Sequence[str], claims: Sequence[sympy.Basic], fallback: bool
) -> Constraints:
    """Narrows the ranges as far as the claims allow, which simplifies every size."""
    arguments = traced_arguments(program)
    narrowing = Narrowing.SLIGHTLY if fallback else Narrowing.FREELY
    ranges, labels = declared_sizes(program, names)

    wide = Symbols(arguments, ranges, labels, narrowing)
    sizes = [
        expression_of(size) for x in arguments for axis, size in sizes_in(x) if axis is not None
    ]
    valid = [sympy.Ge(size, 0) for size in sizes]
    found = SizeCheck(
        Constraints(arguments, names, wide, wide.conditions([*claims, *valid]))
    ).limits()
    allowed = {size.name: (size.low, size.high) for size in found.sizes if size.low < size.high}
    ranges = {s: allowed.get(str(wide.size(s)), limits) for s, limits in ranges.items()}
    symbols = Symbols(arguments, ranges, labels, narrowing)
    return Constraints(arguments, names, symbols, symbols.conditions(claims))


def declared_sizes(
    program: ExportedProgram, names: Sequence[str]
) -> tuple[dict[sympy.Symbol, Limits], dict[sympy.Symbol, str]]:
    """The range that the user gave each size, and its name."""
    arguments = traced_arguments(program)
    sources = find_sources(arguments)
    given = _given_names(environment_of(arguments)) if sources else {}
    labels = (_suggestions(environment_of(arguments)) if sources else {}) | given
    return (
        {s: _range_of(program, s, source, s in given) for s, source in sources.items()},
        {s: _legal(labels.get(s) or _name_for(source, names)) for s, source in sources.items()},
    )


def suggest_name(size: int | torch.SymInt, name: str) -> None:
    """During a trace, for a size whose Dim has no name. The first to ask for a name gets it."""
    if isinstance(size, torch.SymInt):
        _suggested_names.setdefault(size.node.shape_env, {}).setdefault(size.node.expr, name)


def _suggestions(environment: Any) -> dict[sympy.Symbol, str]:
    names: dict[sympy.Symbol, str] = {}
    for symbol, name in _suggested_names.get(environment, {}).items():
        if name not in names.values():
            names.setdefault(environment.replace(symbol), name)
    return names


def _range_of(
    program: ExportedProgram, symbol: sympy.Symbol, source: Source, is_named: bool
) -> Limits:
    inferred = environment_of(traced_arguments(program)).var_to_range
    low, high = limits_of(program.range_constraints.get(symbol) or inferred[symbol])
    # Only for a named Dim does export keep the user's own lower bound.
    is_own = is_named and (source.factor, source.constant) == (1, 0)
    return (0 if source.axis is not None and low == LEAST_TRACED and not is_own else low), high


def _given_names(environment: Any) -> dict[sympy.Symbol, str]:
    """Those of Dims and ShapeVars. A program that was saved and loaded has lost them."""
    debug_names: Mapping[str, str] = environment.source_name_to_debug_name
    names: dict[sympy.Symbol, str] = {}
    for symbol, sources in environment.var_to_sources.items():
        for source in sources:
            is_root = isinstance(source, ConstantSource)  # of a derived Dim
            name = source.name if is_root else debug_names.get(source.name, "")
            if name.isidentifier():
                names.setdefault(environment.replace(symbol), name)
    for variable, symbol in getattr(environment, "_spec_symbol_to_compile_symbol", {}).items():
        if (name := variable.name.partition("#")[0]) != "anon":
            names.setdefault(environment.replace(symbol), name)
    return names


def _name_for(source: Source, names: Sequence[str]) -> str:
    argument = re.sub(r"\W+", ".", names[source.position]).strip(".")
    if source.axis is None:
        return argument
    is_plain = (source.factor, source.constant) == (1, 0)
    return f"{argument}.{'shape' if is_plain else 'root_of_shape'}[{source.axis}]"


def _legal(name: str) -> str:
    """As the graph's text can hold it."""
    is_legal = re.fullmatch(r"[^\W\d][\w.]*(\[[0-9]+\])?", name)
    return name if is_legal else "_" + re.sub(r"\W", "_", name)
