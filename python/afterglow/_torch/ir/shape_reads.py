"""Marks the nodes whose traced shapes the model's Python has read.

Whatever it has done with such a shape is right only for the sizes at which that is the true one.
"""

from __future__ import annotations

import enum

from torch import fx

#: Among a node's "custom" notes, which PyTorch keeps when it traces a graph again.
_KEY = "afterglow::read"


class Read(enum.IntEnum):
    NOTHING = 0
    RANK = 1
    SHAPE = 2


def read_of(node: fx.Node) -> Read:
    return Read(node.meta.get("custom", {}).get(_KEY, Read.NOTHING))


def mark(node: fx.Node, read: Read) -> None:
    if read > read_of(node):
        node.meta["custom"] = {**node.meta.get("custom", {}), _KEY: int(read)}


def copy_marks(source: fx.GraphModule, target: fx.GraphModule) -> None:
    """Between modules that have the same code."""
    for one, other in zip(source.modules(), target.modules(), strict=True):
        if isinstance(one, fx.GraphModule) and isinstance(other, fx.GraphModule):
            for marked, node in zip(one.graph.nodes, other.graph.nodes, strict=True):
                mark(node, read_of(marked))
