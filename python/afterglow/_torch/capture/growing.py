"""Buffers that change shape by assignment, as in `self.past = torch.cat([self.past, x])`.

Export has no varying sizes for a buffer. So the model is traced again, as a function that takes
such buffers after its arguments, and returns their successors after its results.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from afterglow._errors import UnsupportedError
from afterglow._torch.capture.examples import Arguments, Dims
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.sizes import shape_of


@dataclass(frozen=True)
class Growing:
    name: str
    tensor: torch.Tensor
    axes: frozenset[int]


def find_growing(programs: Iterable[ExportedProgram]) -> list[Growing]:
    """Export writes an assignment as a copy into the buffer, whose result has the new shape."""
    found: dict[int, Growing] = {}
    for program in programs:
        buffers, tensors = program.graph_signature.inputs_to_buffers, program.state_dict
        for node in program.graph.find_nodes(
            op="call_function", target=torch.ops.aten.copy_.default
        ):
            if (name := buffers.get(node.all_input_nodes[0].name)) is None:
                continue
            tensor = {**tensors, **program.constants}[name]
            new = fx_nodes.traced(node)
            if (new.ndim, new.dtype) != (tensor.ndim, tensor.dtype):
                raise UnsupportedError(
                    f"the buffer '{name}' changes from {tensor.dtype} {list(tensor.shape)} to "
                    f"{new.dtype} {list(new.shape)}: start it with that dtype and rank"
                )
            if axes := {i for i, size in enumerate(shape_of(new)) if size != tensor.shape[i]}:
                known = found[id(tensor)].axes if id(tensor) in found else frozenset()
                found[id(tensor)] = Growing(name, tensor, known | axes)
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
        [(m, k) for m in owner.modules() for k, v in m._buffers.items() if v is x.tensor]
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
    buffers = dict(module._buffers)
    del module._buffers[key]
    vars(module)[key] = tensor
    try:
        yield
    finally:
        del vars(module)[key]
        module._buffers.clear()  # to restore their order
        module._buffers.update(buffers)
