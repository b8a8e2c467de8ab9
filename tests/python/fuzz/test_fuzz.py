"""Random programs in eager PyTorch, on the interpreter and on each target.

AFTERGLOW_FUZZ_GRAPHS asks for a longer run.
"""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from support import TARGETS, assert_same_memory, distance
from torch.fx.experimental.proxy_tensor import make_fx

from afterglow._torch.ir.program import from_module
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.lower.partition import partition

SHARDS = 4
MOST_ELEMENTS = 30_000


class Program:
    """Draws its steps as it runs, so the same seed gives the same operators and weights."""

    def __init__(self, seed):
        self.seed = seed

    def inputs(self):
        self.random = random.Random(self.seed)
        rank = self.random.choice((1, 2, 3, 3, 4, 4, 4))
        shape = [self.size(70 if rank < 3 else 19) for _ in range(rank)]
        order = self.random.sample(range(rank), rank) if self.one_in(3) else list(range(rank))
        return [self.tensor(*shape).permute(order)]

    def __call__(self, x):
        self.random = random.Random(-self.seed - 1)
        self.values = [x]
        for _ in range(self.random.randint(1, 8)):
            x = self.random.choice(self.values) if self.one_in(4) else self.values[-1]
            step = self.random.choice(self.STEPS)
            y = step(self, x, self.random.randrange(x.ndim))
            if 0 < y.ndim < 6 and 0 < y.numel() < MOST_ELEMENTS:
                self.values.append(y)
        return [self.values[-1], self.random.choice(self.values)]

    def one_in(self, n):
        return self.random.randrange(n) == 0

    def size(self, most):
        return (
            self.random.randint(1, most)
            if self.one_in(2)
            else self.random.choice((1, 2, 3, 8, 16, 17))
        )

    def tensor(self, *shape):
        seed = self.random.getrandbits(31)
        with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
            return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1

    def partner(self, x):
        other = self.random.choice(self.values)
        if other.shape == x.shape:
            return other
        return self.tensor(*(size if self.one_in(2) else 1 for size in x.shape))

    def unary(self, x, axis):
        return self.random.choice((torch.relu, torch.tanh, F.gelu, F.silu, F.hardswish, torch.neg))(
            x
        )

    def binary(self, x, axis):
        return self.random.choice((torch.add, torch.sub, torch.mul, torch.maximum))(
            x, self.partner(x)
        )

    def view(self, x, axis):
        start = self.random.randrange(x.shape[axis])
        return self.random.choice(
            (
                lambda: x.movedim(axis, self.random.randrange(x.ndim)),
                lambda: x.flatten(axis, min(axis + 1, x.ndim - 1)),
                lambda: x.unsqueeze(axis),
                lambda: x.select(axis, start),
                lambda: x[(slice(None),) * axis + (slice(start, None, self.random.randint(1, 3)),)],
            )
        )()

    def write(self, x, axis):
        part = x.narrow(axis, 0, self.random.randint(1, x.shape[axis]))
        self.random.choice((part.mul_, part.add_, part.copy_))(self.partner(part).tanh())
        return x

    def move(self, x, axis):
        return self.random.choice(
            (
                lambda: torch.cat([x, x.flip(axis)], axis),
                lambda: F.pad(x, (self.size(3), 1), value=0.5),
                lambda: x.roll(self.size(5), axis),
                lambda: x.index_select(axis, torch.arange(self.size(20)) * 7 % x.shape[axis]),
            )
        )()

    def reduce(self, x, axis):
        return self.random.choice(
            (
                lambda: x.mean(axis, keepdim=self.one_in(2)),
                lambda: x.amax(axis),
                lambda: x.softmax(axis),
                lambda: x.cumsum(axis) / x.shape[axis],
                lambda: F.layer_norm(x, x.shape[axis:], eps=0.1),
            )
        )()

    def linear(self, x, axis):
        columns = self.size(100)
        ys = [
            F.linear(
                x, self.tensor(columns, x.shape[-1]) / x.shape[-1] ** 0.5, self.tensor(columns)
            )
            for _ in range(self.random.choice((1, 1, 3)))
        ]
        self.values += ys[1:] if ys[0].numel() < MOST_ELEMENTS else []
        return ys[0]

    def convolution(self, x, axis):
        if x.ndim != 4:
            return x
        channels = x.shape[1]
        groups = self.random.choice((1, 1, 1, channels))
        outputs = groups * self.size(40 if groups == 1 else 2)
        kernel = self.random.choice((1, 3, 3, 3, 5))
        weight = (
            self.tensor(outputs, channels // groups, kernel, kernel)
            / kernel
            / (channels // groups) ** 0.5
        )
        stride, dilation = (self.random.choice((1, 1, 1, 2)) for _ in range(2))
        y = F.conv2d(
            x, weight, None, stride, dilation * (kernel // 2) + self.one_in(5), dilation, groups
        )
        if self.one_in(2):
            mean, variance, scale, shift = (self.tensor(outputs) for _ in range(4))
            y = F.batch_norm(y, mean, variance + 2, scale, shift)
        return y

    def pool(self, x, axis):
        if x.ndim not in (3, 4):
            return x
        return self.random.choice(
            (
                lambda: F.max_pool2d(x, 3, 2, 1, ceil_mode=self.one_in(2)),
                lambda: F.avg_pool2d(x, (2, 3), 1, 1, count_include_pad=self.one_in(2)),
                lambda: F.adaptive_avg_pool2d(x, self.size(4)),
            )
        )()

    def attention(self, x, axis):
        """By hand, and often with a change that must keep it from being taken for attention."""
        if x.ndim < 2 or x.numel() // x.shape[-1] * x.shape[-2] > MOST_ELEMENTS:
            return x
        scores = x @ self.partner(x).expand_as(x).mT
        scores = self.random.choice((lambda s: s, lambda s: s * 0.3, lambda s: s / 4))(scores)
        if self.one_in(2):
            scores = scores + self.partner(scores)
        if self.one_in(3):
            scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1) > 0, -torch.inf)
        weights = scores.softmax(-2 if self.one_in(5) else -1)
        if self.one_in(5):
            self.values.append(weights)
        return (weights.mT if self.one_in(5) else weights) @ x

    STEPS = (
        unary,
        binary,
        view,
        view,
        write,
        move,
        reduce,
        linear,
        convolution,
        convolution,
        pool,
        attention,
    )


def check(seed, monkeypatch):
    program = Program(seed)

    def outcome(function):
        inputs = program.inputs()
        return [*function(*inputs), *inputs]

    expected = outcome(program)
    graph = make_fx(
        lambda x: program(x), tracing_mode="fake", pre_dispatch=True, _allow_non_fake_inputs=True
    )(*program.inputs())
    for target in ["", *TARGETS]:
        monkeypatch.setenv("AFTERGLOW_TARGET", target)
        plan = partition(
            from_module(graph), UserOptions("cpu" if target else "interpreter", fallback=False)
        ).plan
        actual = outcome(plan.call)
        for ours, theirs in zip(actual, expected, strict=True):
            assert distance(ours, theirs) < 1e-4, f"seed {seed} on '{target}': {graph.code}"
        assert_same_memory(actual, expected, strides=False)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_programs(shard, monkeypatch):
    with torch.no_grad():
        for seed in range(shard, int(os.environ.get("AFTERGLOW_FUZZ_GRAPHS", "100")), SHARDS):
            check(seed, monkeypatch)
