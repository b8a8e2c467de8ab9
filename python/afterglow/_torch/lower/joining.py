"""Joins a partition's stages, and the views between them, into the one graph that is saved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import Blocker, Error, UnsupportedError
from afterglow._runtime import trees
from afterglow._torch.ir import dtypes, fx_nodes
from afterglow._torch.lower.decompose import Decomposer
from afterglow._torch.lower.operators import Operators
from afterglow._torch.lower.partition import Partition, PlacedStage


@dataclass(frozen=True)
class Joined:
    #: The buffers that the model writes to.
    state: list[torch.Tensor]
    #: None if there are blockers.
    model: _core.Model | None = None
    blockers: tuple[Blocker, ...] = ()
    #: A leaf for each result.
    results: list[trees.Tree] = field(default_factory=list)


def join(partition: Partition, conditions: Sequence[_core.Condition], winograd: bool) -> Joined:
    program = partition.program
    buffers = [node for node in program.graph.nodes if node in partition.state]
    state = [program.attributes[str(node.target)] for node in buffers]
    if partition.plan.fallbacks:
        return Joined(state, blockers=partition.plan.fallbacks)
    joiner = _Joiner(partition)
    try:
        model, results = joiner.run(buffers, conditions, winograd)
    except Error as error:
        node = joiner.node
        blocker = Blocker(
            fx_nodes.name_of(node), str(error), fx_nodes.layer_of(node), fx_nodes.source_of(node)
        )
        return Joined(state, blockers=(blocker,))
    return Joined(state, model, results=results)


class _Joiner:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._program = partition.program
        self._importer = _core.Importer(dtypes.from_torch(torch.get_default_dtype()))
        self._symbols = self._program.symbols
        self._operators = Operators(
            self._importer, self._symbols, Decomposer(self._symbols.narrowing)
        )
        self._values: dict[fx.Node, Any] = {}
        #: The one at hand.
        self.node = self._program.graph.output_node()

    def run(
        self, buffers: list[fx.Node], conditions: Sequence[_core.Condition], winograd: bool
    ) -> tuple[_core.Model, list[trees.Tree]]:
        for node in [*self._program.placeholders, *buffers]:
            self._add_input(node)
        storages = [s for node in buffers for s in fx_nodes.storages_of(self._tensor_of(node))]
        if len(set(storages)) < len(storages):
            raise UnsupportedError("buffers that it writes to share memory")
        for condition in conditions:
            self._importer.add_condition(condition)
        for node in self._partition.uncompiled:
            self._check_uncompiled(node)
        for stage in self._partition.stages:
            self._add_stage(stage)

        self.node = self._program.graph.output_node()
        values: Any = fx.node.map_arg(self.node.args[0], self._value)
        if any(isinstance(value, _core.Size | _core.Real) for value in values):
            raise UnsupportedError("it returns a number that varies")
        tensors = [value.copy() for value in values if isinstance(value, _core.Tensor)]
        leaves = [trees.TENSOR if isinstance(v, _core.Tensor) else {"value": v} for v in values]
        return _core.Model.from_imported(self._importer.finish(tensors), winograd), leaves

    def _tensor_of(self, node: fx.Node) -> torch.Tensor:
        tensor: torch.Tensor = self._program.fetch(str(node.target))
        return tensor

    def _add_input(self, node: fx.Node) -> None:
        self.node = node
        traced = node.meta.get("val")
        if isinstance(traced, torch.Tensor):
            shape = self._symbols.shape(traced)
            name = node.meta.get("argument", node.name)
            self._values[node] = self._importer.input(name, dtypes.from_torch(traced.dtype), shape)
        elif isinstance(traced, torch.SymInt | torch.SymFloat):
            raise UnsupportedError("it is a number that varies; pass it as a tensor")
        else:
            self._values[node] = traced

    def _check_uncompiled(self, node: fx.Node) -> None:
        self.node, name = node, fx_nodes.name_of(node)
        if name.startswith("aten::_assert_") or fx_nodes.has_tag(node, torch.Tag.inplace_view):
            raise UnsupportedError("only PyTorch can run it")

    def _add_stage(self, placed: PlacedStage) -> None:
        stage, permute = placed.stage, self._operators.permute
        inputs = [self._value(node) for node in placed.inputs]
        if (graph := stage.executable.portable) is None:
            raise UnsupportedError("its work on constants fails")
        outputs = self._importer.call_graph(graph, list(map(permute, inputs, stage.input_orders)))
        outputs = [
            permute(output, sorted(range(len(order)), key=order.__getitem__))
            for output, order in zip(outputs, stage.output_orders, strict=True)
        ]
        for written, position in stage.write_backs:
            self._operators.call("aten::copy_", self=inputs[written], src=outputs[position])
        for node, (is_input, position) in zip(placed.results, stage.results, strict=True):
            self._values[node] = inputs[position] if is_input else outputs[position]

    def _value(self, node: fx.Node) -> Any:
        if node not in self._values:
            traced = node.meta.get("val")
            self.node = node
            if fx_nodes.is_number(node):
                self._values[node] = self._operators.number(traced)
            elif node.op == "get_attr":
                self._values[node] = self._importer.weight_copy(self._tensor_of(node))
            else:  # a view
                self._values[node] = (
                    None if traced is None else self._operators.apply(node, self._value)
                )
        return self._values[node]
