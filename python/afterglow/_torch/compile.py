"""`afterglow.compile`."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch.export import ExportedProgram

from afterglow._errors import (
    Error,
    FallbackWarning,
    InputError,
    PrecisionWarning,
    UnsupportedError,
    list_blockers,
)
from afterglow._reports.explain import explain_plan
from afterglow._reports.progress import Progress
from afterglow._runtime.model import CompiledModel
from afterglow._torch.arguments import Signature
from afterglow._torch.buffers import find_homes
from afterglow._torch.calibration import read_batches
from afterglow._torch.capture.allowed_sizes import Constraints, SizeCheck
from afterglow._torch.capture.branches import trace
from afterglow._torch.capture.export import made_plain
from afterglow._torch.ir.program import from_export
from afterglow._torch.ir.symbols import Symbols
from afterglow._torch.lower.joining import join
from afterglow._torch.lower.options import Options
from afterglow._torch.lower.precision import Lowered, lower
from afterglow._torch.model import CapturedModel
from afterglow._torch.weights.deferred import DeferredWeights, Weights

Precision = Literal["float32", "bfloat16", "float16", "int8", "int8_weights", "int4_weights"]


def compile(
    model: Callable[..., Any] | ExportedProgram,
    example_inputs: Sequence[Any] | torch.Tensor,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    backend: Literal["cpu", "interpreter"] = "cpu",
    precision: Precision = "float32",
    calibration: Iterable[Any] | None = None,
    dynamic_shapes: Any = None,
    fallback: bool = True,
    weights: Weights | None = None,
    winograd: bool = True,
    float_layers: Sequence[str] = (),
    max_error: float | None = None,
    clip: bool = False,
    group_size: int = 64,
) -> CompiledModel:
    """Compiles a model for inference on inputs like the example's.

    The weights are copied now, so later changes to the model do not reach the result. Buffers that
    the model writes to are the exception: they stay the model's own.

    Args:
        model: A module in evaluation mode, a function, an exported program, or TorchScript.
        example_inputs: The positional arguments of one call. Those that are not tensors are
            compiled in.
        example_kwargs: Its keyword arguments.
        backend: "cpu" generates machine code. "interpreter" is the slow, plain reference.
        precision: Of convolutions and linear layers. "int8_weights" and "int4_weights" shrink only
            the weights of linear layers.
        calibration: Some calls' real arguments, each a tuple. "int8" takes its ranges from them,
            and every lower precision measures its errors on them.
        dynamic_shapes: Which sizes may differ from the example's, as for `torch.export.export`.
        fallback: Whether operators that cannot be compiled run in PyTorch, with a warning.
        weights: For a model on the meta device: a safetensors file, a folder of them, or a function
            from a name in `state_dict` to its tensor. They are read one at a time.
        winograd: Whether 3x3 convolutions may use Winograd's method, which is faster, but rounds
            more and spreads a NaN or an infinity further.
        float_layers: Names of modules, or shell patterns for them, that stay in float32.
        max_error: Layers stay in float32 until the outputs' relative error is no more than this.
        clip: Whether "float16" clips values to its range, which would otherwise become infinite.
        group_size: How many of "int4_weights" share a scale.

    Raises:
        UnsupportedError: With `fallback=False`, if any of the model would run in PyTorch.
    """
    options = Options(
        backend, fallback, winograd, precision, float_layers, clip, group_size, can_be_saved=True
    )
    check_tuning(options, calibration, max_error)
    args, kwargs = read_example(model, example_inputs, example_kwargs)
    if isinstance(model, ExportedProgram) and dynamic_shapes is not None:
        raise ValueError("an ExportedProgram has its own dynamic_shapes: give them to torch.export")
    deferred = DeferredWeights(model, weights)
    signature = Signature(model, args, kwargs)
    example = signature.flatten(args, kwargs)
    training = _training_message(model)
    with Progress("capturing the model") as progress:
        is_exported = isinstance(model, ExportedProgram)
        names = [leaf.name for leaf in signature.leaves]
        with deferred.standing_in():
            exported, constraints = trace(model, (args, kwargs), dynamic_shapes, names, fallback)
        program = made_plain(exported)
        progress.activity = f"compiling {len(program.graph.nodes)} operators"
        start = time.perf_counter()

        def build(symbols: Symbols, batches: Signature) -> Lowered:
            data = [] if calibration is None else read_batches(calibration, batches)
            # Measuring holds the weights in float32 too, which deferring them is meant to avoid.
            sample = None if deferred and max_error is None else example
            graph = deferred.attach(from_export(program, names, symbols))
            return lower(graph, options, data, sample, max_error, progress)

        try:
            lowered, signature, check = with_sizes(
                build, constraints, signature, example, is_exported
            )
        except UnsupportedError as error:
            if not training:
                raise
            message = f"{training}; as it is, Afterglow {error}"
            raise UnsupportedError(message, error.blockers) from None
        plan = lowered.partition.plan
        joined = join(lowered.partition, check.conditions if check else (), bool(winograd))
    limits = check.limits() if check else None
    explanation = explain_plan(backend, plan, time.perf_counter() - start, lowered.accuracy, limits)

    try:
        signature.flatten(args, kwargs)
    except InputError as error:
        warnings.warn(f"the example's own sizes are refused: {error}", stacklevel=2)
    if training:
        warnings.warn(training, stacklevel=2)
    if plan.fallbacks:
        message = f"these operators run in PyTorch:{list_blockers(plan.fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    for message in lowered.warnings:
        warnings.warn(message, PrecisionWarning, stacklevel=2)
    homes = find_homes(model, joined.state)
    return CapturedModel(signature, plan, exported.call_spec.out_spec, explanation, joined, homes)


def check_tuning(options: Options, calibration: object, max_error: float | None) -> None:
    if options.precision == "float32" and (
        calibration is not None or max_error is not None or options.float_layers
    ):
        raise ValueError("calibration, max_error and float_layers need a lower precision=")
    if max_error is not None and not max_error >= 0:
        raise ValueError(f"max_error must be at least 0, not {max_error}")


def with_sizes(
    build: Callable[[Symbols, Signature], Lowered],
    constraints: Constraints,
    signature: Signature,
    example: list[Any],
    may_fix_sizes: bool,
) -> tuple[Lowered, Signature, SizeCheck | None]:
    """The check is None if no size varies. With `may_fix_sizes` none does, to avoid an error."""
    if varying := constraints.varying:
        with contextlib.suppress(*((UnsupportedError,) if may_fix_sizes else ())):
            lowered = build(constraints.symbols, signature.varying(varying, SizeCheck(constraints)))
            check = SizeCheck(constraints, lowered.partition.conditions)
            return lowered, signature.varying(varying, check), check
    return build(constraints.fixed_at(example), signature), signature, None


def read_example(
    model: object, inputs: object, keywords: Mapping[str, Any] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, torch.Tensor):
        inputs = (inputs,)
    if not isinstance(inputs, tuple | list):
        raise TypeError(
            f"example_inputs must be a tuple of positional arguments, got {type(inputs).__name__}; "
            "keyword arguments go in example_kwargs"
        )
    args, kwargs = tuple(inputs), dict(keywords or {})
    if isinstance(model, ExportedProgram):
        kwargs = _fit_to_program(model, args, kwargs)
    return args, kwargs


def _fit_to_program(
    program: ExportedProgram, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Checks that the example is one that was exported, and returns `kwargs` in that order."""
    order = program.call_spec.in_spec.child(1).context
    if set(order) != set(kwargs):
        raise Error(f"the program was exported with the keywords {order}, not {list(kwargs)}")
    try:
        program._check_input_constraints(
            torch.utils._pytree.tree_flatten_with_path((args, {k: kwargs[k] for k in order}))[0]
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
