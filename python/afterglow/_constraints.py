"""The sizes for which an exported program holds."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from types import CodeType
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.functions import Max
from torch.utils._sympy.value_ranges import ValueRanges

from afterglow._conditions import condition_of, margin_of
from afterglow._errors import InputError
from afterglow._sizes import Ranges, as_linear, expression_of, limits_of

#: A tensor's shape, a varying integer as a shape of one, or None for any other argument.
Shapes = tuple[tuple[Any, ...] | None, ...]


_GUARD_SCOPE = {**SYMPY_INTERP, "math": math, "inf": math.inf}


def _shape_of(value: Any, varies: bool = True) -> tuple[Any, ...] | None:
    if isinstance(value, torch.Tensor):
        return tuple(value.shape)
    return (value,) if varies and isinstance(value, int | torch.SymInt) else None


class Constraints:
    def __init__(self, program: ExportedProgram, names: Sequence[str]) -> None:
        specs = zip(program.graph_signature.input_specs, program.graph.nodes, strict=False)
        traced = [node.meta.get("val") for spec, node in specs if spec.kind.name == "USER_INPUT"]
        self._names = names
        self._is_tensor = [isinstance(value, torch.Tensor) for value in traced]
        self._shapes = {
            position: [expression_of(size) for size in shape]
            for position, value in enumerate(traced)
            if (shape := _shape_of(value, isinstance(value, torch.SymInt))) is not None
        }
        #: The positions of the arguments whose sizes vary.
        self.varying = [
            position
            for position, shape in self._shapes.items()
            if not all(isinstance(size, int) for size in shape)
        ]
        self.ranges: dict[sympy.Symbol, ValueRanges[Any]] = {}
        for position in self.varying:
            for size in self._shapes[position]:
                if parts := as_linear(size):
                    allowed = self._range_of(program, size, self._is_tensor[position])
                    self.ranges[parts[0]] = allowed & self.ranges.get(parts[0], allowed)
        self._guards = [self._compile(guard) for guard in program._guards_code if self.varying]
        #: Whether `check` knows all the conditions on the sizes.
        self.are_checkable = not any("L[" in text for text, _, _ in self._guards)
        self._solve_cached = functools.lru_cache(maxsize=256)(self._solve)

    @staticmethod
    def _range_of(
        program: ExportedProgram, size: sympy.Expr, is_dimension: bool
    ) -> ValueRanges[Any]:
        symbol = next(iter(size.free_symbols))
        allowed: ValueRanges[Any] = program.range_constraints[symbol]
        # Export traces as if sizes were 2 or more, and promises that the graph also holds for 1.
        if is_dimension and allowed.lower <= (2 if size == symbol else 0):
            return ValueRanges(1 if size.subs(symbol, 0) <= 0 else allowed.lower, allowed.upper)
        return allowed

    def _compile(self, guard: str) -> tuple[str, str, CodeType]:
        """Export writes conditions on `L`, the arguments by name."""
        code = readable = guard.replace("L['kwargs']", "L")
        for position, name in sorted(enumerate(self._names), key=lambda pair: -len(pair[1])):
            spellings = [f"L['flat_args'][{position}]"]
            for form in (name, re.sub(r"^(\w+)_(\d+)", r"\1[\2]", name)):  # the second, of *args
                spellings.append(re.sub(r"^\w+", r"L['\g<0>']", form))
            for source in spellings:
                code = code.replace(source, f"leaves[{position}]")
                readable = readable.replace(source, name)
        return readable, code, compile(code, "<guard>", "eval")

    def check(self, leaves: Sequence[Any]) -> None:
        """Raises InputError."""
        self._solve_cached(tuple(map(_shape_of, leaves)))

    def margins(self, traced: Sequence[Any]) -> list[sympy.Expr]:
        """The guards that `check` applies, for the traced arguments. Raises UnsupportedError."""
        scope = {**_GUARD_SCOPE, "leaves": traced}
        sizes = (size for value in traced for size in _shape_of(value) or ())
        shape_env = next(
            size.node.shape_env for size in sizes if not isinstance(expression_of(size), int)
        )
        margins = [
            margin_of(condition_of(source, scope, shape_env)) for _, source, _ in self._guards
        ]
        return [Max(m, m.xreplace({s: Max(s, 2) for s in m.free_symbols})) for m in margins]

    def fixed_at(self, leaves: Sequence[Any]) -> Ranges:
        """The ranges that allow only these arguments' sizes."""
        values = self._solve(tuple(map(_shape_of, leaves)))
        return {symbol: ValueRanges(value, value) for symbol, value in values.items()}

    def _solve(self, shapes: Shapes) -> dict[sympy.Symbol, int]:
        values: dict[sympy.Symbol, int] = {}
        for position in self.varying:
            expected, got = self._shapes[position], shapes[position] or ()
            problem = "" if len(expected) != len(got) else _bind(expected, got, values, self.ranges)
            if problem is not None:
                raise InputError(
                    f"argument '{self._names[position]}': expected shape "
                    f"({', '.join(map(str, expected))}){problem}, got {got}"
                )
        # Tracing took every size for at least 2, so a guard may be false for 1 and not mean it.
        scopes = [
            {**_GUARD_SCOPE, "leaves": [self._stand_in(i, s, least) for i, s in enumerate(shapes)]}
            for least in (1, 2)
        ]
        for text, _, code in self._guards if self.are_checkable else ():
            if not any(eval(code, scope) for scope in scopes):
                given = ", ".join(f"{self._names[i]} {shapes[i]}" for i in self.varying)
                raise InputError(f"the model was captured for sizes with {text}, but got {given}")
        return values

    def _stand_in(self, position: int, shape: tuple[int, ...] | None, least: int) -> Any:
        if shape is None or not self._is_tensor[position]:
            return shape and shape[0]
        sizes = zip(shape, self._shapes[position], strict=True)
        return torch.empty(
            [n if isinstance(e, int) else max(n, least) for n, e in sizes], device="meta"
        )


def _bind(
    expected: list[Any], got: tuple[int, ...], values: dict[sympy.Symbol, int], ranges: Ranges
) -> str | None:
    """Adds to `values`. If the shapes do not fit, returns the condition that fails."""
    for size, actual in zip(expected, got, strict=True):
        if isinstance(size, int) and size != actual:
            return ""
        if parts := as_linear(size):
            symbol, factor, constant = parts
            is_new = symbol not in values
            value = values.setdefault(symbol, (actual - constant) // factor)
            low, high = limits_of(ranges[symbol])
            if value * factor + constant != actual:
                return "" if is_new else f" with {symbol} = {value}"
            if not low <= value <= high:
                return f" with {symbol} " + (
                    f"from {low} to {high}" if high < 2**62 else f"at least {low}"
                )
    return None
