"""Turns a model into an exported program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from afterglow._errors import Error


class _Function(torch.nn.Module):
    """torch.export takes only modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def capture(model: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    if isinstance(model, ExportedProgram):
        return model
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise TypeError("TorchScript is compiled by torch_glow.lower(model, inputs, 'CPU')")
    if not callable(model):
        raise TypeError(f"expected an nn.Module or an ExportedProgram, got {type(model).__name__}")
    module = model if isinstance(model, torch.nn.Module) else _Function(model)

    # Export takes a tensor that is passed twice for one input, whatever later calls pass.
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda t: t.detach().clone(), (args, kwargs))
    try:
        with torch.no_grad():
            return torch.export.export(module, args, kwargs, strict=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Error(f"torch.export could not capture the model: {cause}") from error
