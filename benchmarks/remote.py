"""An object in a process of its own. Nothing here imports PyTorch."""

from __future__ import annotations

import multiprocessing
import os
import signal
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any


class EngineError(Exception):
    pass


def resident_bytes(pid: int | str = "self") -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def median_ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return median(a / b for a, b in zip(ours, theirs, strict=True))


def rotations(names: Iterable[str]) -> Iterator[list[str]]:
    """The order of each round's turns, without end, so that no engine is always first."""
    order = list(names)
    while True:
        yield order
        order = order[1:] + order[:1]


def _serve(make: Callable[..., Any], arguments: Sequence[Any], parent: Connection) -> None:
    warnings.simplefilter("ignore")
    try:
        with tempfile.TemporaryDirectory() as folder:
            served = make(*arguments, Path(folder))
            parent.send(None)
            while call := parent.recv():
                parent.send(getattr(served, call[0])(*call[1:]))
    except Exception:  # noqa: BLE001 - the parent reports it
        parent.send(EngineError(traceback.format_exc()))


class Remote:
    """Suspended between its turns, so that its spinning threads take no time from the others."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        """`make` gets the arguments, and then a temporary folder."""
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(make, arguments, theirs))
        self._process.start()
        theirs.close()
        self._receive()

    def call(self, method: str, *arguments: Any) -> Any:
        self._signal(signal.SIGCONT)
        self._pipe.send((method, *arguments))
        return self._receive()

    def resident_bytes(self) -> int:
        return resident_bytes(str(self._process.pid))

    def close(self) -> None:
        if self._process.is_alive():
            self._signal(signal.SIGCONT)
            self._pipe.send(None)
        self._process.join()

    def _receive(self) -> Any:
        try:
            reply = self._pipe.recv()
        except EOFError:
            reply = EngineError("its process died")
        if isinstance(reply, EngineError):
            self._process.join()
            raise reply
        self._signal(signal.SIGSTOP)
        return reply

    def _signal(self, number: signal.Signals) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)
