"""Turns a model into an exported program."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.jit._fuser import optimized_execution
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from afterglow._errors import STATE_DICT_ADVICE, Error
from afterglow._nodes import TORCH_FOLDER

_PATCHING = threading.RLock()


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    """torch.export takes only modules. This one has the function's parameters."""

    # Export cannot follow the call of a scripted module, but only of its compiled method.
    is_scripted = isinstance(function, torch.jit.ScriptModule)
    target = function._c._get_method("forward") if is_scripted else function  # type: ignore[attr-defined]

    def forward(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    if (parameters := parameters_of(function)) is not None:
        itself = inspect.Parameter("__module", inspect.Parameter.POSITIONAL_ONLY)
        forward.__signature__ = inspect.Signature([itself, *parameters])  # type: ignore[attr-defined]
    module: torch.nn.Module = type("Function", (torch.nn.Module,), {"forward": forward})()
    return module


def _is_scripted(model: object) -> bool:
    return isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction)


def parameters_of(model: Any) -> list[inspect.Parameter] | None:
    """Those of a module's `forward` or of a function. None for a built-in function."""
    function = getattr(model, "forward", model)
    if _is_scripted(model) and hasattr(function, "schema"):
        empty = inspect.Parameter.empty
        return [
            inspect.Parameter(
                formal.name.replace(".", "_"),
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=formal.default_value if formal.has_default_value() else empty,
            )
            for formal in function.schema.arguments[isinstance(model, torch.nn.Module) :]
        ]
    with contextlib.suppress(ValueError):
        return list(inspect.signature(function).parameters.values())
    return None


def capture(
    model: object, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any = None
) -> ExportedProgram:
    if isinstance(model, Mapping):
        raise TypeError(f"expected a model, got a dict: {STATE_DICT_ADVICE}")
    if not callable(model):
        raise TypeError(
            f"expected an nn.Module, an ExportedProgram or a function, got {type(model).__name__}"
        )
    module = (
        model
        if isinstance(model, torch.nn.Module) and not _is_scripted(model)
        else _as_module(model)
    )
    try:
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # a collection that goes by the tensors
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        args, kwargs = _examples_to_trace(module, args, kwargs, dynamic_shapes)
        # TorchScript's optimiser would fuse operators out of the tracer's sight.
        with torch.no_grad(), optimized_execution(False), _noting_lines():
            export = functools.partial(
                torch.export.export,
                module,
                args,
                kwargs,
                dynamic_shapes=dynamic_shapes,
                strict=False,
            )
            try:
                return export()
            except torch._dynamo.exc.UserError:
                # Conditions on sizes that it cannot prove for the whole range are checked in calls.
                return export(prefer_deferred_runtime_asserts_over_guards=True)
    except Exception as error:
        raise Error(f"torch.export could not capture the model: {_cause(error)}") from error


def without_subclasses(exported: ExportedProgram) -> ExportedProgram:
    """Weights such as torchao's become the plain tensors inside them, and operators on those."""
    tensors = (*exported.state_dict.values(), *exported.constants.values())
    if not any(map(is_traceable_wrapper_subclass, tensors)):
        return exported
    with torch.no_grad():
        plain: ExportedProgram = exported.run_decompositions({})
    return plain


@contextlib.contextmanager
def _noting_lines() -> Iterator[None]:
    """By itself export notes only the lines of methods that are called `forward`."""
    from torch.fx.experimental.proxy_tensor import _ModuleStackTracer as Tracer

    def innermost(_: object, frames: traceback.StackSummary) -> traceback.StackSummary:
        inside = itertools.takewhile(lambda frame: frame.filename != __file__, reversed(frames))
        own = (frame for frame in inside if not frame.filename.startswith((TORCH_FOLDER, "<")))
        layers = (frame for frame in reversed(frames) if frame.name == "forward")
        return traceback.StackSummary.from_list(
            list(itertools.islice(itertools.chain(own, layers), 1))
        )

    with _PATCHING, mock.patch.object(Tracer, "_filter_traceback_frames", innermost, create=True):
        yield


def _cause(error: Exception) -> str:
    text = str(error).strip()
    if "Constraints violated" in text:  # the rest says how to fix the dynamic shapes
        return text
    line = text.partition("\n")[0]
    if "data-dependent" in text.lower():
        line += (
            '. torch.compile(model, backend="afterglow") can run control flow that depends on data'
        )
    return line


def _examples_to_trace(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Copies, because export takes a tensor that is passed twice for one input. It also fixes any
    size that is 1 in the example, so dynamic ones are doubled."""
    dynamic = _dynamic_axes(module, args, kwargs, dynamic_shapes) if dynamic_shapes else {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        result = tensor.detach()
        if not dynamic.get(id(tensor)):
            return _copy_with_strides(result)
        for axis in dynamic[id(tensor)]:
            result = torch.cat([result] * 2, axis) if result.shape[axis] == 1 else result
        return result.clone()

    copies: tuple[Any, Any] = pytree.tree_map_only(torch.Tensor, copy, (args, kwargs))
    return copies


def _copy_with_strides(tensor: torch.Tensor) -> torch.Tensor:
    """`clone` would close gaps and overlaps, which decide whether `contiguous` makes a copy."""
    copy = tensor.clone()
    is_plain = (
        type(tensor) is torch.Tensor and tensor.layout is torch.strided and not tensor.is_nested
    )
    if not is_plain or tensor.numel() == 0 or copy.stride() == tensor.stride():
        return copy
    span = 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return tensor.as_strided([span], [1]).clone().as_strided(tensor.shape, tensor.stride())


def _dynamic_axes(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> dict[int, list[int]]:
    from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path

    axes: dict[int, list[int]] = {}

    def note(_: object, value: object, spec: Any) -> None:
        if isinstance(value, torch.Tensor) and spec:
            dims = spec.items() if isinstance(spec, dict) else enumerate(spec)
            fixed = (type(None), int)
            axes[id(value)] = [
                axis
                for axis, dim in dims
                if not isinstance(dim, fixed)
                and dim != torch.export.Dim.STATIC
                and _may_be_doubled(dim)
            ]

    named = _combine_args(module, args, kwargs)
    named |= (
        named.pop("kwargs", {})
        if isinstance(dynamic_shapes, dict) and "kwargs" not in dynamic_shapes
        else {}
    )
    given = named if isinstance(dynamic_shapes, dict) else type(dynamic_shapes)(named.values())
    with contextlib.suppress(Exception):  # export explains best what is wrong with them
        _tree_map_with_path(note, given, dynamic_shapes)
    return axes


def _may_be_doubled(dim: Any) -> bool:
    """AUTO lets export fix a size, and a model may count on that to broadcast one of 1."""
    return bool(dim != torch.export.Dim.AUTO)
