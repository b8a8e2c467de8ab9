"""Schedules: chains of layers, numbers of threads, typical sizes and tuning."""

import io

import pytest
import torch
import torch.nn.functional as F
from support import Net, assert_same, check, reloaded
from torch import nn
from torch.export import Dim

import afterglow


def mobile_block(channels=8, wide=96):
    def forward(m, x):
        y = F.silu(m.depthwise(F.silu(m.expand(x))))
        return x + m.project(y * m.excite(y.mean((2, 3), keepdim=True)).sigmoid())

    return Net(
        forward,
        expand=nn.Conv2d(channels, wide, 1),
        depthwise=nn.Conv2d(wide, wide, 3, padding=1, groups=wide),
        excite=nn.Conv2d(wide, wide, 1),
        project=nn.Conv2d(wide, channels, 1),
    )


def saved(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


def schedules(model):
    return [(kernel.kind, kernel.schedule) for kernel in model.explain().kernels]


@torch.no_grad()
def test_large_layers_are_chained_and_serve_every_size():
    model, x = mobile_block(), torch.randn(2, 8, 96, 96)
    sizes = {0: Dim("batch"), 2: Dim("height"), 3: Dim("width")}
    fast = afterglow.compile(model, (x,), dynamic_shapes=((sizes,),), fallback=False)
    loaded = afterglow.load(saved(fast), threads=2)
    assert "conv 1x1 + depthwise_conv + reduce_sum" in dict(schedules(loaded))
    for shape in [x.shape, (0, 8, 5, 5), (1, 8, 1, 1), (3, 8, 2, 37), (1, 8, 131, 6)]:
        y = torch.randn(shape)
        assert_same(fast(y), model(y))
        assert torch.equal(loaded(y), fast(y))


def spread_over_threads(m, x, table, index):
    sums = table.index_add(0, index, x.flatten()[: 40_000 * 16].view(-1, 16))
    return m.block(x[:, :8]), x.sum(), x.flatten().softmax(0), x.flatten().topk(9).indices, sums


@torch.no_grad()
def test_no_bit_depends_on_the_number_of_threads():
    model = Net(spread_over_threads, block=mobile_block())
    inputs = torch.randn(1, 72, 96, 96), torch.randn(500, 16), torch.randint(500, (40_000,))
    fast = afterglow.compile(model, inputs, fallback=False)
    torch.testing.assert_close(fast(*inputs), model(*inputs), rtol=1e-4, atol=1e-3)
    plans = []
    for threads in (1, 3, 32):
        loaded = afterglow.load(saved(fast), threads=threads)
        plans.append(schedules(loaded))
        torch.testing.assert_close(loaded(*inputs), fast(*inputs), rtol=0, atol=0)
    assert plans[0] != plans[-1]


def test_short_sums_round_alike_in_and_out_of_a_chain():
    x = torch.randn(400_000, 4)
    file = saved(afterglow.compile(lambda x: (y := x.exp(), y.sum(-1)), (x,), fallback=False))
    few, many = (afterglow.load(file, threads=threads)(x)[1] for threads in (1, 16))
    assert torch.equal(few, many)


@pytest.mark.parametrize(("size", "step"), [(0, 3), (5, 1), (6, 3), (7, 3), (2, 9), (4, 17)])
def test_windows_of_any_step(size, step):
    x, shapes = torch.randn(3, 23, 2), ({1: Dim("length", min=8)},)
    check(lambda x: x.unfold(1, size, step) * 2, x)
    fast = afterglow.compile(
        lambda x: x.unfold(1, size, step) * 2, (x,), dynamic_shapes=shapes, fallback=False
    )
    for y in (x, torch.randn(3, 25, 2), torch.randn(3, 40, 2)):
        assert_same(fast(y), y.unfold(1, size, step) * 2)


def test_unpooling_keeps_to_each_plane():
    pooled, places = F.max_pool2d(torch.randn(2, 3, 80, 80), 2, return_indices=True)
    fast = check(lambda x, i: F.max_unpool2d(x, i, 2), pooled, places, backends=("cpu",))
    places[0, 0, 0, 0] = 80 * 80
    with pytest.raises(IndexError, match="out of range"):
        fast(pooled, places)


def test_one_plus_exp_reaches_the_largest_floats():
    check(lambda x: torch.add(torch.tensor(1.0), x.exp()), torch.linspace(88, 88.7, 40))


def test_a_file_keeps_the_examples_sizes():
    model = nn.MaxPool2d(3, 1, 1).eval()
    for width, run in ((14, 7), (16, 8)):
        shapes = ({3: Dim("width", min=2)},)
        fast = afterglow.compile(model, (torch.randn(1, 8, 4, width),), dynamic_shapes=shapes)
        for each in (fast, reloaded(fast)):
            assert dict(schedules(each))["max_pool"].endswith(f"runs of {run}")


@torch.no_grad()
def test_tuning_keeps_the_results_and_is_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("AFTERGLOW_CACHE", str(tmp_path))
    model, x = mobile_block(), torch.randn(2, 8, 20, 20)
    options = {"dynamic_shapes": (({0: Dim("batch")},),), "fallback": False}
    usual = afterglow.compile(model, (x,), **options)
    before = set(tmp_path.iterdir())
    tuned = afterglow.compile(model, (x,), tune=True, **options)
    after = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    assert set(after) > before
    for y in (x, x[:0], x[:1], torch.randn(5, 8, 20, 20)):
        assert torch.equal(tuned(y), usual(y))
    assert schedules(afterglow.compile(model, (x,), tune=True, **options)) == schedules(tuned)
    assert {path: path.stat().st_ino for path in tmp_path.iterdir()} == after
    assert torch.equal(afterglow.load(saved(usual), tune=True)(x), usual(x))


@torch.no_grad()
def test_tuning_runs_no_loop_and_ignores_checks(monkeypatch):
    """On the zeros that it is timed with, this would never end, and would divide by 0."""

    def forward(m, x, divisor):
        def step(y):
            return (m.layer(y).abs() + y * 2,)

        (y,) = torch.while_loop(lambda y: y.sum() < 100, step, (x,))
        return m.layer(y).long() // divisor

    monkeypatch.setenv("AFTERGLOW_TUNE", "1")
    model = Net(forward, layer=nn.Linear(16, 16, bias=False))
    check(model, torch.rand(9, 16), torch.full((16,), 3), backends=("cpu",))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int64])
