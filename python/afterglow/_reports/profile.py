"""Where a compiled model's time goes."""

from __future__ import annotations

import itertools
import json
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median, quantiles

from afterglow import _core
from afterglow._reports import picture
from afterglow._reports.explain import Kernel, kernel_inside, kernels_of
from afterglow._reports.grouping import Group, ModuleTree, by_key, heaviest
from afterglow._reports.layout import Block, Column, Table
from afterglow._reports.limits import CACHED, MEMORY, Limits, measure_limits
from afterglow._reports.steps import Timing
from afterglow._reports.tables import Printable, few, written
from afterglow._reports.units import counted, equations, milliseconds

#: Above this, `Profile.noise` hides the differences that people look for.
_MOST_NOISE = 0.1
#: Quartiles of fewer calls say little.
_CALLS_TO_JUDGE = 5
#: Calls go on until there are this many, or this many seconds have passed, for each pair.
_BUDGETS = ((3, math.inf), (_CALLS_TO_JUDGE, 2.0), (100, 0.3))
#: Reading the clock is much of a shorter call.
_SHORTEST_SECONDS = 2e-6
_MOST_KINDS, _MOST_MODULES, _MOST_KERNELS = 6, 8, 4
_TIME_COLUMNS = (Column("time (ms)", is_number=True), Column("of total", is_number=True))
_PEAK_COLUMN = Column("of peak", is_number=True)


@dataclass(frozen=True)
class KernelTime:
    kernel: Kernel
    #: The median over the calls.
    seconds: float
    #: Those of its convolutions and matrix products by the direct method.
    flops: int
    #: The kernel's result, with this call's sizes.
    result: str = ""
    #: How often a call runs it, which in a loop or a branch need not be once.
    runs: int = 1
    #: What it reads and writes in all its runs.
    bytes_moved: int = 0
    #: "memory", or one of `Profile.peaks`. Empty for a fallback, and if it had nothing to do.
    bound: str = ""
    #: How much of that limit it reaches. Data that lies in a cache takes it above 1.
    share_of_bound: float = 0.0


def _seconds(row: KernelTime) -> float:
    return row.seconds


def _bound_of(rows: Sequence[KernelTime]) -> tuple[str, float]:
    """What bounds some kernels, if that is the same for all, and the share that they reach."""
    bounds, seconds = {row.bound for row in rows}, sum(map(_seconds, rows))
    if len(bounds) != 1 or not seconds:
        return "", 0.0
    return bounds.pop(), sum(row.share_of_bound * row.seconds for row in rows) / seconds


def _reached(rows: Sequence[KernelTime]) -> str:
    bound, share = _bound_of(rows)
    if not bound:
        return ""
    return "in cache" if bound == MEMORY and share >= CACHED else f"{share:.0%} {bound}"


def _times(seconds: float, total: float, finer: bool = False) -> tuple[str, str]:
    """The cells of `_TIME_COLUMNS`."""
    return milliseconds(seconds, total / 10 if finer else total), f"{seconds / (total or 1):.1%}"


def _described(row: KernelTime) -> str:
    runs = f", {row.runs} runs" * (row.runs != 1)
    return f"{row.kernel.kind} {row.result or few(row.kernel.operators, 1)}{runs}"


