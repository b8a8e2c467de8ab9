"""One call of a module, in a form that is the same however its arguments were passed."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from afterglow._errors import UnsupportedError
from afterglow._runtime.binding import in_order
from afterglow._torch._compat.core import pytree
from afterglow._torch.arguments import defaults_of
from afterglow._torch.optimize import layouts, padding
from afterglow._torch.transformers.arguments import configured_defaults

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
#: Their decorators keep to the signature that they show.
_FAITHFUL_WRAPPERS = ("torch.", "transformers.")


@dataclass(frozen=True)
class Call:
    #: By name, without those that equal their defaults.
    arguments: dict[str, Any]
    layout: layouts.Layout
    #: Each once, since a model may ask whether two of its arguments are the same.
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
        names: dict[int, str] = {}
        for argument, value in self.arguments.items():
            for own, x in layouts.named_leaves(value, argument if argument.isidentifier() else "x"):
                is_free = own not in names.values() and not keyword.iskeyword(own)
                names.setdefault(id(x), own if is_free else f"{own}_{len(names)}")
        return list(names.values())


class Signature:
    """Of a module's method, before that is replaced."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = forward
        self._declared = None if _has_own_decorator(forward) else forward
        self._configured = configured_defaults(self._declared)
        self._defaults = defaults_of(self._declared, {}, ())
        self._positions = list(self._defaults.positions)
        self._order = list(dict.fromkeys([*self._positions, *self._defaults.values]))

    def read(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """Raises UnsupportedError for an argument that compiled code cannot take."""
        given = {**dict(zip(self._names(len(args)), args, strict=False)), **kwargs}
        if len(given) != len(args) + len(kwargs):
            raise UnsupportedError("an argument came twice")
        if not given.keys().isdisjoint(self._configured):
            self._follow_config()
        given = in_order(given, self._order)
        arguments = {k: x for k, x in given.items() if not self._defaults.has(k, x)}
        tensors: list[torch.Tensor] = []
        positions: dict[int, int] = {}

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
            if id(x) not in positions:
                positions[id(x)] = len(tensors)
                tensors.append(x)
            return layouts.leaf(positions[id(x)], x.dtype, x.ndim)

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

    def _follow_config(self) -> None:
        if (configured := configured_defaults(self._declared)) != self._configured:
            self._defaults = defaults_of(self._declared, {}, ())
            self._configured = configured

    def _names(self, count: int) -> list[str]:
        return self._positions + [f"*{i}" for i in range(count - len(self._positions))]


def _has_own_decorator(function: Any) -> bool:
    """It may fill in other defaults than those of the signature, so arguments go as they came."""

    def is_own(wrapper: Any) -> bool:
        origin = getattr(wrapper, "__globals__", {}).get("__name__", "")
        return not origin.startswith(_FAITHFUL_WRAPPERS)

    return hasattr(inspect.unwrap(function, stop=is_own), "__wrapped__")
