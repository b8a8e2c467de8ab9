"""Describes a function's arguments and results for a saved file, which is read without PyTorch."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any, NoReturn

from afterglow._errors import UnsupportedError
from afterglow._reports.explain import Accuracy
from afterglow._runtime import trees
from afterglow._torch._compat.core import pytree
from afterglow._torch.arguments import Parameters, TensorLeaf


def describe_function(
    parameters: Parameters,
    results: pytree.TreeSpec,
    result_leaves: Sequence[trees.Tree],
    accuracy: Accuracy,
) -> str:
    """Raises UnsupportedError."""
    leaves = iter(
        (trees.COMPLEX if leaf.dtype.is_complex else trees.TENSOR)
        if isinstance(leaf, TensorLeaf)
        else {"value": getattr(leaf, "value", None)}
        for leaf in parameters.leaves
    )
    description = {
        "arguments": {k: _tree_of(spec, leaves) for k, spec in parameters.specs.items()},
        "order": parameters.order,
        "results": _tree_of(results, iter(result_leaves)),
        "accuracy": {
            "precision": accuracy.precision,
            "layers": [asdict(layer) for layer in accuracy.layers],
            "error": accuracy.error,
        },
    }
    return json.dumps(description)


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
