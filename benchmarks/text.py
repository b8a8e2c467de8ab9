"""`afterglow.optimize` beside ONNX Runtime and OpenVINO, under the text libraries' own calls."""

from __future__ import annotations

import argparse
import contextlib
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import torch
from tabulate import tabulate

from benchmarks.remote import Remote, median_ratio, rotations
from benchmarks.text_jobs import JOBS, Answers, Job, Texts, largest_error
from benchmarks.text_peers import PEERS
from benchmarks.text_runner import Runner, Turn

_OURS = "afterglow"
_PRECISIONS = ["float32", "int8"]
_TOLERANCE = 1e-4
_TEXTS_PER_TURN = 32


@dataclass(frozen=True)
class Case:
    job: str
    precision: str
    batch: int
    #: Of each engine, for `passes` passes over all of the texts.
    turns: dict[str, list[Turn]]
    passes: int
    #: Each engine's in its first pass, and eager's.
    answers: dict[str, Answers]
    exact: Answers

    def seconds(self, engine: str) -> str:
        return f"{sum(turn.seconds for turn in self.turns[engine]) / self.passes:.3g}"

    def gain(self, clock: str) -> float | None:
        """The best peer's time over ours, by that field of `Turn`."""
        times = {e: [getattr(turn, clock) for turn in turns] for e, turns in self.turns.items()}
        ours = times.pop(_OURS, None)
        return median_ratio(min(times.values(), key=sum), ours) if ours and times else None

    def accuracy(self, engine: str) -> str:
        answers, (_, agreement) = self.answers[engine], JOBS[self.job].agreement
        return f"{largest_error(answers, self.exact):.2g} ({agreement(answers, self.exact):.4f})"

    def is_wrong(self) -> bool:
        if self.precision != "float32" or _OURS not in self.answers:
            return False
        ours = self.answers[_OURS]
        return not (
            ours.keys() == self.exact.keys() and largest_error(ours, self.exact) <= _TOLERANCE
        )


def _slices(job: Job, texts: Texts, batch: int) -> list[Texts]:
    """One for each turn. Together they make the very batches that one call would."""
    if job.sorts and batch > 1:
        return [texts]
    size = batch * math.ceil(_TEXTS_PER_TURN / batch)
    return [texts[start : start + size] for start in range(0, len(texts), size)]


def _warm_up(runners: Mapping[str, Remote], texts: Texts, batch: int) -> None:
    """The longest texts grow the memory pools. OpenVINO keeps code by shape, so it sees all."""
    longest = sorted(texts, key=lambda text: len("".join(text)))[-batch:]
    for engine, runner in runners.items():
        runner.call("run", texts if engine == "openvino" else longest, batch)


