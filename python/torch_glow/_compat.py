"""Sets PyTorch up the way that programs written for Glow expect to find it."""

from __future__ import annotations

import importlib

import torch

# PyTorch 2.16 still has these, but no longer under their public names.
_ENTRY_POINTS = {
    "_async": ("fork", "wait"),
    "_freeze": ("freeze", "optimize_for_inference"),
    "_fuser": ("set_fusion_strategy",),
    "_script": ("interface", "script", "script_method"),
    "_serialization": ("load", "save"),
    "_trace": ("trace", "trace_module"),
}


def restore_torchscript_names() -> None:
    for module_name, names in _ENTRY_POINTS.items():
        module = importlib.import_module(f"torch.jit.{module_name}")
        for name in names:
            if not hasattr(torch.jit, name) and hasattr(module, name):
                setattr(torch.jit, name, getattr(module, name))


def select_legacy_executor() -> None:
    torch._C._jit_set_profiling_executor(False)
    torch._C._jit_set_profiling_mode(False)
