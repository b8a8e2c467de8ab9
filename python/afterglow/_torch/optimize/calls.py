"""One call of a module, in a form that is the same however its arguments were passed."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from afterglow._errors import UnsupportedError
from afterglow._torch._compat.core import pytree
from afterglow._torch.arguments import defaults_of
from afterglow._torch.optimize import layouts, padding

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


@dataclass(frozen=True)
class Call:
    #: By name, without those that equal their defaults.
    arguments: dict[str, Any]
    layout: layouts.Layout
    tensors: list[torch.Tensor]
    #: The dtype of the autocast around it, if any.
    autocast: torch.dtype | None
    is_padding_unread: bool

    @property
    def key(self) -> object:
        """Calls with equal keys differ only in their tensors' sizes and values."""
        return self.layout, self.autocast, self.is_padding_unread

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> Call:
        return replace(self, arguments=layouts.join(self.layout, tensors), tensors=list(tensors))

    def copy(self) -> Call:
        """To keep, while the caller goes on using its own tensors."""
        with torch.inference_mode(False):
            return self.with_tensors([x.detach().clone() for x in self.tensors])

    def has_integers(self) -> bool:
        return any(type(x) is int for x in pytree.tree_leaves(self.arguments))

    def names(self) -> list[str]:
        """Of the tensors, as the parameters of a function that takes only those."""
        names: list[str] = []
        for argument, value in self.arguments.items():
            for own, _ in layouts.named_leaves(value, argument if argument.isidentifier() else "x"):
                is_free = own not in names and not keyword.iskeyword(own)
                names.append(own if is_free else f"{own}_{len(names)}")
        return names


class Signature:
    """Of a module's method, before that is replaced."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = forward
        self._defaults = defaults_of(forward, {}, ())
        self._positions = list(self._defaults.positions)
        declared = dict.fromkeys([*self._positions, *self._defaults.values])
        self._ranks = {name: rank for rank, name in enumerate(declared)}

    def read(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """Raises UnsupportedError for an argument that compiled code cannot take."""
        given = {**dict(zip(self._names(len(args)), args, strict=False)), **kwargs}
        if len(given) != len(args) + len(kwargs):
            raise UnsupportedError("an argument came twice")
        order = sorted(given, key=lambda name: self._ranks.get(name, len(self._ranks)))
        arguments = {k: given[k] for k in order if not self._defaults.has(k, given[k])}
        tensors: list[torch.Tensor] = []

        def place(x: Any) -> layouts.Layout | None:
            if not isinstance(x, torch.Tensor):
                return None
            if (
                type(x) not in _PLAIN_TENSORS
                or not x.is_cpu
                or x.layout is not torch.strided
                or x.is_nested
            ):
                raise UnsupportedError("it takes a tensor that is not a plain one on the CPU")
            tensors.append(x)
            return layouts.leaf(len(tensors) - 1, x.dtype, x.ndim)

        layout = layouts.split(arguments, place, objects=False)
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        return Call(arguments, layout, tensors, autocast, padding.IS_UNREAD.get())

    def call(self, arguments: Mapping[str, Any]) -> Any:
        """By position as far as those are given, since only some parameters take names."""
        rest, args = dict(arguments), []
        extra = sum(name.startswith("*") for name in rest)
        for name in self._names(len(self._positions) + extra):
            if name not in rest and not extra:
                break
            args.append(rest.pop(name) if name in rest else self._defaults.values[name][0])
        return self._forward(*args, **rest)

    def _names(self, count: int) -> list[str]:
        return self._positions + [f"*{i}" for i in range(count - len(self._positions))]
