"""The back end of `torch.compile(model, backend="afterglow")`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from afterglow import _nodes
from afterglow._errors import FallbackWarning, PrecisionWarning, list_blockers
from afterglow._options import Options
from afterglow._partition import partition
from afterglow._precision import warnings_for
from afterglow._program import from_module
from afterglow._progress import Progress
from afterglow._resizing import hide_nearest, reveal_nearest

_KNOWN_OPTIONS = [
    "backend",
    "fallback",
    "winograd",
    "precision",
    "float_layers",
    "clip",
    "group_size",
]


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `afterglow.compile`'s arguments that need no example or data.

    `mode` chooses among Inductor's ways of tuning, and has no meaning here.
    """
    from torch._dynamo.backends.common import aot_autograd

    if unknown := sorted(set(options or ()) - set(_KNOWN_OPTIONS)):
        raise ValueError(f"unknown options {unknown}; Afterglow's are {_KNOWN_OPTIONS}")
    settings = Options(**(options or {}))
    writes_uncounted = [isinstance(x, torch.Tensor) and x.is_inference() for x in example_inputs]

    def for_training(graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return _compile(graph, [], settings)  # each step changes the weights

    def for_inference(graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return _compile(graph, _lasting_inputs(example_inputs, writes_uncounted), settings)

    hide_nearest(module)
    return aot_autograd(
        fw_compiler=for_training, bw_compiler=for_training, inference_compiler=for_inference
    )(module, example_inputs)


def _lasting_inputs(examples: Sequence[Any], writes_uncounted: list[bool]) -> list[int]:
    """The parameters and buffers that the graph does not write to, and whose changes would show."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    if metadata is None or len(metadata.input_info) != len(examples):
        return []
    return [
        position
        for position in metadata.static_input_indices
        if position < len(examples)
        and not metadata.input_info[position].mutates_data
        and (isinstance(examples[position], torch.nn.Parameter) or not writes_uncounted[position])
    ]


def _equate_attention_sizes(graph: fx.GraphModule) -> None:
    """PyTorch's kernel needs these equal, but its shape function does not say so. Comparing
    symbolic sizes makes Dynamo guard on the outcome."""
    op = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    for node in graph.graph.find_nodes(op="call_function", target=op):
        query, key, value = _nodes.traced(node.args[:3])
        pairs = [*zip(key.shape[:3], value.shape[:3], strict=True), (query.shape[0], key.shape[0])]
        if (mask := _nodes.traced(node.kwargs.get("attn_mask"))) is not None:
            pairs += zip(
                reversed(mask.shape), (key.shape[2], *reversed(query.shape[:3])), strict=False
            )
        for a, b in pairs:
            if isinstance(a, torch.SymInt) and isinstance(b, torch.SymInt):
                bool(a == b)


def _compile(graph: fx.GraphModule, weights: list[int], options: Options) -> Callable[..., Any]:
    _equate_attention_sizes(graph)
    reveal_nearest(graph)
    with Progress("compiling"), torch._subclasses.fake_tensor.unset_fake_temporarily():
        plan = partition(from_module(graph, weights), options).plan
    if plan.fallbacks:
        message = f"these operators run in PyTorch:{list_blockers(plan.fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    # Small weights pay off in a model's other graphs, even if its prompt is bound by arithmetic.
    for message in () if options.precision.endswith("_weights") else warnings_for(plan, options):
        warnings.warn(message, PrecisionWarning, stacklevel=2)
    run = plan.run

    def call(arguments: list[Any]) -> list[Any]:
        return run(*arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
