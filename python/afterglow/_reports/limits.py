"""What bounds a kernel's speed on this machine: one of its peaks, or the memory's bandwidth."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable
from dataclasses import dataclass

from afterglow import _core

MEMORY = "memory"
#: From this share of the bandwidth on, data must have come from a cache.
CACHED = 1.25
#: Measuring the memory takes longest, so the profiles of a model's parts share a measurement.
_SECONDS_REMEMBERED = 20


@dataclass(frozen=True)
class Limits:
    #: In FLOP/s, by the name of the arithmetic. float32 is always there.
    peaks: dict[str, float]
    bytes_per_second: float

    def bound(self, work: _core.KernelWork, seconds: float) -> tuple[str, float]:
        """The limit that the kernel comes closest to, and the share of it that it reaches."""
        if not (seconds and work.runs and work.bytes):
            return "", 0.0
        memory = work.runs * work.bytes / seconds / self.bytes_per_second
        if not work.multiply_adds:
            return MEMORY, memory
        flops = 2 * work.runs * work.multiply_adds * work.performed
        peak = flops / seconds / self.peaks[work.arithmetic.name]
        return (MEMORY, memory) if peak < memory < CACHED else (work.arithmetic.name, peak)


@functools.lru_cache(maxsize=1)
def _bandwidth(target: str, threads: int, period: float) -> float:
    return _core.measure_bandwidth(target, threads)


def measure_limits(kernels: Iterable[_core.KernelWork], target: str, threads: int) -> Limits:
    """Only the peaks that these kernels need. For the interpreter, they are this CPU's."""
    target = target if any(known.name == target for known in _core.targets()) else ""
    needed = dict.fromkeys([_core.Arithmetic.float32, *(work.arithmetic for work in kernels)])
    peaks = {x.name: 2 * _core.measure_peak(target, threads, x) for x in needed}
    period = time.monotonic() // _SECONDS_REMEMBERED
    return Limits(peaks, _bandwidth(target, _core.thread_count(threads), period))
