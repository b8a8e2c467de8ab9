"""The reports of a model whose submodules were compiled apart."""

import re

import pytest
import torch
from torch import nn

import afterglow
from afterglow._reports import explain, profile


class Part(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)

    def forward(self, x):
        return self.fc(x) + torch.rand(8), x.cumsum(1)


@pytest.fixture(scope="module")
def part():
    with pytest.warns(afterglow.FallbackWarning):
        return afterglow.compile(Part().eval(), (torch.ones(2, 8),))


def test_explanations_combine(part):
    one = part.explain()
    whole = explain.combined({"": one, "body.0": one})
    assert whole.kernels[: len(one.kernels)] == one.kernels
    moved = whole.kernels[len(one.kernels) :]
    assert {layer for kernel in moved for layer in kernel.layers} == {"body.0.fc", "body.0"}
    assert [blocker.layer for blocker in whole.fallbacks] == ["", "body.0"]
    assert (whole.target, whole.weight_bytes) == (one.target, 2 * one.weight_bytes)
    nodes = re.findall(r"(k\w+) \[label", whole.to_dot())
    assert len(set(nodes)) == 2 * one.to_dot().count("label=")
    assert whole.to_dot().count(" -> ") == 2 * one.to_dot().count(" -> ")


def test_profiles_combine(part):
    one = part.profile(torch.ones(2, 8))
    whole = profile.combined([("a", one), ("a", one), ("b", one)])
    assert whole.noise == pytest.approx(one.noise)
    assert [row.share_of_bound for row in whole.kernels] == pytest.approx(
        3 * [row.share_of_bound for row in one.kernels]
    )
    assert {row.kernel.module for row in whole.kernels} == {"a", "a.fc", "b", "b.fc"}
    assert whole.seconds == pytest.approx(3 * one.seconds)
    assert [row.kernel.layers for row in whole.kernels if row.flops] == [
        ("a.fc",),
        ("a.fc",),
        ("b.fc",),
    ]


def test_no_parts_combine():
    assert "0 kernels" in explain.combined({})
    assert "ms a call" in profile.combined([])