@pytest.mark.parametrize("descending", [False, True])
def test_long_sorts_and_selections_are_stable(dtype, descending):
    x = (torch.randn(2, 20_000) * 50).round()
    x[0, 5::997], x[0, 6::991], x[1, ::3] = torch.nan, -torch.inf, -0.0
    x = x.to(dtype)
    expected = x.sort(stable=True, descending=descending)

    def ordered(x):
        return x.sort(descending=descending), x.topk(70, largest=descending)

    whole, first = afterglow.compile(ordered, (x,), fallback=False)(x)
    assert_same(tuple(whole), tuple(expected))
    assert_same(tuple(first), tuple(part[:, :70] for part in expected))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, 3])
def test_bags_of_one_size_need_no_scatter(mode, padding):
    bags = nn.EmbeddingBag(5, 19, mode=mode, padding_idx=padding).eval()
    index = torch.cat([torch.randint(5, (30, 4)), torch.full((1, 4), 3)])
    fast = check(bags, index, backends=("cpu",))
    assert not any("scatter" in kind for kind, _ in schedules(fast))


@pytest.mark.parametrize("offsets", [[1, 2, 3], [0, 3, 1], [0, 1, 5]])
def test_offsets_must_rise_from_0(offsets):
    fast = check(nn.EmbeddingBag(4, 3).eval(), torch.arange(4), torch.tensor([0, 2, 2]))
    with pytest.raises(IndexError, match="embedding_bag"):
        fast(torch.arange(4), torch.tensor(offsets))


def test_bad_settings_are_named(monkeypatch):
    file = saved(afterglow.compile(torch.neg, (torch.ones(2),)))
    with pytest.raises(TypeError, match="threads must be a whole number"):
        afterglow.load(file, threads=1.5)
    monkeypatch.setenv("AFTERGLOW_TUNE", "true")
    with pytest.raises(afterglow.Error, match="AFTERGLOW_TUNE must be 0 or 1"):
        afterglow.load(file)


@pytest.mark.parametrize(("rows", "is_transposed"), [(1, False), (1, True), (4, True)])
def test_a_table_that_is_read_once_is_not_copied(rows, is_transposed):
    table = torch.randn(3000, 64) if is_transposed else torch.randn(64, 3000)
    queries = torch.randn(rows, 64) / 8
    fast = check(lambda q, x: q @ (x.T if is_transposed else x), queries, table, backends=("cpu",))
    assert fast.explain().arena_bytes < table.nbytes / 8


def test_training_uses_winograds_method():
    model = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 32, 3, padding=1))
    x = torch.randn(4, 32, 24, 24)
    gradients = []
    for run in (model, torch.compile(model, backend="afterglow", options={"fallback": False})):
        gradients.append(torch.autograd.grad(run(x).square().mean(), list(model.parameters())))
    assert_same(*gradients)
    fast = check(F.conv2d, x, model[0].weight.detach(), backends=("cpu",))
    assert "winograd conv 3x3" in dict(schedules(fast))
