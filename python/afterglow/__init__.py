"""Afterglow compiles PyTorch models to native CPU code.

fast = afterglow.compile(model.eval(), (x,))
y = fast(x)
fast.save("model.afterglow")
fast = afterglow.load("model.afterglow")  # this alone needs no PyTorch
"""

import importlib as _importlib
import typing as _typing
from importlib.metadata import version as _version

from afterglow._errors import (
    Blocker,
    Error,
    FallbackWarning,
    FormatError,
    InputError,
    InternalError,
    OutOfRangeError,
    PrecisionWarning,
    UnsupportedError,
)
from afterglow._loading import load
from afterglow._reports.explain import Explanation, Kernel, Layer, SizeRange
from afterglow._reports.profile import KernelTime, Profile
from afterglow._reports.verification import RouteResult, Verification
from afterglow._runtime.model import CompiledModel

if _typing.TYPE_CHECKING:
    from afterglow._torch.compile import compile
    from afterglow._torch.verify.routes import verify

__version__ = _version("torch-afterglow")

__all__ = [
    "Blocker",
    "CompiledModel",
    "Error",
    "Explanation",
    "FallbackWarning",
    "FormatError",
    "InputError",
    "InternalError",
    "Kernel",
    "KernelTime",
    "Layer",
    "OutOfRangeError",
    "PrecisionWarning",
    "Profile",
    "RouteResult",
    "SizeRange",
    "UnsupportedError",
    "Verification",
    "compile",
    "load",
    "verify",
]

_NEED_PYTORCH = {
    "compile": "_torch.compile",
    "verify": "_torch.verify.routes",
}


def __getattr__(name: str) -> _typing.Any:
    if name not in _NEED_PYTORCH:
        raise AttributeError(f"module 'afterglow' has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"afterglow.{_NEED_PYTORCH[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
