"""The state of a model that was compiled in this process: PyTorch's tensors. At first those are the
model's own buffers, which it follows when other tensors are assigned in their place."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from afterglow import _core
from afterglow._errors import Error, InputError
from afterglow._reports.steps import Timing
from afterglow._runtime.calls import Code
from afterglow._runtime.state import State
from afterglow._torch.arguments import TensorLeaf
from afterglow._torch.capture.assignments import Assigned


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


@dataclass(frozen=True)
class _Slot:
    name: str
    first_value: torch.Tensor
    #: Whether calls put another tensor in its place, which may have another shape.
    is_replaced: bool


def _kept(tensor: torch.Tensor) -> torch.Tensor:
    """A copy, which takes no memory for zeros, as an empty cache has."""
    tensor = tensor.detach()
    if (
        tensor.layout is torch.strided
        and not tensor.reshape(-1).contiguous().view(torch.uint8).any()
    ):
        return tensor.new_zeros(()).expand(tensor.shape)
    return tensor.clone()


class TensorState(State):
    def __init__(
        self, tensors: list[torch.Tensor], slots: Sequence[_Slot], homes: Sequence[Home] = ()
    ) -> None:
        self._tensors = tensors
        self._family = self._slots = slots
        self._homes = homes
        self._turns = _core.Turns()

    @staticmethod
    def of(model: object, tensors: list[torch.Tensor], assigned: Sequence[Assigned]) -> TensorState:
        """The `assigned` are the first tensors. Each has one home, even if two start out as one."""
        homes = [
            Home(weakref.ref(x.module), x.attribute, x.name, i) for i, x in enumerate(assigned)
        ]
        taken = {(id(x.module), x.attribute) for x in assigned}
        homes += [
            replace(home, position=home.position + len(assigned))
            for home in find_homes(model, tensors[len(assigned) :])
            if (id(home.module()), home.attribute) not in taken
        ]
        names = {home.position: home.name for home in reversed(homes)}
        slots = [
            _Slot(names.get(i, f"state{i}"), _kept(tensor), i < len(assigned))
            for i, tensor in enumerate(tensors)
        ]
        return TensorState(list(tensors), slots, homes)

    def copy(self) -> TensorState:
        with self._turns, torch.inference_mode(False):
            self._follow_homes()  # a deep copy keeps the memory that tensors share
            return TensorState(copy.deepcopy([x.detach() for x in self._tensors]), self._slots)

    def __deepcopy__(self, memo: dict[int, Any]) -> TensorState:
        """It stays the state of the modules that are copied along."""
        with self._turns:
            self._follow_homes()
            tensors = [copy.deepcopy(tensor, memo) for tensor in self._tensors]
        homes = [
            replace(home, module=weakref.ref(memo[id(module)]))
            for home in self._homes
            if (module := home.module()) is not None and id(module) in memo
        ]
        return TensorState(tensors, self._slots, homes)

    def reset(self) -> None:
        with self._turns:
            self._follow_homes()
            for position, slot in enumerate(self._slots):
                if slot.is_replaced:
                    self._replace(position, slot.first_value.clone())
                else:
                    with torch.inference_mode():  # which may write to any tensor
                        self._tensors[position].copy_(slot.first_value)

    def _call(
        self, code: Code, arguments: Sequence[Any], timings: list[Timing] | None = None
    ) -> list[Any]:
        with self._turns:
            self._follow_homes()
            own = map(self._tensors.__getitem__, code.slots)
            results = code.run([*arguments, *own], None, timings)
            for position in reversed(code.replaced):
                self._replace(position, results.pop())
        return results

    def _stored_with(self, module: _core.Module) -> _core.Model:
        with self._turns:
            self._follow_homes()
            return module.with_tensors([slot.name for slot in self._slots], self._tensors)

    def _replace(self, position: int, tensor: torch.Tensor) -> None:
        self._tensors[position] = tensor
        for home in self._homes:
            if home.position == position and (module := home.module()) is not None:
                setattr(module, home.attribute, tensor)

    def _follow_homes(self) -> None:
        for home in self._homes:
            module, old = home.module(), self._tensors[home.position]
            if module is not None and getattr(module, home.attribute, None) is not old:
                self._tensors = self._gathered()
                return

    def _gathered(self) -> list[torch.Tensor]:
        found: dict[int, tuple[str, Any]] = {}
        for home in self._homes:
            if (module := home.module()) is not None:
                value = getattr(module, home.attribute, None)
                name, first = found.setdefault(home.position, (home.name, value))
                if value is not first:
                    raise Error(
                        f"'{name}' and '{home.name}' are no longer one tensor: compile again"
                    )
        current = list(self._tensors)
        for position, (name, value) in found.items():
            old, is_replaced = current[position], self._slots[position].is_replaced
            try:
                TensorLeaf(name, old.dtype, None if is_replaced else old.shape).check(value)
            except InputError as error:
                cause = str(error).removeprefix("argument ")
                raise InputError(f"the model's buffer {cause}; compile again") from None
            current[position] = value
        return current