class Benchmark:
    def __init__(self, options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self._options = options
        self._eager = self._start(stack)
        self._peers = {peer: self._start(stack) for peer in options.engines if peer != _OURS}
        self.cases: list[Case] = []
        self.first_calls: list[tuple[str, str, float, int]] = []
        self.failures: list[str] = []

    def measure(self, name: str) -> None:
        texts = JOBS[name].texts(self._options.texts)
        self._eager.call("load", name)
        exact = JOBS[name].answers(self._eager.call("run", texts, 1).results)
        for precision in self._options.precisions:
            print(f"{name}, {precision}: preparing", file=sys.stderr)
            for peer, runner in self._peers.items():
                runner.call("load", name)
                runner.call("use_peer", peer, precision, self._options.folder)
            with self._ours(name, precision, texts) as ours:
                for batch in self._options.batches:
                    print(f"{name}, {precision}: batch {batch}", file=sys.stderr)
                    taken = self._take_turns(ours | self._peers, JOBS[name], texts, batch)
                    self.cases.append(case := Case(name, precision, batch, *taken, exact))
                    if case.is_wrong():
                        self.failures.append(f"{name}, batch {batch}: not eager's answers")

    def _start(self, stack: contextlib.ExitStack) -> Remote:
        return stack.enter_context(contextlib.closing(Remote(Runner, self._options.threads)))

    @contextlib.contextmanager
    def _ours(self, name: str, precision: str, texts: Texts) -> Iterator[dict[str, Remote]]:
        """In a new process, so that the first call finds nothing warm."""
        if _OURS not in self._options.engines:
            yield {}
            return
        options: dict[str, object] = {} if precision == "float32" else {"precision": precision}
        if options and self._options.calibrate:
            options["calibration"] = JOBS[name].calibration()
        with contextlib.ExitStack() as stack:
            runner = self._start(stack)
            runner.call("load", name)
            seconds = runner.call("use_afterglow", options, texts[: self._options.batches[0]])
            first = runner.call("compilations")
            yield {_OURS: runner}
            later = runner.call("compilations") - first
        self.first_calls.append((name, precision, seconds, later))
        if not first:
            self.failures.append(f"{name}, {precision}: the first call compiled nothing")
        if later:
            self.failures.append(f"{name}, {precision}: later calls compiled again")

    def _take_turns(
        self, runners: Mapping[str, Remote], job: Job, texts: Texts, batch: int
    ) -> tuple[dict[str, list[Turn]], int, dict[str, Answers]]:
        _warm_up(runners, texts, batch)
        slices = _slices(job, texts, batch)
        passes = math.ceil(self._options.rounds / len(slices))
        turns: dict[str, list[Turn]] = {engine: [] for engine in runners}
        for part, order in zip(slices * passes, rotations(runners), strict=False):
            for engine in order:
                turns[engine].append(runners[engine].call("run", part, batch))
        answers = {
            engine: job.answers(result for turn in taken[: len(slices)] for result in turn.results)
            for engine, taken in turns.items()
        }
        return turns, passes, answers


def _print_table(title: str, headers: list[str], rows: list[list[object]]) -> None:
    print(f"\n{title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}")


def _report(benchmark: Benchmark, engines: list[str]) -> None:
    clocks = {"best peer / ours": "seconds", "in the model": "model_seconds"}
    speed, accuracy = [], []
    for case in benchmark.cases:
        key: list[object] = [case.job, case.precision, case.batch]
        gains = [f"{gain:.2f}" if gain else "" for gain in map(case.gain, clocks.values())]
        speed.append([*key, *map(case.seconds, engines), *gains])
        accuracy.append([*key, *map(case.accuracy, engines), JOBS[case.job].agreement[0]])
    headers = ["job", "precision", "batch", *engines]
    _print_table("Largest error against eager (and agreement)", [*headers, "agreement"], accuracy)
    if benchmark.first_calls:
        _print_table(
            "Our first call, with optimize() and without the code cache",
            ["job", "precision", "seconds", "later compilations"],
            [[*key, f"{seconds:.1f}", later] for *key, seconds, later in benchmark.first_calls],
        )
    _print_table("Seconds for all of the texts", [*headers, *clocks], speed)
    for title, clock in clocks.items():
        if found := [gain for case in benchmark.cases if (gain := case.gain(clock))]:
            print(f"\n{title}: geometric mean {geometric_mean(found):.2f}, least {min(found):.2f}")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engines = [_OURS, *PEERS]
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--batches", nargs="+", type=_positive, default=[1, 32])
    parser.add_argument("--precisions", nargs="+", choices=_PRECISIONS, default=_PRECISIONS)
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines)
    parser.add_argument("--rounds", type=_positive, default=5, help="the fewest paired turns")
    parser.add_argument("--texts", type=_positive, default=256)
    parser.add_argument("--threads", type=_positive, default=torch.get_num_threads())
    parser.add_argument("--calibrate", action="store_true", help="our int8, on other texts")
    parser.add_argument(
        "--folder", type=Path, default=Path("build/text"), help="keeps the converted models"
    )
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        benchmark = Benchmark(options, stack)
        for name in options.jobs:
            benchmark.measure(name)
    _report(benchmark, options.engines)
    if benchmark.failures:
        sys.exit("\n".join(benchmark.failures))


if __name__ == "__main__":
    main()
