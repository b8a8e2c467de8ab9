"""`afterglow.compile` and `afterglow.verify`. Only a model of PyTorch's makes them import that."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal, cast

from afterglow._reports.verification import Verification
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.reading import is_onnx_source
from afterglow._runtime.tuning import Metric, Precision, PrecisionChoice
from afterglow.onnx._compile import Request, Sizes, compile_onnx

if TYPE_CHECKING:
    from onnx import ModelProto

    from afterglow._torch.compile import PyTorchModel
    from afterglow._torch.weights.deferred import Weights

    OnnxSource = str | os.PathLike[str] | bytes | IO[bytes] | ModelProto


def compile(
    model: PyTorchModel | OnnxSource,
    example_inputs: Any = None,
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
    metric: Metric | None = None,
    tune: bool = False,
    sizes: Sizes | None = None,
    constants: Mapping[str, Any] | None = None,
    threads: int | None = None,
) -> CompiledModel:
    """Compiles a model for inference on inputs like the example's.

    The weights are copied now, so later changes to the model do not reach the result. Buffers that
    the model writes to are the exception: they stay the model's own.

    Args:
        model: A module in evaluation mode, a function, an exported program, or TorchScript. Or
            an ONNX model: a path, bytes or a ModelProto, which needs no PyTorch.
        example_inputs: The positional arguments of one call. Those that are not tensors are
            compiled in. A mapping, such as a tokenizer returns, gives them by name. An ONNX model
            needs none: its named dimensions vary, and an example only says which sizes are typical.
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
        metric: Takes a batch's outputs in the lower precision and in float32, and returns their
            error. It takes the place of the relative error.
        tune: Whether to time several schedules for each kernel at the example's sizes, and take the
            quickest. The results stay the same, and the code cache remembers the choice.
        sizes: For ONNX. It fixes dimensions by their names, or whole shapes by the names of inputs.
        constants: For ONNX. It fixes inputs, such as shapes and axes, which calls then leave out.
        threads: For ONNX, as for `load`.

    Raises:
        UnsupportedError: With `fallback=False`, if any of the model would run in PyTorch. For
            ONNX, with every node and type that cannot be compiled.
        FormatError: If an ONNX file is damaged or not valid.
    """
    if is_onnx_source(model):
        _refuse("an ONNX model", dynamic_shapes=dynamic_shapes, weights=weights)
        choice = PrecisionChoice(precision, float_layers, clip, group_size, metric)
        return compile_onnx(
            Request(
                model,
                choice,
                example_inputs,
                example_kwargs,
                calibration,
                max_error,
                sizes,
                constants,
                backend,
                winograd,
                tune,
                threads,
            )
        )
    _refuse("a PyTorch model", sizes=sizes, constants=constants, threads=threads)
    from afterglow._torch.compile import Example, compile_call
    from afterglow._torch.lower.options import UserOptions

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
    example = Example(example_inputs, example_kwargs, dynamic_shapes, calibration)
    return compile_call(cast("Any", model), example, options, weights, max_error)


def verify(
    model: PyTorchModel | OnnxSource,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    tolerance: float | None = None,
    folder: str | os.PathLike[str] | None = None,
    precision: Precision = "float32",
    calibration: Iterable[Any] | None = None,
    float_layers: Sequence[str] = (),
    max_error: float | None = None,
    clip: bool = False,
    group_size: int = 64,
    sizes: Sizes | None = None,
    constants: Mapping[str, Any] | None = None,
    reference: Literal["onnxruntime", "onnx"] | None = None,
) -> Verification:
    """Checks every way of running a model against eager PyTorch, or ONNX's against a reference.

    Each run starts from the same inputs, buffers and random state, and all three are left as they
    were. The results are compared, and so is whatever the model writes to. In a lower precision the
    CPU is also held to the interpreter at that precision, whatever the tolerance.

    Args:
        model: As for `compile`.
        example_inputs: The positional arguments of the call to check. For ONNX they are made up
            if there are none.
        example_kwargs: Its keyword arguments.
        dynamic_shapes: As for `compile`. The ends of each range are checked too, on the example
            cropped or tiled, and so are those of an exported program.
        tolerance: The largest error against eager that passes. By default it depends on the dtype
            and the precision, and is 1e-4 for float32.
        folder: Where to write a reproducer. By default, a new temporary folder.
        reference: For ONNX. By default ONNX Runtime if it is installed, and else ONNX's own.
        precision: It and the remaining arguments are as for `compile`.
    """
    choice = PrecisionChoice(precision, float_layers, clip, group_size)
    if is_onnx_source(model):
        from afterglow.onnx._verify import verify_onnx

        _refuse("an ONNX model", dynamic_shapes=dynamic_shapes, folder=folder)
        request = Request(
            model, choice, example_inputs, example_kwargs, calibration, max_error, sizes, constants
        )
        return verify_onnx(request, tolerance, reference)
    _refuse("a PyTorch model", sizes=sizes, constants=constants, reference=reference)
    from afterglow._torch.compile import Example
    from afterglow._torch.verify.routes import verify_call

    example = Example(example_inputs, example_kwargs, dynamic_shapes, calibration)
    return verify_call(cast("Any", model), example, choice, max_error, tolerance, folder)


def _refuse(kind: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise TypeError(f"{name}= is not for {kind}")
