"""Compiles whole TorchScript methods ahead of their first call."""

from __future__ import annotations

import contextlib
import enum
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.jit._recursive import wrap_cpp_module
from torch.jit._trace import trace

from torch_glow._bridge import native
from torch_glow._specs import CompilationGroup, CompilationSpec, input_specs_from_tensors


class Backend(enum.Enum):
    """Glow's back ends. NNPI has a name here, but cannot be compiled for."""

    Interpreter = "Interpreter"
    CPU = "CPU"
    NNPI = "NNPI"

    def __str__(self) -> str:
        return self.name


def is_spec(value: object) -> bool:
    return isinstance(value, torch.ScriptObject) and value._type().name() == "CompilationSpec"  # type: ignore[attr-defined]


def _require_weights(model: torch.nn.Module) -> None:
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        if tensor.is_meta:
            raise RuntimeError(
                f"weight '{name}' is on the meta device and has no values: load it first, "
                "or use afterglow.compile with weights="
            )


def to_glow(model: torch.nn.Module, method_compile_spec: Any) -> torch.jit.ScriptModule:
    """Compiles methods of a ScriptModule, in evaluation mode and with its present weights.

    Args:
        model: A traced or scripted module. It is not changed.
        method_compile_spec: A CompilationSpec for `forward`, or a dict of them by method name.

    Returns:
        A new ScriptModule with those methods.
    """
    if not isinstance(model, torch.jit.ScriptModule):
        raise RuntimeError(f"to_glow needs a traced or scripted module, got {type(model).__name__}")
    _require_weights(model)
    specs = method_compile_spec
    specs = dict(specs) if isinstance(specs, Mapping) else {"forward": specs}
    for name, spec in specs.items():
        if not is_spec(spec):
            raise RuntimeError(f"expected a CompilationSpec for {name}, got {type(spec).__name__}")
    source = wrap_cpp_module(native.with_distinct_parameters(model._c))
    lowered: torch.jit.ScriptModule = torch._C._jit_to_backend("glow", source, specs)  # type: ignore[attr-defined]
    return lowered


@contextlib.contextmanager
def _evaluation_mode(model: object) -> Iterator[None]:
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def as_tuple(inputs: torch.Tensor | Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)  # type: ignore[return-value]


def as_script_module(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.nn.Module:
    if isinstance(model, torch.jit.ScriptModule):
        return model
    if not isinstance(model, torch.nn.Module):
        raise RuntimeError(f"only an nn.Module can be lowered, got {type(model).__name__}")
    _require_weights(model)
    try:
        with _evaluation_mode(model), torch.no_grad():
            # The model may write to its inputs.
            traced: torch.nn.Module = trace(
                model, tuple(x.clone() for x in inputs), check_trace=False
            )
    except Exception as error:
        raise RuntimeError(f"the model could not be traced: {error}") from error
    return traced


def lower(
    model: torch.nn.Module,
    example_inputs: torch.Tensor | Sequence[torch.Tensor],
    backend: str | Backend,
    convert_to_fp16: bool | None = None,
    num_devices: int | None = None,
    replication_count: int | None = None,
    backend_specific_options: Mapping[str, str] | None = None,
) -> torch.jit.ScriptModule:
    """Compiles `forward` for inputs like the example's. A plain module is traced first."""
    if str(backend) not in Backend.__members__:
        raise ValueError(f"unknown backend {backend!r}; use 'CPU' or 'Interpreter'")
    inputs = as_tuple(example_inputs)

    group = CompilationGroup()
    group.input_sets_append(input_specs_from_tensors(inputs))
    settings = group.get_settings()
    settings.set_convert_to_fp16(bool(convert_to_fp16))
    if num_devices is not None:
        settings.set_num_devices_to_use(num_devices)
    if replication_count is not None:
        settings.set_replication_count(replication_count)
    for key, value in (backend_specific_options or {}).items():
        settings.backend_specific_opts_insert(str(key), str(value))

    spec = CompilationSpec()
    spec.get_settings().set_glow_backend(str(backend))
    spec.compilation_groups_append(group)
    return to_glow(as_script_module(model, inputs), spec)
