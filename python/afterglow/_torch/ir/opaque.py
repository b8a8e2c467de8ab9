"""Stand-ins for the operators whose tracing would fix a size: export runs a recurrent layer step by
step, for example. They tell the tracer only the shapes of their results."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from afterglow._torch._compat.core import OpOverload

aten = torch.ops.aten
_LIBRARY = torch.library.Library("afterglow", "FRAGMENT")
_ORIGINALS: dict[object, OpOverload] = {}


def revealed(target: Any) -> Any:
    """The operator that `target` stands in for, or else `target`."""
    return _ORIGINALS.get(target, target)


def _define(schema: str, eager: Callable[..., Any], shapes: Callable[..., Any]) -> OpOverload:
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, eager, "CompositeExplicitAutograd")
    torch.library.register_fake(f"afterglow::{name}", shapes, lib=_LIBRARY)
    op: OpOverload = getattr(torch.ops.afterglow, name).default
    return op


def _stand_in(original: OpOverload, shapes: Callable[..., Any]) -> OpOverload:
    name, signature = original._schema.name.removeprefix("aten::"), str(original._schema)
    formals = signature[signature.index("(") :].replace("int? length", "SymInt? length")
    op = _define(name + formals, original, shapes)
    _ORIGINALS[op] = original
    return op


def _recurrent_shapes(x: torch.Tensor, first: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, is_bidirectional, is_batch_first = options
    states = first if isinstance(first, list | tuple) else [first]
    width = states[0].shape[2] * (2 if is_bidirectional else 1)
    order = (1, 0, 2) if is_batch_first else (0, 1, 2)  # time is outermost in memory
    outputs = torch.empty_permuted((*x.shape[:2], width), order, dtype=x.dtype, device=x.device)
    return outputs, *(state.new_empty(state.shape) for state in states)


def _istft_shapes(*args: Any, **kwargs: Any) -> torch.Tensor:
    formals = aten.istft.default._schema.arguments
    given: dict[str, Any] = {f.name: f.default_value for f in formals}
    given |= dict(zip(given, args, strict=False)) | kwargs
    x, size, length = given["self"], given["n_fft"], given["length"]
    if length is None:
        hop = given["hop_length"] or size // 4
        length = hop * (x.shape[-1] - 1) + (size % 2 if given["center"] else size)
    dtype = x.dtype if given["return_complex"] else x.dtype.to_real()
    return torch.empty((*x.shape[:-2], length), dtype=dtype, device=x.device)


def _batched_nms(*arguments: Any) -> Any:
    return sys.modules["torchvision.ops"].batched_nms(*arguments)


def _kept_boxes(boxes: torch.Tensor, *_: Any) -> torch.Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


RECURRENT = {
    name: _stand_in(getattr(aten, name).input, _recurrent_shapes)
    for name in ("gru", "lstm", "rnn_relu", "rnn_tanh")
}
ISTFT = _stand_in(aten.istft.default, _istft_shapes)
BATCHED_NMS = _define(
    "batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor",
    _batched_nms,
    _kept_boxes,
)
