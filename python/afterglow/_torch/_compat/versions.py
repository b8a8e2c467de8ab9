"""Which releases of PyTorch this package has been tested with."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator

import torch

from afterglow._errors import VersionWarning

#: scripts/test-versions runs each.
TESTED = ("2.13", "2.14", "2.15", "2.16")
_ADVICE = (
    f"Afterglow has been tested with PyTorch {TESTED[0]} to {TESTED[-1]}, and this is "
    f"{torch.__version__}"
)


def warn_unless_tested() -> None:
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED:
        message = f"{_ADVICE}. Check your model with afterglow.verify, or update torch-afterglow"
        warnings.warn(message, VersionWarning, stacklevel=2)


@contextlib.contextmanager
def private_names() -> Iterator[None]:
    """Any release may drop one."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"{_ADVICE}, which lacks something that it needs ({error}). Update torch-afterglow, or "
            f"install torch=={TESTED[-1]}.*"
        ) from error
