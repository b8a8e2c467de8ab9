"""Checks the user's calibration data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from afterglow._errors import InputError
from afterglow._torch.arguments import Parameters

#: The checked leaves of one call's arguments.
Batch = list[Any]


def read_batches(calibration: Iterable[Any], signature: Parameters) -> list[Batch]:
    if isinstance(calibration, torch.Tensor | str | Mapping) or not isinstance(
        calibration, Iterable
    ):
        kind = type(calibration).__name__
        raise TypeError(f"calibration must be an iterable of input tuples, not a {kind}")
    batches = []
    for number, item in enumerate(calibration):
        try:
            batches.append(_read_batch(item, signature))
        except InputError as error:
            raise InputError(f"calibration batch {number}: {error}") from None
    if not batches:
        raise InputError("the calibration data is empty")
    if all(map(_is_constant, zip(*batches, strict=True))):
        raise InputError(
            "the calibration data is constant: it must be like the model's real inputs"
        )
    return batches


def _read_batch(item: Any, signature: Parameters) -> Batch:
    if isinstance(item, Mapping):
        leaves = signature.flatten((), item)
    else:
        args = item if isinstance(item, tuple | list) else (item,)
        names = list(signature.specs)
        # Some of the example's keywords may have no position, and then its own order counts.
        if len(args) == len(names) and set(signature.order) != set(names):
            leaves = signature.flatten((), dict(zip(names, args, strict=True)))
        else:
            leaves = signature.flatten(args, {})
    for leaf, value in zip(signature.leaves, leaves, strict=True):
        if isinstance(value, torch.Tensor) and value.isnan().any():
            raise InputError(f"argument '{leaf.name}' holds a NaN")
    # Copies, since a loader may fill one buffer again and again.
    return [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in leaves]


def _is_constant(values: tuple[Any, ...]) -> bool:
    tensors = [x for x in values if isinstance(x, torch.Tensor) and x.numel()]
    return all(bool((x == tensors[0].flatten()[0]).all()) for x in tensors)
