"""Translates sympy's expressions and claims into the compiler's sizes, formulas and conditions."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch

from afterglow._core import UNBOUNDED, Condition, Real, Size
from afterglow._errors import UnsupportedError
from afterglow._torch._compat.tracing import ValueRanges, bound_sympy, size_functions
from afterglow._torch.ir.sizes import (
    SYMBOLIC,
    Limits,
    Narrowing,
    environment_of,
    evaluator,
    expression_of,
    find_sources,
    limits_of,
)

_MINIMA, _MAXIMA = (sympy.Min, size_functions.Min), (sympy.Max, size_functions.Max)
_REMAINDERS = (sympy.Mod, size_functions.Mod, size_functions.PythonMod)
_QUOTIENTS = (size_functions.IntTrueDiv, size_functions.FloatTrueDiv)
_POWERS = (sympy.Pow, size_functions.FloatPow, size_functions.PowByNatural)

_ON_INTEGERS: list[tuple[Any, Callable[[Size, Size], Size]]] = [
    (sympy.Add, operator.add),
    (sympy.Mul, operator.mul),
    (size_functions.FloorDiv, operator.floordiv),
    (_REMAINDERS, lambda a, b: a - (a // b) * b),
    (_MINIMA, Size.min),
    (_MAXIMA, Size.max),
]
_ON_REALS: list[tuple[Any, str]] = [
    (sympy.Add, "add"),
    (sympy.Mul, "mul"),
    (_QUOTIENTS, "div"),
    (_POWERS, "pow"),
    (_MINIMA, "min"),
    (_MAXIMA, "max"),
    (sympy.Abs, "abs"),
    ((sympy.floor, size_functions.FloorToInt), "floor"),
    ((sympy.ceiling, size_functions.CeilToInt), "ceil"),
    ((size_functions.TruncToInt, size_functions.TruncToFloat), "trunc"),
    (size_functions.RoundToInt, "round"),
]

ALWAYS, NEVER = Condition(Size(0), "true"), Condition(Size(-1), "false")


def all_of(conditions: Iterable[Condition]) -> Condition:
    return functools.reduce(operator.and_, conditions, ALWAYS)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return functools.reduce(operator.or_, conditions, NEVER)


def _cases_of(e: sympy.Basic) -> list[tuple[Any, Any]]:
    """Pairs of a value and the claim under which it is taken, unless an earlier one is."""
    if isinstance(e, size_functions.Where):
        return [(e.args[1], e.args[0]), (e.args[2], sympy.true)]
    return [tuple(pair) for pair in e.args] if isinstance(e, sympy.Piecewise) else []


def _domain_of(e: sympy.Basic) -> Iterator[sympy.Basic]:
    """The claims without which Python raises."""
    for part in sympy.preorder_traversal(e):
        name = getattr(part, "_torch_handler_name", "")
        if isinstance(part, (size_functions.FloorDiv, *_REMAINDERS, *_QUOTIENTS)):
            yield sympy.Ne(part.args[1], 0)
        elif isinstance(part, _POWERS) and part.args[1].is_number:
            base, exponent = part.args
            yield sympy.Ne(base, 0) if exponent < 0 else sympy.true
            yield sympy.true if float(exponent).is_integer() else sympy.Ge(base, 0)
        elif name in ("sqrt", "log", "log2"):
            yield (sympy.Ge if name == "sqrt" else sympy.Gt)(part.args[0], 0)


def _parts_of(claim: sympy.Basic) -> list[sympy.Basic]:
    """Claims that together say the same. One about a single size can narrow its range."""
    if isinstance(claim, sympy.And):
        return [part for each in claim.args for part in _parts_of(each)]
    if isinstance(claim, sympy.Ne) and claim.rhs == 0 and claim.lhs.is_Mul:
        return [sympy.Ne(factor, 0) for factor in claim.lhs.args]
    return [claim]


def _overwhelming_term(e: sympy.Expr) -> Any:
    """A constant that no sizes make up for, as in a slice's open end or a check for overflow."""
    constant, rest = e.as_coeff_Add()
    return constant if abs(constant) >= UNBOUNDED and not rest.has(*_POWERS) else 0


