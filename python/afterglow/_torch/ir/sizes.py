"""PyTorch's symbolic sizes, and where a call's arguments give their values."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, statically_known_true

from afterglow import _core
from afterglow._torch._compat.tracing import PythonPrinter, ValueRanges

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
#: What PyTorch's Python for an expression refers to.
PYTHON_SCOPE = {**SYMPY_INTERP, "math": math, "inf": math.inf}

#: The least value and the greatest.
Limits = tuple[int, int]
#: Of integers and sympy expressions.
TracedShape = tuple[Any, ...]


class Narrowing(enum.Enum):
    """Whether an operator may be compiled for fewer sizes than it was traced for."""

    #: torch.compile's callers get no InputError, so its guards must imply every condition.
    NEVER = enum.auto()
    #: Sizes of 0 and 1 may be given up, but for anything more the operator falls back.
    SLIGHTLY = enum.auto()
    FREELY = enum.auto()


def expression_of(number: Any) -> Any:
    """A sympy expression for a symbolic number, and any other as it is."""
    if not isinstance(number, SYMBOLIC):
        return number
    expression = number.node.expr
    return int(expression) if expression.is_Integer else expression


def shape_of(tensor: torch.Tensor) -> TracedShape:
    return tuple(map(expression_of, tensor.shape))


def sizes_in(value: Any) -> Iterator[tuple[int | None, Any]]:
    """A tensor's sizes by axis, or an integer as a size without an axis."""
    if isinstance(value, torch.Tensor) and not value.is_nested:
        yield from enumerate(value.shape)
    elif isinstance(value, torch.SymInt):
        yield None, value


def environment_of(values: Sequence[Any]) -> Any:
    """The ShapeEnv of traced tensors and numbers, or None if they are fixed."""
    numbers = (
        n for v in values for n in ([v] if isinstance(v, SYMBOLIC) else dict(sizes_in(v)).values())
    )
    return next((n.node.shape_env for n in numbers if isinstance(n, SYMBOLIC)), None)


def _example(size: int | torch.SymInt) -> int:
    if isinstance(size, int) or size.node.hint is not None:
        return size if isinstance(size, int) else int(size.node.hint or 2)
    expression, known = size.node.expr, environment_of([size]).backed_var_to_val
    return int(expression.xreplace({s: known.get(s, 2) for s in expression.free_symbols}))


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes of a traced tensor, from the outermost in memory."""
    strides = [_example(stride) for stride in tensor.stride()]
    sizes = [_example(size) for size in tensor.shape]
    if 0 in strides or 0 in sizes:
        return list(range(len(sizes)))
    return sorted(range(len(sizes)), key=lambda axis: (-strides[axis], sizes[axis] == 1))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it provably has no gaps. PyTorch's own test would fix a size that is traced as 1."""
    step: Any = 1
    for axis in reversed(memory_order(tensor)):
        size, stride = tensor.shape[axis], tensor.stride(axis)
        if not (statically_known_true(size == 1) or statically_known_true(stride == step)):
            return statically_known_true(tensor.numel() == 0)
        step *= torch.sym_max(size, 1)
    return True


def limits_of(values: ValueRanges[Any]) -> Limits:
    low, high = float(values.lower), float(values.upper)
    return (
        int(values.lower) if low > -_core.UNBOUNDED else -_core.UNBOUNDED,
        int(values.upper) if high < _core.UNBOUNDED else _core.UNBOUNDED,
    )


def is_true_at(claim: sympy.Basic, values: Mapping[sympy.Symbol, Any]) -> bool:
    """False also if it cannot be evaluated there."""
    try:
        return bool(claim.xreplace({k: sympy.sympify(v) for k, v in values.items()}) == sympy.true)
    except (ArithmeticError, AssertionError, TypeError, ValueError):
        return False


@dataclass(frozen=True)
class Source:
    """A size among the arguments that is `factor * symbol + constant`."""

    position: int
    #: None if the argument is itself the number.
    axis: int | None
    factor: int = 1
    constant: int = 0

    def python(self) -> str:
        """Reads the symbol off `arguments`."""
        size = f"arguments[{self.position}]" + ("" if self.axis is None else f".size({self.axis})")
        return f"(({size} - {self.constant}) // {self.factor})"

    def example(self, traced: Sequence[Any]) -> int:
        """The symbol's value in the call that was traced."""
        size = dict(sizes_in(traced[self.position]))[self.axis]
        return (_example(size) - self.constant) // self.factor


def find_sources(arguments: Sequence[Any]) -> dict[sympy.Symbol, Source]:
    """For the symbols that traced arguments determine. A plain dimension is the best source."""
    found: list[tuple[sympy.Symbol, Source]] = []
    for position, value in enumerate(arguments):
        for axis, size in sizes_in(value):
            if isinstance(expression := expression_of(size), sympy.Expr):
                constant, term = expression.as_coeff_Add()
                factor, symbol = term.as_coeff_Mul()
                if symbol.is_Symbol and factor.is_Integer and constant.is_Integer:
                    found.append((symbol, Source(position, axis, int(factor), int(constant))))
    sources = dict(found)  # in the order of the arguments
    found.sort(key=lambda x: (x[1].axis is None, x[1].factor != 1 or x[1].constant != 0))
    return sources | dict(reversed(found))


def evaluator(expression: Any, sources: Mapping[sympy.Symbol, Source]) -> Callable[..., Any]:
    """A function from a call's arguments to the value of an expression."""

    class Printer(PythonPrinter):
        def _print_Symbol(self, symbol: sympy.Symbol) -> str:
            return sources[symbol].python()

    code = f"lambda *arguments: {Printer().doprint(sympy.sympify(expression))}"
    function: Callable[..., Any] = eval(code, dict(PYTHON_SCOPE))
    return function
