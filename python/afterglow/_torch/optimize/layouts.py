"""Takes nested values apart and puts them together again.

A layout is all of a value but its leaves. Unlike PyTorch's trees it covers a tokenizer's mappings
and plain objects such as caches, and layouts compare as tuples, which is quick enough for a call.
"""

from __future__ import annotations

import copyreg
import enum
from collections import UserDict
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import torch

from afterglow._errors import UnsupportedError
from afterglow._runtime import trees
from afterglow._torch._compat.core import pytree

#: A function of this file that makes the value, followed by what it needs for that.
Layout = tuple[Any, ...]
#: The layout of a value that is a leaf, and None for any other.
Placer = Callable[[Any], Layout | None]

LEAF_TYPES = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
CONSTANT_TYPES = (*trees.PLAIN, bytes, enum.Enum, torch.dtype, torch.device, type)
_MOST_NESTING = 16


def leaf(position: int, *facts: object) -> Layout:
    """`join` finds it at that position. The `facts` only tell layouts apart."""
    return _leaf, position, facts


def split(value: Any, place: Placer, *, objects: bool, depth: int = 0) -> Layout:
    """Raises UnsupportedError for what could not be made again, and without `objects` for those."""
    if (placed := place(value)) is not None:
        return placed
    if type(value) is float:  # as text, in which NaN equals itself and -0.0 is not 0.0
        return _float, value.hex()
    if isinstance(value, CONSTANT_TYPES):
        return _constant, type(value), value
    if depth > _MOST_NESTING:
        raise UnsupportedError(f"a {type(value).__name__} is nested too deeply")
    make, context, items = _parts_of(value, objects)
    return (
        _nested,
        make,
        context,
        [split(x, place, objects=objects, depth=depth + 1) for x in items],
    )


def join(layout: Layout, leaves: Sequence[Any]) -> Any:
    return layout[0](leaves, *layout[1:])


def named_leaves(value: Any, name: str) -> Iterable[tuple[str, Any]]:
    """In the order in which `split` meets them. A mapping's keys serve as names."""
    if isinstance(value, LEAF_TYPES):
        yield name, value
    elif not isinstance(value, CONSTANT_TYPES):
        make, context, items = _parts_of(value, objects=True)
        keys = context[1] if make is _mapping else [None] * len(items)
        for position, (key, item) in enumerate(zip(keys, items, strict=True)):
            is_name = isinstance(key, str) and key.isidentifier()
            yield from named_leaves(item, str(key) if is_name else f"{name}_{position}")


def portable(value: Any, given: Container[int]) -> Any:
    """A tree with the same leaves that export and a saved file can hold. An object becomes a dict,
    and a dict keeps only the items that have leaves whose ids are not `given`."""
    if isinstance(value, (*LEAF_TYPES, *trees.PLAIN)) and not isinstance(value, enum.Enum):
        return value
    if isinstance(value, CONSTANT_TYPES):
        return None
    make, context, items = _parts_of(value, objects=True)
    parts = [portable(item, given) for item in items]
    if make not in (_mapping, _object):
        return tuple(parts) if context is torch.Size else make(context, parts)
    return {
        key: part
        for key, part in zip(context[1], parts, strict=True)
        if any(isinstance(x, LEAF_TYPES) and id(x) not in given for x in pytree.tree_leaves(part))
    }


def _parts_of(value: Any, objects: bool) -> tuple[Callable[[Any, list[Any]], Any], Any, list[Any]]:
    kind = type(value)
    if kind in (tuple, list, torch.Size):
        return _sequence, kind, list(value)
    if kind is dict or isinstance(value, UserDict):
        items = value if kind is dict else value.data
        return _mapping, (kind, tuple(items)), list(items.values())
    children, spec = pytree.tree_flatten(value, is_leaf=lambda x: x is not value)
    if not spec.is_leaf():
        return _registered, spec, children
    if objects and _is_only_attributes(value):
        return _object, (kind, tuple(vars(value))), list(vars(value).values())
    raise UnsupportedError(
        f"it {'returns' if objects else 'takes'} an object of type {kind.__name__}"
    )


def _is_only_attributes(value: object) -> bool:
    """That is, whether pickle would make it from nothing but its `vars`."""
    if callable(value) or not hasattr(value, "__dict__"):
        return False
    try:
        recipe = value.__reduce_ex__(4)
    except TypeError:
        return False
    if isinstance(recipe, str):  # the name of a global
        return False
    make, arguments, state, *items = recipe
    is_new = make is copyreg.__newobj__ and arguments == (type(value),)  # type: ignore[attr-defined]
    return is_new and not any(items) and (state is vars(value) or not vars(value))


def _leaf(leaves: Sequence[Any], position: int, _facts: object) -> Any:
    return leaves[position]


def _float(_leaves: object, text: str) -> float:
    return float.fromhex(text)


def _constant(_leaves: object, _kind: type, value: object) -> object:
    return value


def _nested(leaves: Sequence[Any], make: Any, context: object, items: list[Layout]) -> Any:
    return make(context, [join(item, leaves) for item in items])


def _sequence(kind: Any, items: list[Any]) -> Any:
    return kind(items)


def _mapping(context: Any, items: list[Any]) -> Any:
    kind, keys = context
    return kind(dict(zip(keys, items, strict=True)))


def _registered(spec: Any, items: list[Any]) -> Any:
    return spec.unflatten(items)


def _object(context: Any, items: list[Any]) -> Any:
    kind, keys = context
    made = kind.__new__(kind)
    vars(made).update(zip(keys, items, strict=True))
    return made
