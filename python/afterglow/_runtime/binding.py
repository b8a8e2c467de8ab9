"""Matches a call's arguments to the example's. Needs no PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from afterglow._errors import InputError


def mismatch(name: str, expected: object, got: object) -> NoReturn:
    raise InputError(f"argument '{name}': expected {expected}, got {got}")


def describe(value: object) -> str:
    if value is None or isinstance(value, bool | int | float | str):
        return repr(value)
    return f"a value of type {type(value).__name__}"


def is_same(a: object, b: object) -> bool:
    """By repr, which tells 0.0 from -0.0 and takes NaN for itself."""
    return a is b or (type(a) is type(b) and repr(a) == repr(b))


@dataclass(frozen=True)
class FixedLeaf:
    """Anything but a tensor is part of the compiled code."""

    name: str
    value: object

    def check(self, value: object) -> object:
        if not is_same(value, self.value):
            mismatch(self.name, f"{self.value!r}, which is compiled in", describe(value))
        return value


@dataclass(frozen=True)
class Defaults:
    """The arguments that a call may pass or leave out, as it likes."""

    #: The values of each that mean the same. If the example passed it, its value is the first.
    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    #: The names of the model's positions after those of the example.
    positions: Sequence[str] = ()

    def has(self, name: str, value: object) -> bool:
        return any(is_same(value, default) for default in self.values.get(name, ()))


#: From an argument and its name to its leaves. Raises InputError unless it is nested as it must be.
Splitter = Callable[[Any, str], Iterable[Any]]


class Binding:
    """Takes a call's arguments, each passed by position or by name, to their checked leaves."""

    def __init__(
        self,
        splitters: Mapping[str, Splitter | None],
        order: Sequence[str],
        checks: Sequence[Callable[[Any], Any]],
        defaults: Defaults,
    ) -> None:
        """`splitters` are by the names of the example's arguments, with None for one that is itself
        a leaf. `order` has the names of the model's positions. Each leaf goes through its check."""
        self._splitters, self._checks, self._defaults = splitters, checks, defaults
        self._order = [*order, *defaults.positions]
        self._omissible = {k: x[0] for k, x in defaults.values.items() if k in splitters}
        #: Otherwise a mapping in first place holds arguments by name, as a tokenizer returns them.
        self._starts_nested = bool(order and splitters.get(order[0]))
        self._is_flat = list(splitters) == list(order) and not any(splitters.values())

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if len(args) == 1 and not self._starts_nested and hasattr(args[0], "keys"):
            args, kwargs = spread(args[0], kwargs)
        if kwargs or not self._is_flat or len(args) != len(self._checks):
            given, args = self._by_name(args, kwargs), []
            for name, split in self._splitters.items():
                args += split(given[name], name) if split else [given[name]]
        return list(map(operator.call, self._checks, args))

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names, count = self._splitters.keys(), len(args) + len(kwargs)
        given = {**dict(zip(self._order, args, strict=False)), **kwargs}
        if count == len(given) and given.keys() == names:
            return given
        is_distinct = count == len(given)
        given = self._omissible | {k: x for k, x in given.items() if not self._defaults.has(k, x)}
        if is_distinct and given.keys() == names:
            return given
        problems = [f"'{name}' is missing" for name in names if name not in given]
        problems += [self._unexpected(name) for name in given if name not in names]
        problems += [f"'{name}' came twice" for name in self._order[: len(args)] if name in kwargs]
        plural = "" if len(names) == 1 else "s"
        expected = f"expected {len(names)} argument{plural} ({', '.join(names)})"
        raise InputError("; ".join([f"{expected}, got {count}", *problems]))

    def _unexpected(self, name: str) -> str:
        defaults = " or ".join(map(repr, self._defaults.values.get(name, ())))
        return f"'{name}' was not in the example" + (defaults and f", so it can only be {defaults}")


def in_order(named: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` come first, and the rest as they were."""
    return {name: named[name] for name in (*names, *named) if name in named}


def spread(first: Any, kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """A call's only positional argument joins its keywords, if it is a mapping."""
    if not isinstance(first, Mapping):
        return (first,), kwargs
    for name in first.keys() & kwargs.keys():
        raise InputError(f"argument '{name}' came twice")
    return (), {**first, **kwargs}
