"""Tensors of a model that assignment replaces, as in `self.past = torch.cat([self.past, x])`.

Export has no varying sizes for a buffer, and drops an assignment to a plain attribute. So the model
is traced again, as a function that takes such tensors after its arguments, and returns their
successors after its results.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from afterglow._errors import UnsupportedError
from afterglow._torch import _compat
from afterglow._torch.capture.examples import Arguments, Dims
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.sizes import shape_of


@dataclass(frozen=True)
class Growing:
    name: str
    tensor: torch.Tensor
    axes: frozenset[int]


#: A name, the tensor that it had, and the traced one that it was given.
Assignment = tuple[str, torch.Tensor, torch.Tensor]


@contextlib.contextmanager
def noting_attributes() -> Iterator[list[Assignment]]:
    """The assignments to tensors that are neither buffers nor parameters."""
    noted: list[Assignment] = []

    def assign(original: Callable[..., None], module: object, name: str, value: object) -> None:
        old = vars(module).get(name)
        if type(old) is torch.Tensor and isinstance(value, torch.Tensor) and value is not old:
            noted.append((name, old, value))
        original(module, name, value)

    with _compat.wrapped(torch.nn.Module, "__setattr__", assign):
        yield noted


def _resized_buffers(program: ExportedProgram) -> Iterator[Assignment]:
    """Export writes an assignment as a copy into the buffer, whose result has the new shape."""
    buffers = program.graph_signature.inputs_to_buffers
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        if (name := buffers.get(node.all_input_nodes[0].name)) is not None:
            old, new = {**program.state_dict, **program.constants}[name], fx_nodes.traced(node)
            if (new.dtype, shape_of(new)) != (old.dtype, shape_of(old)):
                yield name, old, new


def find_growing(
    programs: Sequence[ExportedProgram], attributes: Sequence[Assignment] = ()
) -> list[Growing]:
    """An attribute counts only if a program reads its old value."""
    read = {id(tensor) for program in programs for tensor in program.constants.values()}
    assignments = [x for program in programs for x in _resized_buffers(program)]
    found: dict[int, Growing] = {}
    for name, old, new in [*assignments, *(x for x in attributes if id(x[1]) in read)]:
        if (new.ndim, new.dtype) != (old.ndim, old.dtype):
            raise UnsupportedError(
                f"the model's '{name}' changes from {old.dtype} {list(old.shape)} to "
                f"{new.dtype} {list(new.shape)}: start it with that dtype and rank"
            )
        axes = frozenset(i for i, size in enumerate(shape_of(new)) if size != old.shape[i])
        known = found[id(old)].axes if id(old) in found else frozenset()
        found[id(old)] = Growing(name, old, known | axes)
    return list(found.values())


def taking_buffers(
    owner: torch.nn.Module,
    call: Callable[[Sequence[Any]], Any],
    leaves: Sequence[Any],
    dims: Dims,
    growing: Sequence[Growing],
) -> tuple[Callable[..., Any], Arguments, Any]:
    """The function, its example and its dynamic_shapes. `call` takes the model's own `leaves`. The
    successors come in a dict, by position in `growing`."""
    places = [
        [
            (m, k)
            for m in owner.modules()
            for k, v in (m._buffers | vars(m)).items()
            if v is x.tensor
        ]
        for x in growing
    ]

    def forward(_owner: torch.nn.Module, values: list[Any]) -> tuple[Any, dict[int, Any]]:
        given = values[len(leaves) :]
        with contextlib.ExitStack() as stack:
            for own, tensor in zip(places, given, strict=True):
                for module, key in own:
                    stack.enter_context(_as_attribute(module, key, tensor))
            results = call(values[: len(leaves)])
            after = ((i, vars(m)[key]) for i, own in enumerate(places) for m, key in own)
            return results, {i: tensor for i, tensor in after if tensor is not given[i]}

    def spec(position: int) -> Any:
        axes = dims.get(position, {})
        if None in axes:  # an integer
            return axes[None]
        return {axis % leaves[position].ndim: dim for axis, dim in axes.items()} or None

    shapes = [
        *map(spec, range(len(leaves))),
        *(dict.fromkeys(x.axes, Dim.DYNAMIC) for x in growing),
    ]
    example = [*leaves, *(x.tensor for x in growing)]
    return types.MethodType(forward, owner), ((example,), {}), (shapes,)


@contextlib.contextmanager
def _as_attribute(module: torch.nn.Module, key: str, tensor: torch.Tensor) -> Iterator[None]:
    """Meanwhile it is no buffer, so export does not see assignments to it."""
    buffers, own = dict(module._buffers), vars(module).get(key)
    module._buffers.pop(key, None)
    vars(module)[key] = tensor
    try:
        yield
    finally:
        del vars(module)[key]
        vars(module).update({} if own is None else {key: own})
        module._buffers.clear()  # to restore their order
        module._buffers.update(buffers)
