"""Compiles ResNet-50 and BERT-base, and checks and times them against eager PyTorch."""

from __future__ import annotations

import sys
import time
from statistics import median

import torch
from tabulate import tabulate

import afterglow
from benchmarks import models
from benchmarks.demo_models import NAMES
from benchmarks.worker import time_calls

_ROUNDS = 5
_HEADERS = (
    "model",
    "weights",
    "target",
    "error",
    "capture s",
    "compile s",
    "eager ms",
    "afterglow ms",
    "speed-up",
)


def _row(name: str) -> tuple[list[str], bool]:
    print(f"{name}: loading and compiling", file=sys.stderr)
    work = models.load(name, pretrained=True)
    if not work.pretrained:
        print(f"{name}: the pretrained weights could not be downloaded, so it has seeded weights")
    start = time.perf_counter()
    fast = afterglow.compile(work.model, work.inputs, fallback=False)
    summary = fast.explain()
    capture = time.perf_counter() - start - summary.compile_seconds
    error = models.relative_error(fast(*work.inputs), work.model(*work.inputs))

    eager_times, our_times = [], []
    for _ in range(_ROUNDS):
        eager_times += time_calls(lambda: work.model(*work.inputs), 0.2)
        our_times += time_calls(lambda: fast(*work.inputs), 0.2)
    eager, ours = median(eager_times), median(our_times)
    row = [name, "pretrained" if work.pretrained else "seeded", summary.target, f"{error:.1e}"]
    row += [f"{x:.1f}" for x in (capture, summary.compile_seconds, eager * 1e3, ours * 1e3)]
    return [*row, f"{eager / ours:.2f}x"], error <= models.TOLERANCE


def main() -> int:
    with torch.no_grad():
        rows, matches = zip(*(_row(name) for name in NAMES), strict=True)
    print(f"\n{tabulate(rows, _HEADERS, disable_numparse=True)}\n")
    print(f"Batch 1, float32, {torch.get_num_threads()} threads. Nothing ran in PyTorch.")
    print("The error is the largest difference from eager, as a share of the largest output.")
    if not all(matches):
        print(f"FAILED: an error is above {models.TOLERANCE}")
    return 0 if all(matches) else 1


if __name__ == "__main__":
    sys.exit(main())
