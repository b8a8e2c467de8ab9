"""Matches a call's arguments to the example's. Needs no PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from afterglow._errors import InputError


def mismatch(name: str, expected: object, got: object) -> NoReturn:
    raise InputError(f"argument '{name}': expected {expected}, got {got}")


def describe(value: object) -> str:
    if value is None or isinstance(value, bool | int | float | str):
        return repr(value)
    return f"a value of type {type(value).__name__}"


@dataclass(frozen=True)
class FixedLeaf:
    """Anything but a tensor is part of the compiled code."""

    name: str
    value: object

    def check(self, value: object) -> object:
        # By repr, which tells 0.0 from -0.0 and takes NaN for itself.
        if type(value) is not type(self.value) or repr(value) != repr(self.value):
            mismatch(self.name, f"{self.value!r}, which is compiled in", describe(value))
        return value


#: From an argument and its name to its leaves. Raises InputError unless it is nested as it must be.
Splitter = Callable[[Any, str], Iterable[Any]]


class Binding:
    """Takes a call's arguments, each passed by position or by name, to their checked leaves."""

    def __init__(
        self,
        splitters: Mapping[str, Splitter | None],
        order: Sequence[str],
        checks: Sequence[Callable[[Any], Any]],
    ) -> None:
        """`splitters` are by the names of the example's arguments, with None for one that is itself
        a leaf. `order` has the names of the model's positions. Each leaf goes through its check."""
        self._splitters, self._order, self._checks = splitters, order, checks
        self._is_flat = list(splitters) == list(order) and not any(splitters.values())

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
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
        problems = [f"'{name}' is missing" for name in names if name not in given]
        problems += [f"'{name}' was not in the example" for name in given if name not in names]
        problems += [f"'{name}' came twice" for name in self._order[: len(args)] if name in kwargs]
        plural = "" if len(names) == 1 else "s"
        expected = f"expected {len(names)} argument{plural} ({', '.join(names)})"
        raise InputError("; ".join([f"{expected}, got {count}", *problems]))
