"""The flags for a lower precision, for a model that does not generate."""

from __future__ import annotations

import argparse
from typing import Any

from afterglow._errors import UsageError


def check_tuning(options: argparse.Namespace) -> None:
    """For a file that holds no example."""
    has_tuning = options.calibration or options.float_layers or options.max_error is not None
    if has_tuning and options.precision == "float32":
        raise UsageError("--calibration, --float-layers and --max-error need a --precision")
    if options.max_error is not None and not options.calibration:
        raise UsageError("--max-error needs --calibration, since the file holds no example")


def tuning_of(options: argparse.Namespace) -> dict[str, Any]:
    """As keyword arguments. Each kind of model reads the calibration files in its own way."""
    return {
        "precision": "int4_weights" if options.precision == "int4" else options.precision,
        "float_layers": options.float_layers,
        "max_error": options.max_error,
    }
