"""One compilation for many sizes."""

import io

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from support import Net, assert_same
from torch import nn
from torch.export import Dim

import afterglow

N = Dim("n", max=300)


def shifted(x):
    y = x.clone()
    y[1:] += x[:-1]
    return y, x[-1], x.t()


PROGRAMS = {
    "reductions": lambda x: (x.mean(0), x.softmax(0), x.argmax(0), x.cumsum(0), x.sort(0).values),
    "sizes_as_numbers": lambda x: x * x.shape[0] ** -0.5 + torch.arange(x.shape[0])[:, None],
    "square": lambda x: (x @ x.t()).tril().flatten(),
    "slices_and_writes": shifted,
    "joined": lambda x: F.pad(torch.cat([x, x.flip(0)]), (0, 0, 2, 1)),
    "attention": lambda x: F.scaled_dot_product_attention(
        x[None], x[None], x[None], is_causal=True
    ),
}


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_size_in_range(name, backend):
    function = PROGRAMS[name]
    shapes = ({0: Dim.DYNAMIC},)
    fast = afterglow.compile(
        function, (torch.randn(5, 6),), dynamic_shapes=shapes, backend=backend, fallback=False
    )
    for size in (1, 3, 7, 64, 131):
        x = torch.randn(size, 6)
        assert_same(fast(x), function(x))


def test_bert_from_an_example_of_batch_1():
    config = transformers.BertConfig(hidden_size=48, num_hidden_layers=2, intermediate_size=40)
    model = transformers.BertModel(config).eval()

    def batch(rows, length):
        mask = torch.ones(rows, length, dtype=torch.long)
        mask[-1, length // 2 + 1 :] = 0
        return {"input_ids": torch.randint(999, (rows, length)), "attention_mask": mask}

    axes = {0: Dim("batch", max=64), 1: Dim("length", min=1, max=512)}
    example = batch(1, 8)
    fast = afterglow.compile(
        model, (), example, dynamic_shapes=dict.fromkeys(example, axes), fallback=False
    )
    for given in (batch(1, 1), batch(3, 1), batch(1, 512), batch(2, 67)):
        assert_same(dict(fast(**given)), dict(model(**given)))
    with pytest.raises(afterglow.InputError, match=r"'input_ids'.* from 1 to 512, got \(1, 513\)"):
        fast(**batch(1, 513))
    with pytest.raises(afterglow.InputError, match=r"'attention_mask'.* = 5, got \(1, 4\)"):
        fast(input_ids=batch(1, 5)["input_ids"], attention_mask=batch(1, 4)["attention_mask"])


@pytest.mark.parametrize("name", ["resnet10t", "mobilenetv3_small_050"])
def test_image_sizes(name):
    model = timm.create_model(name).eval()
    shapes = (
        {0: Dim("batch"), 2: Dim("height", min=64, max=512), 3: Dim("width", min=64, max=512)},
    )
    fast = afterglow.compile(
        model, (torch.randn(1, 3, 96, 80),), dynamic_shapes=shapes, fallback=False
    )
    for shape in ((1, 3, 64, 64), (2, 3, 75, 130)):
        x = torch.randn(shape)
        assert_same(fast(x), model(x))


def test_derived_sizes():
    def function(a, b):
        return a.view(-1, 2).sum(1) + b[1:]

    shapes = ({0: 2 * N}, {0: N + 1})
    fast = afterglow.compile(
        function, (torch.randn(8), torch.randn(5)), dynamic_shapes=shapes, fallback=False
    )
    a, b = torch.randn(22), torch.randn(12)
    assert_same(fast(a, b), function(a, b))
    with pytest.raises(afterglow.InputError, match="argument 'a'"):
        fast(torch.randn(23), b)


def test_an_integer_may_vary():
    def function(x, shift):
        return x + shift

    x = torch.randn(3)
    fast = afterglow.compile(function, (x, 4), dynamic_shapes=(None, Dim.DYNAMIC), fallback=False)
    for shift in (0, 1, 9):
        assert_same(fast(x, shift), x + shift)


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_branch_on_a_size_is_checked(reloaded):
    class Model(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] % 3 == 0 else x - 1

    program = torch.export.export(Model(), (torch.randn(6),), dynamic_shapes=({0: Dim.AUTO},))
    if reloaded:
        torch.export.save(program, file := io.BytesIO())
        program = torch.export.load(io.BytesIO(file.getvalue()))
    fast = afterglow.compile(program, (torch.randn(6),), fallback=False)
    assert_same(fast(torch.zeros(9)), torch.ones(9))
    with pytest.raises(afterglow.InputError, match="captured for sizes with"):
        fast(torch.zeros(10))


def test_squeeze_at_size_1_is_eagers():
    model = Net(lambda m, x: m.layer(x.exp().squeeze()), layer=nn.Linear(4, 2))
    with pytest.warns(afterglow.FallbackWarning, match="squeeze"):
        fast = afterglow.compile(model, (torch.randn(3, 4),), dynamic_shapes=(({0: N},),))
    for size in (1, 5):
        x = torch.randn(size, 4)
        assert_same(fast(x), model(x))


def test_a_dynamic_program_that_needs_fixed_sizes_gets_the_examples():
    program = torch.export.export(
        Net(torch.pdist), (torch.randn(4, 3),), dynamic_shapes=(({0: Dim.AUTO},),)
    )
    x = torch.randn(5, 3)
    assert_same(afterglow.compile(program, (x,), fallback=False)(x), torch.pdist(x))


def test_a_size_that_is_also_used_plus_one():
    length, inputs = Dim("length"), (torch.randn(4), torch.randn(5))
    fast = afterglow.compile(
        lambda x, y: x + y[1:],
        inputs,
        dynamic_shapes=({0: length}, {0: length + 1}),
        fallback=False,
    )
    assert fast(torch.ones(2), torch.arange(3.0)).tolist() == [2, 3]


@pytest.mark.parametrize("factor", [1.5, 2.5, 0.75])
def test_nearest_resizing_by_a_fraction(factor):
    def resize(x):
        return torch.nn.functional.interpolate(x, scale_factor=factor)

    sizes = ({2: Dim.AUTO, 3: Dim.AUTO},)
    fast = afterglow.compile(
        resize, (torch.randn(1, 5, 8, 9),), dynamic_shapes=sizes, fallback=False
    )
    for x in (torch.randn(1, 5, 4, 5), torch.randn(1, 5, 70, 3)):
        assert torch.equal(fast(x), resize(x))
