"""A stretch of a program that becomes one piece of compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._torch.ir import dtypes
from afterglow._torch.ir.sizes import memory_order
from afterglow._torch.ir.symbols import Symbols
from afterglow._torch.lower.decompose import Decomposer
from afterglow._torch.lower.operators import Operators, require_plain


@dataclass(frozen=True)
class CompiledStage:
    executable: _core.Executable
    #: Pairs of an input and the output to copy into it.
    write_backs: list[tuple[int, int]]
    #: For each result, whether it is an input or else an output, and which.
    results: list[tuple[bool, int]]
    #: The axes of each tensor, in the order in which the compiled graph has them.
    input_orders: list[list[int]]
    output_orders: list[list[int]]


def _allocator(dtype: torch.dtype) -> Callable[..., torch.Tensor]:
    # Inductor's skips the dispatcher, which takes a microsecond.
    quick = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None)
    if quick is None:
        return functools.partial(torch.empty_strided, dtype=dtype, device="cpu")
    return lambda shape, strides: quick(shape, strides, dtype)


class Stage:
    """It owns what its imported graph borrows."""

    def __init__(self, symbols: Symbols, decomposer: Decomposer) -> None:
        self._importer = _core.Importer(dtypes.from_torch(torch.get_default_dtype()))
        self._symbols = symbols
        self._layouts: list[tuple[list[int], torch.dtype]] = []
        self.operators = Operators(self._importer, symbols, decomposer)
        #: The imported results of the nodes that it has seen.
        self.values: dict[fx.Node, Any] = {}
        self.inputs: list[fx.Node] = []
        #: The tensors that it makes, in order.
        self.made: dict[fx.Node, None] = {}
        #: The input that it writes to. There is at most one, since others might overlap it.
        self.written: fx.Node | None = None

    @property
    def conditions(self) -> list[_core.Condition]:
        """What its operators ask of the sizes."""
        return self._importer.conditions

    def add_input(self, node: fx.Node, traced: torch.Tensor, *, is_weight: bool) -> _core.Tensor:
        """The code is fastest for `traced`'s order of axes in memory, but takes any."""
        require_plain(traced)
        order = memory_order(traced)
        long_axes = [axis for axis in order if str(traced.shape[axis]) != "1"]
        order = sorted(order) if long_axes == sorted(long_axes) else order
        shape = [self._symbols.number(traced.shape[axis]) for axis in order]
        is_weight = is_weight and all(isinstance(size, int) for size in shape)
        declare = self._importer.changing_weight if is_weight else self._importer.input
        base = declare(node.meta.get("argument", node.name), dtypes.from_torch(traced.dtype), shape)
        self.inputs.append(node)
        self._layouts.append((order, traced.dtype))
        return self.operators.permute(base, sorted(range(len(order)), key=order.__getitem__))

    def compile(self, results: list[fx.Node], options: _core.Options) -> CompiledStage:
        """The results get the strides that they have in eager PyTorch."""
        wanted = [(memory_order(node.meta["val"]), node.meta["val"].dtype) for node in results]
        imported = self._importer.finish(
            [
                self.operators.permute(self.values[node], order)
                for node, (order, _) in zip(results, wanted, strict=True)
            ]
        )
        write_backs, places = imported.write_backs, imported.results
        layouts = {output: self._layouts[written] for written, output in write_backs}
        layouts |= {
            i: layout for (is_input, i), layout in zip(places, wanted, strict=True) if not is_input
        }
        outputs = [layouts[i] for i in range(len(layouts))]
        orders = [order for order, _ in self._layouts], [order for order, _ in outputs]
        allocators = [_allocator(dtype) for _, dtype in outputs]
        executable = _core.Executable(imported, options, *orders, allocators)
        return CompiledStage(executable, write_backs, places, *orders)
