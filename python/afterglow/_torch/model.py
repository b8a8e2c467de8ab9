"""A model that was compiled from PyTorch's in this process."""

from __future__ import annotations

import collections
import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, is_dataclass, replace
from typing import Any, NoReturn

from torch.utils import _pytree as pytree

from afterglow import _core
from afterglow._errors import UnsupportedError, list_blockers
from afterglow._reports.explain import Explanation
from afterglow._runtime import trees
from afterglow._runtime.binding import FixedLeaf
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.plan import Plan
from afterglow._torch.arguments import Signature
from afterglow._torch.buffers import Home, copy_homes, reassigned
from afterglow._torch.lower.joining import Joined
from afterglow._torch.tracers import refuse_tracers


class CapturedModel(CompiledModel):
    def __init__(
        self,
        signature: Signature,
        plan: Plan,
        results: pytree.TreeSpec,
        explanation: Explanation,
        joined: Joined,
        homes: Sequence[Home] = (),
    ) -> None:
        self._signature = signature
        self._plan = plan
        self._result_spec = results
        self._is_single = results.is_leaf()
        self._explanation = explanation
        self._joined = joined
        self._homes = homes

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        refuse_tracers()
        if self._homes:
            self._follow_state()
        results = self._plan.run(*self._signature.flatten(args, kwargs))
        return results[0] if self._is_single else self._result_spec.unflatten(results)

    def _follow_state(self) -> None:
        if state := reassigned(self._homes, self._joined.state):
            self._plan = self._plan.with_state(state)
            self._joined = replace(self._joined, state=state)

    def _flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        self._follow_state()
        return self._signature.flatten(args, kwargs)

    def _snapshot(self) -> _core.Model:
        self._follow_state()
        joined, explanation = self._joined, self._explanation
        if joined.model is None:
            message = f"the model cannot be saved, because of:{list_blockers(joined.blockers)}"
            raise UnsupportedError(message, joined.blockers)
        leaves = iter(
            {"value": leaf.value} if isinstance(leaf, FixedLeaf) else trees.TENSOR
            for leaf in self._signature.leaves
        )
        description = {
            "arguments": {k: _tree_of(spec, leaves) for k, spec in self._signature.specs.items()},
            "order": self._signature.order,
            "results": _tree_of(self._result_spec, iter(joined.results)),
            "accuracy": {
                "precision": explanation.precision,
                "layers": [asdict(layer) for layer in explanation.layers],
                "error": explanation.error,
            },
        }
        return joined.model.completed(joined.state, json.dumps(description))

    def __deepcopy__(self, memo: dict[int, Any]) -> CapturedModel:
        self._follow_state()
        joined = replace(self._joined, state=copy.deepcopy(self._joined.state, memo))
        plan = self._plan.with_state(joined.state)
        homes = copy_homes(self._homes, memo)
        return CapturedModel(
            self._signature, plan, self._result_spec, self._explanation, joined, homes
        )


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
        _require_plain(leaf if leaf == trees.TENSOR else leaf["value"])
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
