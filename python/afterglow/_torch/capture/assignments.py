"""Tensors of a model that assignment replaces, as in `self.past = torch.cat([self.past, x])`.

Export takes such an assignment for a write to the old buffer, and drops one to a plain attribute.
So the model is traced again, as a function that takes these tensors after its arguments, and
returns their successors after its results.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from afterglow._errors import UnsupportedError
from afterglow._torch._compat import patches
from afterglow._torch._compat.core import pytree
from afterglow._torch._compat.tracing import FakeTensor
from afterglow._torch.capture import containers
from afterglow._torch.capture.examples import Arguments, Dims
from afterglow._torch.ir.sizes import shape_of

MODULE_ATTRIBUTES = frozenset(vars(torch.nn.Module()))


@dataclass(frozen=True)
class Assigned:
    module: torch.nn.Module
    attribute: str
    #: As in `state_dict`.
    name: str
    tensor: torch.Tensor = field(compare=False)
    #: Those whose sizes change.
    axes: frozenset[int] = frozenset()
    #: The names of those that assign it, for some sizes at least.
    functions: frozenset[str] = frozenset()


class Assignments:
    """Those that a model makes to modules while it is traced. They add up over all traces."""

    def __init__(self, owner: torch.nn.Module | None) -> None:
        modules = [] if owner is None else list(owner.named_modules())
        self._paths = {id(module): path for path, module in modules}
        self._modules = [module for _, module in modules]
        #: The tensors that each attribute starts with. Tracing replaces those of the owner.
        self._first = {
            (id(module), key): value
            for module in self._modules
            for key, value in (*vars(module).items(), *module._buffers.items())
            if isinstance(value, torch.Tensor)
        }
        self._found: dict[tuple[int, str], Assigned] = {}
        self._successors: dict[tuple[int, str], list[torch.Tensor]] = {}
        self._read: set[int] = set()
        #: The attributes that change but are no tensors, so that calls will not follow them.
        #: Each has the old values that were replaced.
        self.lost: dict[str, list[Any]] = {}

    @contextlib.contextmanager
    def noting(self, function: str) -> Iterator[None]:
        attributes = {
            self._name(module, key): value
            for module in self._modules
            for key, value in vars(module).items()
            if key not in MODULE_ATTRIBUTES
        }
        assign = functools.partial(self._assign, function)
        try:
            with (
                containers.restoring(attributes, self._lose),
                patches.wrapped(torch.nn.Module, "__setattr__", assign),
            ):
                yield
        finally:
            for x in self._found.values():  # export restores only the modules that it knows of
                is_buffer = x.attribute in x.module._buffers
                (x.module._buffers if is_buffer else vars(x.module))[x.attribute] = x.tensor

    def _lose(self, name: str, replaced: list[Any]) -> None:
        self.lost.setdefault(name, []).extend(replaced)

    def _name(self, module: object, key: str) -> str:
        return f"{self._paths.get(id(module), type(module).__name__)}.{key}".removeprefix(".")

    def _assign(
        self, function: str, original: Callable[..., None], module: Any, key: str, value: Any
    ) -> None:
        place, own = (id(module), key), vars(module)
        old = own.get("_buffers", {}).get(key, own.get(key, getattr(type(module), key, None)))
        if isinstance(old, torch.Tensor) and not isinstance(old, FakeTensor):
            self._first.setdefault(place, old)  # of a module that a function has closed over
        if value is old:
            pass
        elif place in self._first and isinstance(value, FakeTensor):
            new = Assigned(module, key, self._name(module, key), self._first[place])
            known = self._found.get(place, new)
            self._found[place] = replace(known, functions=known.functions | {function})
            self._successors.setdefault(place, []).append(value)
        elif self._is_progress(module, key, old, value):
            self._lose(self._name(module, key), [old])
        original(module, key, value)

    def _is_progress(self, module: object, key: str, old: object, new: object) -> bool:
        """Whether it looks like state: a number that moves, a mode that is switched, or something
        that gets tensors."""
        is_users = key in vars(module) and not type(module).__module__.startswith("torch.")
        if id(module) not in self._paths and not is_users:  # tracing makes modules of its own
            return False
        if type(old) is type(new) and isinstance(old, int | float):
            return old != new
        # A new flag only marks some setup as done, such as transformers' hooks.
        if isinstance(new, str | bool | enum.Enum) and hasattr(module, key):
            return type(old) is not type(new) or old != new
        return containers.holds_traced(new)

    def tensors(self, programs: Sequence[ExportedProgram] | None) -> list[Assigned]:
        """A plain attribute counts only once a program has read its old value, or without any."""
        if programs is None:
            self._read.update(id(x.tensor) for x in self._found.values())
        self._read.update(id(x) for program in programs or () for x in program.constants.values())
        for name, replaced in self.lost.items():
            if not self._read.isdisjoint(map(id, pytree.tree_leaves(replaced))):
                raise UnsupportedError(
                    f"the model reads a tensor in '{name}' and puts another in its place, which "
                    "later calls would not see: make it a buffer or an attribute of a module"
                )
        found = [
            replace(x, axes=_changing_axes(x.name, x.tensor, self._successors[place]))
            for place, x in self._found.items()
            if x.attribute in x.module._buffers or id(x.tensor) in self._read
        ]
        return found + self._twins_of(found)

    def _twins_of(self, found: Sequence[Assigned]) -> list[Assigned]:
        """Other buffers that start as the same tensor. The trace cannot tell them apart."""
        tensors = {id(x.tensor): x for x in found}
        places = {(id(x.module), x.attribute) for x in found}
        return [
            Assigned(module, key, self._name(module, key), value, tensors[id(value)].axes)
            for module in self._modules
            for key, value in module._buffers.items()
            if value is not None and id(value) in tensors and (id(module), key) not in places
        ]


def _changing_axes(name: str, old: torch.Tensor, values: Sequence[torch.Tensor]) -> frozenset[int]:
    if ((last := values[-1]).ndim, last.dtype) != (old.ndim, old.dtype):
        raise UnsupportedError(
            f"the model's '{name}' changes from {old.dtype} {list(old.shape)} to "
            f"{last.dtype} {list(last.shape)}: start it with that dtype and rank"
        )
    shapes = [shape_of(new) for new in values if new.ndim == old.ndim]
    return frozenset(i for shape in shapes for i, size in enumerate(shape) if size != old.shape[i])


def taking_assigned(
    owner: torch.nn.Module | None,
    function: str,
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
            # The same for all sizes, so that the variants agree.
            return results, {i: after[i] for i, x in enumerate(assigned) if function in x.functions}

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
    method = types.MethodType(forward, torch.nn.Module() if owner is None else owner)
    return method, ((example,), {}), (shapes,)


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
