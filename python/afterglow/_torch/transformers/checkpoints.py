"""Gives a transformers model the tensors that `from_pretrained` would, but one at a time.

Its checkpoints keep the names, and at times the layouts, of earlier versions of each model.
"""

from __future__ import annotations

import copy
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

Recipes = dict[str, Callable[[], torch.Tensor | None]]


def find_pretrained(model: torch.nn.Module) -> tuple[str, Any] | None:
    """The one transformers model that `model` is or wraps, and the start of its tensors' names."""
    library = sys.modules.get("transformers.modeling_utils")
    if library is None or not importlib.util.find_spec("transformers.core_model_loading"):
        return None
    found = [
        (f"{path}." if path else "", module)
        for path, module in model.named_modules()
        if isinstance(module, library.PreTrainedModel)
    ]
    return found[0] if found and all(path.startswith(found[0][0]) for path, _ in found) else None


def converted(model: Any, keys: Iterable[str], read: Callable[[str], torch.Tensor]) -> Recipes:
    """For the names in `state_dict` that the checkpoint's `keys` lead to."""
    from transformers import core_model_loading as loading
    from transformers.conversion_mapping import get_model_conversion_mapping

    rules = get_model_conversion_mapping(model)
    renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
    by_pattern = {pattern: rule for rule in converters for pattern in rule.source_patterns}
    wanted = model.state_dict()
    recipes: Recipes = {}
    parts: dict[str, list[tuple[str, str]]] = {}

    def convert(first: str, name: str) -> torch.Tensor | None:
        rule = copy.deepcopy(by_pattern[parts[first][0][1]])  # it collects its operands
        for key, pattern in parts[first]:
            rule.add_tensor(first, key, pattern, functools.partial(read, key))
        result: Any = rule.convert(first, model=model, config=model.config).get(name)
        return result[0] if isinstance(result, list) else result  # type: ignore[no-any-return]

    for key in sorted(keys, key=loading.dot_natural_key):  # experts are stacked in this order
        name, pattern = loading.rename_source_key(
            key, renamings, converters, model.base_model_prefix, wanted
        )
        if name not in wanted and key in wanted:
            name, pattern = key, None
        if pattern is None:
            if name == key or name not in recipes:
                recipes[name] = functools.partial(read, key)
            continue
        parts.setdefault(name, []).append((key, pattern))
        targets = by_pattern[pattern].target_patterns
        for sibling in (name.replace(targets[0], target) for target in targets):
            recipes[sibling] = functools.partial(convert, name, sibling)
    return recipes


def computed(model: Any) -> Recipes:
    """For the buffers that no checkpoint holds, such as rotary frequencies."""
    recipes: Recipes = {}

    def visit(module: Any, prefix: str, owner: Any) -> None:
        owner = module if hasattr(module, "_init_weights") else owner
        for key in module._non_persistent_buffers_set:
            recipes[prefix + key] = functools.partial(_initial_value, owner, module, key)
        for name, child in module.named_children():
            visit(child, f"{prefix}{name}.", owner)

    visit(model, "", model)
    return recipes


def _initial_value(owner: Any, module: torch.nn.Module, key: str) -> torch.Tensor | None:
    """None unless initialising a copy of the module gives one value, whatever was there before."""
    if not all(parameter.is_meta for parameter in module.parameters()):
        return None  # they would be initialised too

    def starting_from(fill: int) -> torch.Tensor:
        twin = copy.copy(module)
        twin._buffers = {
            name: None if old is None else torch.full_like(old, fill, device="cpu")
            for name, old in module._buffers.items()
        }
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(fill)
            owner._init_weights(twin)
        return twin.get_buffer(key)

    value = starting_from(0)
    return value if torch.equal(value, starting_from(1)) else None
