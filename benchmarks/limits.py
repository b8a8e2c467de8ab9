"""Measures what is not a plain call of a fixed model: python -m benchmarks.limits"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import torch
from torch.export import Dim

import afterglow
from benchmarks import models
from benchmarks.attention import attending
from benchmarks.decoding import generating, small_weights
from benchmarks.programs import cache_writes, recurrent
from benchmarks.remote import resident_bytes
from benchmarks.shipping import bundling, deferring
from benchmarks.starting import starting
from benchmarks.worker import ratio_of_times, seconds_of


def _cold_and_cached(model: torch.nn.Module, inputs: models.Inputs) -> tuple[float, float]:
    program = torch.export.export(model, inputs)
    pairs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["AFTERGLOW_CACHE"] = folder
            pairs.append(
                [seconds_of(partial(afterglow.compile, program, inputs)) for _ in range(2)]
            )
    os.environ["AFTERGLOW_CACHE"] = "off"
    cold, cached = map(median, zip(*pairs, strict=True))
    return cold, cached


def compiling() -> Iterator[str]:
    for name in ("resnet50", "bert-base"):
        work = models.load(name)
        cold, cached = _cold_and_cached(work.model, work.inputs)
        yield f"{name}: {cold:.2f} s cold and {cached:.2f} s from the cache, after capture"
    for count in (12, 120):
        layers = [
            torch.nn.TransformerEncoderLayer(192, 4, 384, batch_first=True) for _ in range(count)
        ]
        cold, _ = _cold_and_cached(torch.nn.Sequential(*layers).eval(), (torch.randn(1, 32, 192),))
        yield f"{count} transformer layers: {cold:.2f} s cold"


def arena() -> Iterator[str]:
    for name in models.NAMES:
        work = models.load(name)
        fast = afterglow.compile(work.model, work.inputs, fallback=False)
        yield f"{name}: the arena has {fast.explain().arena_bytes / 1e6:.1f} MB"


def _text(batch: int, length: int) -> models.Inputs:
    return torch.randint(1000, 30000, (batch, length)), torch.ones(batch, length, dtype=torch.long)


def many_shapes() -> Iterator[str]:
    import transformers

    config = transformers.BertConfig(hidden_size=48, num_hidden_layers=1, intermediate_size=96)
    names, axes = (
        ("input_ids", "attention_mask"),
        {0: Dim("batch", max=8), 1: Dim("length", max=512)},
    )
    example = dict(zip(names, _text(2, 9), strict=True))
    model = transformers.BertModel(config).eval()
    fast = afterglow.compile(model, (), example, dynamic_shapes=dict.fromkeys(names, axes))
    sizes = []
    for step in range(2001):  # from the largest down, so that the arena has its full size at once
        fast(**dict(zip(names, _text(8 - step % 8, 512 - step // 8), strict=True)))
        sizes.append(resident_bytes() // 10**6)
    yield f"after 100, 1,000 and 2,000 shapes: {sizes[100]}, {sizes[1000]}, {sizes[-1]} MB"


def scaling() -> Iterator[str]:
    for name in ("resnet50", "bert-base"):
        work = models.load(name)
        fast = partial(afterglow.compile(work.model, work.inputs, fallback=False), *work.inputs)

        def on(threads: int, call: Callable[[], Any] = fast) -> None:
            torch.set_num_threads(threads)
            call()

        ratio = ratio_of_times(partial(on, 1), partial(on, 2))
        yield f"{name}: 2 threads are {ratio:.2f} times as fast as 1"
        crowd = 4 * len(os.sched_getaffinity(0))
        ratio = ratio_of_times(partial(on, crowd), partial(on, crowd // 4), rounds=5)
        yield f"{name}: 4 threads for each core take {ratio:.2f} of the time of 1 for each"


def tuning() -> Iterator[str]:
    os.environ["AFTERGLOW_CACHE"] = "off"
    for name in ("resnet50", "mobilenetv2", "bert-base"):
        work = models.load(name)
        program = torch.export.export(work.model, work.inputs)
        usual = afterglow.compile(program, work.inputs)
        start = time.perf_counter()
        tuned = afterglow.compile(program, work.inputs, tune=True)
        seconds = time.perf_counter() - start
        ratio = ratio_of_times(partial(usual, *work.inputs), partial(tuned, *work.inputs))
        yield f"{name}: tuning takes {seconds:.1f} s, and makes it {ratio:.2f} times as fast"


_PARTS = {
    f.__name__: f
    for f in (
        compiling,
        arena,
        many_shapes,
        scaling,
        tuning,
        attending,
        generating,
        small_weights,
        recurrent,
        cache_writes,
        bundling,
        starting,
        deferring,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(_PARTS), default=list(_PARTS))
    parts = parser.parse_args().parts
    warnings.simplefilter("ignore")
    with torch.no_grad():
        for part in parts:
            for line in _PARTS[part]():
                print(line, flush=True)


if __name__ == "__main__":
    main()
