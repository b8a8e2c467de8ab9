"""`afterglow.compile_generator`."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy
import torch
from torch.export import Dim

from afterglow import _core
from afterglow._errors import Error, InputError, InternalError, UnsupportedError
from afterglow._reports.progress import Progress
from afterglow._runtime.generator import Generator
from afterglow._runtime.requests import as_array, request_of
from afterglow._torch._compat.core import pytree
from afterglow._torch.capture.branches import trace
from afterglow._torch.capture.export import made_plain
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.program import from_export
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.lower.whole import ImportedWhole, import_whole

Precision = Literal[
    "float32", "int8", "int4", "bfloat16", "float16", "int8_weights", "int4_weights"
]

_BLOCK_BITS = {"int8": 8, "int4": 4}
_CALIBRATION_TOKENS = 512


def compile_generator(
    model: Any,
    *,
    precision: Precision = "float32",
    calibration: Iterable[Any] | None = None,
    float_layers: Sequence[str] = (),
    tokenizer: Any = None,
    feature_extractor: Any = None,
    processor: Any = None,
) -> Generator:
    """Compiles a transformers causal language model or encoder-decoder, for `generate`.

    The weights are copied now, and the model is left as it is.

    Args:
        model: In any floating-point dtype. It is compiled as in evaluation mode.
        precision: "int8" and "int4" multiply blocks of such weights by blocks of 8-bit inputs, and
            keep the cache in float16. The others are as for `compile`.
        calibration: For "int8" and "int4", some real inputs: each token ids, features, a mapping as
            a tokenizer returns, or a text if there is a `tokenizer`.
        float_layers: Names of modules, or shell patterns for them, that stay in float32.
        tokenizer: It and its chat template are saved with the model.
        feature_extractor: Whisper's. It is compiled too, for `transcribe`.
        processor: Gives both of those.

    Raises:
        UnsupportedError: With the reason that this model cannot be compiled.
    """
    bits = _BLOCK_BITS.get(precision)
    if precision not in (known := [*_core.Precision.__members__, "int4"]):
        raise ValueError(f"unknown precision {precision!r}; expected one of {known}")
    if calibration is not None and not bits:
        raise ValueError('calibration is for precision="int8" and "int4"')
    if float_layers and precision == "float32":
        raise ValueError("float_layers need a lower precision=")
    options = UserOptions(precision="int8" if bits else precision, float_layers=float_layers)
    if not (isinstance(model, torch.nn.Module) and getattr(model, "can_generate", bool)()):
        raise TypeError(
            "expected a transformers model that can generate, such as AutoModelForCausalLM or "
            f"AutoModelForSeq2SeqLM gives, got {type(model).__name__}"
        )
    if processor is not None:
        tokenizer = tokenizer or getattr(processor, "tokenizer", processor)
        feature_extractor = feature_extractor or getattr(processor, "feature_extractor", None)
    requests = [] if calibration is None else _read_calibration(calibration, model, tokenizer)

    from afterglow._torch.transformers.attachments import attachments_of

    start = time.perf_counter()
    try:
        with Progress("capturing the model") as progress:
            traces = _Traces(model, feature_extractor, torch.float16 if bits else torch.float32)
            texts = attachments_of(traces.stepper, precision, tokenizer, feature_extractor)
            progress.activity = "calibrating and compiling" if requests else "compiling"
            module = _core.build_generator(
                traces.step.graph,
                [variant.graph for variant in traces.encoder],
                [variant.graph for variant in traces.features],
                texts,
                options.for_graph(),
                bits,
                requests,
            )
    except (InputError, InternalError, IndexError):
        raise
    except Error as error:
        message = f"{type(model).__name__} cannot be compiled for generation: {error}"
        raise UnsupportedError(message, getattr(error, "blockers", ())) from error
    return Generator(module, seconds=time.perf_counter() - start)


def _read_calibration(samples: Iterable[Any], model: Any, tokenizer: Any) -> list[_core.Request]:
    from afterglow._torch.transformers.steps import context_of

    requests, length = [], min(_CALIBRATION_TOKENS, context_of(model.config))
    for sample in [samples] if isinstance(samples, str | Mapping | torch.Tensor) else samples:
        if isinstance(sample, str) and tokenizer is None:
            raise ValueError("texts as calibration need tokenizer=")
        given = tokenizer(sample, verbose=False) if isinstance(sample, str) else sample
        given = given[0] if isinstance(given, tuple) and len(given) == 1 else given
        named = dict(given) if isinstance(given, Mapping) else {model.main_input_name: given}
        inputs = named.pop(model.main_input_name, None)
        if model.main_input_name == "input_ids" and "decoder_input_ids" not in named:
            pieces = _pieces_of(inputs, named.get("attention_mask"), length)
            requests += [request_of(piece[None], {}, "input_ids") for piece in pieces]
        else:
            requests.append(request_of(inputs, named, model.main_input_name, adds_batch=True))
    if not requests:
        raise ValueError("calibration is empty")
    return requests


def _pieces_of(ids: Any, mask: Any, length: int) -> Iterator[Any]:
    """Each row's tokens without the padding, at most `length` at a time."""
    rows = numpy.atleast_2d(as_array(ids, "calibration"))
    masks = numpy.ones(rows.shape) if mask is None else as_array(mask, "calibration")
    if rows.ndim != 2 or rows.size != masks.size or (rows.size and rows.dtype.kind != "i"):
        raise InputError("calibration: expected texts, or rows of token ids with masks that fit")
    for row, own in zip(rows, masks.reshape(rows.shape), strict=True):
        real = row[own != 0]
        yield from (real[start : start + length] for start in range(0, len(real), length))


