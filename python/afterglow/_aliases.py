"""Which of a program's tensors share memory."""

from __future__ import annotations

from torch import fx

from afterglow import _nodes
from afterglow._program import Program


class Aliases:
    def __init__(self, program: Program) -> None:
        #: For each view, the tensor that it is taken from.
        self.parents: dict[fx.Node, fx.Node] = {}
        for node in program.graph.nodes:
            if _nodes.is_item(node) and node.all_input_nodes[0] in self.parents:
                self.parents[node] = node.all_input_nodes[0]
            elif parent := _nodes.viewed_by(node):
                self.parents[node] = parent

        self._written = {
            self.root_of(target)
            for node in program.graph.nodes
            for target in _nodes.written_by(node)
        }
        storages = {
            node: _nodes.storages_of(program.attributes[str(node.target)])
            for node in program.graph.find_nodes(op="get_attr", sort=False)
        }
        changing = set().union(*(storages.get(node, ()) for node in self._written))
        #: The model's tensors that it writes to. They are not constants.
        self.state = {node for node, own in storages.items() if own & changing}

    def root_of(self, node: fx.Node) -> fx.Node:
        while node in self.parents:
            node = self.parents[node]
        return node

    def depends_on_callers_strides(self, node: fx.Node) -> bool:
        """Whether it matters if this reshapes an argument by a view or by a copy."""
        if not self._written or not _nodes.is_reshape(node):
            return False
        source = node.all_input_nodes[0]
        root = self.root_of(source)
        return (
            root.op == "placeholder"
            and source.meta["val"].dtype == node.meta["val"].dtype
            and bool(self._written & {root, node})
        )
