"""Attention by itself, against eager's fused kernel. This is a part of benchmarks.limits."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import afterglow
from benchmarks.remote import median_ratio
from benchmarks.worker import time_in_turns

_KEYS, _HEADS, _FEATURES = 4096, 8, 64


class _Attention(torch.nn.Module):
    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = options

    def forward(self, *operands: Any) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(*operands, **self._options)


def attending() -> Iterator[str]:
    def operands(queries: int = _KEYS, heads: int = _HEADS) -> tuple[torch.Tensor, ...]:
        return torch.randn(1, _HEADS, queries, _FEATURES), *torch.randn(
            2, 1, heads, _KEYS, _FEATURES
        )

    window = torch.ones(_KEYS, _KEYS, dtype=torch.bool).tril().triu(-511)
    cases = {
        "all to all": (_Attention(), operands()),
        "causal": (_Attention(is_causal=True), operands()),
        "a window of 512, given as a mask": (_Attention(), (*operands(), window)),
        "one query, 4 heads to a key": (_Attention(enable_gqa=True), operands(1, _HEADS // 4)),
    }
    for title, (model, inputs) in cases.items():
        fast = afterglow.compile(model.eval(), inputs, fallback=False)
        torch.testing.assert_close(fast(*inputs), model(*inputs), rtol=1e-4, atol=1e-5)
        gain = median_ratio(*time_in_turns(partial(model, *inputs), partial(fast, *inputs)))
        yield f"attention to {_KEYS} keys, {title}: {gain:.2f} times as fast as eager"