class _Traces:
    def __init__(self, model: Any, extractor: Any, cache_dtype: torch.dtype) -> None:
        from afterglow._torch.transformers.speech import LogMel
        from afterglow._torch.transformers.steps import Encode, Stepper

        self.stepper = stepper = Stepper(model)
        self.encoder: list[ImportedWhole] = []
        self.features: list[ImportedWhole] = []

        def emptied(tensors: Sequence[torch.Tensor], slots: int) -> list[torch.Tensor]:
            return [torch.zeros(x.shape[0], slots, x.shape[2], dtype=cache_dtype) for x in tensors]

        def numbers(*shape: int) -> torch.Tensor:
            return torch.zeros(shape, dtype=torch.long)

        caches, source_caches = emptied(stepper.caches, 11), emptied(stepper.source_caches, 13)
        capacity, source_capacity = Dim("capacity", min=2), Dim("source_capacity", min=2)
        source = [numbers(5), numbers()] if stepper.source else []
        arguments = {
            "token": (numbers(), None),
            "position": (numbers(), None),
            "slot": (numbers(), None),
            "slots": (numbers(3), {0: Dim("keys", min=2, max=max(stepper.context, 3))}),
            "source": (source, [{0: Dim("source_keys", min=2)}, None][: len(source)]),
            "caches": (caches, [{1: capacity}] * len(caches)),
            "source_caches": (source_caches, [{1: source_capacity}] * len(source_caches)),
        }
        self.step, *others = _import(stepper.step, arguments)
        if others:
            raise UnsupportedError("its decoder branches on the length of the cache")

        if stepper.source:
            length = (
                None
                if stepper.source[0].is_floating_point()
                else {1: Dim("length", min=1, max=stepper.context)}
            )
            names = [model.main_input_name, "attention_mask"]
            arguments = {name: (x, length) for name, x in zip(names, stepper.source, strict=False)}
            self.encoder = _import(Encode(stepper.step, cache_dtype), arguments)
        if extractor is not None:
            if not hasattr(extractor, "n_samples") or model.main_input_name != "input_features":
                raise TypeError(
                    f"feature_extractor: expected Whisper's, got {type(extractor).__name__}"
                )
            log_mel = LogMel(extractor)
            self.features = _import(log_mel, {"samples": (torch.zeros(log_mel.samples), None)})


def _import(
    module: torch.nn.Module, arguments: Mapping[str, tuple[Any, Any]]
) -> list[ImportedWhole]:
    """`arguments` have their dynamic shapes beside them. Returns the variants."""
    values, shapes = zip(*arguments.values(), strict=True)
    names = [
        f"{name}{pytree.keystr(path)}"
        for name, value in zip(arguments, values, strict=True)
        for path, _ in pytree.tree_flatten_with_path(value)[0]
    ]
    variants = []
    for captured in trace(module, (values, {}), shapes if any(shapes) else None, names, False, 0):
        constraints = captured.constraints
        program = from_export(made_plain(captured.program), names, constraints.symbols)
        for node in program.graph.nodes:
            fx_nodes.drop_layer_prefix(node, "model")  # so that layers have the user's names
        variants.append(import_whole(program, constraints.conditions))
    return variants
