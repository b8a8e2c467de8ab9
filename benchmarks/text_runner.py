"""One engine that runs a text job, in a `Remote`."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.text_jobs import JOBS, Texts, outermost_module
from benchmarks.text_peers import PEERS, Source


class Turn(NamedTuple):
    seconds: float
    #: Within the outermost module, so with pooling but without the tokenizer.
    model_seconds: float
    results: list[Any]


class _Stopwatch:
    def __init__(self, module: torch.nn.Module) -> None:
        self.seconds = self._started = 0.0
        module.register_forward_pre_hook(self._start)
        module.register_forward_hook(self._stop)

    def _start(self, *_: object) -> None:
        self._started = time.perf_counter()

    def _stop(self, *_: object) -> None:
        self.seconds += time.perf_counter() - self._started


class Runner:
    """It is eager after `load`, until `use_peer` or `use_afterglow`."""

    def __init__(self, threads: int, _folder: Path) -> None:
        self._threads = threads
        torch.set_num_threads(threads)

    def load(self, job: str) -> None:
        self._job = JOBS[job]
        self._thing = self._job.load()
        self._stopwatch = _Stopwatch(outermost_module(self._thing))

    def use_peer(self, peer: str, precision: str, folder: Path) -> None:
        torch.set_num_threads(1)  # or PyTorch's threads spin on the peer's cores
        source = Source(self._job, self._thing, folder)
        source.replace_forward(PEERS[peer](source, precision, self._threads))

    def use_afterglow(self, options: dict[str, Any], first_batch: Texts) -> float:
        """The seconds from the import to the first answer, without the code cache."""
        os.environ["AFTERGLOW_CACHE"] = "off"
        start = time.perf_counter()
        import afterglow

        afterglow.optimize(self._thing, **options)
        self.run(first_batch, len(first_batch))
        return time.perf_counter() - start

    def compilations(self) -> int:
        import afterglow

        return afterglow.optimized(self._thing).compilations

    def run(self, texts: Texts, batch: int) -> Turn:
        self._stopwatch.seconds = 0
        start = time.perf_counter()
        results = self._job.run(self._thing, texts, batch)
        return Turn(time.perf_counter() - start, self._stopwatch.seconds, results)
