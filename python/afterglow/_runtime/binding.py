"""Matches a call's arguments to the example's. Needs no PyTorch."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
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


def by_name(
    names: Collection[str], order: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """`names` are those of the example's arguments, and `order` those of the model's positions."""
    count = len(args) + len(kwargs)
    given = {**dict(zip(order, args, strict=False)), **kwargs}
    if count == len(given) and given.keys() == set(names):
        return given
    problems = [f"'{name}' is missing" for name in names if name not in given]
    problems += [f"'{name}' was not in the example" for name in given if name not in names]
    problems += [f"'{name}' came twice" for name in order[: len(args)] if name in kwargs]
    plural = "" if len(names) == 1 else "s"
    expected = f"expected {len(names)} argument{plural} ({', '.join(names)})"
    raise InputError("; ".join([f"{expected}, got {count}", *problems]))
