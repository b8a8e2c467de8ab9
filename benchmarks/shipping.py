"""Bundles and deferred weights. These are parts of benchmarks.limits."""

from __future__ import annotations

import ctypes
import mmap
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

import afterglow
from benchmarks import models
from benchmarks.remote import median_ratio, resident_bytes
from benchmarks.worker import time_calls


class _Threads(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("run", ctypes.c_void_p), ("pool", ctypes.c_void_p))


def _open_bundle(files: list[Path], x: torch.Tensor, y: torch.Tensor) -> Callable[[], None]:
    """All that a program does before its first call."""
    library, header, path = files
    run = ctypes.CDLL(str(library)).model_run
    with path.open("rb") as file:
        weights = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | mmap.MAP_POPULATE, mmap.PROT_READ)
    threads = _Threads(torch.get_num_threads())
    shared, each = map(
        int, re.findall(r"\d+", re.findall("WORKSPACE_BYTES.*", header.read_text())[0])
    )
    buffers = (
        torch.frombuffer(weights, dtype=torch.uint8),
        torch.empty(shared + each * threads.count, dtype=torch.uint8),
    )
    words = [n for buffer in buffers for n in (buffer.data_ptr(), len(buffer))]
    arguments = [
        *map(ctypes.c_size_t, [*words, ctypes.addressof(threads), x.data_ptr(), y.data_ptr()])
    ]

    def call(keep_alive: object = (buffers, threads)) -> None:
        if error := run(*arguments):
            raise RuntimeError(f"the bundle returned {error}")

    return call


def bundling() -> Iterator[str]:
    work = models.load("resnet50")
    fast = partial(afterglow.compile(work.model, work.inputs, fallback=False), *work.inputs)
    with tempfile.TemporaryDirectory() as folder:
        files = fast.func.bundle(folder, shared=True)  # type: ignore[attr-defined]
        result = torch.empty_like(fast())
        start = time.perf_counter()
        bundle = _open_bundle(files, work.inputs[0], result)
        ready = time.perf_counter() - start
        rounds = [[median(time_calls(f, 0.2)) for f in (bundle, fast)] for _ in range(15)]
        yield (
            f"resnet50's bundle: {files[0].stat().st_size / 1e3:.0f} kB of code, ready in "
            f"{ready * 1e3:.0f} ms, {median_ratio(*zip(*rounds, strict=True)):.2f} of the time in "
            f"process, {'the same' if result.equal(fast()) else 'OTHER'} results"
        )


def _empty_transformer() -> torch.nn.Module:
    with torch.device("meta"):
        layers = [
            torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True) for _ in range(12)
        ]
    return torch.nn.Sequential(*layers).eval()


def _peak_of_deferred(path: Path) -> float:
    afterglow.compile(torch.nn.Linear(2, 2).eval(), (torch.ones(2),))  # imports all that is needed
    model, baseline = _empty_transformer(), resident_bytes()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    fast = afterglow.compile(model, (torch.randn(1, 128, 768),), weights=path, fallback=False)
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    return (peak - baseline) / fast.explain().weight_bytes


def deferring() -> Iterator[str]:
    from safetensors.torch import save_file

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "weights.safetensors"
        save_file(
            {k: torch.randn(v.shape) for k, v in _empty_transformer().state_dict().items()}, path
        )
        context: Any = multiprocessing.get_context("spawn")
        with context.Pool(1) as pool:
            ratio = pool.apply(_peak_of_deferred, (path,))
    yield f"12 deferred transformer layers: a peak of {ratio:.2f} of the packed weights"
