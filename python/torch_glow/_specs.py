"""The spec classes, which the bridge defines."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from torch_glow import _bridge  # noqa: F401 - defines torch.classes.glow

CompilationSpec: Any = torch.classes.glow.CompilationSpec
CompilationSpecSettings: Any = torch.classes.glow.CompilationSpecSettings
FuserSettings: Any = torch.classes.glow.FuserSettings
CompilationGroup: Any = torch.classes.glow.CompilationGroup
CompilationGroupSettings: Any = torch.classes.glow.CompilationGroupSettings
InputSpec: Any = torch.classes.glow.InputSpec


def input_spec_from_tensor(tensor: torch.Tensor) -> torch.ScriptObject:
    """An InputSpec with the tensor's shape, dtype and quantization."""
    if not isinstance(tensor, torch.Tensor):
        raise RuntimeError(f"a lowered method takes only tensors, got {type(tensor).__name__}")
    spec: torch.ScriptObject = InputSpec()
    spec.set_same_as(tensor)  # type: ignore[attr-defined]
    return spec


def input_specs_from_tensors(tensors: Iterable[torch.Tensor]) -> list[torch.ScriptObject]:
    return [input_spec_from_tensor(tensor) for tensor in tensors]
