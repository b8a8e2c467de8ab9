"""Layers with drawn shapes and options, on every target."""

import torch
import torch.nn.functional as F
from hypothesis import given, strategies as st
from support import Net, check
from torch import nn


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def check_cpu(model, *inputs):
    check(model.eval(), *inputs, backends=["cpu"])


@given(
    groups=st.sampled_from([1, 1, 2, 19]),
    channels=st.tuples(st.sampled_from([1, 3, 17]), st.sampled_from([1, 2, 23])),
    kernel=pairs(1, 4),
    stride=pairs(1, 3),
    padding=pairs(0, 3),
    dilation=pairs(1, 2),
    size=pairs(7, 19),
    layer=st.sampled_from([nn.Conv2d, nn.Conv2d, nn.ConvTranspose2d]),
)
def test_convolution(target, groups, channels, kernel, stride, padding, dilation, size, layer):
    inputs, outputs = (groups * count for count in channels)
    conv = layer(inputs, outputs, kernel, stride, padding, dilation=dilation, groups=groups)
    check_cpu(nn.Sequential(conv, nn.SiLU()), torch.randn(2, inputs, *size))


@given(rows=st.integers(1, 130), features=pairs(1, 200))
def test_mlp_block(target, rows, features):
    width, hidden = features
    block = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
    check_cpu(Net(lambda m, x: m.block(x) + x, block=block), torch.randn(rows, width))


@given(lengths=pairs(1, 90), depths=pairs(1, 70), causal=st.booleans(), shared=st.booleans())
def test_attention(target, lengths, depths, causal, shared):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=shared)

    heads = 2 if shared else 4
    q = torch.randn(1, 4, lengths[0], depths[0])
    k, v = (torch.randn(1, heads, lengths[1], depth) for depth in depths)
    check_cpu(Net(attend), q, k, v)


@given(
    kernel=pairs(2, 4),
    stride=pairs(1, 3),
    padding=pairs(0, 1),
    ceil=st.booleans(),
    size=pairs(4, 20),
)
def test_pooling(target, kernel, stride, padding, ceil, size):
    def pools(x):
        return (
            F.max_pool2d(x, kernel, stride, padding, ceil_mode=ceil),
            F.avg_pool2d(x, kernel, stride, padding, ceil, count_include_pad=False),
            F.adaptive_avg_pool2d(x, kernel),
        )

    check_cpu(Net(pools), torch.randn(1, 19, *size))
