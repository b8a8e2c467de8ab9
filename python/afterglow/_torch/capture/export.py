"""Turns a model into an exported program."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.export import ExportedProgram

from afterglow._errors import STATE_DICT_ADVICE, Error, InternalError
from afterglow._torch._compat import patches
from afterglow._torch._compat.core import is_traceable_wrapper_subclass, optimized_execution
from afterglow._torch._compat.tracing import ModuleStackTracer, UserError, export_trace
from afterglow._torch.capture.autocast import uses_autocast, writing_out_autocast
from afterglow._torch.capture.examples import (
    Arguments,
    FixedSizes,
    dims_except,
    examples_to_trace,
    read_dims,
)
from afterglow._torch.capture.hiding import hiding_size_logic
from afterglow._torch.capture.tensor_data import following_data
from afterglow._torch.ir.fx_nodes import TORCH_FOLDER

#: Export changes global state, down to the built-in `max`.
_EXPORTING = threading.RLock()
_OUR_FOLDER = str(Path(__file__).parents[2]) + "/"


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    """torch.export takes only modules. This one has the function's parameters."""

    # Export cannot follow the call of a scripted module, but only of its compiled method.
    is_scripted = isinstance(function, torch.jit.ScriptModule)
    target = function._c._get_method("forward") if is_scripted else function  # type: ignore[attr-defined]

    owner = owner_of(function)

    def forward(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        with _attributes_restored(owner):
            return target(*args, **kwargs)

    if (parameters := parameters_of(function)) is not None:
        itself = inspect.Parameter("__module", inspect.Parameter.POSITIONAL_ONLY)
        forward.__signature__ = inspect.Signature([itself, *parameters])  # type: ignore[attr-defined]
    module: torch.nn.Module = type("Function", (torch.nn.Module,), {"forward": forward})()
    if owner is not None and not _is_scripted(owner):
        for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(module)[table] = vars(owner)[table]  # so its tensors keep their names
    return module


@contextlib.contextmanager
def _attributes_restored(module: torch.nn.Module | None) -> Iterator[None]:
    """Export does that only for the modules that it knows of."""
    own = {} if module is None else vars(module)
    before = dict(own)
    try:
        yield
    finally:
        for key in own.keys() - before.keys():
            del own[key]
        own.update(before)


@contextlib.contextmanager
def _hooks_restored(owner: torch.nn.Module | None) -> Iterator[None]:
    """transformers adds hooks when they are first needed, and sets an attribute to say so. Export
    resets only the attribute, so each trace would leave the model with one more set of them."""
    modules = [] if owner is None or _is_scripted(owner) else owner.modules()
    tables = [x for module in modules for x in (module._forward_hooks, module._forward_pre_hooks)]
    known = [set(table) for table in tables]
    try:
        yield
    finally:
        for table, old in zip(tables, known, strict=True):
            for key in table.keys() - old:
                if str(getattr(table[key], "__module__", "")).startswith("transformers."):
                    del table[key]


def owner_of(model: object) -> torch.nn.Module | None:
    """The module itself, or that of a method."""
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, torch.nn.Module) else None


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


class Capturer:
    """Can trace one model several times."""

    def __init__(self, model: object, arguments: Arguments, dynamic_shapes: Any) -> None:
        if isinstance(model, Mapping):
            raise TypeError(f"expected a model, got a dict: {STATE_DICT_ADVICE}")
        if not callable(model):
            raise TypeError(
                "expected an nn.Module, an ExportedProgram or a function, "
                f"got {type(model).__name__}"
            )
        self._module = (
            model
            if isinstance(model, torch.nn.Module) and not _is_scripted(model)
            else _as_module(model)
        )
        self._owner, self._arguments = owner_of(model), arguments
        with _explaining_failure():
            if hasattr(dynamic_shapes, "dynamic_shapes"):  # a collection that goes by the tensors
                dynamic_shapes = dynamic_shapes.dynamic_shapes(self._module, *arguments)
            self.dynamic_shapes = dynamic_shapes
            self.dims = read_dims(self._module, arguments, dynamic_shapes)

    def run(
        self,
        around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
        fixed: FixedSizes | None = None,
    ) -> ExportedProgram:
        """Each attempt is made inside `around()`. The `fixed` sizes do not vary after all."""

        def export(**options: Any) -> ExportedProgram:
            examples = examples_to_trace(self._arguments, self.dims, fixed or {})
            shapes = dims_except(fixed, self.dims, examples) if fixed else self.dynamic_shapes
            with _hooks_restored(self._owner), around(), hiding_size_logic(), following_data():
                return torch.export.export(
                    self._module, *examples, dynamic_shapes=shapes, strict=False, **options
                )

        # TorchScript's optimiser would fuse operators out of the tracer's sight.
        with (
            _EXPORTING,
            _explaining_failure(),
            torch.no_grad(),
            optimized_execution(False),
            _noting_lines(),
        ):
            try:
                return export()
            except UserError:
                # Conditions on sizes that it cannot prove for the whole range are checked in calls.
                return export(prefer_deferred_runtime_asserts_over_guards=True)


