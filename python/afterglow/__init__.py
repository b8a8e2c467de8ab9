"""Afterglow compiles PyTorch and ONNX models to native CPU code.

afterglow.optimize(model.eval())
y = model(x)  # under torch.no_grad()
afterglow.optimized(model).save("model.afterglow")
fast = afterglow.load("model.afterglow")  # this needs no PyTorch
fast = afterglow.compile("model.onnx")  # and nor does this
"""

import importlib as _importlib
import typing as _typing

from afterglow import onnx as onnx  # not in __all__, where it would hide the onnx package
from afterglow._entry_points import compile, verify
from afterglow._errors import (
    Blocker,
    ContextWarning,
    Error,
    FallbackWarning,
    FormatError,
    InputError,
    InternalError,
    OutOfRangeError,
    PrecisionWarning,
    UnsupportedError,
    VersionWarning,
)
from afterglow._loading import load, load_compiled
from afterglow._quantizing import quantize
from afterglow._reports.explain import Explanation, Kernel, Layer, SizeRange
from afterglow._reports.profile import KernelTime, Profile
from afterglow._reports.verification import RouteResult, Verification
from afterglow._runtime.interface import TensorInfo
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.state import State

if _typing.TYPE_CHECKING:
    from afterglow._runtime.generator import Cache, Generator, Segment
    from afterglow._torch.compile import Example, compile_methods
    from afterglow._torch.generation import compile_generator
    from afterglow._torch.optimize.optimization import Optimization, optimize, optimized

__version__: str

__all__ = [
    "Blocker",
    "Cache",
    "CompiledModel",
    "ContextWarning",
    "Error",
    "Example",
    "Explanation",
    "FallbackWarning",
    "FormatError",
    "Generator",
    "InputError",
    "InternalError",
    "Kernel",
    "KernelTime",
    "Layer",
    "Optimization",
    "OutOfRangeError",
    "PrecisionWarning",
    "Profile",
    "RouteResult",
    "Segment",
    "SizeRange",
    "State",
    "TensorInfo",
    "UnsupportedError",
    "Verification",
    "VersionWarning",
    "compile",
    "compile_generator",
    "compile_methods",
    "load",
    "load_compiled",
    "optimize",
    "optimized",
    "quantize",
    "verify",
]

#: They need PyTorch or NumPy, which take long to import.
_LAZY = {
    "Cache": "_runtime.generator",
    "Generator": "_runtime.generator",
    "Segment": "_runtime.generator",
    "compile_generator": "_torch.generation",
    "Example": "_torch.compile",
    "compile_methods": "_torch.compile",
    "Optimization": "_torch.optimize.optimization",
    "optimize": "_torch.optimize.optimization",
    "optimized": "_torch.optimize.optimization",
}


def __getattr__(name: str) -> _typing.Any:
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version("torch-afterglow")
    if name not in _LAZY:
        raise AttributeError(f"module 'afterglow' has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"afterglow.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})
