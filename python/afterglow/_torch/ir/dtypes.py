"""PyTorch's dtypes and the compiler's."""

from __future__ import annotations

import torch

from afterglow import _core
from afterglow._errors import UnsupportedError

_TO_TORCH: dict[_core.DType, torch.dtype] = {d: getattr(torch, d.name) for d in _core.DType}
#: PyTorch has few operators for these, and no rules to promote them by.
_ONLY_FOR_ONNX = (torch.uint16, torch.uint32)
_FROM_TORCH = {theirs: ours for ours, theirs in _TO_TORCH.items() if theirs not in _ONLY_FOR_ONNX}
SUPPORTED = frozenset(_FROM_TORCH)


def of_tensor(tensor: _core.Tensor) -> torch.dtype:
    dtype = to_torch(tensor.dtype)
    return dtype.to_complex() if tensor.is_complex else dtype


def of_parts(dtype: torch.dtype) -> _core.DType:
    """The compiler has a complex tensor as two real ones."""
    return from_torch(dtype.to_real() if dtype in (torch.complex64, torch.complex128) else dtype)


def to_torch(dtype: _core.DType) -> torch.dtype:
    return _TO_TORCH[dtype]


def from_torch(dtype: torch.dtype) -> _core.DType:
    if dtype not in _FROM_TORCH:
        raise UnsupportedError(f"dtype {dtype} is not supported")
    return _FROM_TORCH[dtype]
