"""`afterglow.compile`."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch.export import ExportedProgram

from afterglow._arguments import Signature
from afterglow._capture import capture
from afterglow._constraints import Constraints
from afterglow._errors import Error, FallbackWarning, UnsupportedError, list_blockers
from afterglow._explain import explain_plan
from afterglow._model import CompiledModel
from afterglow._partition import Options, partition
from afterglow._plan import Plan
from afterglow._program import from_export
from afterglow._progress import Progress


def compile(
    model: Callable[..., Any] | ExportedProgram,
    example_inputs: Sequence[Any] | torch.Tensor,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    backend: Literal["cpu", "interpreter"] = "cpu",
    dynamic_shapes: Any = None,
    fallback: bool = True,
    winograd: bool = True,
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
        dynamic_shapes: Which sizes may differ from the example's, as for `torch.export.export`.
        fallback: Whether operators that cannot be compiled run in PyTorch, with a warning.
        winograd: Whether 3x3 convolutions may use Winograd's method, which is faster, but rounds
            more and spreads a NaN or an infinity further.

    Raises:
        UnsupportedError: With `fallback=False`, if any of the model would run in PyTorch.
    """
    options = Options(backend, fallback, winograd)
    args, kwargs = read_example(model, example_inputs, example_kwargs)
    if isinstance(model, ExportedProgram) and dynamic_shapes is not None:
        raise ValueError("an ExportedProgram has its own dynamic_shapes: give them to torch.export")
    signature = Signature(model, args, kwargs)
    training = _training_message(model)
    with Progress("capturing the model") as progress:
        is_exported = isinstance(model, ExportedProgram)
        exported = model if is_exported else capture(model, args, kwargs, dynamic_shapes)
        assert isinstance(exported, ExportedProgram)
        progress.activity = f"compiling {len(exported.graph.nodes)} operators"
        start = time.perf_counter()
        try:
            plan = _plan(exported, signature, signature.flatten(args, kwargs), options, is_exported)
        except UnsupportedError as error:
            if not training:
                raise
            message = f"{training}; as it is, Afterglow {error}"
            raise UnsupportedError(message, error.blockers) from None
    explanation = explain_plan(backend, plan, time.perf_counter() - start)

    if training:
        warnings.warn(training, stacklevel=2)
    if plan.fallbacks:
        message = f"these operators run in PyTorch:{list_blockers(plan.fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    return CompiledModel(signature, plan, exported.call_spec.out_spec, explanation)


def _plan(
    exported: ExportedProgram,
    signature: Signature,
    example: list[Any],
    options: Options,
    may_fix_sizes: bool,
) -> Plan:
    """With `may_fix_sizes`, fixes dynamic sizes at the example's if that avoids an error."""
    names = [leaf.name for leaf in signature.leaves]
    constraints = Constraints(exported, names)
    if not constraints.are_checkable and not may_fix_sizes:
        raise Error("the model has conditions on its dynamic sizes that cannot be checked")
    if constraints.varying and constraints.are_checkable:
        tolerated = (UnsupportedError,) if may_fix_sizes else ()
        with contextlib.suppress(*tolerated):
            plan = partition(from_export(exported, names, constraints.ranges), options)
            signature.let_vary(constraints.varying, constraints.check)
            return plan
    return partition(from_export(exported, names, constraints.fixed_at(example)), options)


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
    return args, _fit_to_program(model, args, kwargs) if isinstance(
        model, ExportedProgram
    ) else kwargs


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
