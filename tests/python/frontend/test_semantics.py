"""Programs where a compiler is tempted to differ from eager PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import Net, assert_same, assert_same_memory, check
from torch import nn

import afterglow

NAN, INF = float("nan"), float("inf")


def slide(history, newest):
    history[:, 2:] = history[:, :-2].clone()
    history[:, :2] = newest
    return history.sum(0)


def write_strided(x):
    y = x * 2
    row = y[1]
    y[:, 1::3].neg_()
    y.t()[0] += 5
    return y, row + 0


def snapshot(x):
    before = x * 1
    x.neg_()
    return before, x


def write_through_reshape(x):
    y = x + 1
    y.reshape(-1).mul_(3)
    y.t().reshape(-1).add_(7)
    return y


def reshape_in_place(x):
    y = x + 1
    first = x[0]
    x.t_()
    return y.unsqueeze_(0).mul_(2), first + 1, x * 2


def write_diagonal(x):
    y = x.exp()
    y.diagonal(1).zero_()
    y.as_strided((2, 2), (1, 4), 1).add_(5)
    return y, y.unfold(1, 2, 1).sum(2)


def write_by_mask(x):
    x[:, x[0] > 0] = 7.0
    return x.masked_scatter(x < 0, torch.arange(12.0))


def without_grad(x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return x.cos() + 1


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


def ints(*values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype)


SPECIAL = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1e-40, -3.0, 90.0])

CASES = {
    "overlapping_slide": (slide, floats(3, 9), floats(3, 2)),
    "strided_writes": (write_strided, floats(3, 9)),
    "snapshot_before_write": (snapshot, floats(5)),
    "write_through_reshape": (write_through_reshape, floats(3, 4)),
    "reshape_in_place": (reshape_in_place, floats(3, 4)),
    "write_diagonal": (write_diagonal, floats(3, 4)),
    "write_by_mask": (write_by_mask, floats(3, 4)),
    "views_share_storage": (
        lambda x: (x[1:], (y := x + 1).t(), y[0].expand(2, 4), x * 1),
        floats(3, 4),
    ),
    "strides_follow_the_input": (
        lambda x: (x + 1, x.flatten(1), x.contiguous(), F.max_pool2d(x, 2)),
        floats(2, 5, 3, 4).contiguous(memory_format=torch.channels_last),
    ),
    "signed_zeros": (
        lambda x: [
            y.signbit()
            for y in (
                x.cummax(0).values,
                x + 0,
                -x,
                x * -1,
                x.abs(),
                x.relu(),
                x.sum(1),
                x.round(),
                x - x,
            )
        ],
        torch.tensor([[0.0], [-0.0], [-0.25]]),
    ),
    "nearest_overlooks_small_factors": (
        lambda x: (
            F.interpolate(x, scale_factor=(1.1, 2.1)),
            F.interpolate(x, scale_factor=(1.1, 20)),
        ),
        floats(1, 2, 6, 7),
    ),
    "pool_indices": (
        lambda x: F.max_pool1d(x[None], 3, 2, 1, return_indices=True),
        torch.tensor([-INF, -INF, 2, 2, NAN, NAN, 1]),
    ),
    "grad_and_autocast_regions": (without_grad, floats(5)),
    "nan_survives": (
        lambda x: (x.relu(), x * 0, x - x, F.hardtanh(x), x.max(), x.argmax()),
        SPECIAL,
    ),
    "special_activations": (
        lambda x: (x.sigmoid(), x.tanh(), F.softplus(x), x.erf(), x.exp(), x.log()),
        SPECIAL,
    ),
    "nan_in_max_pool": (lambda x: F.max_pool1d(x[None], 2), SPECIAL),
    "infinite_softmax": (
        lambda x: x.softmax(1),
        torch.tensor([[-INF, -INF], [INF, 0.0], [-INF, 2.0]]),
    ),
    "fully_masked_query": (
        lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask),
        floats(1, 2, 3, 4),
        torch.tensor([[True, False, True], [False] * 3, [True] * 3]),
    ),
    "zero_beta": (lambda c, a: torch.addmm(c, a, a, beta=0, alpha=1.5), SPECIAL[:3], floats(3, 3)),
    "scalars_do_not_widen": (
        lambda x, n, wide: (x * wide, n + 1, n * 1.5, n / 4, n * wide),
        floats(3),
        ints(7, -2, 30, dtype=torch.int16),
        torch.tensor(1.25, dtype=torch.float64),
    ),
    "narrowing_rounds": (
        lambda x: (x.half().float() - x, x.bfloat16().float() - x),
        floats(9) * 3000,
    ),
    "wide_integers": (
        lambda a, b: (a + b, a > b, a.clamp(-5, 2**40)),
        ints(2**57 + 1, -(2**41)),
        ints(2**57, 3),
    ),
    "division_signs": (
        lambda a, b: (a % b, a.fmod(b), a // b),
        ints(-23, 23, -23, 0),
        ints(4, -4, -9, 7),
    ),
    "first_of_ties": (
        lambda x: (x.argmax(1), x.t().argmin(), x.max(0).indices),
        torch.zeros(3, 41),
    ),
    "empty_inner_size": (lambda a, b: a @ b + 1, floats(3, 0), floats(0, 2)),
    "empty_batch": (lambda x, w: F.conv2d(x, w).relu(), floats(0, 2, 4, 4), floats(3, 2, 3, 3)),
    "no_dimensions": (lambda s: (s.flip(-1), s.sum(0), s.softmax(-1), s.argmax(0)), floats()),
    "variance_far_from_zero": (
        lambda x: (F.layer_norm(x, (8,)), x.var(1)),
        torch.arange(16.0).view(2, 8) + 3000,
    ),
    "long_sum": (lambda x: (x.sum(), x.view(-1, 2).sum(0)), torch.full((2_000_000,), 0.1)),
    "decomposed_operators": (
        lambda x: (F.softshrink(x), x.diag_embed(), torch.outer(x, x), F.normalize(x, dim=0)),
        floats(5),
    ),
    "einsum": (lambda a, b: torch.einsum("bij,bkj->bik", a, b), floats(2, 3, 4), floats(2, 5, 4)),
}


def through_dynamo(model, inputs):
    torch._dynamo.reset()
    return torch.compile(model, backend="afterglow", options={"fallback": False})


ROUTES = {
    "cpu": lambda model, inputs: afterglow.compile(model, inputs, fallback=False),
    "interpreter": lambda m, inputs: afterglow.compile(
        m, inputs, backend="interpreter", fallback=False
    ),
    "torch.compile": through_dynamo,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name, route):
    function, *inputs = CASES[name]
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    actual = (ROUTES[route](Net(function), ours)(*ours), ours)
    expected = (function(*theirs), theirs)
    assert_same(actual, expected)
    assert_same_memory(actual, expected)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("view", [lambda x: x[:, 1::2], lambda x: x[:1].expand(4, 6)])
def test_contiguous_copies_an_example_with_gaps_or_overlaps(route, view):
    def function(x):
        return x.contiguous().add_(1), x.reshape(-1)

    ours, theirs = view(floats(3, 6)), view(floats(3, 6))
    actual, expected = (
        (ROUTES[route](Net(function), (ours,))(ours), ours),
        (function(theirs), theirs),
    )
    assert_same(actual, expected)
    assert_same_memory(actual, expected)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_nearest_falls_back_where_eager_goes_by_the_strides(layout):
    def resize(x):
        return F.interpolate(x, scale_factor=(1.1, 20))

    x = floats(1, 5, 6, 7).contiguous(memory_format=layout)
    with pytest.warns(afterglow.FallbackWarning, match="depends on the strides"):
        assert_same(afterglow.compile(resize, (x,))(x), resize(x))


def test_a_shared_convolution_folds_for_each_use():
    def norm():
        layer = nn.BatchNorm2d(4)
        for statistic in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
            nn.init.uniform_(statistic, 0.3, 2.0)
        return layer

    def forward(m, x):
        return m.first(m.conv(x)), m.second(m.conv(x)), m.second(m.conv(x.flip(3))), m.conv(x * 2)

    check(
        Net(forward, conv=nn.Conv2d(2, 4, (1, 3)), first=norm(), second=norm()), floats(1, 2, 4, 6)
    )
