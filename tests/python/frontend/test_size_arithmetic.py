"""What models compute from sizes, at every size, by each route."""

import io
import itertools
import math
import warnings
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import Net, assert_same, reloaded, since
from torch import nn
from torch.export import Dim

import afterglow

SIZES = (0, 1, 2, 3, 5, 10, 21)


def stepped_write(x):
    y = x.clone()
    y[:, 3::2] = x[:, 3::2] * 2
    return y


def windows(x):
    n = x.shape[1]
    return F.pad(x, (0, 0, 0, -n % 4)).cumsum(1) + (7 - n) // 3 + (5 - n) % 4 * 10 + -(-n // 4)


#: Of a tensor [2, n, 3]. Where eager has an answer, so must we.
PROGRAMS = {
    "tail": lambda x: x[:, 1:] * 2,
    "head": lambda x: x[:, :5].relu().sum(1),
    "truncated": lambda x: x[:, :15] * x.shape[1],
    "head_and_first": lambda x: (x[:, :5] + x[:, :1]) / x.shape[1] ** -1,
    "last_two": lambda x: x[:, -2:] + 1,
    "middle": lambda x: x[:, 3:-3:2] + 1,
    "halves": lambda x: (x[:, x.shape[1] // 2 :] * 2, x[:, : x.shape[1] // 2] * 3),
    "differences": lambda x: x[:, 1:] - x[:, :-1],
    "stepped_write": stepped_write,
    "varying_step": lambda x: x[:, 1 :: x.shape[1] % 3 + 1] + torch.arange(9, 0, -x.shape[1] - 9),
    "windows": windows,
    "rolled": lambda x: (x.roll(3, 1), x.roll(-1, 1)),
    "dividing_by_it": lambda x: x + -9 // x.shape[1] + -9 % x.shape[1] * 10,
    "dividing_twice": lambda x: x + -(x.shape[1] // 2 // -3) * 2,
    "power": lambda x: x * x.shape[1] ** -0.5,
    "root": lambda x: x / math.sqrt(3) + torch.sym_sqrt(x.shape[1] + 1) + math.sqrt(x.shape[1]),
    "at_least_one": lambda x: x.sum(1) / max(x.shape[1], 1),
    "share": lambda x: x[:, : math.floor(x.shape[1] * 0.7)] + math.ceil(x.shape[1] / 3),
    "two_shares": lambda x: x + math.floor((n := 3 * x.shape[1]) * 0.6 + n * 0.3),
    "two_factors": lambda x: x + math.ceil(x.shape[1] * 0.1 * 10),
    "rounded": lambda x: x.new_ones(round(x.shape[1] * 0.3) + 1) + x.sum(),
    "resized": lambda x: F.interpolate(x.mT, scale_factor=0.7, mode="linear"),
    "resized_a_little": lambda x: F.interpolate(x[None], scale_factor=1.2, mode="bilinear"),
    "nearest": lambda x: F.interpolate(x[None], scale_factor=1.25),
    "pooled": lambda x: F.adaptive_avg_pool2d(x, (x.shape[1] // 2 + 1, 2)),
    "float_range": lambda x: torch.arange(0, x.shape[1], 0.4) + x.sum(),
    "second": lambda x: x[:, 1] * 2,
    "narrowed": lambda x: x.narrow(1, 1, 2) + 1,
    "best_two": lambda x: x.topk(2, 1).values,
    "reflected": lambda x: F.pad(x.mT, (2, 1), "reflect"),
    "convolved": lambda x: F.conv1d(x.mT, torch.ones(2, 3, 5), stride=2),
    "unfolded": lambda x: x.unfold(1, 2, 1).sum(-1),
    "extreme": lambda x: x[:, 1:].amax(1),
    "assigned": lambda x: torch.select_scatter(x, x[:, 0] + 1, 1, 1),
    "flattened": lambda x: x.reshape(2, -1).softmax(1),
}


def outcome(function, x):
    try:
        return function(x)
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
        return None


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_size_gets_eagers_answer_or_error(name):
    function = PROGRAMS[name]
    fast = afterglow.compile(
        function, (torch.randn(2, 12, 3),), dynamic_shapes=({1: Dim.DYNAMIC},), fallback=False
    )
    for model in (fast, reloaded(fast)):
        for size in SIZES:
            x = torch.randn(2, size, 3)
            if (expected := outcome(function, x)) is None:
                with pytest.raises(afterglow.InputError, match=r"x\.shape\[1\]"):
                    model(x)
            else:
                assert_same(model(x), expected)


@pytest.mark.parametrize(
    "name", ["middle", "windows", "power", "share", "two_factors", "rounded", "resized"]
)
def test_through_torch_compile(name):
    torch._dynamo.reset()
    function = PROGRAMS[name]
    fast = torch.compile(function, backend="afterglow", dynamic=True, options={"fallback": False})
    for size in (12, 21):
        x = torch.randn(2, size, 3)
        assert_same(fast(x), function(x))


def test_a_convolutions_gradients_with_varying_sizes():
    torch._dynamo.reset()
    layer = nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=1, dilation=(1, 2), groups=2)
    fast = torch.compile(layer, backend="afterglow", dynamic=True, options={"fallback": False})
    for x in (torch.randn(3, 4, 9, 7), torch.randn(5, 4, 12, 8)):
        ours, theirs = (torch.autograd.grad(f(x).sin().sum(), layer.weight) for f in (fast, layer))
        assert_same(ours, theirs)


def test_a_size_reaches_an_operator_that_falls_back():
    def function(x):
        return x.sum() + torch.rand(math.ceil(x.shape[0] * 0.3) + round(x.shape[0] / 4)) * 0

    with pytest.warns(afterglow.FallbackWarning, match="rand"):
        fast = afterglow.compile(function, (torch.randn(12),), dynamic_shapes=({0: Dim.AUTO},))
    x = torch.randn(23)
    assert_same(fast(x), function(x))


def test_a_reshape_that_needs_a_multiple():
    def function(x):
        return x.view(x.shape[0] // 4, 4, 3).softmax(1).flatten(0, 1) + x

    fast = afterglow.compile(
        function, (torch.randn(12, 3),), dynamic_shapes=({0: Dim("n")},), fallback=False
    )
    for model in (fast, reloaded(fast)):
        for x in (torch.randn(4, 3), torch.randn(20, 3)):
            assert_same(model(x), function(x))
        with pytest.raises(afterglow.InputError, match="n = 6"):
            model(torch.randn(6, 3))


def test_chunks_of_a_varying_axis():
    def function(x):
        return [part * 2 for part in x.chunk(3)]

    fast = afterglow.compile(
        function, (torch.randn(11),), dynamic_shapes=({0: Dim.AUTO},), fallback=False
    )
    for x in (torch.randn(9), torch.randn(20)):
        assert_same(reloaded(fast)(x), function(x))
    with pytest.raises(afterglow.InputError):
        fast(torch.randn(4))  # which has two


def test_a_decomposition_that_is_dropped_leaves_the_sizes_free():
    def function(x, z):
        return F.pad(x * 2, (-1, 1)) + 1, z * 2

    shapes = ({0: Dim("b"), 1: Dim("n")}, {0: Dim("m")})
    example = (torch.randn(3, 8), torch.randn(5))
    fast = afterglow.compile(function, example, dynamic_shapes=shapes, fallback=False)
    given = (torch.randn(6, 4), torch.randn(2))
    assert_same(reloaded(fast)(*given), function(*given))


def test_sizes_that_only_the_trace_knows_to_be_equal():
    torch._dynamo.reset()
    model = Net(lambda m, x: m.layer(x.flatten(1)), layer=nn.Linear(24, 2))
    fast = torch.compile(model, backend="afterglow", dynamic=True, options={"fallback": False})
    with torch.no_grad():
        for x in (torch.randn(5, 4, 6), torch.randn(7, 3, 8)):
            assert_same(fast(x), model(x))


def test_an_unbacked_size_through_torch_compile():
    torch._dynamo.reset()
    model = nn.Linear(4, 2)
    fast = torch.compile(model, backend="afterglow", options={"fallback": False})
    with torch.no_grad():
        for size in (5, 1, 0):
            x = torch.randn(size, 4)
            torch._dynamo.decorators.mark_unbacked(x, 0)
            assert_same(fast(x), model(x))


@since("2.14", "export takes none")
def test_a_shapes_spec():
    from torch.fx.experimental.dynamic_spec import ParamsSpec, ShapesSpec, ShapeVar, TensorSpec

    model = nn.Linear(4, 2).eval()
    spec = ShapesSpec(ParamsSpec({"input": TensorSpec([ShapeVar("rows", max=9), 4])}))
    fast = afterglow.compile(model, (torch.randn(3, 4),), dynamic_shapes=spec, fallback=False)
    for compiled in (fast, reloaded(fast)):
        for size in (0, 1, 9):
            x = torch.randn(size, 4)
            assert_same(compiled(x), model(x))
        with pytest.raises(afterglow.InputError, match="rows from 0 to 9"):
            compiled(torch.randn(10, 4))


def test_an_exported_program_takes_sizes_0_and_1():
    program = torch.export.export(
        Net(PROGRAMS["middle"]), (torch.randn(2, 12, 3),), dynamic_shapes=(({0: Dim("b")},),)
    )
    torch.export.save(program, file := io.BytesIO())
    for given in (program, torch.export.load(io.BytesIO(file.getvalue()))):
        fast = afterglow.compile(given, (torch.randn(2, 12, 3),), fallback=False)
        for x in (torch.randn(0, 12, 3), torch.randn(1, 12, 3)):
            assert_same(fast(x), PROGRAMS["middle"](x))


def test_floats_round_as_written_in_a_branch_and_once_the_size_is_fixed():
    def branching(x):
        return x * 2 if (n := x.shape[0]) * 0.1 * 10 > n else x * 3

    def fixing(x):
        return torch.linspace(0, math.ceil(x.shape[0] * 0.1 * 10), x.shape[0]) + x

    for function, sizes in ((branching, (7, 10, 12)), (fixing, (7,))):
        shapes = ([Dim.AUTO],)
        fast = afterglow.compile(function, (torch.ones(7),), dynamic_shapes=shapes, fallback=False)
        for x in map(torch.ones, sizes):
            assert_same(fast(x), function(x))
    with pytest.raises(afterglow.InputError):
        fast(torch.ones(10))


def test_divisions_of_negative_numbers_in_a_file_of_version_2():
    model = afterglow.load(Path(__file__).parents[1] / "data" / "model_v2_divisions.afterglow")
    for size in (1, 2, 7, 12):
        x = torch.randn(size, 2)
        assert_same(model(x), (x.roll(-3, 0), x + -(-100 // size)))


@pytest.mark.parametrize("with_index", [False, True])
def test_assigning_a_varying_number_of_values_through_a_mask(with_index):
    def function(x, values):
        index = [x[:, 0] > 0, *[torch.tensor([1])] * with_index]
        return x.index_put(index, values if with_index else values[:, None])

    def arguments(chosen, given):
        return torch.arange(5.0)[:, None].repeat(1, 2) + chosen - 4.5, torch.randn(given)

    shapes = (None, {0: Dim.DYNAMIC})
    fast = afterglow.compile(function, arguments(3, 3), dynamic_shapes=shapes, fallback=False)
    for chosen, given in itertools.product(range(4), range(7)):
        inputs = arguments(chosen, given)
        if (expected := outcome(lambda pair: function(*pair), inputs)) is None:
            with pytest.raises((afterglow.InputError, afterglow.OutOfRangeError)):
                fast(*inputs)
        else:
            assert_same(fast(*inputs), expected)


@pytest.mark.parametrize(
    "function",
    [lambda x, i: x[i], lambda x, i: x.index_fill(0, i, 1), lambda x, i: x.index_select(0, i)],
)
def test_indices_into_empty_tensors(function):
    shapes = ([Dim.DYNAMIC] * 2, [Dim.DYNAMIC])
    example = torch.randn(3, 4), torch.zeros(5, dtype=torch.long)
    fast = afterglow.compile(function, example, dynamic_shapes=shapes, fallback=False)
    torch._dynamo.reset()
    for rows, columns, count in itertools.product((0, 2), repeat=3):
        inputs = torch.randn(rows, columns), torch.zeros(count, dtype=torch.long)
        if (expected := outcome(lambda pair: function(*pair), inputs)) is None:
            with pytest.raises((afterglow.InputError, afterglow.OutOfRangeError)):
                fast(*inputs)
            with (
                warnings.catch_warnings(action="ignore"),
                pytest.raises((IndexError, RuntimeError)),
            ):
                torch.compile(function, backend="afterglow", dynamic=False)(*inputs)
        else:
            assert_same(fast(*inputs), expected)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: F.embedding_bag(i[None], x, mode="sum"),
        lambda x, i: x[i],
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: x.take(i)[:, None],
        lambda x, i: x.index_fill(0, i, 1),
        lambda x, i: x.index_copy(0, i, torch.ones(2, 1)),
        lambda x, i: x.index_put((i,), torch.ones(1)),
        lambda x, i: x.scatter(0, i[:, None], 1),
    ],
)
def test_an_empty_axis_is_refused_even_if_the_result_is_overwritten(look_up):
    def function(x, i):
        result = look_up(x, i)
        result[:, -1] = 2
        return result + 1

    index, shapes = torch.zeros(2, dtype=torch.long), ({0: Dim.DYNAMIC}, None)
    fast = afterglow.compile(
        function, (torch.randn(3, 1), index), dynamic_shapes=shapes, fallback=False
    )
    empty, single = torch.randn(0, 1), torch.randn(1, 1)
    assert outcome(lambda x: function(x, index), empty) is None
    for model in (fast, reloaded(fast)):
        assert_same(model(single, index), function(single, index))
        with pytest.raises(afterglow.InputError, match=r"x\.shape\[0\]"):
            model(empty, index)


@pytest.mark.parametrize("batch", [0, 2])
@pytest.mark.parametrize("function", [lambda x: F.glu(x, 1), lambda x: F.group_norm(x, 2)])
def test_a_varying_size_that_must_divide_evenly(function, batch):
    fast = afterglow.compile(
        function, (torch.randn(batch, 6, 3),), dynamic_shapes=({1: Dim.DYNAMIC},), fallback=False
    )
    for model in (fast, reloaded(fast)):
        for size in SIZES[1:]:
            x = torch.randn(batch, size, 3)
            if size % 2:
                with pytest.raises(afterglow.InputError, match=r"x\.shape\[1\]"):
                    model(x)
            else:
                assert_same(model(x), function(x))


def max_pool_gradient(x):
    positions = torch.zeros_like(x, dtype=torch.long)
    return torch.ops.aten.adaptive_max_pool2d_backward(x * 2, x, positions)


IMAGE_PROGRAMS = {
    "max_pool": lambda x: F.max_pool2d(x, 2, 1, 1),
    "average_pool": lambda x: F.avg_pool2d(x, 2, 1, 1),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, 2),
    "adaptive_average_pool": lambda x: F.adaptive_avg_pool2d(x, 2),
    "max_pool_gradient": max_pool_gradient,
    "reflected": lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
    "circular": lambda x: F.pad(x, (1, 1, 1, 1), "circular"),
    "resized": lambda x: F.interpolate(x, scale_factor=2),
    "group_norm": lambda x: F.group_norm(x, 1),
}


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize("name", IMAGE_PROGRAMS)
def test_images_with_an_empty_axis(name, rank):
    if name == "group_norm" and torch.__version__ < "2.14":
        pytest.skip("eager takes an empty group, which later releases and Afterglow refuse")
    function, example = IMAGE_PROGRAMS[name], torch.randn((3, 4, 5, 6)[:rank])
    shapes = ([Dim.DYNAMIC] * rank,)
    fast = reloaded(afterglow.compile(function, (example,), dynamic_shapes=shapes, fallback=False))
    for axis in range(rank):
        x = example.narrow(axis, 0, 0)
        if (expected := outcome(function, x)) is None:
            with pytest.raises(afterglow.InputError):
                fast(x)
        else:
            assert_same(fast(x), expected)
