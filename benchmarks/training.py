"""Times a training step through torch.compile: python -m benchmarks.training"""

from __future__ import annotations

import argparse
import copy
from collections.abc import Callable
from statistics import median

import torch
from tabulate import tabulate

from benchmarks.remote import median_ratio
from benchmarks.worker import time_in_turns

_MODELS = ("resnet18", "deit_tiny_patch16_224")
_BACKENDS = ("afterglow", "inductor", "eager")


def make_step(model: torch.nn.Module, backend: str, batch: int) -> Callable[[], None]:
    """Forward, backward and SGD with momentum. Only the model is compiled."""
    model = copy.deepcopy(model).train()
    run = model if backend == "eager" else torch.compile(model, backend=backend, dynamic=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(run(images), labels))
        optimizer.step()

    step()
    return step


def main() -> None:
    import timm

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=_MODELS, help="by timm's names")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    rows = []
    for name in options.models:
        torch.manual_seed(0)
        model = timm.create_model(name)
        steps = [make_step(model, backend, options.batch) for backend in _BACKENDS]
        ours, *peers = seconds = time_in_turns(*steps, count=options.rounds)
        lead = median_ratio(min(peers, key=median), ours)
        rows.append([name, *(f"{median(each) * 1e3:.0f}" for each in seconds), f"{lead:.2f}"])
    print(f"Milliseconds a step, at batch {options.batch} on {options.threads} threads\n")
    print(tabulate(rows, ["model", *_BACKENDS, "lead"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
