"""Follows the buffers that a model writes to, when other tensors are assigned in their place."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from afterglow._errors import Error, InputError
from afterglow._torch.arguments import TensorLeaf


@dataclass(frozen=True)
class Home:
    """An attribute that holds one of the state's tensors. It does not keep its module alive."""

    module: weakref.ref[torch.nn.Module]
    attribute: str
    #: As in `state_dict`.
    name: str
    #: In the state.
    position: int


def find_homes(model: object, state: Sequence[torch.Tensor]) -> list[Home]:
    if not state or not isinstance(model, torch.nn.Module):
        return []
    positions = {id(tensor): position for position, tensor in enumerate(state)}
    return [
        Home(weakref.ref(module), key, f"{path}.{key}".removeprefix("."), positions[id(value)])
        for path, module in model.named_modules()
        for table in (module._buffers, module._parameters, vars(module))
        for key, value in table.items()
        if id(value) in positions
    ]


def copy_homes(homes: Sequence[Home], memo: dict[int, Any]) -> list[Home]:
    """For `deepcopy`: those in the modules that have been copied along."""
    return [
        replace(home, module=weakref.ref(memo[id(module)]))
        for home in homes
        if (module := home.module()) is not None and id(module) in memo
    ]


def reassigned(homes: Sequence[Home], state: list[torch.Tensor]) -> list[torch.Tensor] | None:
    """The state that the model has now, or None if that is still `state`."""
    for home in homes:
        module, old = home.module(), state[home.position]
        if module is not None and getattr(module, home.attribute, None) is not old:
            return _gather(homes, state)
    return None


def _gather(homes: Sequence[Home], state: list[torch.Tensor]) -> list[torch.Tensor]:
    found: dict[int, tuple[str, Any]] = {}
    for home in homes:
        if (module := home.module()) is not None:
            value = getattr(module, home.attribute, None)
            name, first = found.setdefault(home.position, (home.name, value))
            if value is not first:
                raise Error(f"'{name}' and '{home.name}' are no longer one tensor: compile again")
    current = list(state)
    for position, (name, value) in found.items():
        try:
            TensorLeaf(name, state[position].dtype, state[position].shape).check(value)
        except InputError as error:
            cause = str(error).removeprefix("argument ")
            raise InputError(f"the model's buffer {cause}; compile again") from None
        current[position] = value
    return current
