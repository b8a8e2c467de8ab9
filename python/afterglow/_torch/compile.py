"""`afterglow.compile` and `afterglow.compile_methods`."""

from __future__ import annotations

import time
import warnings
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.export import ExportedProgram

from afterglow._errors import (
    Error,
    FallbackWarning,
    PrecisionWarning,
    UnsupportedError,
    list_blockers,
)
from afterglow._reports.progress import Progress
from afterglow._runtime.binding import in_order, spread
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.tuning import Metric, Precision
from afterglow._torch._compat.core import pytree
from afterglow._torch.arguments import with_plain_mappings
from afterglow._torch.capture.export import owner_of, parameters_of
from afterglow._torch.functions import Compilation, Request, trace_all
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.weights.deferred import DeferredWeights, Weights

PyTorchModel = Callable[..., Any] | ExportedProgram


def compile_call(
    model: PyTorchModel,
    example: Example,
    options: UserOptions,
    weights: Weights | None,
    max_error: float | None,
) -> CompiledModel:
    """`afterglow.compile` for what PyTorch can call."""
    return _compile(model, {"forward": (model, example)}, options, weights, max_error)


@dataclass(frozen=True)
class Example:
    """One call of a method. The fields are as `compile`'s arguments."""

    inputs: Sequence[Any] | Mapping[str, Any] | torch.Tensor = ()
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    calibration: Iterable[Any] | None = None


def compile_methods(
    model: torch.nn.Module,
    examples: Mapping[str, Example | Sequence[Any] | Mapping[str, Any] | torch.Tensor],
    *,
    backend: Literal["cpu", "interpreter"] = "cpu",
    precision: Precision = "float32",
    fallback: bool = True,
    weights: Weights | None = None,
    winograd: bool = True,
    float_layers: Sequence[str] = (),
    max_error: float | None = None,
    clip: bool = False,
    group_size: int = 64,
    metric: Metric | None = None,
    tune: bool = False,
) -> CompiledModel:
    """Compiles several methods of one model. They share its packed weights and its state, and are
    saved as one file. The result has each as an attribute.

    Args:
        model: A module in evaluation mode.
        examples: By the name of a method or of a child module: an `Example`, or only the positional
            arguments.
        backend: It and the remaining arguments are as for `compile`.
    """
    options = UserOptions(
        backend,
        fallback,
        winograd,
        precision,
        float_layers,
        clip,
        group_size,
        tune,
        can_be_saved=True,
        metric=metric,
    )
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected an nn.Module, got {type(model).__name__}")
    if not isinstance(examples, Mapping) or not examples:
        raise TypeError("examples must map the name of at least one method to its arguments")
    functions = {}
    for name, example in examples.items():
        method = model if name == "forward" else getattr(model, name, None)
        if not callable(method):
            raise ValueError(f"{type(model).__name__} has no method {name!r}")
        functions[name] = method, example if isinstance(example, Example) else Example(example)
    return _compile(model, functions, options, weights, max_error)


def _compile(
    model: object,
    functions: Mapping[str, tuple[Any, Example]],
    options: UserOptions,
    weights: Weights | None,
    max_error: float | None,
) -> CompiledModel:
    for _, example in functions.values():
        options.choice.check_tuning(example.calibration, max_error)
    requests = {
        name: Request(f, read_example(f, x.inputs, x.kwargs), x.dynamic_shapes, x.calibration)
        for name, (f, x) in functions.items()
    }
    owner = owner_of(model)
    deferred = DeferredWeights(model, weights)
    training = _training_message(owner)
    with Progress("capturing the model") as progress:
        with deferred.standing_in():
            traced = trace_all(owner, requests, options.fallback)
        count = sum(len(own.traces[0].program.graph.nodes) for own in traced.values())
        progress.activity = f"compiling {count} operators"
        start = time.perf_counter()
        try:
            compilation = Compilation(traced, deferred, options, max_error, progress)
        except UnsupportedError as error:
            if not training:
                raise
            message = f"{training}; as it is, Afterglow {error}"
            raise UnsupportedError(message, error.blockers) from None
    compiled = compilation.model(owner, time.perf_counter() - start)

    for refusal in compilation.refusals():
        warnings.warn(f"the example's own sizes are refused: {refusal}", stacklevel=3)
    if training:
        warnings.warn(training, stacklevel=3)
    explanations = (compiled.function(name).explain() for name in functions)
    if fallbacks := dict.fromkeys(x for own in explanations for x in own.fallbacks):
        message = f"these operators run in PyTorch:{list_blockers(fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=3)
    for message in compilation.tuned.warnings:
        warnings.warn(message, PrecisionWarning, stacklevel=3)
    return compiled


def read_example(
    model: object, inputs: object, keywords: Mapping[str, Any] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    may_name_arguments = isinstance(inputs, Mapping)
    if isinstance(inputs, torch.Tensor | Mapping):
        inputs = (inputs,)
    if not isinstance(inputs, tuple | list):
        raise TypeError(
            "example_inputs must be a tuple of positional arguments, or a mapping of them by name, "
            f"got {type(inputs).__name__}"
        )
    # In a tuple, a plain dict is an argument whatever its keys are.
    may_name_arguments |= len(inputs) == 1 and isinstance(inputs[0], UserDict)
    if may_name_arguments and names_arguments(model, inputs[0]):
        if isinstance(inputs[0], UserDict) and not any(map(torch.is_tensor, inputs[0].values())):
            raise TypeError('the example holds no tensors: prepare it with return_tensors="pt"')
        inputs, keywords = spread(inputs[0], keywords or {})
        # So that the inputs are listed as a call passes them. A tokenizer has another order.
        declared = (parameters_of(model) if callable(model) else None) or []
        keywords = in_order(keywords, (p.name for p in declared))
    args, kwargs = with_plain_mappings((tuple(inputs), dict(keywords or {})))
    if isinstance(model, ExportedProgram):
        kwargs = _fit_to_program(model, args, kwargs)
    return args, kwargs


def names_arguments(model: object, value: Mapping[str, Any]) -> bool:
    """Otherwise it is itself the first argument."""
    if isinstance(model, ExportedProgram):
        return not model.call_spec.in_spec.child(0).num_children
    parameters = (parameters_of(model) if callable(model) else None) or []
    names = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    is_open = any(p.kind == p.VAR_KEYWORD for p in parameters)
    takes_only_names = is_open and len(parameters) == 1
    return takes_only_names or (not names.isdisjoint(value) and (is_open or names >= set(value)))


def _fit_to_program(
    program: ExportedProgram, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Checks that the example is one that was exported, and returns `kwargs` in that order."""
    order = program.call_spec.in_spec.child(1).context
    if set(order) != set(kwargs):
        raise Error(f"the program was exported with the keywords {order}, not {list(kwargs)}")
    try:
        program._check_input_constraints(
            pytree.tree_flatten_with_path((args, {k: kwargs[k] for k in order}))[0]
        )
    except (RuntimeError, ValueError, AssertionError) as error:
        raise Error(f"the example does not fit the exported program: {error}") from error
    return {key: kwargs[key] for key in order}


def _training_message(model: object) -> str:
    if isinstance(model, torch.nn.Module):
        for name, module in model.named_modules():
            if getattr(module, "training", False):
                who = f"layer '{name}'" if name else "the model"
                return f"{who} is in training mode: call model.eval() before compiling"
    return ""
