"""Describes a function's arguments and results, for its users and for a saved file."""

from __future__ import annotations

import collections
import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, NoReturn

import torch

from afterglow import _core
from afterglow._errors import UnsupportedError
from afterglow._reports.explain import Accuracy, SizeRange
from afterglow._runtime import trees
from afterglow._runtime.interface import TensorInfo, TensorType, list_tensors, result_leaves
from afterglow._runtime.tuning import accuracy_fields
from afterglow._torch._compat.core import pytree
from afterglow._torch.arguments import Parameters, TensorLeaf
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.program import FxProgram
from afterglow._torch.ir.sizes import expression_of
from afterglow._torch.lower.operators import box_type
from afterglow._torch.lower.whole import leaf_for


def describe_function(
    parameters: Parameters,
    results: pytree.TreeSpec,
    returned: Sequence[trees.Tree],
    accuracy: Accuracy,
) -> str:
    """Raises UnsupportedError."""
    leaves = iter(_argument_leaves(parameters))
    defaults = parameters.defaults.values.items()
    description = {
        "arguments": {k: _tree_of(spec, leaves) for k, spec in parameters.specs.items()},
        "order": parameters.order,
        "more_positions": parameters.defaults.positions,
        "defaults": {k: own for k, own in defaults if all(type(x) in trees.PLAIN for x in own)},
        "results": _tree_of(results, iter(returned)),
        "accuracy": accuracy_fields(accuracy),
    }
    return json.dumps(description)


def list_interface(
    parameters: Parameters,
    results: pytree.TreeSpec,
    program: FxProgram,
    function: _core.Function | None,
    ranges: Sequence[SizeRange],
) -> tuple[tuple[TensorInfo, ...], tuple[TensorInfo, ...]]:
    """The inputs and outputs. Without a compiled `function`, their types are as traced."""
    traced = fx_nodes.traced(program.graph.output_node().args[0])[: results.num_leaves]
    leaves = list(map(leaf_for, traced))
    try:
        outputs = result_leaves(_tree_of(results, iter(leaves)))
    except UnsupportedError:
        outputs = [(leaf, f"output[{position}]") for position, leaf in enumerate(leaves)]
    inputs = zip(_argument_leaves(parameters), (x.name for x in parameters.leaves), strict=True)
    input_types = (
        function.input_types
        if function
        else [
            _type_of(x, program)
            for x in fx_nodes.traced(program.placeholders)
            if torch.is_tensor(x)
        ]
    )
    result_types = (
        function.result_types
        if function
        else [_type_of(x, program) for x in traced if leaf_for(x) in trees.LEAVES]
    )
    return list_tensors(inputs, input_types, ranges), list_tensors(outputs, result_types, ranges)


def _type_of(traced: Any, program: FxProgram) -> TensorType:
    def size_of(size: Any) -> int | str:
        if isinstance(expression := expression_of(size), int):
            return expression
        with contextlib.suppress(UnsupportedError):
            if program.symbols.determine(size):
                return str(program.symbols.number(size))
        return str(expression)

    if not torch.is_tensor(traced):
        return str(box_type(traced)).removeprefix("torch."), []
    dtype = traced.dtype.to_real() if traced.is_complex() else traced.dtype
    shape = ["?"] * traced.ndim if traced.is_nested else list(map(size_of, traced.shape))
    return str(dtype).removeprefix("torch."), [*shape, *[2] * traced.is_complex()]


def _argument_leaves(parameters: Parameters) -> list[trees.Tree]:
    return [
        (trees.COMPLEX if leaf.dtype.is_complex else trees.TENSOR)
        if isinstance(leaf, TensorLeaf)
        else {"value": getattr(leaf, "value", None)}
        for leaf in parameters.leaves
    ]


def _refuse(kind: type) -> NoReturn:
    raise UnsupportedError(
        f"the model cannot be saved, because it takes or returns a {kind.__name__}"
    )


def _require_plain(value: object) -> None:
    if type(value) not in trees.PLAIN:
        _refuse(type(value))


def _tree_of(spec: pytree.TreeSpec, leaves: Iterator[trees.Tree]) -> trees.Tree:
    if spec.is_leaf():
        leaf = next(leaves)
        _require_plain(leaf if leaf in trees.LEAVES else leaf["value"])
        return leaf
    items = [_tree_of(child, leaves) for child in spec.children()]
    return {**_container_of(spec), "items": items}


def _container_of(spec: pytree.TreeSpec) -> dict[str, Any]:
    kind: Any = spec.type
    context = spec.context
    if kind is collections.namedtuple:
        return {"kind": "namedtuple", "class": context.__name__, "keys": context._fields}
    if issubclass(kind, tuple) and hasattr(kind, "n_fields"):  # such as torch.max returns
        return {"kind": "namedtuple", "class": kind.__name__, "keys": kind.__match_args__}
    if issubclass(kind, tuple | list | collections.deque):
        return {"kind": "tuple" if issubclass(kind, tuple) else "list"}

    # A dataclass's context is its fields that are set, and then those that are None.
    is_record = bool(is_dataclass(spec.type))
    keys = context[0] if is_record and not issubclass(kind, Mapping) else context
    keys = context[1] if kind is collections.defaultdict else keys
    if not isinstance(keys, list) or len(keys) != spec.num_children:
        _refuse(kind)
    for key in keys:
        _require_plain(key)
    if is_record:
        return {"kind": "record", "class": trees.qualified_name(kind), "keys": keys}
    return {"kind": "dict", "keys": keys}
