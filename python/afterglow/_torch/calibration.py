"""Checks the user's calibration data against the example."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from afterglow._runtime.calibration import CalibrationReader
from afterglow._torch.arguments import Parameters


def read_batches(calibration: Iterable[Any], signature: Parameters) -> list[list[Any]]:
    """The checked leaves of each call's arguments."""
    names = [leaf.name for leaf in signature.leaves]
    reader = CalibrationReader(signature.flatten, names, list(signature.specs), signature.order)
    return reader.read(calibration)
