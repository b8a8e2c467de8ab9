"""Tells whether some tensors still hold what they did."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from afterglow import _core
from afterglow._torch.ir import dtypes
from afterglow._torch.weights.uncounted import report_uncounted_writes

_VERSION = operator.attrgetter("_version")


def _versions_of(tensors: Sequence[torch.Tensor]) -> list[int | None]:
    """None for a tensor that was made in inference mode, which counts no writes."""
    try:
        return [None if tensor.is_inference() else tensor._version for tensor in tensors]
    except RuntimeError:  # it was made there, and has been given other data since
        return [None] * len(tensors)


def _is_readable(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    is_dense = tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
    return is_plain and is_dense and tensor.dtype in dtypes.SUPPORTED


class Snapshot:
    """It keeps no reference to the tensors. Those whose memory it cannot read go by version."""

    def __init__(self, tensors: list[torch.Tensor], samples: int = _core.MOST_SAMPLES) -> None:
        """A large tensor is also compared at so many places, for writes that nothing counts."""
        report_uncounted_writes()
        self._versions = _versions_of(tensors)
        self._readable = (
            None if all(map(_is_readable, tensors)) else list(map(_is_readable, tensors))
        )
        counted = [version is not None for version in self._versions]
        self._are_counted = all(counted)
        self._contents = _core.Fingerprints(self._chosen(tensors), self._chosen(counted), samples)

    def matches(self, tensors: list[torch.Tensor]) -> bool:
        try:
            versions = list(map(_VERSION, tensors)) if self._are_counted else _versions_of(tensors)
            return versions == self._versions and self._contents.match(self._chosen(tensors))
        except RuntimeError:  # one has been swapped for a tensor that cannot be read so
            return False

    def _chosen(self, items: list[Any]) -> list[Any]:
        return items if self._readable is None else list(itertools.compress(items, self._readable))
