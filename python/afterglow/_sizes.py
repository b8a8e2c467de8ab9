"""PyTorch's symbolic sizes, in the compiler's terms and in Python's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy import functions
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from afterglow import _core
from afterglow._errors import UnsupportedError

_INFINITY = 1 << 62
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Ranges = Mapping[sympy.Symbol, ValueRanges[Any]]


def expression_of(number: Any) -> Any:
    """A sympy expression for a symbolic number, and any other as it is."""
    if not isinstance(number, _SYMBOLIC):
        return number
    expression = number.node.expr
    return int(expression) if expression.is_Integer else expression


def _example(size: int | torch.SymInt) -> int:
    return size if isinstance(size, int) else int(size.node.hint or 2)


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes of a traced tensor, from the outermost in memory."""
    strides = [_example(stride) for stride in tensor.stride()]
    sizes = [_example(size) for size in tensor.shape]
    if 0 in strides or 0 in sizes:
        return list(range(len(sizes)))
    return sorted(range(len(sizes)), key=lambda axis: (-strides[axis], sizes[axis] == 1))


def as_linear(size: Any) -> tuple[sympy.Symbol, int, int] | None:
    """The parts of `factor * symbol + constant`."""
    if isinstance(size, sympy.Expr):
        constant, term = size.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol and factor.is_Integer and constant.is_Integer:
            return symbol, int(factor), int(constant)
    return None


def limits_of(values: ValueRanges[Any]) -> tuple[int, int]:
    low, high = float(values.lower), float(values.upper)
    return (
        int(values.lower) if low > -_INFINITY else -_INFINITY,
        int(values.upper) if high < _INFINITY else _INFINITY,
    )


class Symbols:
    """The symbols that a call's arguments determine."""

    def __init__(self, placeholders: list[fx.Node], ranges: Ranges) -> None:
        """`ranges` overrides what PyTorch has inferred."""
        self.ranges = dict(ranges)
        #: A number that each symbol is known to be a multiple of.
        self.divisors: dict[sympy.Symbol, int] = {}
        self._sources: dict[sympy.Symbol, tuple[int, int | None, int, int]] = {}
        for position, node in enumerate(placeholders):
            value = node.meta.get("val")
            if isinstance(value, torch.SymInt):
                self._add(value, position, None)
            elif isinstance(value, torch.Tensor) and not value.is_nested:
                for axis, size in enumerate(value.shape):
                    self._add(size, position, axis)

    def _add(self, size: int | torch.SymInt, position: int, axis: int | None) -> None:
        if isinstance(size, int) or not (parts := as_linear(size.node.expr)):
            return
        symbol, factor, constant = parts
        environment: Any = size.node.shape_env
        if symbol in self._sources or environment.is_unbacked_symint(symbol):
            return
        self._sources[symbol] = (position, axis, factor, constant)
        self.ranges.setdefault(symbol, environment.var_to_range[symbol])
        for known in environment.divisible:
            if known.args[0] == symbol and known.args[1].is_Integer:
                self.divisors[symbol] = math.lcm(self.divisors.get(symbol, 1), int(known.args[1]))

    def determine(self, value: Any) -> bool:
        """Whether they determine a traced number, or the shapes of traced tensors."""
        if isinstance(value, _SYMBOLIC):
            return bool(value.node.expr.free_symbols <= self._sources.keys())
        if isinstance(value, torch.Tensor):
            return not value.is_nested and all(map(self.determine, value.shape))
        return not isinstance(value, list | tuple) or all(map(self.determine, value))

    def compute(self, expression: Any, placeholders: list[fx.Node]) -> Any:
        """Adds to the graph of `placeholders` the nodes that evaluate `expression`."""
        if not isinstance(expression, sympy.Basic):
            return expression
        values = {}
        for symbol in expression.free_symbols:
            position, axis, factor, constant = self._sources[symbol]
            given: Any = fx.Proxy(placeholders[position])
            given = given if axis is None else given.size(axis)
            values[symbol] = (given - constant) // factor if (factor, constant) != (1, 0) else given
        result = sympy_interp(PythonReferenceAnalysis, values, expression)
        return result.node if isinstance(result, fx.Proxy) else result


class ImportedSizes:
    """Integer expressions for one importer."""

    def __init__(self, symbols: Symbols, importer: _core.Importer) -> None:
        self._symbols = symbols
        self._importer = importer
        self._known: dict[sympy.Expr, _core.Size] = {}
        #: What each of the importer's sizes stands for, by name.
        self.meanings: dict[str, sympy.Expr] = {}

    def __call__(self, size: int | torch.SymInt) -> int | _core.Size:
        expression = expression_of(size)
        if isinstance(expression, int):
            return expression
        if not self._symbols.determine(size):
            raise UnsupportedError("a size depends on the data")
        return self.convert(expression)

    def convert(self, expression: sympy.Expr) -> _core.Size:
        if expression not in self._known:
            try:
                self._known[expression] = self._translate(expression)
            except UnsupportedError:  # Python will evaluate it
                self._known[expression] = self._declare(expression)
        return self._known[expression]

    def _translate(self, e: sympy.Expr) -> _core.Size:
        if e.is_Integer:
            return _core.Size(int(e))
        if e in self._symbols.divisors:
            divisor = self._symbols.divisors[e]
            return self._declare(functions.FloorDiv(e, divisor)) * divisor
        if e.is_Pow and e.exp.is_Integer and e.exp > 0:
            return functools.reduce(operator.mul, [self.convert(e.base)] * int(e.exp))
        for kinds, combine in (
            (sympy.Add, operator.add),
            (sympy.Mul, operator.mul),
            (functions.FloorDiv, operator.floordiv),
            ((functions.Mod, functions.PythonMod), lambda a, b: a + (a // b) * b * -1),
            ((sympy.Min, functions.Min), _core.Size.min),
            ((sympy.Max, functions.Max), _core.Size.max),
        ):
            if isinstance(e, kinds) and all(part.is_integer for part in e.args):
                return functools.reduce(combine, map(self.convert, e.args))
        raise UnsupportedError(f"{e} is not a polynomial")

    def _declare(self, expression: sympy.Expr) -> _core.Size:
        low, high = limits_of(bound_sympy(expression, self._symbols.ranges))
        if low == high:
            return _core.Size(low)
        name = str(expression) if expression.is_Symbol else f"n{len(self.meanings)}"
        self.meanings[name] = expression
        return self._importer.size(name, low, high)
