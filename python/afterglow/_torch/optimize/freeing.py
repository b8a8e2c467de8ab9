"""Lets go of PyTorch's copy of a module's weights."""

from __future__ import annotations

from typing import Any, NoReturn, Self

import torch

from afterglow._errors import Error
from afterglow._torch._compat import core


def free_parameters(module: torch.nn.Module) -> None:
    freed: dict[int, torch.nn.Parameter] = {}
    for owner in module.modules():
        for name, parameter in list(owner.named_parameters(recurse=False, remove_duplicate=False)):
            if id(parameter) not in freed:
                freed[id(parameter)] = torch.nn.Parameter(_Freed(parameter), requires_grad=False)
            setattr(owner, name, freed[id(parameter)])


class _Freed(torch.Tensor):
    """It has the weight's shape, dtype and device, which libraries ask a model for. Any use of its
    values raises, where an empty or a meta tensor could end in a wrong answer or a blank file."""

    def __new__(cls, like: torch.Tensor) -> Self:
        with torch.inference_mode(False):
            return core.make_wrapper_subclass(cls, like.shape, dtype=like.dtype, device=like.device)

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        aten = torch.ops.aten
        if op.overloadpacket in (aten.detach, aten.alias):
            return cls(args[0])
        if op.overloadpacket is aten.to:  # which changes nothing if the same holds for a real one
            real = torch.empty((), dtype=args[0].dtype)
            if op(real, *args[1:], **(kwargs or {})) is real:
                return args[0]
        if op.overloadpacket is aten._has_compatible_shallow_copy_type:
            return type(args[0]) is type(args[1])
        return _refuse()

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        _refuse()

    def untyped_storage(self) -> NoReturn:
        _refuse()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"<freed weight of {self.dtype} {list(self.shape)}>"


def _refuse() -> NoReturn:
    raise Error(
        "this needs PyTorch's copy of the weights, which free_weights() has freed. Only calls like "
        "those before it still run, while no attribute of the model changes: load it again for "
        "anything else"
    )
