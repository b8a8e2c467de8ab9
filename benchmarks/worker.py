"""One engine with one model, in a process of its own."""

from __future__ import annotations

import multiprocessing
import os
import signal
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks import models, samples
from benchmarks.engines import ENGINES, Run

_WARM_UP_SECONDS = 0.05
_SECONDS_PER_TURN = 0.25


@dataclass(frozen=True)
class Job:
    model: str
    batch: int
    threads: int
    #: If given, the weights are pretrained and the inputs real, and the output is that for all of
    #: the evaluation inputs.
    precision: str | None = None


class EngineError(Exception):
    pass


def resident_bytes(pid: int | str = "self") -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def seconds_of(action: Run) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_calls(run: Run, seconds: float) -> list[float]:
    """The duration of each of the calls that fill `seconds`, after some to warm the caches."""
    deadline = time.perf_counter() + _WARM_UP_SECONDS
    while time.perf_counter() < deadline:
        run()
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(durations) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        durations.append(time.perf_counter() - start)
    return durations


def _set_up(engine: str, job: Job, folder: Path) -> tuple[Run, torch.Tensor]:
    work = models.load(job.model, batch=job.batch, pretrained=job.precision is not None)
    if job.precision is None:
        run = ENGINES[engine](work, job.threads, folder)
        return run, torch.as_tensor(run())
    calibration, evaluation = samples.for_model(job.model)
    work = replace(
        work, precision=job.precision, calibration=calibration if job.precision == "int8" else ()
    )
    run, outputs = ENGINES[engine](work, job.threads, folder), []
    for inputs in evaluation:
        torch._foreach_copy_(list(work.inputs), list(inputs))  # every engine reads this memory
        outputs.append(torch.as_tensor(run()).clone())
    return run, torch.cat(outputs)


def _serve(engine: str, job: Job, parent: Connection) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(job.threads)
    try:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            run, output = _set_up(engine, job, Path(folder))
            parent.send(output.numpy())
            while seconds := parent.recv():
                parent.send(time_calls(run, seconds))
    except Exception:  # noqa: BLE001 - the parent reports it
        parent.send(EngineError(traceback.format_exc()))


class Worker:
    """Suspended between its turns, so that its spinning threads take no time from the others."""

    def __init__(self, engine: str, job: Job) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(engine, job, theirs))
        self._process.start()
        theirs.close()
        self.output = torch.from_numpy(self._receive())

    def time(self, seconds: float) -> list[float]:
        self._signal(signal.SIGCONT)
        self._pipe.send(seconds)
        return list(self._receive())

    def resident_bytes(self) -> int:
        return resident_bytes(str(self._process.pid))

    def close(self) -> None:
        if self._process.is_alive():
            self._signal(signal.SIGCONT)
            self._pipe.send(0)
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


def take_turns(
    workers: Mapping[str, Worker], rounds: int, each_round: Callable[[], object] = lambda: None
) -> dict[str, list[float]]:
    """For each worker, the median call of each round. The order rotates."""
    seconds: dict[str, list[float]] = {name: [] for name in workers}
    turns = list(workers)
    for _ in range(rounds):
        each_round()
        for name in turns:
            seconds[name].append(median(workers[name].time(_SECONDS_PER_TURN)))
        turns = turns[1:] + turns[:1]
    return seconds


def median_ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return median(a / b for a, b in zip(ours, theirs, strict=True))
