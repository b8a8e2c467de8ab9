"""Lists, dicts and plain objects that a model keeps tensors in. They cannot be state."""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from afterglow._torch._compat.core import pytree
from afterglow._torch._compat.tracing import FakeTensor

_Container = list[Any] | dict[Any, Any] | collections.deque[Any]
_CONTAINERS = (list, dict, collections.deque)
#: Enough for a cache object's list of layer objects.
_MOST_NESTING = 4


@contextlib.contextmanager
def restoring(
    values: Mapping[str, object], report: Callable[[str, list[Any]], None]
) -> Iterator[None]:
    """Takes out the tensors that a trace has left in these values, and reports the name of each
    such value with the items that were replaced."""
    held = [
        (name, container, _items(container))
        for name, value in values.items()
        for container in _containers(value, _MOST_NESTING)
    ]
    try:
        yield
    finally:
        for name, container, old in held:
            new = {k: x for k, x in _items(container).items() if x is not old.get(k)}
            if holds_traced(new):
                report(name, [old[key] for key in new.keys() & old.keys()])
                _restore(container, old)


def holds_traced(value: object) -> bool:
    """Apart from parameters, which a recurrent layer lists anew in a trace."""
    return any(
        isinstance(leaf, FakeTensor) and not isinstance(leaf, torch.nn.Parameter)
        for leaf in pytree.tree_leaves(value)
    )


def _items(container: _Container) -> dict[Any, Any]:
    return dict(container.items() if isinstance(container, dict) else enumerate(container))


def _containers(value: object, depth: int) -> Iterator[_Container]:
    """Those in an attribute that could keep a tensor. A plain object counts as its `vars`."""
    if depth == 0 or isinstance(value, torch.Tensor | types.ModuleType) or callable(value):
        return
    items: Any = (
        value if isinstance(value, (*_CONTAINERS, tuple)) else getattr(value, "__dict__", ())
    )
    if isinstance(items, _CONTAINERS):
        yield items
    for item in items.values() if isinstance(items, dict) else items:
        yield from _containers(item, depth - 1)


def _restore(container: _Container, old: dict[Any, Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        container.update(old)
    else:
        container.extend(old.values())
