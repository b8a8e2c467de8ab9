"""Passes and queries on TorchScript graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import torch

from torch_glow._bridge import native

GLOW_FUSION_GROUP = "glow::FusionGroup"


def walk(nodes: Iterable[torch.Node], into_groups: bool = True) -> Iterator[torch.Node]:
    """The nodes, and those inside their blocks and subgraphs."""
    for node in nodes:
        yield node
        for block in node.blocks():
            yield from walk(block.nodes(), into_groups)
        if node.hasAttribute("Subgraph") and (into_groups or node.kind() != GLOW_FUSION_GROUP):
            yield from walk(node.g("Subgraph").nodes(), into_groups)


def glowCustomFuseDebug_(graph: torch.Graph, kinds: Iterable[str] | None = None) -> None:
    """Fuses in place, even with the fuser off. `kinds` replaces the supported set."""
    native.fuse(graph, None if kinds is None else set(kinds))


def fuseBranchedLinearPattern_(graph: torch.Graph) -> None:
    native.fuse_branched_linear(graph)


def removeExceptions_(graph: torch.Graph) -> None:
    native.remove_exceptions(graph)


def fuseKnownPatterns_(graph: torch.Graph, blocklist: Iterable[str] = ()) -> None:
    removeExceptions_(graph)
    native.fuse_known_patterns(graph, set(blocklist))


def is_node_supported(node: torch.Node) -> bool:
    return bool(native.is_supported(node))


def _unsupported_kinds(nodes: Iterable[torch.Node]) -> list[str]:
    """Of the operators that make tensors. The others are evaluated while compiling."""
    kinds = (
        node.kind()
        for node in walk(nodes)
        if not node.kind().startswith("prim::")
        and any("Tensor" in output.type().annotation_str for output in node.outputs())
        and not is_node_supported(node)
    )
    return list(dict.fromkeys(kinds))


def to_glow_preview(module: torch.jit.ScriptModule) -> None:
    """Prints which kinds of node in `forward` can be lowered."""
    graph = module.inlined_graph
    unsupported = set(_unsupported_kinds(graph.nodes()))
    supported = {node.kind() for node in walk(graph.nodes())} - unsupported
    for title, kinds in (("Supported", supported), ("Unsupported", unsupported)):
        print(f"{title}: {', '.join(sorted(kinds)) or 'none'}")


def glow_shape_inference(graph: torch.Graph, args: Sequence[torch.Tensor]) -> bool:
    """Fuses in place, and works out every shape. Returns True, or raises with the cause."""
    glowCustomFuseDebug_(graph)
    native.infer_shapes(graph, list(args))
    return True


def glow_shape_inference_find_unsupported_symbols(
    graph: torch.Graph,
    args: Sequence[torch.Tensor],
    blocklist: Iterable[str] = (),
    skip_last_fusion_node: bool = False,
) -> list[str]:
    """Fuses in place, and lists the kinds that have no shape rule."""
    inputs = [value for value in graph.inputs() if value.type().kind() != "ClassType"]
    if len(inputs) != len(args):
        raise RuntimeError(f"the graph takes {len(inputs)} tensors, but got {len(args)}")
    glowCustomFuseDebug_(graph)
    nodes = list(graph.nodes())
    while skip_last_fusion_node and nodes and nodes[-1].kind() != GLOW_FUSION_GROUP:
        nodes.pop()
    blocked = set(blocklist)
    return [kind for kind in _unsupported_kinds(nodes) if kind not in blocked]
