"""Tensors of a model that assignment replaces, as in `self.past = torch.cat([self.past, x])`.

Export takes such an assignment for a write to the old buffer, and drops one to a plain attribute.
So the model is traced again, as a function that takes these tensors after its arguments, and
returns their successors after its results.
"""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from afterglow._errors import UnsupportedError
from afterglow._torch._compat import patches
from afterglow._torch._compat.core import pytree
from afterglow._torch._compat.tracing import FakeTensor
from afterglow._torch.capture.examples import Arguments, Dims
from afterglow._torch.ir.sizes import shape_of

_Container = list[Any] | dict[Any, Any] | collections.deque[Any]
_CONTAINERS = (list, dict, collections.deque)
_MODULE_ATTRIBUTES = frozenset(vars(torch.nn.Module()))
#: Enough for a cache object's list of layer objects.
_MOST_NESTING = 4


@dataclass(frozen=True)
class Assigned:
    module: torch.nn.Module
    attribute: str
    #: As in `state_dict`.
    name: str
    tensor: torch.Tensor
    #: Those whose sizes change.
    axes: frozenset[int]


class Assignments:
    """Those that a model makes to its modules while it is traced."""

    def __init__(self, owner: torch.nn.Module | None) -> None:
        self._modules = modules = [] if owner is None else list(owner.named_modules())
        self._paths = {id(module): path for path, module in modules}
        self._values: dict[tuple[int, str], tuple[torch.nn.Module, list[torch.Tensor]]] = {}
        #: The attributes that change but are no tensors, so that calls will not follow them.
        self.lost: dict[str, None] = {}

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        held = [
            (self._name(module, key), container)
            for _, module in self._modules
            for key, value in vars(module).items()
            if key not in _MODULE_ATTRIBUTES
            for container in _containers(value, _MOST_NESTING)
        ]
        before = [_items(container) for _, container in held]
        try:
            with patches.wrapped(torch.nn.Module, "__setattr__", self._assign):
                yield
        finally:
            for (name, container), old in zip(held, before, strict=True):
                if _restore(container, old):
                    self.lost[name] = None

    def _name(self, module: object, key: str) -> str:
        return f"{self._paths[id(module)]}.{key}".removeprefix(".")

    def _assign(self, original: Callable[..., None], module: Any, key: str, value: Any) -> None:
        if id(module) in self._paths:
            old = module._buffers.get(key, vars(module).get(key))
            if value is old:
                pass
            elif isinstance(old, torch.Tensor) and isinstance(value, FakeTensor):
                self._values.setdefault((id(module), key), (module, []))[1].append(value)
            elif _is_progress(old, value):
                self.lost[self._name(module, key)] = None
        original(module, key, value)

    def tensors(self, programs: Sequence[ExportedProgram] | None) -> list[Assigned]:
        """A plain attribute counts only if a program reads its old value, or if there are none."""
        read = {id(tensor) for program in programs or () for tensor in program.constants.values()}
        found = []
        for (_, key), (module, values) in self._values.items():
            old, name = getattr(module, key, None), self._name(module, key)
            counts = key in module._buffers or programs is None or id(old) in read
            if counts and isinstance(old, torch.Tensor):
                found.append(Assigned(module, key, name, old, _changing_axes(name, old, values)))
        return found + self._twins_of(found)

    def _twins_of(self, found: Sequence[Assigned]) -> list[Assigned]:
        """Other buffers that start as the same tensor. The trace cannot tell them apart."""
        tensors = {id(x.tensor): x for x in found}
        places = {(id(x.module), x.attribute) for x in found}
        return [
            replace(tensors[id(value)], module=module, attribute=key, name=self._name(module, key))
            for _, module in self._modules
            for key, value in module._buffers.items()
            if id(value) in tensors and (id(module), key) not in places
        ]


def _is_progress(old: object, new: object) -> bool:
    """Whether it looks like state: a counter that moves, or something that gets tensors."""
    if type(old) is int and type(new) is int:
        return old != new
    return any(
        isinstance(leaf, FakeTensor) and not isinstance(leaf, torch.nn.Parameter)
        for leaf in pytree.tree_leaves(new)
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


def _restore(container: _Container, old: dict[Any, Any]) -> bool:
    """If the trace has left its tensors in it."""
    new = (x for key, x in _items(container).items() if x is not old.get(key))
    if not any(_is_progress(None, x) for x in new):
        return False
    container.clear()
    if isinstance(container, dict):
        container.update(old)
    else:
        container.extend(old.values())
    return True


def _changing_axes(name: str, old: torch.Tensor, values: Sequence[torch.Tensor]) -> frozenset[int]:
    if ((last := values[-1]).ndim, last.dtype) != (old.ndim, old.dtype):
        raise UnsupportedError(
            f"the model's '{name}' changes from {old.dtype} {list(old.shape)} to "
            f"{last.dtype} {list(last.shape)}: start it with that dtype and rank"
        )
    shapes = [shape_of(new) for new in values if new.ndim == old.ndim]
    return frozenset(i for shape in shapes for i, size in enumerate(shape) if size != old.shape[i])


def taking_assigned(
    owner: torch.nn.Module,
    call: Callable[[Sequence[Any]], Any],
    leaves: Sequence[Any],
    dims: Dims,
    assigned: Sequence[Assigned],
) -> tuple[Callable[..., Any], Arguments, Any]:
    """The function, its example and its dynamic_shapes. `call` takes the model's own `leaves`. The
    successors come in a dict, by position in `assigned`."""

    def forward(_owner: torch.nn.Module, values: list[Any]) -> tuple[Any, dict[int, Any]]:
        given = values[len(leaves) :]
        with contextlib.ExitStack() as stack:
            for x, tensor in zip(assigned, given, strict=True):
                stack.enter_context(_as_attribute(x.module, x.attribute, tensor))
            results = call(values[: len(leaves)])
            after = [getattr(x.module, x.attribute) for x in assigned]
            return results, {i: tensor for i, tensor in enumerate(after) if tensor is not given[i]}

    def spec(position: int) -> Any:
        axes = dims.get(position, {})
        if None in axes:  # an integer
            return axes[None]
        return {axis % leaves[position].ndim: dim for axis, dim in axes.items()} or None

    shapes = [
        *map(spec, range(len(leaves))),
        *(dict.fromkeys(x.axes, Dim.DYNAMIC) or None for x in assigned),
    ]
    example = [*leaves, *(x.tensor for x in assigned)]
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
