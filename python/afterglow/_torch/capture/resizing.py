"""Takes resizing past AOTAutograd whole. Its decompositions pick other pixels than eager where a
fractional factor keeps or doubles a size."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import fx
from torch.nn.functional import interpolate

_MODES = ("nearest", "linear", "bilinear", "trilinear")


def _resize(
    image: torch.Tensor, factors: list[float], mode: str, align_corners: bool | None
) -> torch.Tensor:
    return interpolate(image, scale_factor=factors, mode=mode, align_corners=align_corners)


_opaque = torch.library.custom_op(
    "afterglow::resize",
    _resize,
    mutates_args=(),
    schema="(Tensor image, float[] factors, str mode, bool? align_corners) -> Tensor",
)
_opaque.register_fake(_resize)


def hide_resizing(module: fx.GraphModule) -> None:
    """In Dynamo's graph. Where a gradient is needed, the decomposition stays."""
    for node in module.graph.find_nodes(op="call_function", target=interpolate):
        given: dict[str, Any] = (
            inspect.signature(interpolate).bind(*node.args, **node.kwargs).arguments
        )
        traced, factors = node.meta["example_value"], given.get("scale_factor")
        factors = factors if isinstance(factors, list | tuple) else [factors] * (traced.ndim - 2)
        mode = given.get("mode", "nearest")
        if (
            mode in _MODES
            and not given.get("recompute_scale_factor")
            and not given.get("antialias")
            and not traced.requires_grad
            and all(isinstance(factor, int | float) for factor in factors)
            and any(factor % 1 for factor in factors)
        ):
            node.target, node.kwargs = torch.ops.afterglow.resize.default, {}
            node.args = (given["input"], [*map(float, factors)], mode, given.get("align_corners"))
            module.recompile()


def reveal_resizing(module: fx.GraphModule) -> None:
    """In AOTAutograd's graph."""
    for node in module.graph.find_nodes(
        op="call_function", target=torch.ops.afterglow.resize.default
    ):
        image, factors, mode, align_corners = node.args
        node.target = getattr(torch.ops.aten, f"upsample_{mode}{len(factors)}d").vec
        corners = () if mode == "nearest" else (bool(align_corners),)
        node.args = (image, None, *corners, factors)