@dataclass(frozen=True, repr=False)
class Profile(Printable):
    """Prints as a summary, slowest first, and is a picture in a notebook. `table()` has the kernels
    and fallbacks in the order that they run."""

    kernels: tuple[KernelTime, ...]
    calls: int
    threads: int
    #: In float32, measured with the calls.
    peak_flops_per_second: float
    #: Likewise for each arithmetic that a kernel uses, after its name.
    peaks: tuple[tuple[str, float], ...] = ()
    #: Of reading main memory, as measured.
    memory_bytes_per_second: float = 0.0
    #: The time of all kernels, in each call.
    call_seconds: tuple[float, ...] = ()
    #: The name and the value in these calls of each size that varies.
    sizes: tuple[tuple[str, int], ...] = ()

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.kernels)

    @property
    def noise(self) -> float:
        """The range of the middle half of the calls' times, as a share of their median. The range
        includes `seconds`, which lies below it if most calls were interrupted somewhere."""
        low, middle, high = self._quartiles()
        return (max(high, self.seconds) - min(low, self.seconds)) / middle if middle else 0.0

    def _quartiles(self) -> list[float]:
        if len(self.call_seconds) < 2:
            return [self.seconds] * 3
        return quantiles(self.call_seconds, method="inclusive")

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
                "args": vars(row.kernel) | {"result": row.result or row.kernel.result},
            }
            for row, start in zip(self.kernels, starts, strict=False)
        ]
        return written(json.dumps({"traceEvents": events}), path)

    def to_svg(self, path: str | os.PathLike[str] | None = None) -> str:
        """The picture that a notebook shows, which is also written to `path`."""
        total = self.seconds

        def bar(
            label: str, rows: Sequence[KernelTime], remark: str = "", detail: str = ""
        ) -> picture.Bar:
            kinds = by_key(rows, lambda row: row.kernel.kind)
            parts = {same[0].kernel.kind: sum(map(_seconds, same)) for same in kinds}
            time = f"{milliseconds(sum(parts.values()), total)} ms"
            return picture.Bar(label, parts, time, remark, detail)

        timeline = [bar(row.kernel.module, [row], "", _described(row)) for row in self.kernels]
        charts = {
            "By kind of kernel": [
                bar(x.label, x.members, _reached(x.members)) for x in self._kinds()
            ],
            "By module": [bar(x.label, x.members) for x in self._modules()],
            "The slowest kernels": [
                bar(x.label, x.members, _reached(x.members), _described(x.members[0]))
                for x in self._slowest()
            ],
        }
        return written(picture.draw(self._headline(), self._remarks(), timeline, charts), path)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _summary_html(self) -> str:
        return self.to_svg()

    def _kinds(self) -> list[Group[KernelTime]]:
        """Kernels of one kind are apart if different limits bound them."""
        kinds = by_key(self.kernels, lambda row: (row.kernel.kind, row.bound))
        return heaviest((Group(rows[0].kernel.kind, rows) for rows in kinds), _seconds, _MOST_KINDS)

    def _tree(self) -> ModuleTree[KernelTime]:
        return ModuleTree(self.kernels, lambda row: row.kernel.module, _described)

    def _modules(self) -> list[Group[KernelTime]]:
        return heaviest(self._tree().cut(_seconds, _MOST_MODULES), _seconds, _MOST_MODULES)

    def _slowest(self) -> list[Group[KernelTime]]:
        """Each with its like in the repeats of its layer."""
        groups = [
            Group(layer.name if rows[1:] else rows[0].kernel.module or layer.name, rows, len(rows))
            for layer in self._tree().layers()
            for rows in by_key(layer.members, _described)
        ]
        return heaviest(groups, _seconds, len(groups))[:_MOST_KERNELS]

    def _headline(self) -> str:
        return (
            f"{self.seconds * 1e3:.3f} ms a call on {counted(self.threads, 'thread')}, "
            f"the median of {counted(self.calls, 'call')}."
        )

    def _remarks(self) -> list[str]:
        if not self.kernels:
            return ["The call runs no kernels."]
        sizes = f"Sizes: {equations(self.sizes)}." if self.sizes else ""
        if self.seconds < _SHORTEST_SECONDS:
            return list(filter(None, (sizes, "That is too short to time.")))
        return list(filter(None, (sizes, self._noise_remark(), self._limits_remark())))

    def _noise_remark(self) -> str:
        low, _, high = (milliseconds(seconds, self.seconds) for seconds in self._quartiles())
        spread = f"half of the calls took {low} to {high} ms"
        if self.noise > _MOST_NOISE:
            return f"Noise {self.noise:.0%}, TOO NOISY to trust: {spread}."
        if len(self.call_seconds) < _CALLS_TO_JUDGE:
            return f"Noise {self.noise:.0%}, but from too few calls to be sure."
        return f"Noise {self.noise:.0%}: {spread}."

    def _limits_remark(self) -> str:
        bounds = {row.bound for row in self.kernels}
        limits = [f"{name} {peak / 1e9:.0f} GFLOP/s" for name, peak in self.peaks if name in bounds]
        if MEMORY in bounds:
            limits.append(f"{MEMORY} {self.memory_bytes_per_second / 1e9:.0f} GB/s")
        if not limits:
            return ""
        least = sum(min(row.share_of_bound, 1.0) * row.seconds for row in self.kernels)
        remark = (
            f"It reaches {least / self.seconds:.0%} of the measured peaks: {', '.join(limits)}."
        )
        shown = (_bound_of(x.members) for x in (*self._kinds(), *self._slowest()))
        if any(bound != MEMORY and share > 1.05 for bound, share in shown):
            remark += (
                " Above 100%, the machine was busy while they were measured, or attention skipped "
                "masked keys."
            )
        return remark

    def _chart(
        self,
        columns: Sequence[Column],
        groups: Sequence[Group[KernelTime]],
        cells: Callable[[Group[KernelTime]], Sequence[str]],
        has_peaks: bool = True,
    ) -> Table:
        total = self.seconds
        rows = [
            (
                *cells(x),
                *_times(sum(map(_seconds, x.members)), total),
                _reached(x.members) * has_peaks,
            )
            for x in groups
        ]
        bars = [sum(map(_seconds, x.members)) / (total or 1.0) for x in groups]
        return Table((*columns, *_TIME_COLUMNS, _PEAK_COLUMN), rows, bars)

    def _summary(self) -> list[Block]:
        return [
            "\n".join([self._headline(), *self._remarks()]),
            self._chart(
                (Column("kind"), Column("kernels", is_number=True)),
                self._kinds(),
                lambda x: (x.label, str(len(x.members))),
            ),
            self._chart([Column("module")], self._modules(), lambda x: [x.label], has_peaks=False),
            self._chart(
                (Column("slowest kernels"), Column("", stacks=True)),
                self._slowest(),
                lambda x: (_described(x.members[0]), f"in {x.label}"),
            ),
            "table() lists every kernel." * bool(self.kernels),
        ]

    def _details(self) -> list[Block]:
        total = self.seconds
        rows = [
            (
                str(number),
                row.kernel.kind,
                row.result or row.kernel.result,
                ", ".join(row.kernel.layers or row.kernel.operators),
                str(row.runs) * (row.runs != 1),
                *_times(row.seconds, total, finer=True),
                _reached([row]),
            )
            for number, row in enumerate(self.kernels)
        ]
        columns = (
            Column("#", is_number=True),
            Column("kernel"),
            Column("result", stacks=True),
            Column("layers", stacks=True),
            Column("runs", is_number=True),
            *_TIME_COLUMNS,
            _PEAK_COLUMN,
        )
        return [Table(columns, rows)]


