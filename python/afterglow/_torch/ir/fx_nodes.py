"""Facts about the nodes of an FX graph of ATen operators."""

from __future__ import annotations

import contextlib
import functools
import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx

from afterglow._errors import Blocker
from afterglow._torch._compat.core import HigherOrderOperator, OpOverload, pytree

TORCH_FOLDER = str(Path(torch.__file__).parent) + "/"
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
#: The operators with bodies, and the names of their arguments.
CONTROL_FLOW = {
    "cond": ("pred", "true_fn", "false_fn", "operands"),
    "while_loop": ("cond_fn", "body_fn", "carried_inputs", "additional_inputs"),
    "scan": ("combine_fn", "init", "xs", "additional_inputs"),
    "map_impl": ("f", "xs", "pos_args"),
}
#: Whether these give a view or a copy depends on their input's strides.
_RESHAPES = {
    f"aten::{name}" for name in ("contiguous", "flatten", "ravel", "reshape", "reshape_as", "to")
}


def traced(value: Any) -> Any:
    """What stood for a node's result, or for each node in a structure, during capture."""
    return fx.node.map_arg(value, lambda node: node.meta.get("val"))


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def name_of(node: fx.Node) -> str:
    if isinstance(node.target, OpOverload):
        return node.target._schema.name
    return getattr(node.target, "__name__", str(node.target))


def layer_of(node: fx.Node) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return re.sub(r"^L\['self'\]\.?", "", str(stack[-1][0])) if stack else ""


def drop_layer_prefix(node: fx.Node, prefix: str) -> None:
    name = f"{layer_of(node)}.".removeprefix(f"{prefix}.").removesuffix(".")
    node.meta["nn_module_stack"] = {name: (name, "")}


def source_of(node: fx.Node) -> str:
    """The innermost line that is not PyTorch's own, if there is one."""
    return _innermost_line(node.stack_trace or "")


@functools.lru_cache(maxsize=256)
def _innermost_line(stack_trace: str) -> str:
    frames = _FRAME.findall(stack_trace)
    frames = [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)] or frames
    return "{}:{}".format(*frames[-1]) if frames else ""


def blocker_at(node: fx.Node, reason: str) -> Blocker:
    return Blocker(name_of(node), reason, layer_of(node), source_of(node))


def by_schema(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument of a call under its name, with the defaults."""
    return {
        name: args[i] if i < len(args) else kwargs.get(name, default)
        for i, (name, default) in enumerate(_formals(op))
    }


@functools.cache
def _formals(op: OpOverload) -> list[tuple[str, Any]]:
    return [(formal.name, formal.default_value) for formal in op._schema.arguments]


@functools.cache
def is_composite(op: OpOverload) -> bool:
    """Whether eager PyTorch itself runs `op` as other operators, aliasing and all."""
    return op._can_decompose()


@functools.cache
def may_alias(op: OpOverload) -> bool:
    return any(returned.alias_info for returned in op._schema.returns)


def has_tag(node: fx.Node, tag: torch.Tag) -> bool:
    return isinstance(node.target, OpOverload) and tag in node.target.tags


def is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), _NUMBERS)


def reads_data(node: fx.Node) -> bool:
    """Whether its result is a number from a tensor's elements, or has such a size."""
    tags = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
    return any(has_tag(node, tag) for tag in tags) and (
        name_of(node) != "aten::index"
        or any(x.dtype in (torch.bool, torch.uint8) for x in tensors_in(traced(node.args[1])))
    )


def is_item(node: fx.Node) -> bool:
    """Whether it picks one of an operator's several results."""
    return node.target is operator.getitem and isinstance(traced(node.args[0]), list | tuple)


def is_reshape(node: fx.Node) -> bool:
    return name_of(node) in _RESHAPES


def is_assertion(node: fx.Node) -> bool:
    return name_of(node).startswith(("aten::_assert_", "aten::sym_constrain_range"))


def is_size_guard(node: fx.Node) -> bool:
    """Whether it is one of the assertions that export adds for conditions on sizes."""
    return name_of(node) == "aten::_assert_scalar" and isinstance(
        traced(node.args[0]), torch.SymBool
    )


def written_by(node: fx.Node) -> list[fx.Node]:
    """The arguments whose elements or shape it may change."""
    op = node.target
    if not isinstance(op, OpOverload):
        return _written_by_bodies(node)
    names = _written_names(op)
    if not names:
        return []
    arguments = by_schema(op, node.args, node.kwargs)
    if not op._schema.is_mutable and not (
        arguments.get("training") or arguments.get("use_input_stats")
    ):
        return []
    found: list[fx.Node] = []
    fx.node.map_arg([arguments[name] for name in names], found.append)
    return found


def _written_by_bodies(node: fx.Node) -> list[fx.Node]:
    """The bodies of a branch or a loop take its last arguments."""
    written: list[fx.Node] = []
    leaves = pytree.tree_leaves(node.args) if isinstance(node.target, HigherOrderOperator) else []
    for body in filter(None, map(body_of, leaves)):
        inputs = body.graph.find_nodes(op="placeholder")
        changed = written_inputs(body)
        if changed and name_of(node) not in CONTROL_FLOW:
            return node.all_input_nodes
        written += [leaves[position - len(inputs)] for position in changed]
    return list(dict.fromkeys(written))


def body_of(node: Any) -> fx.GraphModule | None:
    if not isinstance(node, fx.Node) or node.op != "get_attr":
        return None
    found = node.meta.get("body") or getattr(node.graph.owning_module, str(node.target), None)
    return found if isinstance(found, fx.GraphModule) else None


def written_inputs(body: fx.GraphModule) -> list[int]:
    """Their positions."""
    roots = set()
    for root in (target for node in body.graph.nodes for target in written_by(node)):
        while parent := root.all_input_nodes[0] if is_item(root) else viewed_by(root):
            root = parent
        roots.add(root)
    return [i for i, node in enumerate(body.graph.find_nodes(op="placeholder")) if node in roots]


@functools.cache
def _written_names(op: OpOverload) -> list[str]:
    # The norms' schemas do not admit that training updates the statistics.
    hides_writes = op._schema.name in (
        "aten::batch_norm",
        "aten::instance_norm",
        "aten::native_batch_norm",
    )
    return [
        formal.name
        for formal in op._schema.arguments
        if (formal.alias_info and formal.alias_info.is_write)
        or (hides_writes and formal.name.startswith("running_"))
    ]


def viewed_by(node: fx.Node) -> fx.Node | None:
    """The argument whose memory the result shares, if the node computes nothing."""
    op = node.target
    if not isinstance(op, OpOverload) or op._schema.is_mutable:
        return None
    if not is_composite(op):
        return next(iter(node.all_input_nodes), None) if may_alias(op) else None  # or of a number
    found = _sharing(node, node.meta.get("val"))
    if found is None and may_alias(op):
        # In a program that was saved and loaded, no two stand-ins share memory.
        with contextlib.suppress(Exception):
            found = _sharing(node, op(*traced(node.args), **traced(node.kwargs)))
    return found


def _sharing(node: fx.Node, result: Any) -> fx.Node | None:
    ours = storages_of(result)
    return next((n for n in node.all_input_nodes if ours & storages_of(n.meta.get("val"))), None)


def storages_of(value: Any) -> set[int]:
    return {t.untyped_storage()._cdata for t in tensors_in(value) if t.layout is torch.strided}
