"""Where a compiled model's time goes."""

from __future__ import annotations

import itertools
import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from afterglow import _core
from afterglow._reports.explain import Kernel, kernel_inside, kernels_of
from afterglow._reports.steps import Timing
from afterglow._reports.tables import Printable, Table, few

_SECONDS = 0.3
_MOST_CALLS = 100


@dataclass(frozen=True)
class KernelTime:
    kernel: Kernel
    #: The median over the calls.
    seconds: float
    #: Those of its convolutions and matrix products by the direct method.
    flops: int


@dataclass(frozen=True, repr=False)
class Profile(Printable):
    """Prints as a summary and a table, with kernels and fallbacks in the order that they run."""

    kernels: tuple[KernelTime, ...]
    calls: int
    threads: int
    #: Measured with the calls. Winograd's method can exceed it, since it saves operations.
    peak_flops_per_second: float

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.kernels)

    def to_chrome_trace(self, path: str | os.PathLike[str] | None = None) -> str:
        """One typical call as JSON for Perfetto or chrome://tracing, also written to `path`."""
        starts = itertools.accumulate((row.seconds for row in self.kernels), initial=0.0)
        events = [
            {
                "name": " ".join((row.kernel.kind, *row.kernel.layers[:1])),
                "ph": "X",
                "ts": start * 1e6,
                "dur": row.seconds * 1e6,
                "pid": 0,
                "tid": 0,
                "args": vars(row.kernel),
            }
            for row, start in zip(self.kernels, starts, strict=False)
        ]
        text = json.dumps({"traceEvents": events})
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text

    def _share_of_peak(self, flops: int, seconds: float) -> str:
        return f"{flops / seconds / self.peak_flops_per_second:.0%}" if flops and seconds else ""

    def _summary(self) -> str:
        share = self._share_of_peak(sum(row.flops for row in self.kernels), self.seconds) or "0%"
        return (
            f"{self.seconds * 1e3:.3f} ms a call on {self.threads} threads, the median of "
            f"{self.calls} calls: {share} of a peak of "
            f"{self.peak_flops_per_second / 1e9:.0f} GFLOP/s."
        )

    def _tables(self) -> list[Table]:
        total = self.seconds or 1.0
        rows = [
            (
                number,
                row.kernel.kind,
                row.kernel.result,
                few(row.kernel.layers or row.kernel.operators, 3),
                f"{row.seconds * 1e3:.4f}",
                f"{row.seconds / total:.1%}",
                self._share_of_peak(row.flops, row.seconds),
            )
            for number, row in enumerate(self.kernels)
        ]
        return [(("#", "kernel", "result", "layers", "time (ms)", "of total", "of peak"), rows)]


def profile_calls(call: Callable[[], list[Timing]], target: str, threads: int) -> Profile:
    timings = call()  # to warm the caches
    calls: list[list[float]] = []
    deadline = time.perf_counter() + _SECONDS
    while len(calls) < 3 or (len(calls) < _MOST_CALLS and time.perf_counter() < deadline):
        before, timings = timings, call()
        if [len(t.seconds) for t in before] != [len(t.seconds) for t in timings]:
            calls.clear()  # the state has grown into another variant
        calls.append([seconds for timing in timings for seconds in timing.seconds])
    kernels = [kernel for timing in timings for kernel in kernels_of(timing.work)]
    flops = [2 * count for timing in timings for count in timing.multiply_adds]
    rows = map(KernelTime, kernels, map(median, zip(*calls, strict=True)), flops)
    is_real = any(known.name == target for known in _core.targets())
    peak = 2 * _core.measure_peak(target if is_real else "", threads)
    return Profile(tuple(rows), len(calls), _core.thread_count(threads), peak)


def combined(parts: Sequence[tuple[str, Profile]]) -> Profile:
    """Of a call that ran these submodules in turn, by their paths. The root's is ""."""
    profiles = [profile for _, profile in parts]
    return Profile(
        kernels=tuple(
            replace(row, kernel=kernel_inside(path, row.kernel))
            for path, profile in parts
            for row in profile.kernels
        ),
        calls=min((x.calls for x in profiles), default=0),
        threads=max((x.threads for x in profiles), default=0),
        peak_flops_per_second=max((x.peak_flops_per_second for x in profiles), default=0.0),
    )
