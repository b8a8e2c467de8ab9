"""The tensors that a compiled function takes and returns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from afterglow._reports.explain import SizeRange
from afterglow._runtime import trees

#: The name of a dtype, and the sizes.
TensorType = tuple[str, Sequence[int | str]]
_COMPLEX = {"float16": "complex32", "float32": "complex64", "float64": "complex128"}


@dataclass(frozen=True)
class TensorInfo:
    """One input or output of a compiled model."""

    name: str
    #: As NumPy and PyTorch call it.
    dtype: str
    #: A size that varies is a name, or a formula of names.
    shape: tuple[int | str, ...]
    #: Of the names in `shape`. One that comes from the data has none.
    ranges: tuple[SizeRange, ...] = ()

    def __str__(self) -> str:
        ranges = f", with {' and '.join(map(str, self.ranges))}" if self.ranges else ""
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]{ranges}"


def list_tensors(
    leaves: Iterable[tuple[trees.Tree, str]],
    types: Iterable[TensorType],
    ranges: Sequence[SizeRange],
) -> tuple[TensorInfo, ...]:
    """`types` are those that the graph has for the leaves that are not plain values."""
    listed = []
    for (leaf, name), (dtype, shape) in zip(
        (pair for pair in leaves if pair[0] in trees.LEAVES), types, strict=False
    ):
        if leaf == trees.COMPLEX:
            dtype, shape = _COMPLEX[dtype], shape[:-1]
        words = re.findall(r"[^\W\d][\w.]*(?:\[\d+\])?", " ".join(map(str, shape)))
        own = tuple(x for x in ranges if x.name in words)
        listed.append(TensorInfo(name, dtype, tuple(shape), own))
    return tuple(listed)


def result_leaves(results: trees.Tree) -> list[tuple[trees.Tree, str]]:
    """Each with its name: that of its field, or else "output" and its position."""
    if trees.is_leaf(results) or "keys" not in results:
        return list(trees.leaves(results, "output"))
    fields = zip(results["keys"], results["items"], strict=True)
    return [leaf for key, item in fields for leaf in trees.leaves(item, str(key))]
