"""Times models for varying sizes over those for fixed ones: python -m benchmarks.varying"""

from __future__ import annotations

import argparse
from functools import partial

import torch
from tabulate import tabulate
from torch.export import Dim

import afterglow
from benchmarks import models, other_models
from benchmarks.worker import ratio_of_times

#: Their images must keep the size that they were made for.
_FIXED_IMAGES = ("vit-s16", "swin_tiny_patch4_window7_224")


def _axes(name: str) -> dict[str, dict[int, object]]:
    batch: dict[int, object] = {0: Dim("batch", min=1, max=64)}
    if name in models.TEXT_MODELS:
        return {"batch": batch, "batch and length": batch | {1: Dim("length", min=1, max=512)}}
    if name in _FIXED_IMAGES or name in other_models.MAKERS:
        return {"batch": {0: Dim.DYNAMIC}}
    return {"batch": batch, "batch and image": batch | dict.fromkeys((2, 3), Dim.DYNAMIC)}


def _rows(name: str, options: argparse.Namespace) -> list[list[str]]:
    example = models.load(name, batch=options.example)
    varying = {
        label: afterglow.compile(
            example.model,
            example.inputs,
            dynamic_shapes=[axes] * len(example.inputs),
            fallback=False,
        )
        for label, axes in _axes(name).items()
    }
    rows = {label: [name, label] for label in varying}
    for batch in options.batches:
        inputs = models.load(name, batch=batch).inputs
        fixed = partial(afterglow.compile(example.model, inputs, fallback=False), *inputs)
        for label, fast in varying.items():
            ratio = ratio_of_times(partial(fast, *inputs), fixed, options.rounds)
            rows[label].append(f"{ratio:.2f}")
    return list(rows.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = (*models.NAMES, *models.OTHERS)
    parser.add_argument("--models", nargs="+", choices=known, default=list(models.NAMES))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8, 32])
    parser.add_argument("--example", type=int, default=2, help="the batch that is compiled")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    rows = [row for name in options.models for row in _rows(name, options)]
    headers = ["model", "what varies", *(f"batch {batch}" for batch in options.batches)]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
