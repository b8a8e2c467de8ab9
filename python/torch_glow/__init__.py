"""Glow's PyTorch interface, served by Afterglow.

Importing it registers the JIT back end "glow", selects TorchScript's legacy executor, and restores
torch.jit.trace and its kin where PyTorch has hidden them.
"""

from torch_glow import _compat
from torch_glow._lowering import Backend, lower, to_glow
from torch_glow._specs import (
    CompilationGroup,
    CompilationGroupSettings,
    CompilationSpec,
    CompilationSpecSettings,
    FuserSettings,
    InputSpec,
    input_spec_from_tensor,
    input_specs_from_tensors,
)

_compat.restore_torchscript_names()
_compat.select_legacy_executor()

__all__ = [
    "Backend",
    "CompilationGroup",
    "CompilationGroupSettings",
    "CompilationSpec",
    "CompilationSpecSettings",
    "FuserSettings",
    "InputSpec",
    "input_spec_from_tensor",
    "input_specs_from_tensors",
    "lower",
    "to_glow",
]
