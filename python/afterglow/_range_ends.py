"""The ends of an exported program's ranges of sizes, and arguments that have those sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

#: Stands for the end of a range that has none. It is past two blocks of 128, and leaves a tail.
_LARGE = 259
#: Export traces as if every size were at least this.
_LEAST_TRACED = 2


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


def _resized(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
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
        specs = zip(program.graph_signature.input_specs, program.graph.nodes, strict=False)
        self._program = program
        self._example = example
        self._traced = [n.meta.get("val") for spec, n in specs if spec.kind.name == "USER_INPUT"]
        self._sizes: dict[sympy.Symbol, Size] = {}
        for traced, value, name in zip(self._traced, example, names, strict=True):
            for axis, pair in enumerate(zip(_shape_of(traced), _shape_of(value), strict=False)):
                self._note(*pair, f"{name}.shape[{axis}]" if torch.is_tensor(value) else name)

    def _note(self, traced: int | torch.SymInt, actual: int, place: str) -> None:
        if isinstance(traced, int):
            return
        constant, term = traced.node.expr.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if not symbol.is_Symbol or symbol in self._sizes:
            return
        environment = traced.node.shape_env
        names = environment.source_name_to_debug_name
        sources = environment.var_to_sources.get(symbol, ())
        name = next((names[source.name] for source in sources if source.name in names), None)
        allowed = self._program.range_constraints[symbol]
        example = int((actual - constant) // factor)
        # Only a named Dim keeps a lower bound this small. For any other it is export's own.
        low = int(max(allowed.lower, 0)) if name or allowed.lower > _LEAST_TRACED else 0
        high = int(allowed.upper) if allowed.upper < 2**62 else max(_LARGE, 2 * example + 1)
        if name is None or not name.isidentifier():
            name = str((sympy.Symbol(place) - constant) / factor)
        self._sizes[symbol] = Size(symbol, name, example, low, high)

    @property
    def sizes(self) -> list[Size]:
        return list(self._sizes.values())

    def low_points(self) -> list[Point]:
        """Each size's lower end, and then all together. 0, 1 and 2 each have their own faults."""
        points: list[Point] = [
            {size: value}
            for size in self.sizes
            for value in range(size.low, min(max(size.low, _LEAST_TRACED), size.high) + 1)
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
                return _resized(value.detach(), self._shape_at(traced, point))
            return self._shape_at(traced, point)[0] if isinstance(traced, torch.SymInt) else value

        return list(map(at_point, self._traced, self._example))

    def largest_tensor(self, point: Point) -> int:
        """The most elements of any that a call takes or computes, among those whose sizes vary."""
        values = pytree.tree_leaves([node.meta.get("val") for node in self._program.graph.nodes])
        counts = [value.numel() for value in values if isinstance(value, torch.Tensor)]
        expressions = {count.node.expr for count in counts if isinstance(count, torch.SymInt)}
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
