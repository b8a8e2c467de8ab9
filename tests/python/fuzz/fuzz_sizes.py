"""Checks random programs with varying sizes against eager PyTorch. A seed fixes a program.

Where eager raises, so must every route. Otherwise afterglow.compile and the loaded model give
eager's answer or InputError, and agree on which; torch.compile gives it wherever aot_eager does.
The exit code is 1 if a program fails, or if too few compile wholly and save.
"""

import argparse
import contextlib
import gc
import io
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

# Programs share most expressions, and sympy by default forgets all but 1,000. It reads this once.
os.environ.setdefault("SYMPY_CACHE_SIZE", "none")

import fuzz_programs
import fuzz_recipes
import fuzz_routes
import torch
from tabulate import tabulate

#: Of the programs that export captures, at least this share must compile wholly and save.
TARGET = 0.98
#: By a call's least size. A refusal is right where a program branches on a size, or where export
#: fixes one, as it does for Dim.AUTO with an example of 1. These are a little above that.
_MOST_REFUSED = {"0": 0.2, "1": 0.2, "2": 0.2, "larger": 0.15}
#: Dynamo keeps something of each program, so a process takes only this many.
_SEEDS_PER_PROCESS = 400
_HANG_SECONDS = 300


def _prepare(options):
    """Pays for lazy imports and caches once, in the process that the workers are forked from."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.fx.config.do_not_emit_stack_traces = True
    torch._dynamo.config.run_gc_after_compile = False
    import torchao.quantization.quant_primitives  # noqa: F401

    draft = fuzz_programs.Draft(0)
    draft.add_step(fuzz_recipes.Recipe("round", "$x.tanh()"))
    fuzz_routes.check(draft.finish(), options.routes, 1)
    gc.freeze()
    gc.set_threshold(100_000)


def _work(seeds, options, pipe):
    for seed in seeds:
        signal.alarm(_HANG_SECONDS)
        start = time.process_time()
        program = fuzz_programs.draw(seed)
        drawing = time.process_time() - start
        pipe.send(program)
        with contextlib.redirect_stderr(io.StringIO()):  # export prints graphs when it fails
            findings = fuzz_routes.check(program, options.routes, options.graphs, pipe.send)
        findings.seconds["drawing"] = drawing
        pipe.send(findings)


@dataclass
class _Worker:
    process: multiprocessing.Process
    #: Those that it has not finished. The rest is about the first of them.
    seeds: deque
    program: fuzz_programs.Program | None = None
    phase: str = "eager"

    def post_mortem(self):
        code, findings = self.process.exitcode, fuzz_routes.Findings(self.seeds.popleft())
        end = signal.Signals(-code).name if code < 0 else f"the exit code {code}"
        if self.phase != "eager":
            findings.fail(
                self.program, self.phase, f"the process ends with {end}", self.program.calls
            )
        elif code < 0:
            findings.obstacle = f"not tried: eager PyTorch ends with {end}"
        else:
            findings.failures.append(("fuzzer: it raises, as the traceback shows", ""))
        return findings


def run(seeds, options):
    """Yields the findings of each seed. A worker that dies costs only the seed that it was on."""
    context = multiprocessing.get_context("fork")
    step = min(_SEEDS_PER_PROCESS, -(-len(seeds) // options.jobs)) or 1
    batches = deque(deque(seeds[i : i + step]) for i in range(0, len(seeds), step))
    workers = {}
    while batches or workers:
        while batches and len(workers) < options.jobs:
            batch, (reader, writer) = batches.popleft(), context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(batch, options, writer), daemon=True)
            process.start()
            writer.close()
            workers[reader] = _Worker(process, batch)
        for reader in multiprocessing.connection.wait(list(workers)):
            worker = workers[reader]
            try:
                message = reader.recv()
            except EOFError:
                workers.pop(reader).process.join()
                if worker.seeds:
                    yield worker.post_mortem()
                if worker.seeds:
                    batches.appendleft(worker.seeds)
                continue
            if isinstance(message, str):
                worker.phase = message
            elif isinstance(message, fuzz_programs.Program):
                worker.program = message
            else:
                worker.seeds.popleft()
                worker.phase = "eager"
                yield message


class Summary:
    def __init__(self):
        self.counts, self.seconds, self.obstacles = Counter(), Counter(), defaultdict(list)
        self.programs, self.failed = 0, []

    def add(self, findings):
        self.programs += 1
        self.counts.update(findings.counts)
        self.seconds.update(findings.seconds)
        self.failed += [findings.seed] * bool(findings.failures)
        if findings.obstacle:
            self.obstacles[findings.obstacle].append(findings.seed)

    @property
    def complaints(self):
        counts, found = self.counts, []
        if self.failed:
            found.append(f"{len(self.failed)} programs fail: {sorted(self.failed)}")
        if counts["saved"] < TARGET * counts["captured"]:
            found.append(f"fewer than {TARGET:.0%} compile with no fallback and save")
        if counts["captured"] < counts["exported"] / 2:
            found.append("most programs are not captured")
        for kind, share in _MOST_REFUSED.items():
            refused = counts[kind, "refused"]
            if refused > max(share * (refused + counts[kind, "taken"]), 50):
                found.append(
                    f"over {share:.0%} of the calls are refused whose least size is {kind}"
                )
        return found

    def __str__(self):
        counts, columns = self.counts, ("taken", "refused", "eager raises", "torch.compile")
        kinds = sorted({key[0] for key in counts if isinstance(key, tuple)})
        calls = [(kind, *(counts[kind, column] for column in columns)) for kind in kinds]
        obstacles = sorted(self.obstacles.items(), key=lambda item: -len(item[1]))
        times = (f"{what} {s / self.programs * 1e3:.0f}" for what, s in self.seconds.items())
        parts = [
            tabulate(calls, ("calls by size", *columns)),
            tabulate(
                [(len(s), s[0], why) for why, s in obstacles], ("programs", "seed", "obstacle")
            ),
            f"{self.programs} programs. Export captured {counts['captured']}, of which "
            f"{counts['saved']} ({counts['saved'] / max(counts['captured'], 1):.1%}) compiled with "
            f"no fallback and saved.",
            f"aot_eager was wrong too in {counts['aot_eager is wrong too']} calls.",
            f"CPU milliseconds for each program: {', '.join(times)}.",
            "\n".join(f"FAILED: {complaint}" for complaint in self.complaints) or "Clean.",
        ]
        return "\n\n".join(parts)


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("first", type=int, help="seed")
    add("stop", type=int, nargs="?", help="the seed after the last; by default only the first runs")
    add("--jobs", type=int, default=1, help="how many processes share the seeds")
    add("--routes", nargs="+", choices=fuzz_routes.ROUTES, default=fuzz_routes.ROUTES)
    add("--graphs", type=int, default=2, help="how often torch.compile may trace each program")
    add(
        "--scripts",
        type=Path,
        metavar="FOLDER",
        help="write failing programs there, not print them",
    )
    return parser.parse_args(arguments)


def main():
    options, summary = parse(), Summary()
    seeds = range(options.first, options.first + 1 if options.stop is None else options.stop)
    with tempfile.TemporaryDirectory() as cache:
        if os.environ.get("AFTERGLOW_CACHE", "off") == "off":
            os.environ["AFTERGLOW_CACHE"] = cache
        _prepare(options)
        for findings in run(seeds, options):
            summary.add(findings)
            for problem, script in findings.failures:
                print(f"# Seed {findings.seed}, {problem}", flush=True)
                if options.scripts:
                    options.scripts.mkdir(parents=True, exist_ok=True)
                    route = problem.partition(":")[0]
                    (options.scripts / f"seed_{findings.seed}_{route}.py").write_text(script)
                else:
                    print(script, flush=True)
    gc.unfreeze()  # or extension modules report leaks
    print(summary)
    return bool(summary.complaints)


if __name__ == "__main__":
    sys.exit(main())
