"""Takes nearest resizing past AOTAutograd whole. Its decomposition picks other pixels than eager
where a fractional factor keeps or doubles a size."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import fx
from torch.nn.functional import interpolate


def _resize(image: torch.Tensor, factors: list[float]) -> torch.Tensor:
    return interpolate(image, scale_factor=factors)


_opaque = torch.library.custom_op(
    "afterglow::nearest",
    _resize,
    mutates_args=(),
    schema="(Tensor image, float[] factors) -> Tensor",
)
_opaque.register_fake(_resize)


def hide_nearest(module: fx.GraphModule) -> None:
    """In Dynamo's graph. Where a gradient is needed, the decomposition stays."""
    for node in module.graph.find_nodes(op="call_function", target=interpolate):
        given: dict[str, Any] = (
            inspect.signature(interpolate).bind(*node.args, **node.kwargs).arguments
        )
        traced, factors = node.meta["example_value"], given.get("scale_factor")
        factors = factors if isinstance(factors, list | tuple) else [factors] * (traced.ndim - 2)
        if (
            given.get("mode", "nearest") == "nearest"
            and not given.get("recompute_scale_factor")
            and not traced.requires_grad
            and traced.ndim > 3
            and all(isinstance(factor, int | float) for factor in factors)
            and any(factor % 1 for factor in factors)
        ):
            node.target = torch.ops.afterglow.nearest.default
            node.args, node.kwargs = (given["input"], list(map(float, factors))), {}
            module.recompile()


def reveal_nearest(module: fx.GraphModule) -> None:
    """In AOTAutograd's graph."""
    for node in module.graph.find_nodes(
        op="call_function", target=torch.ops.afterglow.nearest.default
    ):
        image, factors = node.args
        node.target = getattr(torch.ops.aten, f"upsample_nearest{len(factors)}d").vec
        node.args = (image, None, factors)
