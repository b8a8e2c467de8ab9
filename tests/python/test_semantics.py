"""Programs where a compiler is tempted to differ from eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from support import Net, check
from torch import nn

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


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name):
    function, *inputs = CASES[name]
    check(Net(function), *inputs)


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
