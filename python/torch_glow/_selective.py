"""Lowers chosen submodules, and leaves the rest to PyTorch."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.jit._recursive import wrap_cpp_module

from torch_glow._bridge import native
from torch_glow._lowering import as_script_module, as_tuple, to_glow


def _submodule(model: torch.nn.Module, path: str) -> torch.nn.Module:
    module = model
    for name in path.split("."):
        children = dict(module._modules.items())
        if (child := children.get(name)) is None:
            raise RuntimeError(
                f"there is no submodule '{path}': '{name}' is not among {list(children)}"
            )
        module = child
    return module


def get_submod_inputs(
    mod: torch.nn.Module, path: str, example_inputs: torch.Tensor | Sequence[torch.Tensor]
) -> tuple[Any, ...] | None:
    """Runs the eager model, and returns the positional arguments that a submodule last got."""
    calls: list[tuple[Any, ...]] = []
    hook = _submodule(mod, path).register_forward_pre_hook(lambda _, args: calls.append(args))
    try:
        with torch.no_grad():
            mod(*as_tuple(example_inputs))
    finally:
        hook.remove()
    return calls[-1] if calls else None


def _check_paths(paths: Collection[str]) -> None:
    for path in paths:
        if not path:
            raise AssertionError("a path is empty; use to_glow to lower the whole model")
        for other in paths:
            if other.startswith(f"{path}."):
                raise AssertionError(f"'{other}' is inside '{path}', and only one can be lowered")


def _lower(path: str, module: torch.nn.Module, request: Any) -> torch.jit.ScriptModule:
    if isinstance(request, tuple | list):
        spec, inputs = request
        return to_glow(as_script_module(module, as_tuple(inputs)), spec)
    if not isinstance(module, torch.jit.ScriptModule):
        raise RuntimeError(f"'{path}' has to be traced, so it needs (spec, example_inputs)")
    return to_glow(module, request)


def to_glow_selective(
    model: torch.nn.Module, specs_and_examples: Mapping[str, Any], inplace: bool = False
) -> torch.nn.Module:
    """Lowers the submodules at dotted paths. If one fails, the model is left as it was.

    Args:
        model: An eager, traced or scripted module.
        specs_and_examples: For each path `(spec, example_inputs)`, or just the spec if the
            submodule is already traced or scripted.
        inplace: Whether to change `model` itself, and not a deep copy.
    """
    _check_paths(specs_and_examples)
    lowered = {
        path: _lower(path, _submodule(model, path), request)
        for path, request in specs_and_examples.items()
    }
    if not isinstance(model, torch.jit.ScriptModule):
        model = model if inplace else copy.deepcopy(model)
        for path, module in lowered.items():
            model.set_submodule(path, module)
        return model

    compiled: Any = model._c if inplace else copy.deepcopy(model._c)
    for path, module in lowered.items():
        compiled = native.with_submodule(compiled, path.split("."), module._c)
    result: torch.nn.Module = wrap_cpp_module(compiled)
    if not inplace:
        return result
    # A traced module is a shell around a scripted one.
    vars(getattr(model, "_actual_script_module", model)).update(vars(result))
    for holder in (model, getattr(model, "_actual_script_module", model)):
        for name in compiled._method_names():
            vars(holder).pop(name, None)  # cached from the old module
    return model
