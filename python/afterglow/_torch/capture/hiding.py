"""Keeps export out of the functions that it would trace for some sizes only."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from afterglow._torch._compat import patches
from afterglow._torch._compat.core import variable_functions
from afterglow._torch._compat.tracing import FakeImplCtx
from afterglow._torch.ir import opaque


@contextlib.contextmanager
def hiding_size_logic() -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
            stack.enter_context(patches.wrapped(owner, name, wrapper))

        for name, stand_in in opaque.RECURRENT.items():
            wrap(variable_functions, name, functools.partial(_recurrent, stand_in))
        wrap(torch, "istft", _istft)
        # torchvision's NMS declares that it leaves at least two boxes.
        wrap(FakeImplCtx, "create_unbacked_symint", lambda _, ctx, **__: ctx.new_dynamic_size())
        if boxes := sys.modules.get("torchvision.ops.boxes"):
            for name in ("_batched_nms_coordinate_trick", "_batched_nms_vanilla"):
                wrap(boxes, name, lambda _, *arguments: opaque.BATCHED_NMS(*arguments))
            wrap(torch.SymInt, "__gt__", functools.partial(_greater, boxes.batched_nms.__code__))
        yield


def _recurrent(stand_in: Callable[..., Any], original: Callable[..., Any], *args: Any) -> Any:
    is_packed = not isinstance(args[3], bool)
    # Autocast has its own rules for the original.
    return (original if is_packed or torch.is_autocast_enabled("cpu") else stand_in)(*args)


def _istft(_original: object, input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return opaque.ISTFT(input, *args, **kwargs)


def _greater(chooser: object, original: Callable[..., Any], a: Any, b: Any) -> Any:
    """batched_nms picks a method by the number of boxes. Its stand-in does so in each call."""
    return sys._getframe(2).f_code is not chooser and original(a, b)
