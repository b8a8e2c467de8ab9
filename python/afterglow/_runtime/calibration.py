"""Checks the user's calibration data, whether that is NumPy's arrays or PyTorch's tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from afterglow._errors import InputError


@dataclass(frozen=True)
class CalibrationReader:
    """For one function."""

    #: From a call's positional and keyword arguments to their checked leaves.
    flatten: Callable[[Sequence[Any], Mapping[str, Any]], list[Any]]
    leaf_names: Sequence[str]
    #: The names of the example's arguments, and those of the function's positions.
    arguments: Sequence[str]
    order: Sequence[str]

    def read(self, calibration: Iterable[Any]) -> list[list[Any]]:
        """The leaves of each batch."""
        is_one = _is_array(calibration) or isinstance(calibration, str | Mapping)
        if is_one or not isinstance(calibration, Iterable):
            kind = type(calibration).__name__
            raise TypeError(f"calibration must be an iterable of input tuples, not a {kind}")
        batches = []
        for number, item in enumerate(calibration):
            try:
                batches.append(self._read_batch(item))
            except InputError as error:
                raise InputError(f"calibration batch {number}: {error}") from None
        if not batches:
            raise InputError("the calibration data is empty")
        if all(map(_is_constant, zip(*batches, strict=True))):
            raise InputError(
                "the calibration data is constant: it must be like the model's real inputs"
            )
        return batches

    def _read_batch(self, item: Any) -> list[Any]:
        args = item if isinstance(item, tuple | list) else (item,)
        if isinstance(item, str):
            raise InputError("it is a text: tokenize it, since only optimize() takes raw inputs")
        if isinstance(item, Mapping):
            leaves = self.flatten((), item)
        elif len(args) == len(self.arguments) and set(self.order) != set(self.arguments):
            # Some of the example's keywords have no position, and then its own order counts.
            leaves = self.flatten((), dict(zip(self.arguments, args, strict=True)))
        else:
            leaves = self.flatten(args, {})
        for name, value in zip(self.leaf_names, leaves, strict=True):
            if _is_array(value) and (value != value).any():
                raise InputError(f"argument '{name}' holds a NaN")
        return copies_of(leaves)  # a loader may fill one buffer again and again


def copies_of(leaves: Sequence[Any]) -> list[Any]:
    def copy(x: Any) -> Any:
        return x.detach().clone() if hasattr(x, "detach") else x.copy()

    return [copy(x) if _is_array(x) else x for x in leaves]


def _is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _is_constant(values: tuple[Any, ...]) -> bool:
    arrays = [x for x in values if _is_array(x) and math.prod(x.shape)]
    return all(bool((x == arrays[0].flatten()[0].item()).all()) for x in arrays)
