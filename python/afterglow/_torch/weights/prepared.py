"""Keeps the packed form of weights that arrive as arguments, for as long as they stay the same."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import torch

from afterglow import _core
from afterglow._torch.weights.snapshot import Snapshot


@dataclass(frozen=True)
class _Entry:
    snapshot: Snapshot
    prepared: _core.Prepared
    watchers: list[weakref.ref[torch.UntypedStorage]]


class PreparedWeights:
    """One graph may serve many layers or models, so there is an entry for each set of tensors. It
    goes when one of their storages does. That bounds the memory by that of the live models, and
    keeps a successor at the same address from being taken for it. The tensors themselves are not
    watched, since `swap_tensors` refuses one that has a weak reference."""

    def __init__(self, compiled: _core.Compiled) -> None:
        self._compiled = compiled
        self._entries: dict[tuple[int, ...], _Entry] = {}

    def get(self, weights: list[torch.Tensor]) -> _core.Prepared:
        key = tuple(map(torch.Tensor.data_ptr, weights))
        entry = self._entries.get(key)
        if entry is None or not entry.snapshot.matches(weights):
            del entry  # so that old and new are never both held
            self._entries.pop(key, None)
            owner = weakref.ref(self)

            def forget(_: object) -> None:
                if alive := owner():
                    alive._entries.pop(key, None)

            entry = self._entries[key] = _Entry(
                Snapshot(weights),
                self._compiled.prepare(weights),
                [weakref.ref(weight.untyped_storage(), forget) for weight in weights],
            )
        return entry.prepared
