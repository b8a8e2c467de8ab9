"""The long tail of operators, through PyTorch's own decompositions, one node at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from afterglow import _core, _dtypes


def is_composite(op: OpOverload) -> bool:
    """Whether eager PyTorch itself runs `op` as other operators, aliasing and all."""
    return op._can_decompose()


@functools.cache
def _table() -> dict[Any, Callable[..., Any]]:
    from torch import _decomp

    return {**_decomp.decomposition_table, **dict(_decomp.core_aten_decompositions().items())}


def decompose(
    op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[torch.fx.GraphModule, list[_core.Tensor]] | None:
    """A graph that computes this call from simpler operators, and its inputs."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    function = op.decompose if is_composite(op) else _table().get(op)
    if function is None:
        return None
    leaves, spec = pytree.tree_flatten((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, _core.Tensor)]

    def traced(*stand_ins: torch.Tensor) -> Any:
        rest = iter(stand_ins)
        filled = [next(rest) if isinstance(leaf, _core.Tensor) else leaf for leaf in leaves]
        call_args, call_kwargs = pytree.tree_unflatten(filled, spec)
        return function(*call_args, **call_kwargs)

    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        fakes = [
            torch.empty(t.shape, dtype=_dtypes.to_torch(t.dtype), device="cpu") for t in tensors
        ]
        try:
            return make_fx(traced)(*fakes), tensors
        except Exception:  # noqa: BLE001 - whatever the cause, there is no decomposition
            return None
