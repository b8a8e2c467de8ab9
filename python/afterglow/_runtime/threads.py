"""The `threads` argument."""

from __future__ import annotations

from numbers import Integral


def check_threads(threads: int | None) -> None:
    if not isinstance(threads, Integral | None):
        raise TypeError(f"threads must be a whole number, not {threads!r}")
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
