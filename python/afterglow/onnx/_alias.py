"""Makes `import onnxruntime` give Afterglow."""

from __future__ import annotations

import importlib.machinery
import sys
import types
import warnings
from typing import Any

from afterglow import _errors
from afterglow.onnx import _options, _session

#: Packages compare it with the release that brought a feature which they need.
_VERSION = "1.23.0+afterglow"
_ERRORS = {
    "Fail": _errors.Error,
    "RuntimeException": _errors.Error,
    "InvalidArgument": _errors.InputError,
    "InvalidGraph": _errors.FormatError,
    "InvalidProtobuf": _errors.FormatError,
    "NoSuchFile": FileNotFoundError,
    "NotImplemented": _errors.UnsupportedError,
}
#: There is no telemetry, no log and no library to load.
_NEEDLESS = (
    "disable_telemetry_events",
    "enable_telemetry_events",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
)


def replace_onnxruntime() -> None:
    """From now on `import onnxruntime` gives this interface, whether or not that is installed.

    Call it before importing the packages that use ONNX Runtime.
    """
    if is_replaced():
        return
    if sys.modules.get("onnxruntime") is not None:
        message = "onnxruntime has been imported, and whatever imported it goes on using it"
        warnings.warn(message, stacklevel=2)
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    interface = {
        name: getattr(module, name)
        for module, names in [
            (_options, "ExecutionMode GraphOptimizationLevel RunOptions SessionOptions"),
            (_session, "InferenceSession ModelMetadata NodeArg get_available_providers get_device"),
        ]
        for name in names.split()
    }
    interface |= dict.fromkeys(_NEEDLESS, lambda *args, **kwargs: None)
    interface["get_all_providers"] = _session.get_available_providers
    _add_module("onnxruntime", interface | {"__version__": _VERSION})
    _add_module("onnxruntime.capi", {})
    _add_module("onnxruntime.capi.onnxruntime_pybind11_state", interface | _ERRORS)
    _add_module("onnxruntime.capi.onnxruntime_inference_collection", interface)


def is_replaced() -> bool:
    return getattr(sys.modules.get("onnxruntime"), "__version__", None) == _VERSION


def _add_module(name: str, contents: dict[str, Any]) -> None:
    module = types.ModuleType(name, "Afterglow, in the place of ONNX Runtime.")
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    vars(module).update(contents, __spec__=spec, __path__=[])
    sys.modules[name] = module
    parent, _, own = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own, module)
