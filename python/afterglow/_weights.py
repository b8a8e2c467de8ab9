"""Keeps the packed form of weights that arrive as arguments, for as long as they stay the same."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import torch

from afterglow import _core


@dataclass(frozen=True)
class _Entry:
    state: tuple[Any, ...]
    prepared: _core.Prepared
    watchers: list[weakref.ref[torch.Tensor]]


class PreparedWeights:
    """One graph may serve many layers or models, so there is an entry for each set of tensors. It
    goes when one of them does, which bounds the memory by that of the live models."""

    def __init__(self, executable: _core.Executable) -> None:
        self._executable = executable
        self._entries: dict[tuple[int, ...], _Entry] = {}

    def get(self, weights: list[torch.Tensor]) -> _core.Prepared:
        try:
            versions = [weight._version for weight in weights]
        except RuntimeError:  # tensors that were made in inference mode count no writes
            versions = [0 if weight.is_inference() else weight._version for weight in weights]
        # The digest is for writes that PyTorch does not count, such as those through `.data`.
        key, state = tuple(map(id, weights)), (versions, _core.digest(weights))
        entry = self._entries.get(key)
        if entry is None or entry.state != state:
            del entry  # so that old and new are never both held
            self._entries.pop(key, None)
            owner = weakref.ref(self)

            def forget(_: object) -> None:
                if alive := owner():
                    alive._entries.pop(key, None)

            watchers = [weakref.ref(weight, forget) for weight in weights]
            entry = self._entries[key] = _Entry(state, self._executable.prepare(weights), watchers)
        return entry.prepared