def _row_of(
    kernel: Kernel, seconds: float, work: _core.KernelWork | None, limits: Limits
) -> KernelTime:
    if work is None:
        return KernelTime(kernel, seconds, 0)
    flops, bytes_moved = 2 * work.runs * work.multiply_adds, work.runs * work.bytes
    bound, share = limits.bound(work, seconds)
    return KernelTime(kernel, seconds, flops, work.result, work.runs, bytes_moved, bound, share)


def profile_calls(call: Callable[[], list[Timing]], target: str, threads: int) -> Profile:
    timings = call()  # to warm the caches
    calls: list[list[float]] = []
    start = time.perf_counter()
    while any(len(calls) < n and time.perf_counter() - start < limit for n, limit in _BUDGETS):
        before, timings = timings, call()
        if [len(t.seconds) for t in before] != [len(t.seconds) for t in timings]:
            calls.clear()  # the state has grown into another variant
        calls.append([seconds for timing in timings for seconds in timing.seconds])
    kernels = [kernel for timing in timings for kernel in kernels_of(timing.work)]
    medians = map(median, zip(*calls, strict=True))
    works = [work for t in timings for work in (t.details.kernels if t.details else [None])]
    limits = measure_limits(filter(None, works), target, threads)
    return Profile(
        kernels=tuple(_row_of(*x, limits) for x in zip(kernels, medians, works, strict=True)),
        calls=len(calls),
        threads=_core.thread_count(threads),
        peak_flops_per_second=limits.peaks["float32"],
        peaks=tuple(limits.peaks.items()),
        memory_bytes_per_second=limits.bytes_per_second,
        call_seconds=tuple(map(sum, calls)),
        sizes=tuple(dict.fromkeys(x for t in timings if t.details for x in t.details.sizes)),
    )


def combined(parts: Sequence[tuple[str, Profile]]) -> Profile:
    """Of a call that ran these submodules in turn, by their paths. The root's is "". Each limit is
    the best that was measured."""
    profiles = [profile for _, profile in parts]
    peaks = dict(sorted(peak for x in profiles for peak in x.peaks))
    bandwidth = max((x.memory_bytes_per_second for x in profiles), default=0.0)

    def moved(path: str, part: Profile, row: KernelTime) -> KernelTime:
        own = dict(part.peaks, memory=part.memory_bytes_per_second).get(row.bound)
        share = row.share_of_bound * own / peaks.get(row.bound, bandwidth) if own else 0.0
        return replace(row, kernel=kernel_inside(path, row.kernel), share_of_bound=share)

    return Profile(
        kernels=tuple(moved(path, part, row) for path, part in parts for row in part.kernels),
        calls=min((x.calls for x in profiles), default=0),
        threads=max((x.threads for x in profiles), default=0),
        peak_flops_per_second=max((x.peak_flops_per_second for x in profiles), default=0.0),
        peaks=tuple(peaks.items()),
        memory_bytes_per_second=bandwidth,
        call_seconds=tuple(map(sum, zip(*(x.call_seconds for x in profiles), strict=False))),
        sizes=tuple(dict.fromkeys(size for x in profiles for size in x.sizes)),
    )
