"""What a call needs in order to take and return PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Callable

import torch

from afterglow import _core
from afterglow._errors import Error
from afterglow._runtime.binding import describe, mismatch
from afterglow._runtime.calls import ArrayKind
from afterglow._torch._compat import core

_JIT_TRACE = "torch.jit.trace"


def readable(name: str, value: object) -> torch.Tensor:
    """`value` as a tensor whose memory holds its elements."""
    if not isinstance(value, torch.Tensor):
        mismatch(name, "a tensor", describe(value))
    if not value.is_cpu:
        mismatch(name, "device cpu", value.device)
    if value.layout is not torch.strided or value.is_nested:
        mismatch(name, "a strided tensor", "a nested one" if value.is_nested else value.layout)
    if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        mismatch(name, "a plain tensor", f"the subclass {type(value).__name__}")
    return value.resolve_neg() if value.is_neg() else value


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """Compiled code takes a complex tensor as pairs."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _allocator(dtype: torch.dtype) -> Callable[..., torch.Tensor]:
    # Inductor's skips the dispatcher, which takes a microsecond.
    quick = core.empty_strided_cpu
    return lambda shape, strides: quick(shape, strides, dtype)


#: Autograd, and whatever keeps packed weights, go by a tensor's version.
TENSORS = ArrayKind(
    False,
    [_allocator(getattr(torch, dtype.name)) for dtype in _core.DType],
    torch.autograd.graph.increment_version,
)


def tracer_at_work() -> str | None:
    """In this thread. It would take what compiled code returns for a constant. Modes that only look
    on, such as a counter of operators, change no result and do not count."""
    if core.is_tracing():
        return _JIT_TRACE
    if core.are_functorch_transforms_active():
        return "torch.func's transforms"
    if core.len_torch_dispatch_stack() or core.len_torch_function_stack():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        if get_proxy_mode():
            return "make_fx and torch.export"
        kinds = core.TorchDispatchModeKey
        if any(map(core.get_dispatch_mode, (kinds.FAKE, kinds.FUNCTIONAL))):
            return "fake and functional tensors"
    return None


def refuse_tracers() -> None:
    if who := tracer_at_work():
        advice = "use torch_glow.lower" if who == _JIT_TRACE else "give them the original model"
        raise Error(f"{who} cannot see into a compiled model; {advice}")
