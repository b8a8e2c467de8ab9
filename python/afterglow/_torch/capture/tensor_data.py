"""`Tensor.data`. Export loses track of the tensor that it gives, and drops assignments to it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from afterglow._errors import UnsupportedError
from afterglow._torch._compat import patches
from afterglow._torch._compat.tracing import FakeTensor
from afterglow._torch.ir.fx_nodes import storages_of


@contextlib.contextmanager
def following_data() -> Iterator[None]:
    with (
        patches.wrapped(FakeTensor, "data", lambda _, tensor: tensor.detach()),
        patches.wrapped(torch.Tensor, "__setattr__", _assign),
    ):
        yield


def _assign(original: Callable[..., None], tensor: Any, key: str, value: Any) -> None:
    if key == "data" and isinstance(value, FakeTensor):
        if not _is_same_view(tensor, value):
            raise UnsupportedError(
                "it assigns to a tensor's .data, which tracing would ignore. Write to the tensor "
                "with copy_(), or assign the module's attribute"
            )
        return  # as after `x.data += 1`
    original(tensor, key, value)


def _is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    def form(x: torch.Tensor) -> str:
        return str((x.dtype, x.shape, x.stride(), x.storage_offset()))  # which asks for no guard

    return isinstance(a, FakeTensor) and storages_of(a) == storages_of(b) and form(a) == form(b)
