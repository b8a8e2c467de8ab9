"""Times ONNX files beside ONNX Runtime and OpenVINO: python -m benchmarks.onnx_speed"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy
import torch
from tabulate import tabulate

import afterglow
from benchmarks import models
from benchmarks.engines import import_openvino, onnxruntime_session, openvino_session
from benchmarks.onnx_models import MODELS, Feed
from benchmarks.remote import EngineError, Remote, median_ratio, rotations
from benchmarks.worker import Job, Worker, time_calls

_PEERS = ("onnxruntime", "openvino")
_EXPORTERS = {"TorchScript": False, "torch.export": True}
_SECONDS_PER_TURN = 0.25
#: In a process that has imported nothing else.
_START = """
import sys, time, numpy, afterglow
feed = dict(numpy.load(sys.argv[2]))
start = time.perf_counter()
afterglow.compile(sys.argv[1], threads=int(sys.argv[3]))(**feed)
print(time.perf_counter() - start)
"""


def _session(engine: str, path: Path, threads: int) -> Callable[[Feed], Any]:
    if engine == "openvino":
        return openvino_session(import_openvino().Core().read_model(path), "float32", threads)
    session = (
        onnxruntime_session(path, threads) if engine == "onnxruntime" else _ours(path, threads)
    )
    return lambda feed: session.run(None, feed)[0]


def _ours(path: Path, threads: int) -> afterglow.onnx.InferenceSession:
    return afterglow.onnx.InferenceSession(path, afterglow.onnx.SessionOptions(threads))


class _Timed:
    def __init__(self, engine: str, path: Path, threads: int, _folder: Path) -> None:
        self._run = _session(engine, path, threads)
        self._feed: Feed = {}

    def output(self, feed: Feed) -> Any:
        self._feed = feed
        return numpy.array(self._run(feed))

    def time(self, seconds: float) -> list[float]:
        return time_calls(lambda: self._run(self._feed), seconds)


def _start_engines(path: Path, threads: int, stack: contextlib.ExitStack) -> dict[str, Remote]:
    """A peer that cannot read the file is left out."""
    engines = {}
    for name in ("afterglow", *_PEERS):
        with contextlib.suppress(*[EngineError] * (name == "openvino")):
            engines[name] = stack.enter_context(
                contextlib.closing(Remote(_Timed, name, path, threads))
            )
    return engines


def _turns(engines: Mapping[str, Remote], rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    for name in itertools.chain(*itertools.islice(rotations(engines), rounds)):
        seconds[name].append(median(engines[name].call("time", _SECONDS_PER_TURN)))
    return seconds


def _lead(seconds: Mapping[str, list[float]]) -> float:
    fastest = min((seconds[name] for name in _PEERS if name in seconds), key=median)
    return 1 / median_ratio(seconds["afterglow"], fastest)


def _start_seconds(path: Path, feed: Feed, threads: int) -> list[float]:
    """With an empty code cache, and then with a warm one."""
    with tempfile.TemporaryDirectory() as folder:
        numpy.savez(inputs := Path(folder, "feed.npz"), **feed)
        command = [sys.executable, "-c", _START, str(path), str(inputs), str(threads)]
        environment = os.environ | {"AFTERGLOW_CACHE": str(Path(folder, "code"))}
        cold, *warm = (float(subprocess.check_output(command, env=environment)) for _ in range(4))
    return [cold, median(warm)]


def _row(engines: Mapping[str, Remote], feed: Feed, rounds: int) -> dict[str, Any]:
    outputs = {name: x.call("output", feed) for name, x in engines.items() if name != "PyTorch"}
    ours, theirs = (torch.from_numpy(outputs[name]) for name in ("afterglow", "onnxruntime"))
    seconds = _turns(engines, rounds)
    row = {f"{name} ms": median(times) * 1e3 for name, times in seconds.items()}
    if "PyTorch" in seconds:
        row["over PyTorch's route"] = median_ratio(seconds["afterglow"], seconds["PyTorch"])
    return row | {"lead": _lead(seconds), "error": models.relative_error(ours, theirs)}


def _starts(path: Path, feed: Feed, threads: int) -> dict[str, float]:
    cold, warm = _start_seconds(path, feed, threads)
    return {"MB": path.stat().st_size / 1e6, "cold s": cold, "warm s": warm}


def published(names: Sequence[str], threads: int, rounds: int) -> None:
    rows = []
    for name in names:
        model = MODELS[name]
        with contextlib.ExitStack() as stack:
            engines = _start_engines(model.path(), threads, stack)
            own = [
                {"model": name, "sizes": " x ".join(map(str, sizes))}
                | _row(engines, model.feed(sizes), rounds)
                for sizes in model.sizes
            ]
        own[0] |= _starts(model.path(), model.feed(model.sizes[0]), threads)
        rows += own
    _show(rows)


def _export(work: models.Workload, path: Path, dynamo: bool) -> Feed:
    feed = {f"input{i}": x.numpy() for i, x in enumerate(work.inputs)}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            work.model,
            work.inputs,
            path,
            input_names=list(feed),
            dynamo=dynamo,
            external_data=False,
            verbose=False,
        )
    return feed


def exported(names: Sequence[str], threads: int, rounds: int) -> None:
    rows = []
    for name, (exporter, dynamo) in itertools.product(names, _EXPORTERS.items()):
        with contextlib.ExitStack() as stack:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            feed = _export(models.load(name), path, dynamo)
            engines = _start_engines(path, threads, stack)
            direct = Worker("afterglow", Job(name, 1, threads))
            engines["PyTorch"] = stack.enter_context(contextlib.closing(direct))
            row = _row(engines, feed, rounds) | _starts(path, feed, threads)
            rows.append({"model": name, "exporter": exporter} | row)
    _show(rows)


def _show(rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        leads = [row["lead"] for row in rows]
        print(tabulate(rows, "keys", "github", floatfmt=".3g"))
        print(f"\nLead: {geometric_mean(leads):.2f} on average, and at least {min(leads):.2f}.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*MODELS, *models.NAMES]
    parser.add_argument("--models", nargs="+", choices=known, default=known, metavar="NAME")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    published([x for x in options.models if x in MODELS], options.threads, options.rounds)
    exported([x for x in options.models if x not in MODELS], options.threads, options.rounds)


if __name__ == "__main__":
    main()
