"""What has been compiled for one module, for as long as the module stays the same."""

from __future__ import annotations

import collections
import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from afterglow import _core
from afterglow._runtime.generator import Generator
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.optimize.specialization import Specialization
from afterglow._torch.optimize.turns import Turns
from afterglow._torch.optimize.watch import Watch

#: Code that has served fewer calls was not worth its compilation.
_WORTHWHILE_CALLS = 100
_MOST_DOUBTS = 10


@dataclass
class Settings:
    """Those of one `optimize`, which all its modules share."""

    options: UserOptions
    max_error: float | None
    #: The arguments of `compile_generator`.
    for_generator: dict[str, Any]
    compilations: int = 0
    has_freed_weights: bool = False
    _warned: set[str] = field(default_factory=set)

    def warn_once(self, topic: str, message: str, category: type[Warning]) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, category, stacklevel=3)


@dataclass
class Code:
    watch: Watch
    #: So many calls run in PyTorch before anything is compiled.
    patience: int
    calls: int = 0
    pool: _core.WeightPool = field(default_factory=_core.WeightPool)
    #: By method.
    specializations: dict[str, list[Specialization]] = field(
        default_factory=lambda: collections.defaultdict(list)
    )
    #: Pairs of a method and the key of calls that cannot be compiled.
    refused: list[tuple[str, object]] = field(default_factory=list)
    generator: Generator | None = None

    @property
    def is_empty(self) -> bool:
        return self.generator is None and not any(self.specializations.values())


class Host:
    def __init__(self, module: torch.nn.Module, path: str, settings: Settings) -> None:
        self.module, self.path, self.settings = module, path, settings
        self.turns = Turns()
        #: It may be out of date.
        self.code: Code | None = None
        #: The name of that which has served the latest compiled call.
        self.latest_method = "forward"
        #: How many times in a row the module has changed soon after it was compiled.
        self._doubts = 0

    def code_for_call(self, tensors: list[torch.Tensor] | None) -> Code | None:
        """None if PyTorch has to run a call on these tensors. Without any it needs no gradients."""
        records = tensors is not None and torch.is_grad_enabled()
        if self.module.training:
            self._say_why_idle("is in training mode", "call eval()")
            return None
        # An old watch may answer this too, which spares a training loop the hashing of its weights.
        code = self.code
        if not (records and code and code.watch.needs_gradients()):
            code = self.current()
        assert code is not None
        if records and (
            code.watch.needs_gradients() or any(x.requires_grad for x in tensors or ())
        ):
            self._say_why_idle("is recording gradients", "call it under torch.no_grad()")
            return None
        if code.watch.is_training:
            self._say_why_idle("has a submodule in training mode", "call eval()")
            return None
        code.calls += 1
        return code

    def current(self) -> Code:
        """Empty if the module has changed."""
        if (code := self.code) is not None and code.watch.holds():
            return code
        with self.turns.briefly():
            if self.code is None or not self.code.watch.renew():
                self.code = Code(Watch(self.module), self._patience())
            return self.code

    @contextlib.contextmanager
    def changing_harmlessly(self, code: Code) -> Iterator[None]:
        """The code outlasts what happens to the module meanwhile. In a trace, for one, a model may
        set attributes or add hooks of its own."""
        was_current = code.watch.renew()
        try:
            yield
        finally:
            if was_current:
                code.watch = Watch(self.module)

    def _patience(self) -> int:
        """The first change is compiled at once. A model that keeps changing, as in online learning,
        has to stay the same for twice as many calls each time."""
        if self.code is not None and not self.code.is_empty:
            self._doubts = self._doubts + 1 if self.code.calls < _WORTHWHILE_CALLS else 1
        return max((1 << min(self._doubts, _MOST_DOUBTS)) - 2, 0)

    def _say_why_idle(self, cause: str, remedy: str) -> None:
        if not self.settings.compilations:  # or else the user has seen the speed, and means it
            message = f"{type(self.module).__name__} {cause}, so it runs in PyTorch: {remedy}"
            self.settings.warn_once("idle", message, UserWarning)
