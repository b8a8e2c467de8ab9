"""The ends of an exported program's ranges of sizes, and arguments that have those sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from afterglow import _core
from afterglow._torch._compat.core import pytree
from afterglow._torch.capture.allowed_sizes import LEAST_TRACED, declared_sizes
from afterglow._torch.capture.guards import traced_arguments
from afterglow._torch.ir.sizes import evaluator, expression_of, find_sources

#: Stands for the end of a range that has none. It is past two blocks of 128, and leaves a tail.
_LARGE = 259


@dataclass(frozen=True)
class Size:
    """One that varies independently of the others."""

    symbol: sympy.Symbol
    name: str
    example: int
    low: int
    high: int

    def climb(self) -> Iterator[int]:
        """Doubles from the example to the upper end."""
        value = self.example
        while value < self.high:
            value = min(max(2 * value, 1), self.high)
            yield value


#: The sizes that are not the example's.
Point = Mapping[Size, int]


def _shape_of(value: Any) -> list[Any]:
    """An integer counts as a shape of one."""
    if isinstance(value, torch.Tensor):
        return list(value.shape)
    return [value] if type(value) in (int, torch.SymInt) else []


def resized(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Cropped or tiled, so that indices stay valid. Tiles of floats fade, because equal ones would
    hide a read from the wrong tile, and would make ties."""
    if tensor.numel() == 0:
        return tensor.new_zeros(shape)
    for axis, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
        positions = torch.arange(new)
        tensor = tensor.index_select(axis, positions % old) if new != old else tensor
        if new > old and tensor.is_floating_point():
            fade = 1 - positions // old / (2 * math.ceil(new / old))
            tensor = tensor * fade.to(tensor.dtype).view(-1, *[1] * (len(shape) - axis - 1))
    return tensor


class RangeEnds:
    def __init__(
        self, program: ExportedProgram, example: Sequence[Any], names: Sequence[str]
    ) -> None:
        """`example` and `names` are of the arguments' leaves."""
        self._program = program
        self._example = example
        self._traced = traced_arguments(program)
        sources = find_sources(self._traced)
        ranges, labels = declared_sizes(program, names)
        self.sizes: list[Size] = []
        for symbol, (low, high) in ranges.items():
            actual = evaluator(symbol, sources)(*example)
            high = high if high < _core.UNBOUNDED else max(_LARGE, 2 * actual + 1)
            self.sizes.append(Size(symbol, labels[symbol], actual, max(low, 0), high))

    def low_points(self) -> list[Point]:
        """Each size's lower end, and then all together. 0, 1 and 2 each have their own faults."""
        points: list[Point] = [
            {size: value}
            for size in self.sizes
            for value in range(size.low, min(max(size.low, LEAST_TRACED), size.high) + 1)
            if value != size.example
        ]
        corner = {size: low for size in self.sizes if (low := max(size.low, 1)) != size.example}
        points += [corner] * (len(corner) > 1)
        return [
            point
            for point in points
            if all(n >= 0 for traced in self._traced for n in self._shape_at(traced, point))
        ]

    def arguments(self, point: Point) -> list[Any]:
        def at_point(traced: Any, value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return resized(value.detach(), self._shape_at(traced, point))
            return self._shape_at(traced, point)[0] if isinstance(traced, torch.SymInt) else value

        return list(map(at_point, self._traced, self._example))

    def largest_tensor(self, point: Point) -> int:
        """The most elements of any that a call takes or computes, among those whose sizes vary."""
        values = pytree.tree_leaves([node.meta.get("val") for node in self._program.graph.nodes])
        counts = {expression_of(x.numel()) for x in values if isinstance(x, torch.Tensor)}
        expressions = [count for count in counts if not isinstance(count, int)]
        known = self._values_at(point)
        elements = (e.xreplace(known) for e in expressions if e.free_symbols <= known.keys())
        return max(map(int, elements), default=0)

    def _values_at(self, point: Point) -> dict[sympy.Symbol, sympy.Integer]:
        return {size.symbol: sympy.Integer(point.get(size, size.example)) for size in self.sizes}

    def _shape_at(self, traced: Any, point: Point) -> list[int]:
        known = self._values_at(point)
        return [
            size if isinstance(size, int) else int(size.node.expr.xreplace(known))
            for size in _shape_of(traced)
        ]