class Symbols:
    """The symbols that a call's arguments determine. All stages of a program share them."""

    def __init__(
        self,
        arguments: Sequence[Any],
        ranges: Mapping[sympy.Symbol, Limits] | None = None,
        names: Mapping[sympy.Symbol, str] | None = None,
        narrowing: Narrowing = Narrowing.NEVER,
    ) -> None:
        """`arguments` are traced. Without `ranges`, those that PyTorch has inferred hold."""
        self.sources = find_sources(arguments)
        self.narrowing = narrowing
        #: The claims that have decided whether the trace's reshapes copy.
        self.layouts: frozenset[sympy.Basic] = frozenset()
        if ranges is None:
            environment = environment_of(arguments)
            ranges = {s: limits_of(environment.var_to_range[s]) for s in self.sources}
        self.ranges = ranges
        #: The symbols that one graph has found in the data.
        self.from_data: dict[sympy.Symbol, Size] = {}
        #: What each of the compiler's symbols stands for, by name.
        self._meanings: dict[str, sympy.Expr] = {}
        self._unknown = itertools.count()
        self._examples = {s: source.example(arguments) for s, source in self.sources.items()}
        self._known: dict[sympy.Basic, Size] = {
            symbol: self._declare(symbol, (names or {}).get(symbol, str(symbol)), ranges[symbol])
            for symbol in self.sources
        }

    def at(self, values: Mapping[sympy.Symbol, int]) -> Symbols:
        """With these symbols fixed, and the others shared."""
        fixed = copy.copy(self)
        fixed.ranges = {**self.ranges, **{s: (value, value) for s, value in values.items()}}
        fixed._known = {s: Size(values[s]) if s in values else self._known[s] for s in self.sources}
        return fixed

    def forked(self) -> Symbols:
        """For one graph, which has `from_data` of its own."""
        fork = copy.copy(self)
        fork.from_data = {}
        return fork

    def _are_known(self, symbols: set[Any]) -> bool:
        return all(symbol in self.sources or symbol in self.from_data for symbol in symbols)

    def learn(self, traced: Any, ours: Any) -> None:
        """Gives the symbols that are new in a traced value the meaning that they have in ours."""
        if isinstance(traced, list | tuple) and isinstance(ours, list | tuple):
            for pair in zip(traced, ours, strict=False):
                self.learn(*pair)
        elif isinstance(traced, torch.Tensor) and hasattr(ours, "shape"):
            self.learn(list(traced.shape), ours.shape)
        elif isinstance(traced, torch.SymInt | torch.SymBool) and isinstance(ours, Size | int):
            e = traced.node.expr
            symbol = e.lhs if isinstance(e, sympy.Eq) and e.rhs == 1 else e  # as a bool is traced
            if symbol.is_Symbol and not self._are_known({symbol}):
                self.from_data[symbol] = Size(ours) if isinstance(ours, int) else ours

    def unknown_size(self) -> Size:
        """For a dimension of an input that the data has decided."""
        name = f"found{next(self._unknown)}"
        return self.unknown_size() if name in self._meanings else Size.symbol(name, 0, UNBOUNDED)

    def is_on_arguments(self, condition: Condition) -> bool:
        return all(str(symbol) in self._meanings for symbol in condition.margin.symbols)

    def determine(self, value: Any) -> bool:
        """Whether they determine a traced number, or the shapes of traced tensors."""
        if isinstance(value, SYMBOLIC):
            return self._are_known(value.node.expr.free_symbols)
        if isinstance(value, torch.Tensor):
            return not value.is_nested and all(map(self.determine, value.shape))
        return not isinstance(value, list | tuple) or all(map(self.determine, value))

    def evaluator(self, expression: Any) -> Callable[..., Any]:
        """From the program's arguments to the value of an expression, or of a symbol of ours."""
        is_ours = isinstance(expression, Size)
        return evaluator(self._meanings[str(expression)] if is_ours else expression, self.sources)

    def number(self, traced: Any) -> Any:
        """A traced number as the library takes it. Raises UnsupportedError."""
        expression = expression_of(traced)
        if not isinstance(expression, sympy.Basic):
            return expression
        if not self.determine(traced):
            raise UnsupportedError("a number that it takes depends on the data")
        if isinstance(traced, torch.SymBool):
            raise UnsupportedError("a truth value that it takes varies from call to call")
        return (
            self.real(expression) if isinstance(traced, torch.SymFloat) else self.size(expression)
        )

    def shape(self, traced: torch.Tensor) -> list[Any]:
        return [self.number(size) for size in traced.shape]

    def size(self, e: Any) -> Size:
        e = sympy.sympify(e)
        if self.from_data and not e.free_symbols.isdisjoint(self.from_data):
            return self.from_data[e] if e.is_Symbol else self._translate(e)
        if e not in self._known:
            try:
                self._known[e] = self._translate(e)
            except UnsupportedError:  # Python will evaluate it, so the model cannot be saved
                if not e.free_symbols:
                    raise
                ranges = {s: ValueRanges(*self.ranges[s]) for s in e.free_symbols}
                limits = limits_of(bound_sympy(e, ranges))
                self._known[e] = self._declare(e, f"size{len(self._meanings)}", limits)
        return self._known[e]

    def _declare(self, e: sympy.Expr, name: str, limits: Limits) -> Size:
        if limits[0] == limits[1]:
            return Size(limits[0])
        while name in self._meanings:
            name += "_"
        self._meanings[name] = e
        return Size.symbol(name, *limits, typical=self._examples.get(e, 0))

    def _translate(self, e: sympy.Expr) -> Size:
        if e.is_Integer:
            if abs(e) >= 2**63:
                raise UnsupportedError(f"{e} is too large")
            return Size(int(e))
        if isinstance(e, size_functions.Identity):
            return self.size(e.args[0])
        if cases := _cases_of(e):
            result = Size(0)
            for value, claim in reversed(cases):
                result += (self.size(value) - result) * self.condition(claim).indicator
            return result
        if all(part.is_integer for part in e.args):
            if isinstance(e, _POWERS) and e.args[1].is_Integer and e.args[1] > 0:
                return functools.reduce(operator.mul, [self.size(e.args[0])] * int(e.args[1]))
            if isinstance(e, sympy.Abs):
                return self.size(e.args[0]).max(self.size(-e.args[0]))
            for kinds, combine in _ON_INTEGERS:
                if isinstance(e, kinds):
                    return functools.reduce(combine, map(self.size, e.args))
        return self._formula(e).truncated()

    def real(self, e: sympy.Expr) -> Real:
        if e.is_number:
            with contextlib.suppress(TypeError):  # older releases leave some functions unevaluated
                return Real(float(e))
        return Real.of(self.size(e)) if e.is_integer else self._formula(e)

    def _formula(self, e: sympy.Expr) -> Real:
        if isinstance(e, size_functions.ToFloat | size_functions.Identity):
            return self.real(e.args[0])
        if isinstance(e, size_functions.RoundDecimal) and e.args[1] == 0:
            return Real.apply("round", [self.real(e.args[0])])
        known = (name for kinds, name in _ON_REALS if isinstance(e, kinds))
        name = next(known, getattr(e, "_torch_handler_name", type(e).__name__))
        if not e.args or not all(isinstance(part, sympy.Expr) for part in e.args):
            raise UnsupportedError(f"a size cannot be computed with {name}")
        first, *rest = map(self.real, e.args)
        if not rest:
            return Real.apply(name, [first])
        return functools.reduce(lambda a, b: Real.apply(name, [a, b]), rest, first)

    def condition(self, claim: Any) -> Condition:
        """Raises UnsupportedError."""
        claim = sympy.sympify(claim)
        if claim in (sympy.true, sympy.false):
            return ALWAYS if claim else NEVER
        if isinstance(claim, sympy.And | sympy.Or):
            return (all_of if isinstance(claim, sympy.And) else any_of)(
                map(self.condition, claim.args)
            )
        if not isinstance(claim, sympy.Rel):
            if (plain := sympy.to_nnf(claim, simplify=False)) == claim:
                raise UnsupportedError(f"the condition {claim} on its sizes cannot be checked")
            return self.condition(plain)
        if all(side.is_integer for side in claim.args):
            if constant := _overwhelming_term(claim.lhs - claim.rhs):
                return self.condition(claim.func(constant, 0))
            a, b = map(self.size, claim.args)
        else:  # the sign of a difference of floats is exact
            minus = Real.apply("mul", [self.real(claim.rhs), Real(-1.0)])
            excess = Real.apply("add", [self.real(claim.lhs), minus])
            a = Real.apply("floor", [excess]).truncated() + Real.apply("ceil", [excess]).truncated()
            b = Size(0)
        if claim.rel_op in ("==", "!="):
            return a.same(b) if claim.rel_op == "==" else a.different(b)
        larger, smaller = (a, b) if ">" in claim.rel_op else (b, a)
        return larger.at_least(smaller if "=" in claim.rel_op else smaller + Size(1))

    def conditions(self, claims: Iterable[sympy.Basic]) -> list[Condition]:
        """Of those claims whose symbols are known."""
        parts = dict.fromkeys(part for claim in claims for part in _parts_of(claim))
        known = (part for part in parts if self._are_known(part.free_symbols))
        return [c for c in map(self.condition, known) if not c.always_holds]

    def domain_of(self, traced: Any) -> list[Condition]:
        """Where Python can compute a traced number."""
        expression = expression_of(traced)
        return (
            self.conditions(_domain_of(expression)) if isinstance(expression, sympy.Basic) else []
        )
