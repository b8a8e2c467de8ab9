"""Imports a program's nodes in order, with the bodies of its branches and loops."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import UnsupportedError
from afterglow._torch._compat.core import HigherOrderOperator
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import FxProgram, from_body
from afterglow._torch.ir.sizes import expression_of
from afterglow._torch.lower.control_flow import Body, apply_control_flow
from afterglow._torch.lower.operators import Operators, check_type

_ON_FLOATS = {operator.add: "aten::add", operator.sub: "aten::sub", operator.mul: "aten::mul"}


def _unknown(node: fx.Node) -> Any:
    raise UnsupportedError(f"the value of {fx_nodes.name_of(node)} is known only to PyTorch")


class Walk:
    def __init__(
        self,
        program: FxProgram,
        aliases: Aliases,
        operators: Operators,
        outside: Callable[[fx.Node], Any] = _unknown,
    ) -> None:
        """`outside` gives the value of a node that has not been added, at its first use."""
        self._program = program
        self._aliases = aliases
        self._operators = operators
        self._outside = outside
        self.values: dict[fx.Node, Any] = {}
        #: The one at hand, or the one that has failed.
        self.node = program.graph.output_node()

    def run(self) -> list[Any]:
        """Adds all nodes, and returns the results. Raises UnsupportedError."""
        *nodes, output = self._program.graph.nodes
        for self.node in nodes:
            if self.node.op not in ("placeholder", "get_attr"):
                self.add(self.node)
        self.node = output
        return list(fx.node.map_arg(output.args[0], self.value))

    def value(self, node: fx.Node) -> Any:
        traced = node.meta.get("val")
        if fx_nodes.is_number(node) and self._operators.symbols.determine(traced):
            return self._operators.number(traced)
        if node not in self.values:
            self.values[node] = self._at_first_use(node, traced)
        return self.values[node]

    def _at_first_use(self, node: fx.Node, traced: Any) -> Any:
        if node.op == "get_attr" and node not in self._aliases.state:
            name = str(node.target)
            value, load = self._program.attributes[name], self._program.loaders.get(name)
            if isinstance(value, torch.Tensor):
                return self._operators.constant(value, name, load)
            if isinstance(value, fx.GraphModule):
                return value
        elif node.op == "placeholder" and (traced is None or isinstance(traced, str)):
            return traced
        elif (
            isinstance(traced, torch.Tensor)
            or fx_nodes.is_number(node)
            or node in self._aliases.parents
        ):
            return self._outside(node)
        raise UnsupportedError("only ATen operators on tensors are compiled")

    def add(self, node: fx.Node) -> Any:
        """Raises UnsupportedError, and then the graph is as it was."""
        if fx_nodes.name_of(node) == "aten::_assert_scalar":
            return self._require(node)
        if fx_nodes.is_number(node) and not (fx_nodes.reads_data(node) or fx_nodes.is_item(node)):
            return self._add_arithmetic(node)
        if fx_nodes.has_tag(node, torch.Tag.inplace_view):
            raise UnsupportedError("only PyTorch can run it")
        if isinstance(node.target, HigherOrderOperator):
            result = self._control_flow(node)
        else:
            result = self._operators.apply(node, self._argument)
        if fx_nodes.is_reshape(node) and not self._aliases.depends_on_callers_strides(node):
            result = self._reshaped_as_traced(node, result)
        self.values[node] = result
        return result

    def _reshaped_as_traced(self, node: fx.Node, result: _core.Tensor) -> Any:
        """The library cannot tell whether a reshape is a view."""
        if node not in self._aliases.parents:
            return result.copy()
        source = self.value(node.all_input_nodes[0])
        return self._operators.call("aten::view", self=source, size=result.shape)

    def _argument(self, node: fx.Node) -> Any:
        value = self.value(node)
        if isinstance(node.meta.get("val"), torch.SymBool) and isinstance(value, _core.Size):
            raise UnsupportedError("a truth value that it takes varies from call to call")
        is_boxed = fx_nodes.is_number(node) and isinstance(value, _core.Tensor)
        return _core.DataNumber.of(value) if is_boxed else value

    def _add_arithmetic(self, node: fx.Node) -> None:
        """Python's, on numbers. What cannot be had fails at its first use."""
        operators, traced = self._operators, node.meta["val"]
        if operators.symbols.determine(traced):
            operators.unifier.require(operators.symbols.domain_of(traced))
        elif fx_nodes.name_of(node) == "aten::sym_size":
            self.values[node] = self.value(node.all_input_nodes[0]).shape[node.args[1]]
            operators.symbols.learn(traced, self.values[node])
        elif isinstance(traced, torch.SymFloat) and node.target in _ON_FLOATS:
            values: Any = fx.node.map_arg(node.args, self.value)
            a, b = (operators.output(value, 0.0) for value in values)
            self.values[node] = operators.call(_ON_FLOATS[node.target], self=a, other=b)

    def _require(self, node: fx.Node) -> None:
        claim, symbols = fx_nodes.traced(node.args[0]), self._operators.symbols
        if symbols.determine(claim):
            holds = symbols.condition(expression_of(claim))
            self._operators.unifier.require([] if holds.always_holds else [holds])
        elif not _is_on_memory(node):
            raise UnsupportedError("only PyTorch can run it")

    def _control_flow(self, node: fx.Node) -> Any:
        operators, values = self._operators, fx.node.map_arg(node.args, self.value)
        with operators.working_on(node):
            results = apply_control_flow(node, values, operators, self._body)
            check_type(results, node.meta["val"])
            operators.symbols.learn(node.meta["val"], results)
            operators.unifier.hold_to_reads(node, results)
        return results

    def _body(self, module: fx.GraphModule) -> Body:
        symbols = self._operators.symbols
        program = from_body(module, symbols)
        aliases = Aliases(program)

        def body(arguments: list[Any]) -> list[Any]:
            outer = symbols.from_data
            symbols.from_data = dict(outer)  # what is found inside holds only there
            walk = Walk(program, aliases, self._operators)
            try:
                for node, value in zip(program.placeholders, arguments, strict=True):
                    walk.values[node] = value
                    symbols.learn(node.meta.get("val"), value)
                return walk.run()
            except UnsupportedError as error:
                raise UnsupportedError(f"{fx_nodes.name_of(walk.node)} in it: {error}") from None
            finally:
                symbols.from_data = outer

        return body


def _is_on_memory(node: fx.Node) -> bool:
    """Whether it is about where a view starts, which is nothing to compiled code."""
    if fx_nodes.name_of(node) == "aten::sym_storage_offset":
        return True
    return any(fx_nodes.is_number(x) and _is_on_memory(x) for x in node.all_input_nodes)