def _has_subclasses(exported: ExportedProgram) -> bool:
    tensors = (*exported.state_dict.values(), *exported.constants.values())
    return any(map(is_traceable_wrapper_subclass, tensors))


def is_plain(exported: ExportedProgram) -> bool:
    return not uses_autocast(exported) and not _has_subclasses(exported)


def made_plain(exported: ExportedProgram) -> ExportedProgram:
    """Traces it again if need be. Autocast becomes conversions, and weights such as torchao's
    become the plain tensors inside them, and operators on those."""
    if is_plain(exported):
        return exported
    with torch.no_grad(), writing_out_autocast(exported) as decompositions:
        plain: ExportedProgram = exported.run_decompositions(decompositions)
    return plain


@contextlib.contextmanager
def _noting_lines() -> Iterator[None]:
    """By itself export notes only the lines of methods that are called `forward`."""

    def create_node(original: Callable[..., Any], tracer: Any, *args: Any, **kwargs: Any) -> Any:
        # Its own way reads the source of every frame, which takes a fifth of a trace's time.
        records, tracer.record_stack_traces = tracer.record_stack_traces, False
        try:
            node = original(tracer, *args, **kwargs)
        finally:
            tracer.record_stack_traces = records
        if records and not node.stack_trace and (frame := _innermost_frame()):
            code = frame.f_code
            node.stack_trace = (
                f'File "{code.co_filename}", line {frame.f_lineno}, in {code.co_name}\n'
            )
        return node

    with patches.wrapped(ModuleStackTracer, "create_node", create_node):
        yield


def _innermost_frame() -> FrameType | None:
    """Of the model's own code, or else of one of PyTorch's layers."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(2))]
    inside = itertools.takewhile(lambda frame: frame.f_code.co_filename != __file__, frames)
    others = (TORCH_FOLDER, _OUR_FOLDER, "<")
    own = (frame for frame in inside if not frame.f_code.co_filename.startswith(others))
    layers = (frame for frame in frames if frame.f_code.co_name == "forward")
    return next(itertools.chain(own, layers), None)


@contextlib.contextmanager
def _explaining_failure() -> Iterator[None]:
    """With one error, in place of the partial graph and the tracebacks that export prints."""
    try:
        with (
            patches.errors_unlogged(),
            patches.wrapped(export_trace, "print", lambda *_, **__: None),
        ):
            yield
    except (InternalError, MemoryError):
        raise
    except Exception as error:
        raise Error(f"torch.export could not capture the model: {_cause(error)}") from error


def depends_on_data(error: Exception) -> bool:
    """Whether a trace has failed because the model's Python asks for a tensor's values."""
    return "data-dependent" in str(error.__cause__ or error).lower() + str(error).lower()


def _cause(error: Exception) -> str:
    text = str(error).strip()
    line = text.partition("\n")[0]
    if "Constraints violated" in text or line.endswith(":"):  # the rest lists them
        return text
    if depends_on_data(error):
        line += (
            ". Write control flow that depends on data with torch.cond or torch.while_loop, or use "
            'torch.compile(model, backend="afterglow")'
        )
    return line
