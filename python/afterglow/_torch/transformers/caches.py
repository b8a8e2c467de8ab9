"""Caches with transformers' interface, which keep each token in a slot of plain tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from transformers.cache_utils import Cache, CacheLayerMixin

from afterglow._errors import UnsupportedError

Pair = tuple[torch.Tensor, torch.Tensor]


@dataclass
class Slots:
    """Where one step finds its sequence."""

    position: torch.Tensor
    #: The slot of the new token.
    own: torch.Tensor
    #: That of each position. Those past the new token's hold other tokens, which the mask hides.
    all: torch.Tensor
    #: [head, slot, feature], in the order of their first use. A step adds those that are missing.
    tensors: list[torch.Tensor]
    used: int = 0

    def append(self, states: torch.Tensor) -> torch.Tensor:
        """From one token's keys or values to those of the sequence."""
        if states.ndim != 4 or (states.shape[0], states.shape[2]) != (1, 1):
            raise UnsupportedError(f"it caches a tensor of the shape {list(states.shape)}")
        if self.used == len(self.tensors):
            self.tensors.append(states.new_zeros(states.shape[1], len(self.all), states.shape[3]))
        tensor = self.tensors[self.used]
        self.used += 1
        tensor.index_copy_(1, self.own.view(1), states[0].to(tensor.dtype))
        return gathered(tensor, self.all)


def gathered(tensor: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    return tensor.index_select(1, slots).unsqueeze(0).float()


class _Layer(CacheLayerMixin):  # type: ignore[misc]
    is_compileable = True
    is_sliding = False
    keys: Any
    values: Any

    def lazy_initialization(self, *_: Any) -> None:
        """The tensors are given."""

    def get_max_length(self) -> int:
        return -1


class _OwnLayer(_Layer):
    def __init__(self, slots: Slots) -> None:
        super().__init__()
        self._slots = slots

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Pair:
        self.keys, self.values = self._slots.append(keys), self._slots.append(values)
        return self.keys, self.values

    def get_seq_length(self) -> torch.Tensor:
        return self._slots.position

    def get_mask_sizes(self, _query_length: int) -> tuple[int, int]:
        return self._slots.all.shape[0], 0


class _SourceLayer(_Layer):
    def __init__(self, states: Pair | None) -> None:
        super().__init__()
        self.keys, self.values = states or (None, None)

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Pair:
        self.keys, self.values = keys, values
        return keys, values

    def get_seq_length(self) -> int:
        """Models ask only whether there is any."""
        return int(self.keys is not None)

    def get_mask_sizes(self, _query_length: int) -> tuple[int, int]:
        return self.keys.shape[2], 0


def own_cache(slots: Slots, layers: int) -> Cache:
    return Cache(layers=[_OwnLayer(slots) for _ in range(layers)])


def source_cache(states: list[torch.Tensor], layers: int) -> Cache:
    """With each layer's keys and values, or without any for a step to compute."""
    pairs: list[Pair | None] = list(zip(states[::2], states[1::2], strict=True))
    return Cache(layers=list(map(_SourceLayer, pairs or [None] * layers)))
