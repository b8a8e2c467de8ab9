"""What Afterglow raises and warns with."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

STATE_DICT_ADVICE = (
    "a state_dict checkpoint holds only weights. Build the model, load the checkpoint into it, and "
    "compile that, or export it with "
    'torch.export.save(torch.export.export(model.eval(), inputs), "model.pt2")'
)


@dataclass(frozen=True)
class Blocker:
    """One part of a model that cannot be compiled."""

    op: str
    reason: str
    layer: str = ""
    source: str = ""

    def __str__(self) -> str:
        layer = f" in {self.layer}" if self.layer else ""
        source = f" at {self.source}" if self.source else ""
        return f"{self.op}{layer}{source}: {self.reason}"


def list_blockers(blockers: Iterable[Blocker]) -> str:
    return "".join(f"\n  - {blocker}" for blocker in blockers)


class Error(RuntimeError):
    """The base of Afterglow's errors."""


class InputError(Error, ValueError):
    """The arguments of a call do not fit what was compiled."""


class OutOfRangeError(Error, IndexError):
    """An index or a dimension is out of range. PyTorch raises either base class for that."""


class UnsupportedError(Error):
    """The model is valid, but parts of it cannot be compiled. `blockers` lists them all."""

    def __init__(self, message: str, blockers: Iterable[Blocker] = ()) -> None:
        super().__init__(message)
        self.blockers = tuple(blockers)


class FormatError(Error, ValueError):
    """A saved model is damaged, too new, or no model at all."""


class InternalError(Error):
    """A bug in Afterglow."""


class UsageError(Exception):
    """The command line asks for something that cannot be meant."""


class FallbackWarning(UserWarning):
    """Work that could not be compiled runs in PyTorch."""


class PrecisionWarning(UserWarning):
    """A lower precision will be slower, less complete or less accurate than one would expect."""


class VersionWarning(UserWarning):
    """Afterglow has not been tested with this release of PyTorch."""


class ContextWarning(UserWarning):
    """A generator has stopped early, because the sequence fills the model's context."""
