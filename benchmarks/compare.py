"""Times Afterglow beside its peers: python -m benchmarks.compare"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

import torch
from tabulate import tabulate
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import chart, models
from benchmarks.engines import ENGINES, PEERS
from benchmarks.peak import Peak
from benchmarks.remote import median_ratio
from benchmarks.worker import Job, Worker, start_workers, take_turns


@dataclass
class Result:
    model: str
    flops: int
    #: For each engine, the median call of each round.
    seconds: dict[str, list[float]] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    peaks: list[float] = field(default_factory=list)
    #: Of each engine's whole process, which also holds PyTorch and the model.
    resident_bytes: dict[str, int] = field(default_factory=dict)

    def _fastest_peer(self) -> list[float] | None:
        peers = [times for engine, times in self.seconds.items() if engine in PEERS]
        return min(peers, key=median, default=None)

    def ratio(self) -> float | None:
        """Afterglow's time over the fastest peer's, as the median over the rounds."""
        peer = self._fastest_peer()
        if not peer or "afterglow" not in self.seconds:
            return None
        return median_ratio(self.seconds["afterglow"], peer)

    def memory_ratio(self) -> float | None:
        """Afterglow's resident size over the smallest of a peer that compiles."""
        peers = [
            size
            for engine, size in self.resident_bytes.items()
            if engine in PEERS.keys() - {"eager"}
        ]
        return self.resident_bytes["afterglow"] / min(peers) if peers else None

    def speeds(self) -> dict[str, float]:
        """Paired by rounds, like `ratio`, so that a chart agrees with the table."""
        peer = self._fastest_peer()
        return {e: median_ratio(peer or times, times) for e, times in self.seconds.items()}

    def row(self, engines: list[str]) -> list[str]:
        times = [
            f"{median(self.seconds[e]) * 1e3:.4g}" if e in self.seconds else "failed"
            for e in engines
        ]
        if "afterglow" not in self.seconds:
            return [self.model, *times]
        peak, ratio, memory = median(self.peaks), self.ratio(), self.memory_ratio()
        share = self.flops / median(self.seconds["afterglow"]) / peak
        return [
            self.model,
            *times,
            f"{ratio:.2f}" if ratio else "",
            f"{peak / 1e9:.0f}",
            f"{share:.0%}",
            f"{self.errors['afterglow']:.0e}",
            f"{memory:.2f}" if memory else "",
        ]


def _reference(job: Job) -> tuple[torch.Tensor, int]:
    """Eager's output, and the operations that the direct method takes."""
    work = models.load(job.model, batch=job.batch)
    with torch.no_grad():
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            work.model(*work.inputs)
        return work.model(*work.inputs), counter.get_total_flops()


def measure(job: Job, engines: list[str], rounds: int, peak: Peak) -> Result:
    expected, flops = _reference(job)
    result = Result(job.model, flops)
    with contextlib.ExitStack() as stack:
        print(f"{job.model}: preparing", file=sys.stderr)
        ready, failures = start_workers({engine: (engine, job) for engine in engines}, stack)
        result.failures = {engine: str(error) for engine, error in failures.items()}
        workers: dict[str, Worker] = {}
        for engine, worker in ready.items():
            result.errors[engine] = models.relative_error(worker.output, expected)
            if result.errors[engine] <= models.TOLERANCE:
                workers[engine] = worker
            else:
                result.failures[engine] = f"its output is off by {result.errors[engine]:.1e}"

        result.seconds = take_turns(
            workers, rounds, lambda: result.peaks.append(peak.flops_per_second(job.threads))
        )
        result.resident_bytes = {name: worker.resident_bytes() for name, worker in workers.items()}
    return result


def report(results: list[Result], options: argparse.Namespace) -> None:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ["torch", *(e for e in ("onnxruntime", "openvino") if e in options.engines)]
    print(
        f"\n{cpu[1] if cpu else 'CPU'}, {options.threads} threads, batch {options.batch}, float32"
    )
    print(", ".join(f"{name} {version(name)}" for name in packages))
    print(f"Milliseconds a call, the median of {options.rounds} interleaved rounds\n")
    headers = [
        "model",
        *options.engines,
        "ours / best peer",
        "peak GFLOP/s",
        "share of peak",
        "error",
        "memory / least peer's",
    ]
    print(
        tabulate(
            [r.row(options.engines) for r in results], headers, "github", disable_numparse=True
        )
    )
    if ratios := [ratio for result in results if (ratio := result.ratio())]:
        print(f"\nGeometric mean of ours / best peer: {geometric_mean(ratios):.2f}")
    for result in results:
        for engine, why in result.failures.items():
            print(f"\n{engine} failed on {result.model}: {why}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = (*models.NAMES, *models.OTHERS, "mlp")
    parser.add_argument("--models", nargs="+", choices=known, default=list(models.NAMES))
    parser.add_argument(
        "--engines", nargs="+", choices=list(ENGINES), default=["afterglow", *PEERS]
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", type=Path, help="also write every round's figures here")
    parser.add_argument("--chart", type=Path, help="also draw the speeds into this SVG file")
    options = parser.parse_args()
    if min(options.threads, options.batch, options.rounds) < 1:
        parser.error("--threads, --batch and --rounds must be at least 1")

    with tempfile.TemporaryDirectory() as folder:
        peak = Peak(Path(folder))
    jobs = [Job(name, options.batch, options.threads) for name in options.models]
    results = [measure(job, options.engines, options.rounds, peak) for job in jobs]
    report(results, options)
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=1))
    if options.chart:
        title = f"float32, batch {options.batch}, {options.threads} threads"
        chart.draw({result.model: result.speeds() for result in results}, title, options.chart)
    return 1 if any(result.failures for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
