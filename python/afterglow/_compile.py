"""`afterglow.compile`."""

from __future__ import annotations

import contextlib
import copy
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch.export import ExportedProgram

from afterglow import _core
from afterglow._arguments import Signature
from afterglow._capture import capture
from afterglow._errors import Error, FallbackWarning, UnsupportedError, list_blockers
from afterglow._explain import Explanation, explain_report
from afterglow._fx import ProgramImport
from afterglow._model import CompiledModel
from afterglow._native import NativeRunner


def compile(
    model: Callable[..., Any] | ExportedProgram,
    example_inputs: Sequence[Any] | torch.Tensor,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    backend: Literal["cpu", "interpreter"] = "cpu",
    fallback: bool = True,
) -> CompiledModel:
    """Compiles a model for inference on inputs with the example's shapes and dtypes.

    The weights are copied now, so later changes to the model do not reach the result.

    Args:
        model: A module in evaluation mode, a function, or an exported program.
        example_inputs: The positional arguments of one call. Those that are not tensors are
            compiled in.
        example_kwargs: Its keyword arguments.
        backend: "cpu" generates machine code. "interpreter" is the slow, plain reference.
        fallback: Whether a model that cannot be compiled runs in PyTorch, with a warning.

    Raises:
        UnsupportedError: With `fallback=False`, if any of the model would run in PyTorch.
    """
    if backend not in _core.Backend.__members__:
        raise ValueError(f"unknown backend {backend!r}; expected 'cpu' or 'interpreter'")
    args, kwargs = _as_tuple(example_inputs), dict(example_kwargs or {})
    if isinstance(model, ExportedProgram):
        kwargs = _fit_to_program(model, args, kwargs)
    signature = Signature(model, args, kwargs)
    program = capture(model, args, kwargs)

    start = time.perf_counter()
    training = _training_message(model)
    try:
        source = _import(program, signature)
    except UnsupportedError as error:
        if training:
            raise UnsupportedError(
                f"{training}; as it is, Afterglow {error}", error.blockers
            ) from None
        if not fallback:
            raise
        reasons = list_blockers(error.blockers)
        warnings.warn(
            f"the model runs in PyTorch, because of:{reasons}", FallbackWarning, stacklevel=2
        )
        explanation = Explanation(backend, fallbacks=error.blockers)
        return CompiledModel(signature, _in_pytorch(program, signature), explanation)
    if training:
        warnings.warn(training, stacklevel=2)

    runner = NativeRunner(source, _core.Backend[backend], signature, program.call_spec.out_spec)
    seconds = time.perf_counter() - start
    return CompiledModel(
        signature, runner, explain_report(backend, runner.executable.report, seconds)
    )


def _as_tuple(inputs: object) -> tuple[Any, ...]:
    if isinstance(inputs, torch.Tensor):
        return (inputs,)
    if not isinstance(inputs, tuple | list):
        raise TypeError(
            f"example_inputs must be a tuple of positional arguments, got {type(inputs).__name__}; "
            "keyword arguments go in example_kwargs"
        )
    return tuple(inputs)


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
            if module.training:
                who = f"layer '{name}'" if name else "the model"
                return f"{who} is in training mode: call model.eval() before compiling"
    return ""


def _import(program: ExportedProgram, signature: Signature) -> ProgramImport:
    try:
        return ProgramImport(program, signature.leaves)
    except UnsupportedError as error:
        # Some writes through views take PyTorch's knowledge of strides to resolve. That costs
        # seconds, so it is not the first attempt.
        if any("strides" in blocker.reason for blocker in error.blockers):
            with contextlib.suppress(UnsupportedError):
                return ProgramImport(program.run_decompositions({}), signature.leaves)
        raise


def _in_pytorch(program: ExportedProgram, signature: Signature) -> Callable[[list[Any]], Any]:
    module = copy.deepcopy(program.module())  # so that the weights are captured here too

    def run(leaves: list[Any]) -> Any:
        args, kwargs = signature.unflatten(leaves)
        with torch.no_grad():
            return module(*args, **kwargs)

    return run
