"""A stretch of a program that becomes one piece of compiled code, between PyTorch's operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import FxProgram
from afterglow._torch.lower.decompose import Decomposer
from afterglow._torch.lower.operators import Operators, box_type, input_order_of, order_of
from afterglow._torch.lower.walk import Walk


@dataclass(frozen=True)
class CompiledStage:
    compiled: _core.Compiled
    #: The positions of the inputs that it writes to.
    written: list[int]
    #: For each result, whether it is an input or else an output, and which.
    results: list[tuple[bool, int]]


class Stage:
    def __init__(
        self,
        program: FxProgram,
        aliases: Aliases,
        decomposer: Decomposer,
        outside: Callable[[fx.Node], Any],
    ) -> None:
        self.operators = Operators(program.symbols, decomposer)
        self.walk = Walk(program, aliases, self.operators, outside)
        self._arguments = program.symbols
        self.inputs: list[fx.Node] = []
        #: The tensors that it makes and the numbers that it finds, in order.
        self.made: dict[fx.Node, None] = {}
        #: Whether it writes to an input, and whether it checks the data.
        self.writes = False
        self.checks = False

    @property
    def conditions(self) -> list[_core.Condition]:
        """What its operators ask of the arguments' sizes."""
        return list(filter(self._arguments.is_on_arguments, self.operators.importer.conditions))

    def add_input(self, node: fx.Node, *, is_weight: bool) -> Any:
        """A number comes in a tensor."""
        operators, traced = self.operators, node.meta["val"]
        name = node.meta.get("argument", node.name)
        is_tensor = isinstance(traced, torch.Tensor)
        tensor = traced if is_tensor else torch.empty((), dtype=box_type(traced), device="cpu")
        known = self._arguments
        shape = [
            known.number(s) if known.determine(s) else known.unknown_size() for s in tensor.shape
        ]
        is_weight = is_weight and all(isinstance(size, int) for size in shape)
        declare = operators.importer.changing_weight if is_weight else operators.importer.input
        value = operators.input(declare, name, tensor, shape)
        self.inputs.append(node)
        if not is_tensor:
            value = operators.call("aten::item", self=value)
        operators.symbols.learn(traced, value)
        return operators.unifier.held_to_trace(value, traced)

    def compile(self, results: list[fx.Node], options: _core.Options) -> CompiledStage:
        """The results get the strides that they have in eager PyTorch."""
        traced = [node.meta["val"] for node in results]
        outputs = list(map(self.operators.output, map(self.walk.value, results), traced))
        imported = self.operators.importer.finish(outputs)
        written, places = imported.written, imported.results
        orders = {
            i: order_of(x) for (is_input, i), x in zip(places, traced, strict=True) if not is_input
        }
        input_orders = [input_order_of(node.meta["val"]) for node in self.inputs]
        compiled = _core.compile(imported, options, input_orders, list(orders.values()), [])
        return CompiledStage(compiled, written, places)
