"""`afterglow.compile` under autocast, and of models with regions of it."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from support import Net
from torch import nn

import afterglow


def bfloat16(enabled=True):
    return torch.autocast("cpu", torch.bfloat16, enabled)


def assert_near(actual, expected):
    """The dtypes are the same, and the values within a few roundings to bfloat16."""
    torch.testing.assert_close(actual, expected, rtol=0.03, atol=0.03)


def mixed(m, x):
    y = m.norm(m.conv(x)).relu().flatten(2)
    y = F.scaled_dot_product_attention(y, m.linear(y), y.float())
    with bfloat16(False):
        exact = m.linear(y.float())
    return y, exact, torch.einsum("bij,jk->bik", exact, m.linear.weight), F.mse_loss(y, y * 2)


def layers():
    return {"conv": nn.Conv2d(3, 4, 3), "norm": nn.BatchNorm2d(4), "linear": nn.Linear(16, 16)}


@torch.no_grad()
def test_the_callers_autocast_is_compiled_in():
    model, x, other = Net(mixed, **layers()), torch.randn(2, 3, 6, 6), torch.randn(5, 3, 6, 6)
    shapes = (({0: torch.export.Dim("batch", min=2)},),)
    with bfloat16():
        expected = model(other)
        fast = afterglow.compile(model, (x,), dynamic_shapes=shapes, fallback=False)
        assert_near(fast(other), expected)
    assert_near(fast(other), expected)
    assert_near(pickle.loads(pickle.dumps(fast))(other), expected)
    with bfloat16():
        assert afterglow.verify(model, (x,), tolerance=0.05)


@pytest.mark.parametrize("is_exported", [False, True])
@torch.no_grad()
def test_regions_inside_a_model(is_exported):
    def forward(m, x):
        with bfloat16():
            inside = mixed(m, x)
        return inside, m.conv(x)

    model, x = Net(forward, **layers()), torch.randn(2, 3, 6, 6)
    source = torch.export.export(model, (x,)) if is_exported else model
    assert_near(afterglow.compile(source, (x,), fallback=False)(x), model(x))


def test_the_autocast_around_a_call_does_not_reach_fallbacks():
    def function(a):
        return torch.linalg.matrix_power(torch.linalg.matrix_exp(a), -2) + 1

    a = torch.randn(3, 3) / 5
    with pytest.warns(afterglow.FallbackWarning):
        fast = afterglow.compile(function, (a,))
    with bfloat16():
        actual = fast(a)
    torch.testing.assert_close(actual, function(a))
