"""Keeps tracers from taking what compiled code returns for a constant."""

from __future__ import annotations

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_tracing,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)

from afterglow._errors import Error


def refuse_tracers() -> None:
    """Modes that only look on, such as a counter of operators, change no result and may stay."""
    if _is_tracing():
        raise Error("torch.jit.trace cannot see into a compiled model; use torch_glow.lower")
    if _are_functorch_transforms_active():
        _refuse("torch.func's transforms")
    if _len_torch_dispatch_stack() or _len_torch_function_stack():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        if get_proxy_mode():
            _refuse("make_fx and torch.export")
        kinds = torch._C._TorchDispatchModeKey
        if any(map(torch._C._get_dispatch_mode, (kinds.FAKE, kinds.FUNCTIONAL))):
            _refuse("fake and functional tensors")


def _refuse(who: str) -> None:
    raise Error(f"{who} cannot see into a compiled model; give them the original model")
