"""Tells the operator library what the trace knows of sizes, and holds the trace to the true ones.

The library works out shapes that are right for all sizes, while traced ones hold only under the
trace's guards. Either may know two sizes to be equal where the other does not.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from afterglow import _core
from afterglow._errors import UnsupportedError
from afterglow._torch._compat.core import pytree
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.shape_reads import Read, read_of
from afterglow._torch.ir.sizes import Narrowing, expression_of, memory_order, sizes_in
from afterglow._torch.ir.symbols import Symbols

_PIECES = {f"aten::{name}" for name in ("chunk", "split", "unbind", "unsafe_chunk", "unsafe_split")}


def is_spelled_as(ours: list[Any], theirs: list[Any]) -> bool:
    pairs = zip(ours, theirs, strict=False)
    return all(
        _core.Size(a).is_spelled_as(b) if isinstance(a, int) else a.is_spelled_as(b)
        for a, b in pairs
    )


class Unifier:
    """For one importer."""

    def __init__(
        self, symbols: Symbols, importer: _core.Importer, call: Callable[..., Any]
    ) -> None:
        self._symbols = symbols
        self._importer = importer
        self._call = call

    def require(self, conditions: list[_core.Condition]) -> None:
        for condition in conditions:
            if condition.never_holds:
                raise UnsupportedError(f"it was traced for sizes with {condition.text}")
            self._importer.add_condition(condition)

    def conformed(self, ours: Any, shape: list[Any]) -> Any:
        if is_spelled_as(ours.shape, shape):
            return ours
        return self._call("afterglow::conform", self=ours, size=shape)

    def as_traced(self, ours: Any, traced: Any) -> Any:
        """A tensor with its traced shape, on the condition that this is the true one."""
        is_tensor = isinstance(ours, _core.Tensor) and isinstance(traced, torch.Tensor)
        return self.conformed(ours, self._symbols.shape(traced)) if is_tensor else ours

    def held_to_trace(self, ours: Any, traced: Any) -> Any:
        """On the condition that it has those traced sizes, or that value, which are known."""
        if isinstance(ours, list | tuple) and isinstance(traced, list | tuple):
            return list(map(self.held_to_trace, ours, traced))
        if isinstance(ours, _core.Tensor) and isinstance(traced, torch.Tensor):
            return self.conformed(ours, list(map(self.held_to_trace, ours.shape, traced.shape)))
        is_integer = isinstance(ours, _core.Size) and type(traced) in (int, torch.SymInt)
        if not (is_integer and self._symbols.determine(traced)):
            return ours
        self.require([ours.same(known := self._symbols.number(traced))])
        return known

    def hold_to_reads(self, node: fx.Node, ours: Any) -> None:
        if isinstance(ours, list | tuple):
            for item in filter(fx_nodes.is_item, node.users):
                self.hold_to_reads(item, ours[item.args[1]])  # type: ignore[index]
        elif read_of(node) is Read.SHAPE:
            self.as_traced(ours, node.meta.get("val"))

    def unified(
        self, node: fx.Node, value_of: Callable[[fx.Node], Any], only_ones: bool
    ) -> dict[fx.Node, Any]:
        """The node's arguments, with one spelling for all sizes that the trace knows are equal, or
        only for those that it knows are 1."""
        traced = {argument: argument.meta.get("val") for argument in node.all_input_nodes}
        sizes = [size for value in traced.values() for _, size in sizes_in(value)]
        numbers = [
            x for x in pytree.tree_leaves((node.args, node.kwargs)) if type(x) is int and x > 1
        ]
        # Fixed sizes come first, so that they are the ones that stay.
        spellings: list[Any] = [1, *{size for size in sizes if isinstance(size, int)}, *numbers]
        known: dict[sympy.Expr, Any] = {}

        def spelled(size: Any) -> Any:
            if isinstance(expression := expression_of(size), int):
                return expression
            if expression not in known:
                spellings.append(size)
                first = next(x for x in spellings if x is size or statically_known_true(x == size))
                known[expression] = self._symbols.number(first)
            return known[expression]

        def unify(ours: Any, value: Any) -> Any:
            if isinstance(ours, _core.Tensor) and isinstance(value, torch.Tensor):
                pairs = zip(ours.shape, map(spelled, value.shape), strict=False)
                shape = [own if only_ones and str(size) != "1" else size for own, size in pairs]
                return self.conformed(ours, shape)
            return spelled(value) if isinstance(ours, _core.Size) and not only_ones else ours

        return {argument: unify(value_of(argument), value) for argument, value in traced.items()}

    def extra_arguments(self, node: fx.Node, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """What some operators need to know of the trace. They replace the node's own arguments."""
        name = fx_nodes.name_of(node)
        if name in _PIECES:
            return {"pieces": len(node.meta["val"])}
        is_nearest = name.startswith("aten::upsample_nearest") and not name.endswith("backward")
        if is_nearest and self._symbols.narrowing is Narrowing.NEVER:  # its strides are guarded
            return {"is_channels_last": memory_order(node.all_input_nodes[0].meta["val"])[-1] == 1}
        return self._squeezed(node, arguments) if name == "aten::squeeze" else {}

    def _squeezed(self, node: fx.Node, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Removes the axes that the trace did, and requires that the others are not 1."""
        traced, shape = node.all_input_nodes[0].meta["val"], arguments["self"].shape
        given = arguments.get("dim", range(len(shape)))
        axes = [
            axis % len(shape) for axis in ([given] if isinstance(given, int) else given) if shape
        ]
        kept = [axis for axis in axes if not isinstance(shape[axis], int)]
        if not kept or len(axes) - len(kept) < traced.ndim - node.meta["val"].ndim:
            return {}
        if self._symbols.narrowing is Narrowing.NEVER:
            may_assume = all(statically_known_true(traced.shape[axis] != 1) for axis in kept)
        else:  # PyTorch could run it for a size of 1 too, unless the model has relied on its rank
            may_assume = self._symbols.narrowing is Narrowing.FREELY or self._is_read_later(node)
        if not may_assume:
            return {}
        self.require([shape[axis].different(1) for axis in kept])
        return {"dim": [axis for axis in axes if axis not in kept]}

    def _is_read_later(self, node: fx.Node) -> bool:
        later, pending = {node}, [node]
        while pending:
            users = pending.pop().users.keys() - later
            later |= users
            pending += users
        return any(map(read_of, later))
