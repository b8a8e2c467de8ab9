"""One engine with one model, in a process of its own."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks import models, samples
from benchmarks.engines import ENGINES, Run
from benchmarks.remote import EngineError, Remote, rotations

_WARM_UP_SECONDS = 0.05
_SECONDS_PER_TURN = 0.25
_PREPARED_AT_ONCE = 2


@dataclass(frozen=True)
class Job:
    model: str
    batch: int
    threads: int
    #: If given, the weights are pretrained and the inputs real, and the output is that for all of
    #: the evaluation inputs.
    precision: str | None = None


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


def ratio_of_times(ours: Run, theirs: Run, rounds: int = 9) -> float:
    """The median over interleaved rounds."""
    return median(
        median(time_calls(ours, 0.1)) / median(time_calls(theirs, 0.1)) for _ in range(rounds)
    )


def time_in_turns(*calls: Callable[[], Any], count: int = 11) -> list[list[float]]:
    """Each call's seconds in each round. The pause lets the last one's threads stop spinning."""

    def turn(call: Callable[[], Any]) -> float:
        time.sleep(0.25)
        return median(time_calls(call, 0.15))

    return [list(times) for times in zip(*(map(turn, calls) for _ in range(count)), strict=True)]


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


class _Timed:
    def __init__(self, engine: str, job: Job, folder: Path) -> None:
        torch.set_num_threads(job.threads)
        torch.set_grad_enabled(False)
        self._run, self._output = _set_up(engine, job, folder)

    def output(self) -> Any:
        return self._output.numpy()

    def time(self, seconds: float) -> list[float]:
        return time_calls(self._run, seconds)


class Worker(Remote):
    def __init__(self, engine: str, job: Job) -> None:
        super().__init__(_Timed, engine, job)
        self.output = torch.from_numpy(self.call("output"))

    def time(self, seconds: float) -> list[float]:
        return list(self.call("time", seconds))


def start_workers(
    jobs: Mapping[str, tuple[str, Job]], stack: contextlib.ExitStack
) -> tuple[dict[str, Worker], dict[str, EngineError]]:
    """Prepares each engine and job, several at once. Gives the ready ones and the failures."""
    workers, failures = {}, {}
    with ThreadPoolExecutor(_PREPARED_AT_ONCE) as pool:
        for name, started in [(name, pool.submit(Worker, *job)) for name, job in jobs.items()]:
            try:
                workers[name] = stack.enter_context(contextlib.closing(started.result()))
            except EngineError as error:
                failures[name] = error
    return workers, failures


def take_turns(
    workers: Mapping[str, Worker], rounds: int, each_round: Callable[[], object] = lambda: None
) -> dict[str, list[float]]:
    """For each worker, the median call of each round. The order rotates."""
    seconds: dict[str, list[float]] = {name: [] for name in workers}
    for turns in itertools.islice(rotations(workers), rounds):
        each_round()
        for name in turns:
            seconds[name].append(median(workers[name].time(_SECONDS_PER_TURN)))
    return seconds
