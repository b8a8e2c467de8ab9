"""Chooses the sizes that vary, for a model whose user has named none."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim

from afterglow._torch._compat import core
from afterglow._torch.capture.allowed_sizes import suggest_name


@dataclass(frozen=True)
class Attempt:
    """One way to trace a call."""

    tensors: list[torch.Tensor]
    dynamic_shapes: tuple[Any, ...] | None
    #: The positions of tensors that are taken to have one shape.
    alike: Sequence[Sequence[int]] = ()

    def describe_sizes(self, traced: Sequence[torch.Tensor], names: Sequence[str]) -> None:
        """Tells the trace which are equal, and what they are usually called."""
        for tensor, name in zip(traced, names, strict=True):
            for size, word in zip(tensor.shape, _usual_names(tensor, name), strict=False):
                suggest_name(size, word)
        for first, *others in self.alike:
            for other in others:
                for a, b in zip(traced[first].shape, traced[other].shape, strict=True):
                    core.check(a == b)


def attempts_for(tensors: Sequence[torch.Tensor], names: Sequence[str]) -> Iterator[Attempt]:
    """From the most general. Export lets every size vary that the model does not fix, except for
    those that are 0 or 1 in the example. So a batch or a text that small is first made larger."""
    alike = _alike(tensors, names)
    is_single = any(x.shape[0] < 2 for x in [x for x in tensors if x.ndim][:1])
    larger = [_enlarged(x, is_single) for x in tensors]
    if any(a is not b for a, b in zip(larger, tensors, strict=True)):
        yield Attempt(larger, _all_axes(larger), alike)
    if any(_all_axes(tensors)):
        yield Attempt(list(tensors), _all_axes(tensors), alike)
    yield Attempt(list(tensors), None)


def _all_axes(tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
    return tuple({i: Dim.AUTO for i, n in enumerate(x.shape) if n > 1} or None for x in tensors)


def _is_tokens(tensor: torch.Tensor) -> bool:
    return tensor.ndim == 2 and not (tensor.is_floating_point() or tensor.is_complex())


def _usual_names(tensor: torch.Tensor, name: str) -> list[str]:
    if _is_tokens(tensor):
        return ["batch", "decoder_length" if name.startswith("decoder_") else "length"]
    if name in ("input_values", "input_features"):  # as transformers calls sound
        return ["batch", "samples"] if tensor.ndim == 2 else ["batch"]
    is_image = tensor.ndim == 4 and tensor.is_floating_point() and "mask" not in name
    return ["batch", "channels", "height", "width"] if is_image else []


def _enlarged(tensor: torch.Tensor, is_single: bool) -> torch.Tensor:
    """Other axes of 1 are more likely meant to broadcast, or to be one channel."""
    for axis in [0] * (is_single and tensor.ndim > 0) + [1] * _is_tokens(tensor):
        if tensor.shape[axis] == 1:
            tensor = torch.cat([tensor, tensor], axis)
        elif tensor.shape[axis] == 0:
            tensor = tensor.new_zeros([*tensor.shape[:axis], 2, *tensor.shape[axis + 1 :]])
    return tensor


def _alike(tensors: Sequence[torch.Tensor], names: Sequence[str]) -> list[list[int]]:
    """Token ids and their masks. No operator need say that those have one shape, and the code would
    then allow for any two. If they do come to differ, that call is compiled again."""
    groups = collections.defaultdict(list)
    for position, (tensor, name) in enumerate(zip(tensors, names, strict=True)):
        if _is_tokens(tensor):
            groups[tensor.shape, name.startswith("decoder_")].append(position)
    return list(groups.values())
