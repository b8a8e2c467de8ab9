"""Layers with drawn shapes and options, on every target."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, strategies as st
from support import Net, assert_same, check
from torch import nn

import afterglow
import torch_glow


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


@given(lengths=pairs(1, 90), depths=pairs(1, 70), masks=st.booleans())
def test_attention_in_bfloat16(any_target, lengths, depths, masks):
    q = torch.randn(2, 3, lengths[0], depths[0]).bfloat16()
    k, v = (torch.randn(2, 3, lengths[1], depth).bfloat16() for depth in depths)
    mask = torch.rand(lengths) < (0.5 if masks else 1)
    fast = afterglow.compile(Net(F.scaled_dot_product_attention), (q, k, v, mask), fallback=False)
    exact, sizes = (
        F.scaled_dot_product_attention(q.double(), k.double(), values.double(), mask)
        for values in (v, v.abs())
    )
    # The weights are rounded once and so is the result, each by up to 2^-8.
    assert ((fast(q, k, v, mask) - exact).abs() <= sizes * 2**-7).all()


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


def by_hand(q, mask, axis=-1):
    return ((q @ q.mT / 3 + mask).softmax(axis) @ q).transpose(1, 2)


@pytest.mark.parametrize(("axis", "is_attention"), [(-1, True), (-2, False)])
def test_attention_by_hand_is_fused_and_keeps_its_nans(axis, is_attention):
    mask = torch.zeros(5, 5).index_fill(0, torch.tensor([3]), -torch.inf)
    fast = check(
        Net(lambda q, m: by_hand(q, m, axis)), torch.randn(2, 3, 5, 4), mask, backends=["cpu"]
    )
    assert ("attention" in [kernel.kind for kernel in fast.explain().kernels]) == is_attention


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_lanes_past_a_rows_end_divide_no_zeros_into_its_sum(target, dtype):
    def sums(*rows):
        return [(x / x.flip(0)).sum(-1) for x in rows]

    check_cpu(Net(sums), *(torch.rand(3, n, dtype=dtype) + 1 for n in (2, 3, 4, 6, 8, 12)))


def test_without_winograd_a_nan_stays_in_its_window():
    model, x = nn.Conv2d(64, 64, 3, padding=1).eval(), torch.randn(1, 64, 24, 24)
    assert "winograd" in check(model, x, backends=["cpu"]).explain()
    x[0, 0, 9, 9] = torch.nan
    exact, quick = (
        afterglow.compile(model, (x,), winograd=flag)(x).isnan()[0, 0] for flag in (False, True)
    )
    assert exact.sum() == 9
    assert quick[exact].all()
    assert quick.sum() == quick[4:15, 4:15].sum()


def test_a_packed_sequence():
    def forward(m, data, batch_sizes):
        state = (torch.zeros(4, 3, 6), torch.zeros(4, 3, 6))
        return torch.lstm(data, batch_sizes, state, m.lstm._flat_weights, True, 2, 0.0, False, True)

    model = Net(forward, lstm=nn.LSTM(5, 6, 2, bidirectional=True))
    inputs = (torch.randn(8, 5), torch.tensor([3, 2, 2, 1]))
    assert_same(torch_glow.lower(model, inputs, "CPU")(*inputs), model(*inputs))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv1d(4, 6, 3, stride=3, dilation=2, padding=1, groups=2),
        nn.Conv2d(4, 4, (2, 3), stride=(3, 1), padding=(2, 0), groups=4),
        nn.ConvTranspose2d(4, 6, (3, 2), stride=(2, 3), padding=1, output_padding=1, groups=2),
        nn.ConvTranspose1d(4, 2, 3, stride=2, dilation=3, output_padding=2),
        nn.Conv3d(4, 3, 2, stride=2),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AdaptiveAvgPool2d((3, 4)),
        nn.AdaptiveMaxPool2d((3, 4)),
    ],
    ids=repr,
)
def test_gradients(layer):
    torch._dynamo.reset()
    rank = int(type(layer).__name__[-2])
    x = torch.randn(2, 4, *(7, 8, 5)[:rank], requires_grad=True)
    fast = torch.compile(layer, backend="afterglow", options={"fallback": False})
    assert_same(
        *(
            torch.autograd.grad(run(x).sin().sum(), [x, *layer.parameters()])
            for run in (fast, layer)
        )
    )


def test_layer_norm_of_equal_values_is_zero(target):
    rows = torch.randn(40, 1).repeat(1, 77)
    check(lambda x: torch.nn.functional.layer_norm(x, (77,), eps=1e-12), rows)
