"""The choices that `compile`, `verify` and `torch.compile` share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from afterglow import _core


@dataclass(frozen=True)
class UserOptions:
    backend: str = "cpu"
    fallback: bool = True
    winograd: bool = True
    precision: str = "float32"
    float_layers: Sequence[str] = ()
    clip: bool = False
    group_size: int = 64
    #: Of the search for a lower precision. It overrides the fields above.
    trial: _core.Trial | None = None
    #: Graphs with one pool share their packed weights.
    pool: _core.WeightPool | None = None
    #: The number of the first graph, under which the trial keeps what it has measured.
    first_graph: int = 0
    can_be_saved: bool = False
    #: The error of a batch's outputs in the lower precision, given those and the float32 ones.
    metric: Callable[[Any, Any], float] | None = None

    def __post_init__(self) -> None:
        if self.backend not in _core.Backend.__members__:
            raise ValueError(f"unknown backend {self.backend!r}; expected 'cpu' or 'interpreter'")
        if self.precision not in (known := list(_core.Precision.__members__)):
            raise ValueError(f"unknown precision {self.precision!r}; expected one of {known}")
        if self.clip and self.precision != "float16":
            raise ValueError('clip is for precision="float16"')
        if type(self.group_size) is not int or self.group_size < 2 or self.group_size % 2:
            raise ValueError(f"group_size must be even and positive, not {self.group_size!r}")
        layers = (self.float_layers,) if isinstance(self.float_layers, str) else self.float_layers
        object.__setattr__(self, "float_layers", tuple(layers))
        if not all(isinstance(name, str) for name in self.float_layers):
            raise TypeError("float_layers takes the names of layers, as in model.named_modules()")

    def for_tuning(self) -> _core.PrecisionOptions:
        precision = _core.Precision[self.precision]
        return _core.PrecisionOptions(
            precision, bool(self.clip), self.group_size, self.float_layers
        )

    def for_graph(self, number: int = 0) -> _core.Options:
        options = _core.Options.from_environment(_core.Backend[self.backend])
        options.winograd = options.winograd and bool(self.winograd)
        options.set_trial(self.trial or _core.Trial(self.for_tuning()), self.first_graph + number)
        options.keeps_graph = self.can_be_saved
        if self.pool is not None:
            options.weights = self.pool
        return options
