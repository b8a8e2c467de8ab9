"""Export swaps a module's weights for fake ones while it traces, so no call may run meanwhile."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Iterator


class Turns:
    """A lock that many readers share, and that a thread may take again."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._readers: collections.Counter[int] = collections.Counter()

    @property
    def is_reading(self) -> bool:
        return threading.get_ident() in self._readers

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        thread = collections.Counter([threading.get_ident()])
        with self._condition:
            self._readers += thread
        try:
            yield
        finally:
            with self._condition:
                self._readers -= thread
                self._condition.notify_all()

    def briefly(self) -> contextlib.AbstractContextManager[object]:
        """It keeps out other such sections and `alone`, but waits for no reader."""
        return self._condition

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Not for a thread that is reading."""
        with self._condition:
            self._condition.wait_for(lambda: not self._readers)
            yield
