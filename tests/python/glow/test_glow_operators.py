"""The operators that programs written for Glow use, through the fuser and through lowering."""

import pytest
import torch
import torch.nn.functional as F
from glow_support import both_backends, check_routes
from support import Net
from torch import nn

from torch_glow import testing


def r(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def ints(*values):
    return torch.tensor(values)


def fill_intermediate(x, mask):
    return (x + x).masked_fill_(mask, 42.0)


def put_and_double(x, i, values):
    x.index_put_((i,), values, accumulate=True)
    return x + x


def assign_rows(x, y):
    x[:, ints(2, 0)] = y
    x[x > 0.5] = 9
    return x * 2


def sizes_as_tensors(x):
    total = torch.ops.prim.NumToTensor(x.size(0)) + torch._shape_as_tensor(x)[1]
    return x + torch.ops.aten.Int(total.to(torch.int32))


BOOLS = r(3, 4) > 0

# The kinds that must be inside a group, the function, and its inputs.
CASES = [
    (
        "aten::index_put_",
        lambda x, m, v: x.index_put_((m,), v) * 2,
        r(3, 2),
        torch.tensor([True, False, True]),
        r(2, 2),
    ),
    ("aten::t_ aten::unsqueeze_", lambda x: x.t_().unsqueeze_(1).add_(1) * 2, r(2, 3)),
    ("aten::div", lambda x: torch.div(1.5, x) + 1, ints(2, 4)),
    ("prim::FusedConcat", lambda a, b: torch.cat([torch.cat([a, b], -2)] * 2, 1), r(2, 3), r(4, 3)),
    ("glow::fused_stack", lambda a, b: torch.stack([a + b, b], 2), r(2, 3), r(2, 3)),
    ("prim::ConstantChunk", lambda x: torch.chunk(x + x, 3, -2), r(10, 11)),
    ("aten::mm aten::add", lambda c, a, b: torch.addmm(c, a, b), r(4), r(2, 3), r(3, 4)),
    (
        "aten::baddbmm aten::bmm",
        lambda a, b: torch.baddbmm(a @ b + a.bmm(b), a, b, beta=2),
        r(2, 3, 4),
        r(2, 4, 5),
    ),
    ("aten::masked_fill_", fill_intermediate, r(3, 4), BOOLS),
    ("aten::tanh", lambda x: (x + x).tanh_(), r(5)),
    ("aten::relu_ aten::sqrt_", lambda x: x.relu_().sqrt_(), r(5)),
    ("aten::add_ aten::leaky_relu_", lambda a, b: F.leaky_relu_(a.add_(b)), r(2, 3), r(3)),
    ("aten::copy_", lambda a, b: a.copy_(b) + 1, r(2, 3), ints(1, 2, 3)),
    ("aten::__iand__", lambda a, b: a.__iand__(b) | b, BOOLS, ~BOOLS.flip(0)),
    ("aten::index_put_", put_and_double, r(4, 3), ints(1, -1, 1), r(3, 3)),
    ("aten::index_put_", assign_rows, r(4, 3), r(4, 2)),
    (
        "aten::index_add",
        lambda x, i, y: x.index_add(1, i, y, alpha=2),
        r(2, 5),
        ints(4, 0, 4),
        r(2, 3),
    ),
    ("aten::type_as", lambda a, b: (a + a).type_as(b) * 2, r(4) * 5, ints(1).int()),
    (
        "aten::transpose aten::squeeze",
        lambda x: (x + x).transpose_(0, 2).squeeze_(1).t_(),
        r(2, 1, 3),
    ),
    ("aten::size aten::reshape", lambda x: (x + x).reshape(x.size(1), -1), r(4, 6)),
    ("aten::split aten::split_with_sizes", lambda x: (*x.split(2, 1), *x.split([1, 2])), r(3, 5)),
    ("aten::topk aten::argsort", lambda x: (*x.topk(2, 0), x.argsort(descending=True)), r(5, 7)),
    ("aten::cumsum aten::argmax", lambda x: (x.cumsum(0), x.argmax(-1, True)), r(5, 3)),
    ("aten::arange", lambda x: x + torch.arange(0.5, x.size(0)), r(4)),
    (
        "aten::zeros aten::full_like",
        lambda x: torch.zeros(x.shape) + torch.full_like(x, 3),
        r(2, 2),
    ),
    (
        "aten::linalg_vector_norm aten::norm",
        lambda x: torch.linalg.vector_norm(x, 3, 1) + torch.ops.aten.norm(x, 2, [1]),
        r(3, 4),
    ),
    (
        "aten::floor_divide aten::fmod",
        lambda a, b: a // b + a.fmod(b) + a // 2,
        ints(7, -7),
        ints(2, 3),
    ),
    ("aten::rsub aten::pow", lambda x: (1 - x) ** 2 + 2**x, r(3)),
    ("aten::prelu", lambda x, w: F.prelu(x + x, w), r(1, 4, 5, 5), r(4)),
    ("aten::batch_norm", lambda x, m, v: F.batch_norm(x, m, v), r(2, 4, 3, 3), r(4), r(4).abs()),
    ("aten::layer_norm", lambda x, w: F.layer_norm(x, [5], w, w), r(2, 5), r(5)),
    (
        "aten::_convolution",
        lambda x, w: F.conv3d(x, w, padding=1, groups=2),
        r(1, 4, 3, 4, 5),
        r(6, 2, 3, 3, 3),
    ),
    (
        "aten::_convolution",
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1),
        r(1, 4, 3, 5),
        r(4, 2, 3, 3),
    ),
    (
        "aten::upsample_nearest3d",
        lambda x: F.interpolate(x, scale_factor=(2.0, 1.5, 1.0)),
        r(1, 2, 2, 4, 3),
    ),
    (
        "aten::pixel_shuffle aten::pixel_unshuffle",
        lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2), 3),
        r(1, 8, 3, 3),
    ),
    (
        "aten::embedding aten::gather",
        lambda w, i: F.embedding(i, w).gather(0, i[:, None]),
        r(5, 3),
        ints(1, 0, 1),
    ),
    (
        "aten::embedding_bag",
        lambda w, i, o, s: F.embedding_bag(
            i, w, o, mode="sum", per_sample_weights=s, include_last_offset=True
        ),
        r(6, 3),
        ints(1, 5, 5, 0),
        ints(0, 1, 1, 4),
        r(4),
    ),
    (
        "aten::embedding_bag",
        lambda w, i, o: F.embedding_bag(i, w, o, padding_idx=-1),
        r(6, 3),
        ints(1, 5, 2, 0),
        ints(0, 3),
    ),
    ("aten::dropout", lambda x: F.dropout(x + x, 0.5, training=False) * 2, r(4)),
]


@both_backends
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].replace(" ", "+"))
def test_traced(case, backend):
    kinds, function, *inputs = case
    check_routes(function, *inputs, backend=backend, fused=kinds.split())


def with_lists_and_sizes(x):
    parts = torch.split(x + x, 2)
    return parts[len(parts) - 1].view(x.size(1), -1).sum(0) * x.dim()


@both_backends
def test_scripted(backend):
    fused = ["aten::__getitem__", "aten::len", "aten::split", "aten::size"]
    check_routes(with_lists_and_sizes, r(4, 3), backend=backend, fused=fused, scripted=True)
    with testing.no_fallback():
        testing.jitVsGlow(
            sizes_as_tensors,
            r(2, 3),
            expected_fused_ops=["aten::Int"],
            use_script=True,
            backend_name=backend,
        )


@both_backends
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": False, "batch_first": True},
        {"num_layers": 2, "bidirectional": True, "proj_size": 3},
    ],
    ids=str,
)
def test_lstm(options, backend):
    def forward(m, x):
        y, (h, c) = m.lstm(x)
        return y, h, c

    check_routes(
        Net(forward, lstm=nn.LSTM(4, 5, **options)),
        r(3, 2, 4),
        backend=backend,
        fused=["aten::lstm"],
    )
