"""What a model keeps from call to call."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

from afterglow import _core
from afterglow._reports.steps import Timing
from afterglow._runtime.calls import Code


class State(abc.ABC):
    """The buffers that a model writes to, for one sequence of calls. Calls on one state take turns,
    and calls on different states do not. Only a `CompiledModel` makes one."""

    @abc.abstractmethod
    def copy(self) -> State:
        """A state that goes on from here by itself."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Goes back to the values with which the model was compiled or loaded."""

    @abc.abstractmethod
    def _call(
        self, code: Code, arguments: Sequence[Any], timings: list[Timing] | None = None
    ) -> list[Any]: ...

    @abc.abstractmethod
    def _stored_with(self, module: _core.Module) -> _core.Model: ...

    #: The same for all states that fit one model.
    _family: object

    def __deepcopy__(self, memo: dict[int, Any]) -> State:
        return self.copy()

    def __repr__(self) -> str:
        return "<afterglow.State>"


class NativeState(State):
    """The runtime keeps it."""

    def __init__(self, state: _core.State, family: object) -> None:
        self._state = state
        self._family = family

    def copy(self) -> NativeState:
        return NativeState(self._state.copy(), self._family)

    def reset(self) -> None:
        self._state.reset()

    def _call(
        self, code: Code, arguments: Sequence[Any], timings: list[Timing] | None = None
    ) -> list[Any]:
        return code.run(arguments, self._state, timings)

    def _stored_with(self, module: _core.Module) -> _core.Model:
        return module.with_state(self._state)
