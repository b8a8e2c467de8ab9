"""The choices that `compile`, `verify` and `torch.compile` share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from afterglow import _core


@dataclass(frozen=True)
class Options:
    backend: str = "cpu"
    fallback: bool = True
    winograd: bool = True
    precision: str = "float32"
    float_layers: Sequence[str] = ()
    clip: bool = False
    group_size: int = 64
    #: What has been measured on each stage. Options that are made from these share it.
    calibrations: defaultdict[int, _core.Calibration] = field(
        default_factory=lambda: defaultdict(_core.Calibration)
    )
    #: If set, calls stay in float32 and measure.
    probe: _core.Probe | None = None
    can_be_saved: bool = False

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

    def for_stage(self, number: int) -> _core.Options:
        options = _core.Options.from_environment(_core.Backend[self.backend])
        options.winograd = options.winograd and bool(self.winograd)
        options.precision = _core.PrecisionOptions(
            _core.Precision[self.precision], bool(self.clip), self.group_size, self.float_layers
        )
        options.calibration = self.calibrations[number]
        options.keeps_graph = self.can_be_saved
        if self.probe is not None:
            options.probe = self.probe
        return options
