"""Simulates a call on more cores than there are: python -m benchmarks.threads

The model is compiled for that many threads, and one core times each task. The simulation then deals
the tasks out as the scheduler does. It knows nothing of shared caches or of memory's bandwidth.
"""

from __future__ import annotations

import argparse
import heapq
import io
from collections.abc import Sequence

import torch
from tabulate import tabulate

import afterglow
from benchmarks import models

#: As in src/runtime/scheduler.c.
_PIECES_PER_SHARE = 16
#: Assumed: from a kernel's last task to the next one's first, and for taking some tasks.
_SECONDS_BETWEEN_KERNELS = 2e-6
_SECONDS_TO_TAKE = 1e-7


def kernel_seconds(tasks: Sequence[float], threads: int) -> float:
    """Each thread works through its own contiguous share, and then through those of the next."""
    if len(tasks) == 1 or threads == 1:
        return sum(tasks)
    starts = [-(-len(tasks) * owner // threads) for owner in range(threads + 1)]
    shares = [tasks[starts[owner] : starts[owner + 1]] for owner in range(threads)]
    piece = max(len(tasks) // threads // _PIECES_PER_SHARE, 1)
    free = [(0.0, thread) for thread in range(threads)]
    while any(shares):
        now, thread = heapq.heappop(free)
        owner = next(o % threads for o in range(thread, thread + threads) if shares[o % threads])
        taken, shares[owner] = shares[owner][:piece], shares[owner][piece:]
        heapq.heappush(free, (now + _SECONDS_TO_TAKE + sum(taken), thread))
    return max(free)[0] + _SECONDS_BETWEEN_KERNELS


def time_tasks(name: str, counts: Sequence[int], rounds: int) -> list[list[list[float]]]:
    """For each number of threads and each kernel, the least time of each task."""
    work = models.load(name)
    afterglow.compile(work.model, work.inputs, fallback=False).save(file := io.BytesIO())
    loaded = [afterglow.load(file.getvalue(), threads=count) for count in counts]
    arrays = [x.numpy() for x in work.inputs]
    callers = [model._function.code._for_arrays._caller for model in loaded]
    samples = [[caller.time_tasks(*arrays) for caller in callers] for _ in range(rounds)]
    return [
        [list(map(min, zip(*kernel, strict=True))) for kernel in zip(*calls, strict=True)]
        for calls in zip(*samples, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = (*models.NAMES, *models.OTHERS)
    parser.add_argument("--models", nargs="+", choices=known, default=["resnet50", "bert-base"])
    parser.add_argument("--threads", nargs="+", type=int, default=[4, 16, 64])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    rows = []
    for name in options.models:
        counts = [1, *options.threads]
        alone, *shared = (
            sum(kernel_seconds(tasks, threads) for tasks in kernels)
            for threads, kernels in zip(
                counts, time_tasks(name, counts, options.rounds), strict=True
            )
        )
        cells = (f"{alone / n / time:.0%}" for n, time in zip(options.threads, shared, strict=True))
        rows.append([name, f"{alone * 1e3:.1f}", *cells])
    print("Simulated efficiency: the time on 1 thread, over the threads times theirs\n")
    headers = ["model", "1 thread, ms", *(f"{n} threads" for n in options.threads)]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
