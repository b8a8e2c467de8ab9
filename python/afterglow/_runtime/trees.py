"""How a saved model's arguments and results are nested. Needs no PyTorch.

A tree is JSON: one of `LEAVES`, {"value": a plain value}, or {"kind": ..., "items": [trees]}, with
"keys" for a dict, a named tuple or a record, and "class" for the last two.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from afterglow._runtime.binding import FixedLeaf, describe, mismatch

Tree = Any
TENSOR = "tensor"
#: The graph has it as a real tensor that ends in an axis of 2.
COMPLEX = "complex"
#: The graph has it as a tensor without axes.
NUMBER = "number"
LEAVES = (TENSOR, COMPLEX, NUMBER)
PLAIN = (type(None), bool, int, float, str)
_MOST_NESTING = 64


class Record(collections.OrderedDict[str, Any]):
    """Stands in for a class, such as a Hugging Face output, whose module has not been imported. Its
    fields can be had by name, as attributes and by position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key: str | int | slice) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else tuple(self.values())[key]


def qualified_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def count_tensors(tree: Tree, depth: int = 0) -> int:
    """Raises ValueError, TypeError or KeyError unless the tree is well formed."""
    if depth > _MOST_NESTING:
        raise ValueError(f"they are nested more than {_MOST_NESTING} deep")
    if tree in LEAVES or ("value" in tree and isinstance(tree["value"], PLAIN)):
        return int(tree in LEAVES)
    kind, items = tree["kind"], tree["items"]
    if kind not in ("tuple", "list") and not (
        kind in ("dict", "namedtuple", "record") and len(set(tree["keys"])) == len(items)
    ):
        raise ValueError(f"there is a malformed {kind!r}")
    if kind in ("namedtuple", "record") and not isinstance(tree["class"], str):
        raise TypeError("a class has no name")
    return sum(count_tensors(item, depth + 1) for item in items)


def is_leaf(tree: Tree) -> bool:
    return tree in LEAVES or "value" in tree


def _children(tree: Tree, name: str) -> Iterator[tuple[Tree, str]]:
    keys = tree.get("keys", range(len(tree["items"])))
    return ((item, f"{name}[{key!r}]") for key, item in zip(keys, tree["items"], strict=True))


def leaves(tree: Tree, name: str) -> Iterator[tuple[Tree, str]]:
    """Each with its own name."""
    if is_leaf(tree):
        yield tree, name
    else:
        for child in _children(tree, name):
            yield from leaves(*child)


def split(tree: Tree, value: Any, name: str) -> Iterator[Any]:
    """The parts of an argument that stand where the tree has its leaves."""
    if is_leaf(tree):
        yield value
    else:
        for (item, path), part in zip(
            _children(tree, name), _parts(tree, value, name), strict=True
        ):
            yield from split(item, part, path)


def check_for(leaf: Tree, name: str) -> Callable[[Any], Any]:
    """It takes such a part to what the graph gets."""
    if leaf == COMPLEX:
        return functools.partial(_as_pairs, name=name)
    return (lambda value: value) if leaf in LEAVES else FixedLeaf(name, leaf["value"]).check


def _as_pairs(value: Any, name: str) -> Any:
    if "complex" not in str(getattr(value, "dtype", "")):
        mismatch(name, "a complex tensor", getattr(value, "dtype", None) or describe(value))
    if hasattr(value, "resolve_conj"):
        return sys.modules["torch"].view_as_real(value.resolve_conj())
    return value[..., None].view(value.real.dtype)


def _from_pairs(pairs: Any) -> Any:
    if hasattr(pairs, "resolve_conj"):
        return sys.modules["torch"].view_as_complex(pairs)
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


def _parts(tree: Tree, value: Any, name: str) -> list[Any]:
    count = len(tree["items"])
    if isinstance(value, tuple | list) and tree["kind"] in ("tuple", "list", "namedtuple"):
        return list(value) if len(value) == count else mismatch(name, f"{count} items", len(value))
    keys = tree.get("keys")
    if keys is not None and isinstance(value, Mapping):
        if set(value) != set(keys):
            mismatch(name, f"the keys {keys}", list(value))
        return [value[key] for key in keys]
    if tree["kind"] == "record" and all(hasattr(value, str(key)) for key in keys):
        for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
            if field.name not in keys:
                FixedLeaf(f"{name}.{field.name}", None).check(getattr(value, field.name))
        return [getattr(value, key) for key in keys]
    return mismatch(name, f"a {tree['kind']}", describe(value))


def unflatten(tree: Tree, tensors: Iterator[Any]) -> Any:
    if tree == TENSOR:
        return next(tensors)
    if tree in LEAVES:
        return _from_pairs(next(tensors)) if tree == COMPLEX else next(tensors).item()
    if "value" in tree:
        return tree["value"]
    kind, items = tree["kind"], [unflatten(item, tensors) for item in tree["items"]]
    if kind in ("tuple", "list"):
        return items if kind == "list" else tuple(items)
    if kind == "namedtuple":
        return _named_tuple(tree["class"], tuple(tree["keys"]))(*items)
    fields = dict(zip(tree["keys"], items, strict=True))
    return fields if kind == "dict" else _record(tree["class"], fields)


@functools.lru_cache(maxsize=64)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name.rpartition(".")[2], fields, rename=True)


def _record(name: str, fields: dict[str, Any]) -> Any:
    """A file may name only a class that the program itself has registered with PyTorch."""
    registered = getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", ())
    kind = next((kind for kind in registered if qualified_name(kind) == name), None)
    is_tensors = not any(type(value).__module__ == "numpy" for value in fields.values())
    if not (dataclasses.is_dataclass(kind) and isinstance(kind, type) and is_tensors):
        return Record(fields)
    return kind(**{field.name: None for field in dataclasses.fields(kind)} | fields)
