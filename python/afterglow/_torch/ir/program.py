"""One plain form for the graphs that torch.export and torch.compile capture."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from afterglow._torch._compat.core import OpOverload
from afterglow._torch.ir import fx_nodes, opaque
from afterglow._torch.ir.folding import unfolded
from afterglow._torch.ir.shape_reads import Read, mark, read_of
from afterglow._torch.ir.sizes import SYMBOLIC
from afterglow._torch.ir.symbols import Symbols

aten = torch.ops.aten


@dataclass
class FxProgram:
    """A flat graph that returns a list.

    Its placeholders are a call's arguments, and its attributes are the model's tensors and the
    branches of control flow. A node that writes to a tensor has no users: they use that tensor.
    """

    symbols: Symbols
    graph: fx.Graph = field(default_factory=fx.Graph)
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The placeholders that seldom change.
    weights: set[fx.Node] = field(default_factory=set)
    #: For the attributes that only stand in for a deferred weight.
    loaders: dict[str, Callable[[], torch.Tensor]] = field(default_factory=dict)
    #: The storages that the model's other functions write to.
    changing: set[int] = field(default_factory=set)

    def fetch(self, name: str) -> Any:
        return self.loaders[name]() if name in self.loaders else self.attributes[name]

    @property
    def placeholders(self) -> list[fx.Node]:
        return list(self.graph.find_nodes(op="placeholder"))

    def as_module(self) -> fx.GraphModule:
        """Runs in PyTorch."""
        graph = fx.Graph()
        graph.output(graph.graph_copy(self.graph, {}))
        return fx.GraphModule(self.attributes, graph)


def from_export(exported: ExportedProgram, names: Sequence[str], symbols: Symbols) -> FxProgram:
    """`names` are what messages call the arguments. The caller checks the guards on `symbols`."""
    builder = _Builder(symbols)
    state = {**exported.state_dict, **exported.constants}
    next_name = iter(names)
    inputs: list[fx.Node] = []
    # An argument may have the name of one of the model's own tensors.
    arguments: dict[str, fx.Node] = {}
    own: dict[str, fx.Node] = {}
    for spec, node in zip(exported.graph_signature.input_specs, exported.graph.nodes, strict=False):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(builder.placeholder(node, next(next_name)))
            arguments[node.name] = inputs[-1]
        else:
            value = torch.empty(0) if spec.kind == InputKind.TOKEN else state[spec.target or ""]
            inputs.append(builder.attribute(node, value))
            own[str(spec.target)] = inputs[-1]

    results = []
    builder.skipped = {
        n
        for n in exported.graph.nodes
        if fx_nodes.is_size_guard(n) and symbols.determine(fx_nodes.traced(n.args[0]))
    }
    outputs = builder.inline(exported.graph_module, inputs)
    for output, value in zip(exported.graph_signature.output_specs, outputs, strict=True):
        if output.kind == OutputKind.USER_OUTPUT:
            results.append(value)
        elif output.kind.name.endswith("_MUTATION"):
            targets = arguments if output.kind == OutputKind.USER_INPUT_MUTATION else own
            builder.write(targets[str(output.target)], value)
    return builder.finish(results)


def from_module(module: fx.GraphModule, weights: Sequence[int] = ()) -> FxProgram:
    """`weights` are positions among the placeholders."""
    placeholders = list(module.graph.find_nodes(op="placeholder"))
    builder = _Builder(Symbols(fx_nodes.traced(placeholders)))
    inputs = [builder.placeholder(node, node.name) for node in placeholders]
    program = builder.finish(builder.inline(module, inputs))
    program.weights = {inputs[position] for position in weights}
    return program


def from_body(module: fx.GraphModule, symbols: Symbols) -> FxProgram:
    """Of a branch or a loop."""
    builder = _Builder(symbols)
    inputs = [builder.placeholder(n, n.name) for n in module.graph.find_nodes(op="placeholder")]
    results = builder.inline(module, inputs)
    return builder.finish(results if isinstance(results, list | tuple) else [results])


class _Builder:
    def __init__(self, symbols: Symbols) -> None:
        self._program = FxProgram(symbols)
        self._graph = self._program.graph
        self._attributes: dict[int, fx.Node] = {}
        self._corrected: set[fx.Node] = set()
        #: Assertions that are left out.
        self.skipped: set[fx.Node] = set()

    def placeholder(self, original: fx.Node, name: str) -> fx.Node:
        node = self._graph.placeholder(f"{original.name}_")
        node.meta = {"val": original.meta.get("val"), "argument": name}
        return node

    def attribute(self, original: fx.Node, value: Any) -> fx.Node:
        if id(value) not in self._attributes:
            name = f"{original.name}_{len(self._attributes)}"
            self._program.attributes[name] = value
            node = self._attributes[id(value)] = self._graph.create_node("get_attr", name)
            node.meta["val"] = original.meta.get("val", value)
            node.meta["body"] = value if isinstance(value, fx.GraphModule) else None
        return self._attributes[id(value)]

    def write(self, target: fx.Node, value: fx.Node) -> None:
        self._graph.call_function(aten.copy_.default, (target, value)).meta = dict(target.meta)

    def inline(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        values: dict[fx.Node, Any] = {}
        next_input = iter(inputs)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                values[node] = next(next_input)
            elif node.op == "get_attr":
                values[node] = self.attribute(node, operator.attrgetter(str(node.target))(module))
            elif node not in self.skipped:
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                if node.op == "output":
                    return args[0]
                values[node] = self._call(node, args, kwargs)
        raise AssertionError("a graph ends with its output")

    def _call(self, original: fx.Node, args: Any, kwargs: Mapping[str, Any]) -> Any:
        name, target = fx_nodes.name_of(original), opaque.revealed(original.target)
        if name == "wrap_with_set_grad_enabled":
            return self.inline(self._program.attributes[args[1].target], args[2:])
        if name == "wrap_with_autocast" and not (args[0] == "cpu" and args[2]):
            return self.inline(self._program.attributes[args[4].target], args[5:])
        if name == "with_effects":
            return self._call_with_effects(original, args[1], args[2:], kwargs)
        if target is operator.getitem and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        if name == "aten::_assert_tensor_metadata":  # it speaks of the traced example
            return None
        if fx_nodes.has_tag(original, torch.Tag.inplace_view):
            target = _view_for(original, args[0]) or target

        node = self._graph.create_node(original.op, target, args, dict(kwargs), original.name)
        node.meta = dict(original.meta)
        if name in fx_nodes.CONTROL_FLOW:  # Dynamo may have read their shapes for the bodies
            for operand in node.all_input_nodes:
                mark(operand, Read.SHAPE)
        if not isinstance(target, OpOverload):
            self._correct_number(node)
        return _result_of(node)

    def _correct_number(self, node: fx.Node) -> None:
        if node.op == "call_function" and isinstance(node.meta.get("val"), SYMBOLIC):
            is_stale = not self._corrected.isdisjoint(node.all_input_nodes)
            if (value := unfolded(node.target, fx_nodes.traced(node.args), is_stale)) is not None:
                node.meta["val"] = value
                self._corrected.add(node)

    def _call_with_effects(
        self, original: fx.Node, op: Any, args: Any, kwargs: Mapping[str, Any]
    ) -> list[Any]:
        """The token that comes and goes first only orders effects, which a plan does anyway."""
        _, *traced = original.meta["val"]
        node = self._graph.call_function(op, tuple(args), dict(kwargs))
        is_single = len(traced) <= 1
        node.meta = original.meta | {"val": next(iter(traced), None) if is_single else traced}
        if is_single:
            return [None, node]
        items = [self._graph.call_function(operator.getitem, (node, i)) for i in range(len(traced))]
        for item, value in zip(items, traced, strict=True):
            item.meta = original.meta | {"val": value}
        return [None, *items]

    def finish(self, results: Sequence[Any]) -> FxProgram:
        self._graph.output(list(results))
        # A tensor whose shape the model has read is used, if only to check that shape.
        ranks_vary = any(fx_nodes.name_of(node) == "aten::squeeze" for node in self._graph.nodes)
        harmless = Read.NOTHING if ranks_vary else Read.RANK
        for node in reversed(self._graph.nodes):
            if not node.users and _is_pure(node) and read_of(node) <= harmless:
                self._graph.erase_node(node)
        return self._program


def _view_for(node: fx.Node, subject: fx.Node) -> OpOverload | None:
    """`transpose` for `transpose_`, unless the caller could tell the difference."""
    name = fx_nodes.name_of(node).removeprefix("aten::").removesuffix("_")
    if name not in ("detach", "squeeze", "t", "transpose", "unsqueeze"):
        return None
    if name != "detach" and subject.op != "call_function":
        return None
    view: OpOverload = getattr(getattr(aten, name), getattr(node.target, "_overloadname", ""))
    return view


def _result_of(node: fx.Node) -> fx.Node:
    """The argument that an in-place or out= operator returns, or else the node."""
    op = node.target
    if isinstance(op, OpOverload) and op._schema.is_mutable and fx_nodes.may_alias(op):
        written = fx_nodes.written_by(node)
        layouts = {
            repr((t.shape, t.stride()))
            for t in fx_nodes.tensors_in(fx_nodes.traced([node, *written]))
        }
        if len(written) == len(layouts) == 1 and not fx_nodes.has_tag(node, torch.Tag.inplace_view):
            return written[0]
    return node


def _is_pure(node: fx.Node) -> bool:
    if node.op == "get_attr" or node.target is operator.getitem:
        return True
    if node.op != "call_function" or fx_nodes.is_assertion(node):
        return False
    if not isinstance(node.target, OpOverload):
        return fx_nodes.is_number(node)
    return (
        node.target.namespace == "aten"
        and node.meta.get("val") is not None
        and not fx_nodes.has_tag(node, torch.Tag.nondeterministic_seeded)
        and not fx_nodes.written_by(node)
    )
