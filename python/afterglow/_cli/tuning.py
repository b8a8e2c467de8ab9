"""The flags for a lower precision, for a model that does not generate."""

from __future__ import annotations

import argparse
from typing import Any


def tuning_of(options: argparse.Namespace) -> dict[str, Any]:
    """As keyword arguments. Each kind of model reads the calibration files in its own way."""
    return {
        "precision": "int4_weights" if options.precision == "int4" else options.precision,
        "float_layers": options.float_layers,
        "max_error": options.max_error,
    }
