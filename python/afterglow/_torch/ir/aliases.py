"""Which of a program's tensors share memory."""

from __future__ import annotations

from collections.abc import Collection

import sympy
from torch import fx

from afterglow._torch._compat.tracing import Max
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.program import FxProgram
from afterglow._torch.ir.sizes import shape_of


class Aliases:
    def __init__(self, program: FxProgram) -> None:
        #: For each view, the tensor that it is taken from.
        self.parents: dict[fx.Node, fx.Node] = {}
        for node in program.graph.nodes:
            if fx_nodes.is_item(node) and node.all_input_nodes[0] in self.parents:
                self.parents[node] = node.all_input_nodes[0]
            elif parent := fx_nodes.viewed_by(node):
                self.parents[node] = parent

        self._nodes = list(program.graph.nodes)
        self._written = {
            self.root_of(target)
            for node in program.graph.nodes
            for target in fx_nodes.written_by(node)
        }
        storages = {
            node: fx_nodes.storages_of(program.attributes[str(node.target)])
            for node in program.graph.find_nodes(op="get_attr", sort=False)
        }
        changing = program.changing.union(*(storages.get(node, ()) for node in self._written))
        state = [node for node, own in storages.items() if own & changing]
        #: The model's tensors that are written to, in order. They are not constants.
        self.state = {node: program.attributes[str(node.target)] for node in sorted(state)}
        #: Their storages.
        self.changing = changing

    def is_written(self, node: fx.Node) -> bool:
        return node in self._written

    def root_of(self, node: fx.Node) -> fx.Node:
        while node in self.parents:
            node = self.parents[node]
        return node

    def claims(self, layouts: Collection[sympy.Basic]) -> list[sympy.Basic]:
        """For the sizes at which writes reach the tensors that they did in the trace. `layouts` are
        the claims that have decided whether its reshapes copy."""
        if not self._written or not layouts:
            return []
        copies = [node.meta["val"] for node in self._nodes if self._shows_copy(node)]
        if copies:
            sizes = (
                size for copy in copies for size in shape_of(copy) if not isinstance(size, int)
            )
            return sorted({*layouts, *(sympy.Ge(size, 2) for size in sizes)}, key=str)
        # Strides count an empty axis as 1, but there is nothing to write to then.
        dense = (
            c.replace(
                lambda e: isinstance(e, Max) and len(e.args) == 2 and 1 in e.args,
                lambda e: sum(e.args) - 1,
            )
            for c in layouts
            if isinstance(c, sympy.Eq)
        )
        return sorted(dense, key=str)

    def _shows_copy(self, node: fx.Node) -> bool:
        """Whether this is a reshape that has copied, and a write could show that."""
        if not fx_nodes.is_reshape(node) or node in self.parents:
            return False
        source = node.all_input_nodes[0]
        pair = {node, self.root_of(source)}
        if source.meta["val"].dtype != node.meta["val"].dtype or not pair & self._written:
            return False
        written: set[fx.Node] = set()
        for later in self._nodes[self._nodes.index(node) + 1 :]:
            used = {self.root_of(argument) for argument in later.all_input_nodes}
            if any((pair - {root}) & used for root in written):
                return True
            written |= pair & {self.root_of(target) for target in fx_nodes.written_by(later)}
        return node in written and self.root_of(source).op != "call_function"

    def depends_on_callers_strides(self, node: fx.Node) -> bool:
        """Whether it matters if this reshapes an argument by a view or by a copy."""
        if not self._written or not fx_nodes.is_reshape(node):
            return False
        source = node.all_input_nodes[0]
        root = self.root_of(source)
        return (
            root.op == "placeholder"
            and source.meta["val"].dtype == node.meta["val"].dtype
            and bool(self._written & {root, node})
        )
