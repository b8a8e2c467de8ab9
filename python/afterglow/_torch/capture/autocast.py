"""Writes out the conversions that autocast makes unseen, inside the operators of a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from afterglow._torch._compat.core import OpOverload, TorchDispatchMode
from afterglow._torch._compat.tracing import detect_fake_mode
from afterglow._torch.ir import fx_nodes


def uses_autocast(exported: ExportedProgram) -> bool:
    """Be it the caller's or its own."""
    nodes = _nodes_of(exported.graph_module)
    return torch.is_autocast_enabled("cpu") or any(map(_turns_autocast_on, nodes))


@contextlib.contextmanager
def writing_out_autocast(exported: ExportedProgram) -> Iterator[Any]:
    """Tracing again records the conversions ahead of each operator that it keeps whole. This yields
    the decompositions of those that convert inside."""
    nodes = _nodes_of(exported.graph_module) if uses_autocast(exported) else ()
    samples = {(n.target, _dtypes_of(n)): n for n in nodes if isinstance(n.target, OpOverload)}
    # A weight's conversion that is cached from an earlier trace would be missing from this one.
    torch.clear_autocast_cache()
    try:
        yield {op: _opened(op) for (op, _), n in samples.items() if _converts_inside(op, n)}
    finally:
        torch.clear_autocast_cache()


def _opened(op: Any) -> Callable[..., Any]:
    decomposition = torch.export.default_decompositions()[op]

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch.overrides.enable_reentrant_dispatch():  # it restores the call's autocast
            return decomposition(*args, **kwargs)

    return run


def _nodes_of(root: fx.GraphModule) -> Iterator[fx.Node]:
    for module in root.modules():
        if isinstance(module, fx.GraphModule):
            yield from module.graph.nodes


def _turns_autocast_on(node: fx.Node) -> bool:
    name = fx_nodes.name_of(node)
    if name not in ("wrap_with_autocast", "_enter_autocast"):
        return False
    device, _, is_enabled, *_ = node.args
    return bool(device == "cpu" and is_enabled)


def _dtypes_of(node: fx.Node) -> tuple[torch.dtype, ...]:
    return tuple(
        tensor.dtype for tensor in fx_nodes.tensors_in(fx_nodes.traced(node.all_input_nodes))
    )


def _has_rule(op: OpOverload) -> bool:
    if op.namespace == "prim":  # fake tensors report their device as an operator
        return False
    return bool(op.has_kernel_for_dispatch_key(torch.DispatchKey.AutocastCPU))


class _RuleFinder(TorchDispatchMode):
    found = False

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.found = self.found or _has_rule(op)
        return op(*args, **(kwargs or {}))


def _converts_inside(op: Any, node: fx.Node) -> bool:
    """Whether autocast has no rule for an operator, such as einsum, but has for a part."""
    if _has_rule(op) or not fx_nodes.is_composite(op):
        return False
    args, kwargs = fx_nodes.traced((node.args, node.kwargs))
    fake = detect_fake_mode(args)
    if fake is None:
        return False
    unguarded = fake.shape_env.suppress_guards() if fake.shape_env else contextlib.nullcontext()
    finder = _RuleFinder()  # type: ignore[no-untyped-call]
    # Without autocast the part may refuse its mixed dtypes, but by then it has been seen.
    with (
        contextlib.suppress(RuntimeError),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        unguarded,
        fake,
        finder,
    ):
        op(*args, **kwargs)
    return finder.found
