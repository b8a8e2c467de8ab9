"""The process-wide switches. They are read when a group or a module is compiled."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from torch_glow._bridge import native

_lock = threading.RLock()
#: Settings that programs may read back, but that mean nothing on a CPU.
_inert: dict[str, Any] = {
    "num_devices": -1,
    "available_devices": [],
    "convert_fused_to_fp16": False,
}


def _holder(settings: Any, name: str) -> Any:
    return settings if hasattr(settings, name) else settings.fuser


def _get(name: str) -> Any:
    return (
        _inert[name] if name in _inert else getattr(_holder(native.current_settings(), name), name)
    )


def _set(**changes: Any) -> None:
    with _lock:
        settings = native.current_settings()
        for name, value in changes.items():
            if name in _inert:
                _inert[name] = value
            else:
                setattr(_holder(settings, name), name, value)
        native.set_settings(settings)


@contextlib.contextmanager
def _changed(**changes: Any) -> Iterator[None]:
    before = {name: _get(name) for name in changes}
    _set(**changes)
    try:
        yield
    finally:
        _set(**before)


def _switch(name: str) -> tuple[Callable[[], None], Callable[[], None]]:
    return lambda: _set(**{name: True}), lambda: _set(**{name: False})


def _getter(name: str) -> Callable[[], Any]:
    return lambda: _get(name)


def _setter(name: str) -> Callable[[Any], None]:
    return lambda value: _set(**{name: value})


def _ignore() -> None:
    """Accepted for programs written for Glow. It means nothing here."""


def _ignore_value(value: int) -> None:
    """Accepted for programs written for Glow. It means nothing here."""


enableFusionPass, disableFusionPass = _switch("fusion_pass")
enableFusionPass_DO_NOT_USE_THIS = enableFusionPass
getFusionPassEnabled = _getter("fusion_pass")
setFusionStartIndex = _setter("start_index")
setFusionEndIndex = _setter("end_index")
setMinFusionGroupSize = _setter("min_group_size")
setMaxFusionMergeSize = _setter("max_merge_size")
enable_remove_mutation, disable_remove_mutation = _switch("remove_mutation")


def setFusionBlocklist(kinds: Iterable[str]) -> None:
    """Replaces the list of kinds, such as "aten::add", that are never fused."""
    if isinstance(kinds, str):
        raise TypeError(f"expected a list of kinds, got the string {kinds!r}")
    _set(blocklist=set(kinds))


def getFusionBlocklist() -> list[str]:
    return sorted(_get("blocklist"))


def clearFusionBlocklist() -> None:
    setFusionBlocklist([])


def clearFusionIndices() -> None:
    _set(start_index=-1, end_index=-1)


setFusionBlacklist = setFusionBlocklist
getFusionBlacklist = getFusionBlocklist
clearFusionBlacklist = clearFusionBlocklist


def setGlowBackend(name: object) -> None:
    """Chooses "Interpreter" or "CPU" for fusion groups. It is checked when one is compiled."""
    _set(backend=str(name))


getGlowBackendName = _getter("backend")
enable_convert_to_fp16, disable_convert_to_fp16 = _switch("convert_to_fp16")
get_convert_to_fp16 = _getter("convert_to_fp16")
enable_clip_fp16, disable_clip_fp16 = _switch("clip_fp16")
get_clip_fp16 = _getter("clip_fp16")
enable_skip_bias_fp32tofp16_convert, disable_skip_bias_fp32tofp16_convert = _switch(
    "skip_bias_conversion"
)
get_skip_bias_fp32tofp16_convert = _getter("skip_bias_conversion")
enable_lazy_compile, disable_lazy_compile = _switch("lazy_compile")
enable_randomize_constants, disable_randomize_constants = _switch("randomize_constants")

enable_jit_vs_glow_compare, disable_jit_vs_glow_compare = _switch("compare_with_pytorch")
enable_glow_tracing, disable_glow_tracing = _switch("tracing")
enable_device_tracing, disable_device_tracing = _switch("kernel_tracing")
set_num_traces_per_dump = _setter("traces_per_dump")
enable_printing_jit_node_indices, disable_printing_jit_node_indices = _switch("print_node_indices")
enable_dump_operator_inventory, disable_dump_operator_inventory = _switch("dump_operator_inventory")
enableDumpGlowDag, disableDumpGlowDag = _switch("dump_imported_graph")
enable_dump_final_glow_graph, disable_dump_final_glow_graph = _switch("dump_final_graph")

enable_write_to_onnx, disable_write_to_onnx = _switch("write_to_onnx")
enable_onnx_zip_mode, disable_onnx_zip_mode = _switch("onnx_zip_mode")
enable_write_without_randomize, disable_write_without_randomize = _switch("write_without_randomize")


def set_onnx_file_name_prefix(prefix: str | os.PathLike[str]) -> None:
    _set(onnx_prefix=os.fspath(prefix))


def onnx_capture(
    filename_prefix: str | os.PathLike[str] | None = None,
    zip_mode: bool = True,
    write_without_randomize: bool = False,
) -> contextlib.AbstractContextManager[None]:
    """Within it, the fuser is off, and modules that are lowered write ONNX files."""
    return _changed(
        fusion_pass=False,
        write_to_onnx=True,
        onnx_zip_mode=zip_mode,
        onnx_prefix=os.fspath(filename_prefix or ""),
        write_without_randomize=write_without_randomize,
        randomize_constants=not write_without_randomize,
    )


# The rest change nothing on a CPU.

setGlowBackendNumDevices = _setter("num_devices")
getGlowBackendNumDevices = _getter("num_devices")
enable_convert_fused_to_fp16, disable_convert_fused_to_fp16 = _switch("convert_fused_to_fp16")
get_convert_fused_to_fp16 = _getter("convert_fused_to_fp16")


def set_available_devices(devices: Iterable[int]) -> None:
    _set(available_devices=list(devices))


def get_available_devices() -> list[int]:
    return list(_get("available_devices"))


def clear_available_devices() -> None:
    set_available_devices([])


def loadBackendSpecificOptions(path: str | os.PathLike[str]) -> None:
    """Checks that the file is a flat YAML map. Neither back end has any such option."""
    try:
        options = yaml.safe_load(Path(path).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise RuntimeError(f"cannot read backend options from {path}: {error}") from None
    is_flat = isinstance(options, dict) and not any(
        isinstance(v, dict | list) for v in options.values()
    )
    if options is not None and not is_flat:
        raise RuntimeError(f"{path} must be a flat YAML map, with lines such as 'name: value'")


enable_accept_all_layout = disable_accept_all_layout = _ignore
enable_convert_4bit_fused_to_fp32 = disable_convert_4bit_fused_to_fp32 = _ignore
enable_convert_8bit_fused_to_fp32 = disable_convert_8bit_fused_to_fp32 = _ignore
enable_debug_continuously_verify_during_model_loading = _ignore
disable_debug_continuously_verify_during_model_loading = _ignore
enable_debug_fuser = disable_debug_fuser = _ignore
enable_deserialize = disable_deserialize = _ignore
enable_dump_serialized_model = disable_dump_serialized_model = _ignore
enable_ignore_div_rounding_args = disable_ignore_div_rounding_args = _ignore
enable_int64_constant_to_int32_convert = disable_int64_constant_to_int32_convert = _ignore
enable_nnpi_custom_dsp_kernels = enable_nnpi_custom_ia_kernels = _ignore
enable_saturate_host = disable_saturate_host = _ignore
enable_shape_inference_engine = disable_shape_inference_engine = _ignore
set_debug_layers = set_interpreter_memory = set_replication_count = _ignore_value

# fmt: off
__all__ = [
    "clearFusionBlacklist", "clearFusionBlocklist", "clearFusionIndices",
    "clear_available_devices", "disableDumpGlowDag", "disableFusionPass",
    "disable_accept_all_layout", "disable_clip_fp16", "disable_convert_4bit_fused_to_fp32",
    "disable_convert_8bit_fused_to_fp32", "disable_convert_fused_to_fp16",
    "disable_convert_to_fp16", "disable_debug_continuously_verify_during_model_loading",
    "disable_debug_fuser", "disable_deserialize", "disable_device_tracing",
    "disable_dump_final_glow_graph", "disable_dump_operator_inventory",
    "disable_dump_serialized_model", "disable_glow_tracing", "disable_ignore_div_rounding_args",
    "disable_int64_constant_to_int32_convert", "disable_jit_vs_glow_compare",
    "disable_lazy_compile", "disable_onnx_zip_mode", "disable_printing_jit_node_indices",
    "disable_randomize_constants", "disable_remove_mutation", "disable_saturate_host",
    "disable_shape_inference_engine", "disable_skip_bias_fp32tofp16_convert",
    "disable_write_to_onnx", "disable_write_without_randomize", "enableDumpGlowDag",
    "enableFusionPass", "enableFusionPass_DO_NOT_USE_THIS", "enable_accept_all_layout",
    "enable_clip_fp16", "enable_convert_4bit_fused_to_fp32", "enable_convert_8bit_fused_to_fp32",
    "enable_convert_fused_to_fp16", "enable_convert_to_fp16",
    "enable_debug_continuously_verify_during_model_loading", "enable_debug_fuser",
    "enable_deserialize", "enable_device_tracing", "enable_dump_final_glow_graph",
    "enable_dump_operator_inventory", "enable_dump_serialized_model", "enable_glow_tracing",
    "enable_ignore_div_rounding_args", "enable_int64_constant_to_int32_convert",
    "enable_jit_vs_glow_compare", "enable_lazy_compile", "enable_nnpi_custom_dsp_kernels",
    "enable_nnpi_custom_ia_kernels", "enable_onnx_zip_mode", "enable_printing_jit_node_indices",
    "enable_randomize_constants", "enable_remove_mutation", "enable_saturate_host",
    "enable_shape_inference_engine", "enable_skip_bias_fp32tofp16_convert", "enable_write_to_onnx",
    "enable_write_without_randomize", "getFusionBlacklist", "getFusionBlocklist",
    "getFusionPassEnabled", "getGlowBackendName", "getGlowBackendNumDevices",
    "get_available_devices", "get_clip_fp16", "get_convert_fused_to_fp16", "get_convert_to_fp16",
    "get_skip_bias_fp32tofp16_convert", "loadBackendSpecificOptions", "onnx_capture",
    "setFusionBlacklist", "setFusionBlocklist", "setFusionEndIndex", "setFusionStartIndex",
    "setGlowBackend", "setGlowBackendNumDevices", "setMaxFusionMergeSize", "setMinFusionGroupSize",
    "set_available_devices", "set_debug_layers", "set_interpreter_memory",
    "set_num_traces_per_dump", "set_onnx_file_name_prefix", "set_replication_count",
]
# fmt: on
