"""The back end of `torch.compile(model, backend="afterglow")`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import FallbackWarning, PrecisionWarning, list_blockers
from afterglow._reports.progress import Progress
from afterglow._reports.steps import fallbacks_of
from afterglow._runtime.tuning import layers_of
from afterglow._torch._compat.core import OpOverload
from afterglow._torch._compat.tracing import (
    PlainAOTInput,
    TracingContext,
    aot_autograd,
    unset_fake_temporarily,
)
from afterglow._torch.capture.resizing import hide_resizing, reveal_resizing
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import from_module
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.lower.partition import partition

_KNOWN_OPTIONS = [
    "backend",
    "fallback",
    "winograd",
    "precision",
    "float_layers",
    "clip",
    "group_size",
    "tune",
]
_ATTENTION_KERNELS = {
    "aten::_scaled_dot_product_flash_attention_for_cpu",
    "aten::_native_multi_head_attention",
    "aten::_transformer_encoder_layer_fwd",
}


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    **unused: Any,
) -> Callable[..., Any]:
    """`options` are those of `afterglow.compile`'s arguments that need no example or data.

    torch.compile's other keywords, such as `mode` and `name`, have a meaning only for Inductor.
    """
    if unknown := sorted(set(options or ()) - set(_KNOWN_OPTIONS)):
        raise ValueError(f"unknown options {unknown}; Afterglow's are {_KNOWN_OPTIONS}")
    settings = UserOptions(**(options or {}))
    static = _static_inputs(module)

    def for_training(graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return _compile(graph, [], settings)  # each step changes the weights

    def for_inference(graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return _compile(graph, _lasting_inputs(graph, static), settings)

    hide_resizing(module)
    return aot_autograd(
        fw_compiler=for_training,
        bw_compiler=for_training,
        inference_compiler=for_inference,
        keep_inference_input_mutations=True,  # or else a cache would be copied out and back
    )(module, example_inputs)


def _static_inputs(module: fx.GraphModule) -> list[bool]:
    """For each input of Dynamo's graph, whether it is a parameter or a buffer."""
    return [
        bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))
        for node in module.graph.find_nodes(op="placeholder")
    ]


def _lasting_inputs(graph: fx.GraphModule, static: list[bool]) -> list[int]:
    """Where AOTAutograd's graph takes the parameters and buffers that it does not write to."""
    metadata = TracingContext.get().fw_metadata
    if metadata is None or len(metadata.input_info) != len(static):
        return []  # it has merged or split some inputs
    sources = (node.meta.get("desc") for node in graph.graph.find_nodes(op="placeholder"))
    return [
        position
        for position, source in enumerate(sources)
        if isinstance(source, PlainAOTInput)
        and static[source.idx]
        and not metadata.input_info[source.idx].mutates_data
    ]


def _attention_sizes(node: fx.Node) -> Iterator[tuple[Any, Any]]:
    """Those that a kernel needs to be equal, though its shape function does not say so."""
    if not isinstance(op := node.target, OpOverload) or op._schema.name not in _ATTENTION_KERNELS:
        return
    given = fx_nodes.traced(fx_nodes.by_schema(op, node.args, node.kwargs))
    query = given.get("query", given.get("src"))
    key, value = given.get("key", query), given.get("value", query)
    yield from zip(key.shape[:-1], value.shape[:-1], strict=True)
    yield query.shape[0], key.shape[0]
    if (mask := given.get("attn_mask", given.get("mask"))) is not None:
        scores = [query.shape[0], query.shape[1] if query.ndim == 4 else None, query.shape[-2]]
        rows = scores[:1] if mask.ndim == 2 and given.get("mask_type") == 1 else scores
        yield from zip(reversed(mask.shape), (key.shape[-2], *reversed(rows)), strict=False)


def _equate_attention_sizes(graph: fx.GraphModule) -> None:
    """Comparing symbolic sizes makes Dynamo guard on the outcome."""
    for node in graph.graph.nodes:
        for a, b in _attention_sizes(node):
            if isinstance(a, torch.SymInt) and isinstance(b, torch.SymInt):
                bool(a == b)


def _drop_absent_weights(graph: fx.GraphModule) -> None:
    """Where this kernel gives None for the attention's weights, its shape function has a tensor."""
    op = torch.ops.aten._native_multi_head_attention.default
    for node in graph.graph.find_nodes(op="call_function", target=op):
        if not fx_nodes.by_schema(op, node.args, node.kwargs)["need_weights"]:
            for item in node.users:
                if item.args[1] == 1:
                    item.meta["val"] = None


def _compile(graph: fx.GraphModule, weights: list[int], options: UserOptions) -> Callable[..., Any]:
    reveal_resizing(graph)
    try:
        _equate_attention_sizes(graph)
        _drop_absent_weights(graph)
        with Progress("compiling"), unset_fake_temporarily():
            program = from_module(graph, weights)
            plan = partition(program, options).plan
    except Exception as error:
        if not options.fallback:
            raise
        cause = f"{type(error).__name__}: {error}"
        message = f"a whole graph runs in PyTorch, because compiling it failed with {cause}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
        graph.recompile()
        return _boxed(graph.forward)
    if fallbacks := fallbacks_of(plan.steps):
        message = f"these operators run in PyTorch:{list_blockers(fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    # Small weights pay off in a model's other graphs, even if its prompt is bound by arithmetic.
    if not options.precision.endswith("_weights"):
        layers, precision = layers_of(plan.steps), _core.Precision[options.precision]
        for message in _core.speed_warnings(layers, precision, bool(options.winograd)):
            warnings.warn(message, PrecisionWarning, stacklevel=2)
    return _boxed(plan.call, *Aliases(program).state.values())


def _boxed(run: Callable[..., list[Any]], *state: Any) -> Callable[..., Any]:
    """AOTAutograd passes such a function its arguments in one list."""

    def call(arguments: list[Any]) -> list[Any]:
        return run(*arguments, *state)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
