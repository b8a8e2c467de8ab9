"""One call of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Call:
    """The arguments that a model is given."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    #: Those among them, by name.
    tensors: Mapping[str, Any]
    is_made_up: bool = False
