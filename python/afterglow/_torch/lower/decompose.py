"""The long tail of operators, through PyTorch's own decompositions, one node at a time."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from afterglow._torch._compat import patches
from afterglow._torch._compat.core import OpOverload, pytree
from afterglow._torch._compat.tracing import (
    FakeTensorMode,
    core_aten_decompositions,
    decomposition_table,
    detect_fake_mode,
)
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.assumptions import Assumptions, watching_decomposition
from afterglow._torch.ir.sizes import Narrowing, environment_of

_STAND_INS = (torch.Tensor, torch.SymInt, torch.SymFloat)


def _candidates(op: OpOverload) -> Iterator[Callable[..., Any]]:
    if fx_nodes.is_composite(op):
        yield op.decompose
    for table in (decomposition_table, _core_table()):
        if op in table:
            yield table[op]


@functools.cache
def _core_table() -> dict[Any, Callable[..., Any]]:
    return dict(core_aten_decompositions().items())


def _describe(leaf: Any) -> str:
    if isinstance(leaf, torch.Tensor):
        return f"{leaf.dtype} {leaf.shape} {leaf.stride()} {leaf.storage_offset()}"
    return repr(leaf)


@dataclass(frozen=True)
class Decomposition:
    module: fx.GraphModule
    #: It holds for the sizes at which these do.
    claims: list[sympy.Basic]


class Decomposer:
    """For the nodes of one program, which repeat."""

    def __init__(self, narrowing: Narrowing) -> None:
        self._narrowing = narrowing
        self._known: dict[tuple[Any, ...], Decomposition | None] = {}

    def __call__(self, node: fx.Node) -> tuple[Decomposition, list[fx.Node]] | None:
        """A graph that computes `node` from simpler operators, and the nodes that it takes."""
        name = fx_nodes.name_of(node)
        if "upsample" in name and not node.meta["val"].is_floating_point():
            return None  # eager resizes integers in fixed point, and the decompositions do not
        if name.startswith("aten::upsample_nearest") and not name.endswith("backward"):
            return None  # for some factors they pick other pixels than eager
        leaves, spec = pytree.tree_flatten((node.args, node.kwargs))
        values = list(fx_nodes.traced(leaves))
        positions = [i for i, value in enumerate(values) if isinstance(value, _STAND_INS)]
        key = (node.target, spec, *map(_describe, values))
        if key not in self._known:
            assert isinstance(node.target, OpOverload)
            graphs = (
                _trace(f, values, spec, positions, self._narrowing)
                for f in _candidates(node.target)
            )
            self._known[key] = next(
                (
                    g
                    for g in graphs
                    if g and not g.module.graph.find_nodes(op="call_function", target=node.target)
                ),
                None,
            )
        graph = self._known[key]
        return None if graph is None else (graph, [leaves[i] for i in positions])


def _trace(
    function: Callable[..., Any],
    values: list[Any],
    spec: pytree.TreeSpec,
    positions: list[int],
    narrowing: Narrowing,
) -> Decomposition | None:
    from torch.fx.experimental.proxy_tensor import make_fx

    def call(*stand_ins: Any) -> Any:
        given = dict(zip(positions, stand_ins, strict=True))
        args, kwargs = spec.unflatten([given.get(i, value) for i, value in enumerate(values)])
        # Some decompositions change their lists, and FX's are immutable.
        result = function(*(list(a) if isinstance(a, list) else a for a in args), **kwargs)
        return tuple(result) if isinstance(result, tuple) else result  # not a named one

    def stand_in(value: Any) -> Any:
        # Each is a new tensor, so that one which comes twice stays two inputs.
        if not isinstance(value, torch.Tensor):
            return value
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cpu")

    environment = environment_of(values)
    mode = detect_fake_mode() or FakeTensorMode(allow_non_fake_inputs=True, shape_env=environment)
    watching = (
        watching_decomposition(narrowing) if environment else contextlib.nullcontext(Assumptions())
    )
    try:
        with (
            patches.errors_unlogged(),
            mode,
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            watching as seen,
        ):
            module = make_fx(call)(*(stand_in(values[i]) for i in positions))
    except Exception:  # noqa: BLE001 - whatever the cause, there is no decomposition
        return None
    return Decomposition(module, [*seen.branches, *seen.checks])
