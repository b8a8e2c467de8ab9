"""The arguments that a model is traced with, and the Dims that the user has given them."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch.export import Dim

from afterglow._torch._compat.core import pytree
from afterglow._torch._compat.tracing import combine_args, tree_map_with_path
from afterglow._torch.ir.sizes import memory_order

#: Positional and keyword.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
#: By the position of a leaf among the arguments, and then by axis. An integer's axis is None.
Dims = dict[int, dict[int | None, Any]]
#: By the position of a leaf and the axis.
FixedSizes = dict[tuple[int, int], int]


def read_dims(module: torch.nn.Module, arguments: Arguments, dynamic_shapes: Any) -> Dims:
    """Empty for a ShapesSpec, whose sizes are traced for every value."""
    if not dynamic_shapes or not isinstance(dynamic_shapes, dict | list | tuple):
        return {}
    leaves, structure = pytree.tree_flatten(arguments)
    named = combine_args(module, *pytree.tree_unflatten(range(len(leaves)), structure))
    if isinstance(dynamic_shapes, dict) and "kwargs" not in dynamic_shapes:
        named |= named.pop("kwargs", {})
    dims: Dims = {}

    def note(_: object, position: int, spec: Any) -> None:
        pairs = enumerate(spec) if isinstance(spec, list | tuple) else [(None, spec)]
        dims[position] = {
            axis: dim
            for axis, dim in (spec.items() if isinstance(spec, dict) else pairs)
            if not isinstance(dim, int | None) and dim != Dim.STATIC
        }

    given = named if isinstance(dynamic_shapes, dict) else type(dynamic_shapes)(named.values())
    with contextlib.suppress(Exception):  # export explains best what is wrong with them
        tree_map_with_path(note, given, dynamic_shapes)
    return dims


def dims_except(fixed: FixedSizes, dims: Dims, examples: Arguments) -> Any:
    """As `dynamic_shapes` for the tensors among these very examples."""
    leaves, collection = pytree.tree_leaves(examples), torch.export.ShapesCollection()
    for position, axes in dims.items():
        if isinstance(leaf := leaves[position], torch.Tensor):
            varying = {axis % leaf.ndim: dim for axis, dim in axes.items() if axis is not None}
            collection[leaf] = {a: dim for a, dim in varying.items() if (position, a) not in fixed}
    return collection


def examples_to_trace(arguments: Arguments, dims: Dims, fixed: FixedSizes) -> Arguments:
    """Copies, because export takes a tensor that is passed twice for one input. It also fixes any
    size that is 0 or 1 in the example, so dynamic ones are raised to 2."""
    leaves, structure = pytree.tree_flatten(arguments)
    sizes = [
        (position, axis, dim)
        for position, axes in dims.items()
        for axis, dim in axes.items()
        if isinstance(leaf := leaves[position], torch.Tensor)
        and isinstance(axis, int)
        and -leaf.ndim <= axis < leaf.ndim
    ]
    shapes = {position: list(leaves[position].shape) for position, _, _ in sizes}
    raises: dict[Any, int] = {}
    for position, axis, dim in sizes:
        root = _root_of(dim, (position, axis))
        raises[root] = max(raises.get(root, 0), _shortfall(dim, shapes[position][axis]))
    for position, axis, dim in sizes:
        shapes[position][axis] += raises[_root_of(dim, (position, axis))] * _slope_of(dim)
    for (position, axis), size in fixed.items():
        shapes[position][axis] = size

    copies = [
        _copy(leaf.detach(), shapes.get(position)) if isinstance(leaf, torch.Tensor) else leaf
        for position, leaf in enumerate(leaves)
    ]
    result: Arguments = pytree.tree_unflatten(copies, structure)
    return result


def _root_of(dim: Any, place: object) -> object:
    """The same for sizes that have to change together."""
    return getattr(dim, "root", dim).__name__ if isinstance(dim, Dim) else place


def _slope_of(dim: Any) -> int:
    return int(dim.fn(1) - dim.fn(0)) if hasattr(dim, "root") else 1


def _shortfall(dim: Any, size: int) -> int:
    """By how much a Dim's root has to grow for both to be at least 2."""
    # AUTO lets export fix a size, and a model may count on that to broadcast one of 1.
    if getattr(dim, "type", None) == Dim.AUTO.type:
        return 0
    root = (size - int(dim.fn(0))) // _slope_of(dim) if hasattr(dim, "root") else size
    return max(2 - root, -((size - 2) // _slope_of(dim)), 0)


def _copy(tensor: torch.Tensor, shape: list[int] | None) -> torch.Tensor:
    """`clone` would close gaps and overlaps, which decide whether `contiguous` makes a copy."""
    if shape is not None and shape != list(tensor.shape):  # tracing reads no values
        return torch.empty_permuted(shape, memory_order(tensor), dtype=tensor.dtype).zero_()
    copy = tensor.clone()
    is_plain = (
        type(tensor) is torch.Tensor and tensor.layout is torch.strided and not tensor.is_nested
    )
    if not is_plain or tensor.numel() == 0 or copy.stride() == tensor.stride():
        return copy
    span = 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return tensor.as_strided([span], [1]).clone().as_strided(tensor.shape, tensor.stride())
