"""Numbers as people read them."""

from __future__ import annotations

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def byte_size(number: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= size:
            return f"{number / size:.1f} {unit}"
    return f"{number:.0f} B"


def milliseconds(seconds: float, total: float) -> str:
    """With as many decimals as give `total` four digits, so that a column lines up."""
    decimals = 1 + sum(total < limit for limit in (0.1, 0.01, 0.001))
    return f"{seconds * 1e3:.{decimals}f}"


def equations(sizes: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in sizes)
