"""What a transformers model makes of its arguments. Nothing here imports that library."""

from __future__ import annotations

import inspect
import sys


def is_pretrained(model: object) -> bool:
    """It imports nothing, since no such model can exist before its class does."""
    modeling = sys.modules.get("transformers.modeling_utils")
    return modeling is not None and isinstance(model, modeling.PreTrainedModel)


def configured_defaults(model: object) -> dict[str, list[object]]:
    """For a model or its `forward`, the values of each that mean the same as leaving it out."""
    if inspect.ismethod(model) and model.__name__ == "forward":
        model = model.__self__
    config = getattr(model, "config", None) if is_pretrained(model) else None
    names = ("return_dict", "use_cache", "output_attentions", "output_hidden_states")
    values = {name: getattr(config, name, None) for name in names}
    # For an `output_` flag, some models take None for False.
    return {
        name: [value] if value and name.startswith("output_") else [None, value]
        for name, value in values.items()
        if isinstance(value, bool)
    }


def is_cache(value: object) -> bool:
    caches = sys.modules.get("transformers.cache_utils")
    return caches is not None and isinstance(value, caches.Cache)
