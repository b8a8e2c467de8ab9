"""Lists the operators that are slowest beside eager PyTorch: python -m benchmarks.operators"""

from __future__ import annotations

import argparse
import contextlib
import fnmatch
import itertools
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch
from tabulate import tabulate
from torch.utils import _pytree as pytree

import afterglow
from benchmarks import operator_cases
from benchmarks.models import Inputs
from benchmarks.worker import seconds_of

#: Each is an operand's position and one of its axes.
_Axes = set[tuple[int, int]]

#: An OpInfo sample grows until an operand or a result has so many elements, or eager takes so long.
_ELEMENTS = 1 << 20
_LONG_SECONDS = 0.03
#: A quicker call says more about Python than about its operator.
_SHORTEST_SECONDS = 1e-4
_LIMIT = 1.5


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Any]
    inputs: Inputs
    remark: str = ""


def _refilled(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Random values from the same range, so that indices and domains stay valid."""
    if list(tensor.shape) == list(shape) or tensor.numel() == 0 or tensor.is_complex():
        return tensor.contiguous()
    if tensor.is_floating_point():
        low, high = torch.nan_to_num(tensor, 0, 9, -9).aminmax()
        return torch.empty(shape, dtype=tensor.dtype).uniform_(float(low), float(high))
    return tensor.flatten()[torch.randint(tensor.numel(), tuple(shape))]


def _grown(function: Callable[..., Any], tensors: Inputs, grows: _Axes) -> Inputs:
    """A step at a time, since some results and times grow with the square of the operands."""
    factor, inputs = 1.0, tensors
    while True:
        least = min(2 * max(x.numel() for x in inputs), _ELEMENTS)
        shapes = [list(x.shape) for x in inputs]
        while max(map(math.prod, shapes)) < least:
            factor *= 1.02
            shapes = [
                [round(n * factor) if (i, axis) in grows else n for axis, n in enumerate(x.shape)]
                for i, x in enumerate(tensors)
            ]
        inputs, start = tuple(map(_refilled, tensors, shapes)), time.perf_counter()
        results = filter(torch.is_tensor, function(*inputs))
        is_slow = time.perf_counter() - start > _LONG_SECONDS
        if is_slow or max(x.numel() for x in (*inputs, *results)) >= _ELEMENTS:
            return inputs


def _ways_to_grow(tensors: Inputs) -> Iterator[_Axes]:
    """Equal sizes grow together: all of them, or one. Last, the first axis of the first operand."""
    axes = {(i, axis): n for i, x in enumerate(tensors) for axis, n in enumerate(x.shape) if n > 1}
    if axes:
        yield set(axes)
    for size in sorted(set(axes.values()), reverse=True):
        yield {axis for axis, n in axes.items() if n == size}
    if tensors[0].ndim:
        yield {(0, 0)}


def _as_function(info: Any, sample: Any) -> tuple[Callable[..., Any], Inputs]:
    leaves, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

    def call(*given: torch.Tensor) -> list[Any]:
        rest = iter(given)
        first, args, kwargs = spec.unflatten(
            [next(rest) if torch.is_tensor(x) else x for x in leaves]
        )
        return pytree.tree_leaves(info(first, *args, **kwargs))

    return call, tuple(filter(torch.is_tensor, leaves))


def _large_samples(info: Any) -> Iterator[Case]:
    """From samples that are spread over the entry's list."""
    samples = list(info.sample_inputs("cpu", torch.float32))
    for number in sorted(range(len(samples)), key=lambda i: i * 0.618 % 1)[:40]:
        function, tensors = _as_function(info, samples[number])
        if not tensors or any(t.layout != torch.strided or t.numel() == 0 for t in tensors):
            continue
        leaves = pytree.tree_leaves((samples[number].args, samples[number].kwargs))
        remark = " ".join(str(x) for x in leaves if not torch.is_tensor(x))
        for axes in _ways_to_grow(tensors):
            with contextlib.suppress(Exception):  # eager refuses these sizes
                yield Case(info.formatted_name, function, _grown(function, tensors, axes), remark)
                break


def _cases(patterns: Sequence[str], samples: int) -> Iterator[Case]:
    from torch.testing._internal.common_methods_invocations import op_db

    def is_wanted(name: str) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)

    for name, (function, *makers) in operator_cases.CASES.items():
        if is_wanted(name):
            yield Case(name, function, tuple(make() for make in makers))
    native = operator_cases.native_entries()
    for info in op_db:
        if info.formatted_name in native and is_wanted(info.formatted_name):
            torch.manual_seed(0)
            yield from itertools.islice(_large_samples(info), samples)


def _quickest(calls: Sequence[Callable[[], Any]]) -> list[float]:
    """In turns. The least time is the one that a busy machine changes least."""
    rounds = [list(map(seconds_of, calls)) for _ in range(3)]
    while len(rounds) < 15 and sum(map(sum, rounds)) < 0.1:
        rounds.append(list(map(seconds_of, calls)))
    return list(map(min, zip(*rounds, strict=True)))


def _measure(case: Case) -> tuple[float, list[str]]:
    """Our time over eager's, and a row of the table."""
    fast = afterglow.compile(case.function, case.inputs, fallback=False)
    ours, eager = _quickest([partial(f, *case.inputs) for f in (fast, case.function)])
    ratio = max(ours, _SHORTEST_SECONDS) / max(eager, _SHORTEST_SECONDS)
    shapes = " ".join("x".join(map(str, x.shape)) or "()" for x in case.inputs[:4])
    figures = [f"{ours * 1e3:.2f}", f"{eager * 1e3:.2f}", f"{ratio:.2f}"]
    return ratio, [case.name, shapes, case.remark[:40], *figures]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of names, such as 'top*'")
    parser.add_argument("--samples", type=int, default=2, help="for each entry of OpInfo")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--worst", type=int, default=20, help="how many to list")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")

    results, refused = [], 0
    for case in _cases(options.patterns, options.samples):
        try:
            results.append(_measure(case))
        except afterglow.Error:  # another sample of a native entry may be one that falls back
            refused += 1
            continue
        print(*results[-1][1], sep=" | ", file=sys.stderr)
    if not results:
        parser.error("no operator matches")
    results.sort(reverse=True)
    headers = ["operator", "shapes", "arguments", "ours, ms", "eager, ms", "ours / eager"]
    rows = [row for _, row in results[: options.worst]]
    print(tabulate(rows, headers, "github", disable_numparse=True))
    ratios = [ratio for ratio, _ in results]
    slow = sum(ratio > _LIMIT for ratio in ratios)
    print(
        f"\n{len(ratios)} cases on {options.threads} threads: geometric mean "
        f"{geometric_mean(ratios):.2f}, and {slow} over {_LIMIT}. {refused} more are not native."
    )
    return 1 if slow else 0


if __name__ == "__main__":
    sys.exit(main())
