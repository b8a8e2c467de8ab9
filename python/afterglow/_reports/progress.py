"""Shows on a terminal what a long compilation is doing."""

from __future__ import annotations

import contextlib
import sys
import threading
from typing import Self

_QUIET_SECONDS = 2.0
_SECONDS_PER_UPDATE = 0.25


class Progress:
    """Silent if the work is quick or nobody is watching, and leaves nothing behind."""

    def __init__(self, activity: str) -> None:
        #: May be changed at any time.
        self.activity = activity
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Self:
        if getattr(sys.stderr, "isatty", bool)():
            with contextlib.suppress(RuntimeError):  # a limit may leave no room for a thread
                self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        if self._thread.is_alive():
            self._thread.join()

    def _show(self) -> None:
        from tqdm import tqdm

        layout = "afterglow: {desc} [{elapsed}]"
        with tqdm(bar_format=layout, delay=_QUIET_SECONDS, leave=False, miniters=0) as line:
            while not self._finished.wait(_SECONDS_PER_UPDATE):
                line.set_description_str(self.activity, refresh=False)
                line.update(0)
