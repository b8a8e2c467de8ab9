"""The attention and the masks that a generator is traced with, for transformers' interfaces.

They are plain PyTorch, without the branches on lengths of transformers' own. The compiler finds
the ranges, groups and caps in them as in any model.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import bidirectional_mask_function

from afterglow._errors import UnsupportedError

NAME = "afterglow"
_MASKS_A_WINDOW = "_afterglow_masks_a_window"

#: Keywords that change nothing here. The mask has the window and the causality.
_WITHOUT_EFFECT = {
    "cache_position",
    "dropout",
    "is_causal",
    "logits_to_keep",
    "position_ids",
    "return_dict",
    "sliding_window",
    "use_cache",
}


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    for name, given in others.items():
        if name not in _WITHOUT_EFFECT and given is not None and given is not False:
            raise UnsupportedError(f"{type(module).__name__} gives attention the unknown '{name}'")
    bias = attention_mask
    if bias is not None and bias.dtype == torch.bool:
        bias = torch.where(bias, 0.0, -torch.inf)
    if position_bias is not None:
        bias = position_bias if bias is None else position_bias + bias
    if softcap is None and s_aux is None:
        result = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, bias, scale=scaling, enable_gqa=True
        )
        return result.transpose(1, 2).contiguous(), None

    group = query.shape[1] // key.shape[1]
    key, value = (x.unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scaling is None else scaling)
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    if bias is not None:
        scores = scores + bias
    if s_aux is None:
        weights = scores.softmax(-1)
    else:  # each head has a sink, which takes a share of the weight and has no value
        total = torch.logaddexp(scores.logsumexp(-1, keepdim=True), s_aux.view(1, -1, 1, 1))
        weights = (scores - total).exp()
    return (weights @ value).transpose(1, 2).contiguous(), None


def _mask(
    *,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor,
    mask_function: Callable[..., torch.Tensor],
    attention_mask: torch.Tensor | None,
    config: Any = None,
    local_size: int | None = None,
    **_: Any,
) -> torch.Tensor | None:
    if local_size is not None:
        setattr(config, _MASKS_A_WINDOW, True)
    present = None if attention_mask is None else attention_mask[:, None, None, :]
    if mask_function is bidirectional_mask_function:
        return present
    first = torch.zeros(1, 1, 1, 1, dtype=torch.long)
    queries = (torch.arange(q_length) + q_offset).view(1, 1, -1, 1)
    seen = mask_function(first, first, queries, torch.arange(kv_length).view(1, 1, 1, -1))
    return seen if present is None else seen & present


def masks_a_window(model: torch.nn.Module) -> bool:
    """Whether a call of the model has asked for such a mask."""
    return any(hasattr(getattr(x, "config", None), _MASKS_A_WINDOW) for x in model.modules())


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _mask)
