"""Where the way of computing shows: exact zeros, 16-bit roundings and wild coordinates."""

import itertools
import math

import pytest
import torch
from support import Net, assert_same, check
from torch import nn
from torch.nn import functional

import afterglow

aten = torch.ops.aten


def winograd_kernels(model, x):
    fast = afterglow.compile(model, (x,), fallback=False)
    return fast, sum("winograd" in kernel.kind for kernel in fast.explain().kernels)


@pytest.mark.parametrize(
    "use",
    [
        lambda count: count > 0,
        lambda count: count == 32 * 9,
        lambda count: functional.max_pool2d(count.relu(), 2).bool(),
        lambda count: count.sign(),
        lambda count: count.floor(),
        lambda count: count.long(),
        lambda count: count.sigmoid() > 0.5,
        lambda count: count.sqrt(),
        lambda count: count.clamp(0, 1) / (count + 1e-8),
        lambda count: torch.where(count > 0, count, 1),
    ],
)
def test_counts_stay_exact_ahead_of_a_discontinuity(use):
    layer = nn.Conv2d(32, 32, 3, padding=1, bias=False)
    nn.init.ones_(layer.weight)
    model, mask = Net(lambda m, x: use(m.layer(x)), layer=layer), torch.ones(1, 32, 24, 24)
    mask[:, :, 5:18, 7:22] = 0
    fast, kernels = winograd_kernels(model, mask)
    assert kernels == 0
    assert_same(fast(mask), model(mask))


def test_activations_and_a_final_threshold_leave_winograd_to_the_network():
    activations = [nn.ReLU(), nn.LeakyReLU(), nn.PReLU(32), nn.ELU(), nn.SiLU(), nn.GELU()]
    activations += [nn.Hardswish(), nn.Mish(), nn.Softplus(), nn.GroupNorm(4, 32)]
    layers = [x for a in activations for x in (nn.Conv2d(32, 32, 3, padding=1, bias=False), a)]
    head = nn.Sequential(
        nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)
    )
    model = Net(lambda m, x: m.head(m.body(x)) > 0, body=nn.Sequential(*layers), head=head)
    assert winograd_kernels(model, torch.randn(1, 32, 24, 24))[1] == len(activations) + 1


def with_numbers(x, y, single):
    results = {"cube": x**3, "inverse square": x**-2, "floor": x * 64 // y}
    results["trunc"] = torch.div(x * 64, y, rounding_mode="trunc")
    results |= {"x single": x * single, "single x": single * x, "over single": x / single}
    for s in (1.3, 1.7):  # of which one rounds up and one down
        named = {
            "add": x + s,
            "sub": x - s,
            "rsub": s - x,
            "add alpha": torch.add(x, y, alpha=s),
            "sub alpha": torch.sub(x, y, alpha=s),
            "mul": x * s,
            "div": x / s,
            "floor": x * 64 // s,
            "trunc": torch.div(x * 64, s, rounding_mode="trunc"),
            "remainder": x % s,
            "fmod": x.fmod(s),
            "pow": x.abs() ** s,
            "rpow": s**x,
            "clamp": x.clamp(-s, s),
            "addcmul": torch.addcmul(x, y, y, value=s),
            "lerp": torch.lerp(x, y, s),
            "compare": x >= s,
            "threshold": functional.threshold(x, s, 5),
            "leaky_relu": functional.leaky_relu(x, s),
            "hardshrink": functional.hardshrink(x, s),
            "softshrink": functional.softshrink(x, s),
            "threshold_backward": aten.threshold_backward(y, x, s),
            "hardtanh_backward": aten.hardtanh_backward(y, x, -s, s),
            "softshrink_backward": aten.softshrink_backward(y, x, s),
        }
        results |= {f"{name} {s}": result for name, result in named.items()}
    return results


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_numbers_are_rounded_where_eager_rounds_them(dtype):
    x, y = (torch.randn(2, 1024) * 2).to(dtype)
    x[:20], x[20:40] = 1.3, 1.7
    inputs = x.clone(), y.clone(), torch.tensor(1.3)
    actual = afterglow.compile(with_numbers, inputs, fallback=False)(*inputs)
    # A fused multiply-add can tip a rare tie. A wrong rule changes at least 20 elements.
    misses = {k: int((actual[k] != v).sum()) for k, v in with_numbers(*inputs).items()}
    assert {name: count for name, count in misses.items() if count > 3} == {}


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_with_wild_coordinates(mode):
    def sample(x, grid):
        choices = itertools.product(["zeros", "border", "reflection"], [False, True])
        return [functional.grid_sample(x, grid, mode, *choice) for choice in choices]

    wild = torch.tensor([40, -1e3, 1e12, -1e30, math.nan, math.inf, -math.inf])
    grid = torch.rand(2, 5, 7, 2) * 3 - 1.5
    grid[0, 0, :, 0], grid[0, 1, :, 1], grid[1, 0] = wild, wild, wild[:, None]
    x = torch.randn(2, 3, 7, 8)
    x[1, 0, 0, 0] = math.inf  # which the padding must not read
    check(sample, x, grid)
