"""Operators that stay in PyTorch, between compiled stages."""

import pytest
import torch
import torch.nn.functional as F
from support import Net, assert_same, assert_same_memory, operators_run
from torch import nn

import afterglow

pytestmark = pytest.mark.filterwarnings("ignore::afterglow.FallbackWarning")


@torch.library.custom_op("afterglow_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


doubled.register_fake(torch.empty_like)


@torch.library.custom_op("afterglow_tests::increment_", mutates_args=("x",))
def increment_(x: torch.Tensor) -> None:
    x.add_(1)


def writes_between(x):
    y = x.exp()
    row, before = y[1], y + 0
    increment_(y[:, 1:])
    x.mul_(2)
    increment_(x)
    return row * x[0], before, row


def doubled_and_raised(x):
    return doubled(x) + 1


def branches(x):
    y = x.tanh()
    return torch.cond(y.sum() > 0, doubled_and_raised, lambda t: t - 1, (y,)).relu()


def selects(x):
    positive = doubled(x.sin()[x > 0])
    return positive * 2, positive.sum() + x


CASES = {
    "custom": (lambda x: doubled(x.sin().t()).cos(), ["afterglow_tests::doubled"]),
    "writing": (writes_between, ["afterglow_tests::increment_"] * 2),
    "control_flow": (branches, ["cond"]),
    "data_dependent_shape": (selects, ["afterglow_tests::doubled"]),
    "item": (lambda x: torch.add(x.exp(), x, alpha=x.max().item()) * 2, ["aten::add"]),
    "complex": (lambda x: doubled(torch.fft.rfft(x + 1)).abs() * 2, ["afterglow_tests::doubled"]),
    "random": (
        lambda x: (torch.rand(3), F.dropout(x.exp(), 0.5, True) + torch.randn_like(x))[1],
        ["aten::rand", "aten::dropout", "aten::randn_like"],
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_only_the_unsupported_operators_fall_back(name, backend):
    function, left = CASES[name]
    fast = afterglow.compile(Net(function), (torch.randn(3, 4),), backend=backend)
    assert [blocker.op for blocker in fast.explain().fallbacks] == left
    assert fast.explain().kernels
    for seed in range(4):
        outcomes = []
        for run in (fast, function):
            torch.manual_seed(seed)
            x = torch.randn(3, 4)
            outcomes.append((run(x), x, torch.rand(1)))
        assert_same(*outcomes)
        assert_same_memory(*outcomes)


def test_the_warning_and_explain_give_the_reason_and_the_line():
    with pytest.warns(afterglow.FallbackWarning, match=r"doubled at .*test_fallback.py:\d+"):
        fast = afterglow.compile(Net(selects), (torch.randn(5),))
    assert "the operator is not implemented" in fast.explain()


def test_nothing_is_copied_around_a_fallback():
    model = Net(
        lambda m, x: m.last(doubled(m.first(x).t())), first=nn.Linear(4, 3), last=nn.Linear(2, 5)
    )
    x = torch.randn(2, 4)
    fast = afterglow.compile(model, (x,))
    assert operators_run(lambda: fast(x)) == ["aten::t", "afterglow_tests::doubled"]
    assert [kernel.kind for kernel in fast.explain().kernels] == ["matmul", "matmul"]


def test_an_independent_fallback_does_not_split_a_stage():
    fast = afterglow.compile(Net(lambda x: x.exp() + torch.rand(4)), (torch.randn(4),))
    assert len(fast.explain().kernels) == 1


def test_a_weight_that_a_fallback_reads_is_captured_too():
    model = Net(lambda m, x: x @ torch.linalg.inv(m.layer.weight), layer=nn.Linear(3, 3))
    x = torch.randn(2, 3)
    fast, expected = afterglow.compile(model, (x,)), model(x)
    nn.init.eye_(model.layer.weight)
    assert_same(fast(x), expected)
    assert not fast(x.requires_grad_()).requires_grad
