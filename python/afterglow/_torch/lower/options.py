"""The choices that `compile`, `verify` and `torch.compile` share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from afterglow import _core
from afterglow._runtime.tuning import Metric, PrecisionChoice


@dataclass(frozen=True)
class UserOptions:
    backend: str = "cpu"
    fallback: bool = True
    winograd: bool = True
    precision: str = "float32"
    float_layers: Sequence[str] = ()
    clip: bool = False
    group_size: int = 64
    tune: bool = False
    #: Of the search for a lower precision. It overrides the fields above.
    trial: _core.Trial | None = None
    #: Graphs with one pool share their packed weights.
    pool: _core.WeightPool | None = None
    #: The number of the first graph, under which the trial keeps what it has measured.
    first_graph: int = 0
    can_be_saved: bool = False
    metric: Metric | None = None

    def __post_init__(self) -> None:
        if self.backend not in _core.Backend.__members__:
            raise ValueError(f"unknown backend {self.backend!r}; expected 'cpu' or 'interpreter'")
        object.__setattr__(self, "float_layers", self.choice.float_layers)

    @property
    def choice(self) -> PrecisionChoice:
        return PrecisionChoice(
            self.precision, self.float_layers, self.clip, self.group_size, self.metric
        )

    def for_graph(self, number: int = 0) -> _core.Options:
        options = _core.Options.from_environment(_core.Backend[self.backend])
        options.winograd = options.winograd and bool(self.winograd)
        options.tunes = options.tunes or bool(self.tune)
        options.set_trial(
            self.trial or _core.Trial(self.choice.native()), self.first_graph + number
        )
        options.keeps_graph = self.can_be_saved
        if self.pool is not None:
            options.weights = self.pool
        return options
