"""Times lower precisions and measures their errors: python -m benchmarks.precision"""

from __future__ import annotations

import argparse
import contextlib
import sys
from dataclasses import replace
from statistics import geometric_mean, median

import torch
from tabulate import tabulate

from benchmarks import models
from benchmarks.remote import median_ratio
from benchmarks.worker import Job, start_workers, take_turns

_OURS, _FLOAT = "afterglow", "float32"


def measure(name: str, options: argparse.Namespace) -> tuple[list[str], float | None]:
    """A row of the table, and our time over the fastest peer's."""
    job = Job(name, 1, options.threads, options.precision)
    jobs = {_FLOAT: (_OURS, replace(job, precision=_FLOAT))}
    jobs |= {engine: (engine, job) for engine in (_OURS, *options.peers)}
    with contextlib.ExitStack() as stack:
        print(f"{name}: preparing", file=sys.stderr)
        workers, failures = start_workers(jobs, stack)
        for column, error in failures.items():
            if column not in options.peers:
                raise error
            print(f"{name}: {column}: {str(error).splitlines()[-1]}", file=sys.stderr)
        seconds = take_turns(workers, options.rounds)

    def cell(column: str) -> str:
        if column not in workers:
            return "none"
        exact = workers[_FLOAT].output
        error = (workers[column].output - exact).norm() / exact.norm()
        return f"{median(seconds[column]) * 1e3:.4g}" + f" ({error:.2g})" * (column != _FLOAT)

    peers = [seconds[peer] for peer in options.peers if peer in seconds]
    ratio = median_ratio(seconds[_OURS], min(peers, key=median)) if peers else None
    weights = "pretrained" if models.load(name, pretrained=True).pretrained else "seeded"
    gain = median_ratio(seconds[_FLOAT], seconds[_OURS])
    return [name, weights, *map(cell, jobs), f"{ratio:.2f}" if ratio else "", f"{gain:.2f}"], ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers = ["openvino", "onnxruntime"]
    parser.add_argument("--precision", choices=["int8", "bfloat16", "float16"], default="int8")
    parser.add_argument("--models", nargs="+", choices=models.NAMES, default=list(models.NAMES))
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    rows, ratios = zip(*(measure(name, options) for name in options.models), strict=True)
    print(f"\n{options.precision}: milliseconds a call, and the relative error against float32\n")
    headers = ["model", "weights", _FLOAT, _OURS, *options.peers, "ours / best peer", "speed-up"]
    print(tabulate(rows, headers, "github", disable_numparse=True))
    if any(ratios):
        print(f"\nGeometric mean of ours / best peer: {geometric_mean(filter(None, ratios)):.2f}")


if __name__ == "__main__":
    main()
