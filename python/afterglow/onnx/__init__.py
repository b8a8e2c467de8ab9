"""ONNX Runtime's interface, on Afterglow's compiler. Nothing here imports PyTorch.

session = afterglow.onnx.InferenceSession("model.onnx")
outputs = session.run(None, {"input": array})

afterglow.onnx.replace_onnxruntime()  # from here on, `import onnxruntime` gives this
"""

import importlib
from types import ModuleType

from afterglow.onnx._alias import replace_onnxruntime
from afterglow.onnx._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from afterglow.onnx._session import (
    InferenceSession,
    ModelMetadata,
    NodeArg,
    get_available_providers,
    get_device,
)

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "replace_onnxruntime",
]


def __getattr__(name: str) -> ModuleType:
    if name == "backend":  # which needs the onnx package
        return importlib.import_module(f"{__name__}.backend")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
