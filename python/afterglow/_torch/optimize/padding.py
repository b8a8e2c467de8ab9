"""Some callers never look at a model's outputs for padding. Compiled code gives them zeros there,
which lets the compiler leave those tokens out of every layer."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from afterglow._torch._compat.core import pytree
from afterglow._torch.ir.sizes import shape_of
from afterglow._torch.optimize.replacement import Replacement

IS_UNREAD: contextvars.ContextVar[bool] = contextvars.ContextVar("is_unread", default=False)

#: Whether a call with these arguments drops the outputs for padding.
Test = Callable[[Sequence[Any], Mapping[str, Any]], bool]


class PaddingDropper(Replacement):
    """Stands in for such a caller's method."""

    def __init__(self, owner: object, name: str, test: Test) -> None:
        super().__init__(owner, name)
        self._test = test

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        token = IS_UNREAD.set(self._test(args, kwargs))
        try:
            return self.original(*args, **kwargs)
        finally:
            IS_UNREAD.reset(token)


def cleared(outputs: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    """In a trace. Outputs count as the tokens' if they have the mask's varying sizes."""
    mask = tensors.get("attention_mask")
    if mask is None or mask.ndim != 2 or isinstance(shape_of(mask)[1], int):
        return outputs

    def clear(x: torch.Tensor) -> torch.Tensor:
        is_by_token = x.ndim == 3 and tuple(shape_of(x)[:2]) == tuple(shape_of(mask))
        return (
            torch.where(mask.unsqueeze(2) != 0, x, 0)
            if is_by_token and x.is_floating_point()
            else x
        )

    return pytree.tree_map_only(torch.Tensor, clear, outputs)
