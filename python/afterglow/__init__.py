"""Afterglow compiles PyTorch models to native CPU code.

fast = afterglow.compile(model.eval(), (x,))
y = fast(x)
print(fast.explain())
"""

from importlib.metadata import version as _version

from afterglow._compile import compile
from afterglow._errors import (
    Blocker,
    Error,
    FallbackWarning,
    InputError,
    InternalError,
    OutOfRangeError,
    UnsupportedError,
)
from afterglow._explain import Explanation, Kernel
from afterglow._model import CompiledModel
from afterglow._profile import KernelTime, Profile
from afterglow._verify import RouteResult, Verification, verify

__version__ = _version("torch-afterglow")

__all__ = [
    "Blocker",
    "CompiledModel",
    "Error",
    "Explanation",
    "FallbackWarning",
    "InputError",
    "InternalError",
    "Kernel",
    "KernelTime",
    "OutOfRangeError",
    "Profile",
    "RouteResult",
    "UnsupportedError",
    "Verification",
    "compile",
    "verify",
]
