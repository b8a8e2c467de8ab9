"""A trace holds only for sizes at which the model takes the same branches, or equivalent ones."""

import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from support import Net, assert_same, reloaded
from torch import nn
from torch.export import Dim

import afterglow

CAUSAL = torch.ones(128, 128, dtype=torch.bool).tril()


def compiled(function, example=(2, 5, 4), axes=None, **options):
    axes = axes or {0: Dim("batch"), 1: Dim("length")}
    options = {"fallback": False} | options
    return afterglow.compile(function, (torch.randn(example),), dynamic_shapes=(axes,), **options)


def mean_of_head(x):
    head = x[:, :2]
    return head.sum(1) / head.shape[1]


def write_through_reshape(x):
    y = x * 2
    y.transpose(0, 1).contiguous().add_(1)
    return y


#: Each with a batch and a length for which the example's trace is wrong.
OTHER_PATHS = {
    "length": (lambda x: x - x.mean(1, keepdim=True) if x.shape[1] > 1 else x, 2, 1),
    "equality": (lambda x: x + 1 if x.size(0) == 1 else x, 1, 3),
    "both": (lambda x: x * 0 if x.shape[0] * x.shape[1] == 1 else x * 2, 1, 1),
    "emptiness": (lambda x: x.sum(1) if x.shape[1] else x.sum(1) - 1, 2, 0),
    "rare_data": (lambda x: x.clamp(max=1e30) if x.shape[1] != 1 else x.clone(), 2, 1),
    "clamped_shape": (mean_of_head, 2, 1),
    "rank": (lambda x: (y := x.squeeze()).sum(y.dim() - 2), 2, 1),
    "aliasing": (write_through_reshape, 2, 1),
    "shape_of_unused_slice": (lambda x: x + x[:, :2].shape[1], 2, 1),
    "rank_of_unused_view": (lambda x: x + x.squeeze(1).dim(), 2, 1),
    "position_in_list": (lambda x: x * [2, 3][min(x.shape[1] - 1, 1)], 2, 1),
    "contiguity": (lambda x: x * 2 if x.transpose(0, 1).is_contiguous() else x + 0, 2, 1),
}


#: These take no branch that could be traced again.
UNTRACED = [
    "clamped_shape",
    "rank",
    "aliasing",
    "shape_of_unused_slice",
    "rank_of_unused_view",
    "position_in_list",
]


@pytest.mark.parametrize("fallback", [False, True])
@pytest.mark.parametrize("name", OTHER_PATHS)
def test_another_path_is_taken_or_refused(name, fallback):
    function, batch, length = OTHER_PATHS[name]
    fast, other = compiled(function, fallback=fallback), torch.randn(batch, length, 4) * 1e31
    for model in (fast, reloaded(fast)):
        x = torch.randn(3, 2, 4)
        assert_same(model(x), function(x))
        if name in UNTRACED:
            with pytest.raises(afterglow.InputError, match=r"batch|length"):
                model(other)
        else:
            assert_same(model(other), function(other))


def test_another_path_is_refused_if_part_of_the_model_falls_back():
    with pytest.warns(afterglow.FallbackWarning):
        fast = compiled(
            lambda x: torch.special.bessel_j0(OTHER_PATHS["length"][0](x)), fallback=True
        )
    with pytest.raises(afterglow.InputError, match="length"):
        fast(torch.randn(2, 1, 4))


@pytest.mark.filterwarnings("ignore::afterglow.FallbackWarning")
@pytest.mark.parametrize("is_autocast", [False, True])
def test_a_shape_is_checked_where_no_compiled_operator_makes_it(is_autocast):
    def function(x):
        with torch.autocast("cpu", enabled=is_autocast):
            head = x.to(torch.complex64)[:, :3]
        return (x if is_autocast else head).sum(1) / head.shape[1]

    fast, x = compiled(function, fallback=True), torch.randn(2, 4, 4)
    assert_same(fast(x), function(x))
    with pytest.raises(afterglow.InputError):
        fast(torch.randn(2, 2, 4))


def test_branches_that_write_to_different_buffers_differ():
    def forward(m, x):
        (m.norm.running_mean if x.shape[0] == 1 else m.norm.running_var).copy_(x.sum(0))
        return x * 2

    model = Net(forward, norm=nn.BatchNorm1d(4))
    fast = afterglow.compile(model, (torch.ones(3, 4),), dynamic_shapes=(({0: Dim("batch")},),))
    fast(torch.ones(1, 4) * 5)
    fast(torch.ones(3, 4))
    assert (model.norm.running_mean.tolist(), model.norm.running_var.tolist()) == ([5] * 4, [3] * 4)


@pytest.mark.filterwarnings("ignore")
def test_an_operator_that_picks_its_axis_by_size():
    def function(x):
        return torch.cross(x, x.flip(0) + 1)

    fast, x = compiled(function, (5, 3), {0: Dim.DYNAMIC}, fallback=True), torch.randn(3, 3)
    assert_same(fast(x), function(x))


def test_control_flow_may_compute_with_sizes():
    def function(x):
        return torch.cond(x.sum() > 0, lambda a: a / math.sqrt(torch.numel(a)), torch.neg, (x,))

    fast = compiled(function)
    assert_same(fast(torch.ones(3, 3, 4)), torch.ones(3, 3, 4) / 6)


def masked_by_addition(x):
    scores, n = x @ x.mT, x.shape[1]
    if n > 1:
        scores = scores + torch.full((n, n), -torch.inf).triu(1)
    return scores.softmax(-1) @ x


def masked_by_buffer(x):
    scores, n = x @ x.mT, x.shape[1]
    return (scores.masked_fill(~CAUSAL[:n, :n], -1e9) if n != 1 else scores).softmax(-1)


SHORTCUTS = {
    "no_effect": lambda x: x * (2 if x.shape[1] > 1 and x.shape[2] > 9 else 3),
    "is_causal": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=bool(x.shape[1] > 1)),
    "added_mask": masked_by_addition,
    "mask_in_buffer": masked_by_buffer,
    "copy_if_needed": lambda x: (y if (y := x.mT).is_contiguous() else y.contiguous()) * 2,
    "last_token": lambda x: (x[:, 0] if x.shape[1] == 1 else x[:, -1]) * 2,
}


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_shortcut_for_one_token_is_allowed(name):
    fast = compiled(SHORTCUTS[name])
    for model in (fast, reloaded(fast)):
        for x in (torch.randn(2, 1, 4), torch.randn(1, 1, 4), torch.randn(1, 7, 4)):
            assert_same(model(x), SHORTCUTS[name](x))


def test_a_decoder_takes_one_token():
    config = transformers.LlamaConfig(
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        vocab_size=50,
    )
    model = Net(
        lambda m, ids: m.lm(ids, use_cache=False).logits, lm=transformers.LlamaForCausalLM(config)
    )
    shapes = (({0: Dim("batch"), 1: Dim("length", max=64)},),)
    fast = afterglow.compile(
        model, (torch.randint(50, (1, 5)),), dynamic_shapes=shapes, fallback=False
    )
    for ids in (torch.randint(50, (1, 1)), torch.randint(50, (3, 1)), torch.randint(50, (2, 9))):
        assert_same(reloaded(fast)(ids), model(ids))


def test_a_path_that_only_an_empty_past_can_take():
    def step(x, past):
        known = past.shape[0] if past.numel() else 0
        return torch.cat([past, x]) * torch.arange(known + x.shape[0])

    shapes = ({0: Dim("new")}, {0: Dim("past")})
    example = (torch.randn(3), torch.randn(4))
    fast = afterglow.compile(step, example, dynamic_shapes=shapes, fallback=False)
    given = (torch.randn(5), torch.randn(0))
    assert_same(reloaded(fast)(*given), step(*given))


@pytest.mark.parametrize("past", [0, 1, 3])
def test_the_first_step_has_an_empty_past(past):
    def step(query, past):
        keys = torch.cat([past, query], 1) if past.shape[1] > 0 else query
        return F.scaled_dot_product_attention(query, keys, keys)

    query, shapes = torch.randn(2, 1, 8), (None, {1: Dim("past", max=64)})
    fast = afterglow.compile(
        step, (query, torch.randn(2, past, 8)), dynamic_shapes=shapes, fallback=False
    )
    for cache in (torch.randn(2, 0, 8), torch.randn(2, 1, 8), torch.randn(2, 9, 8)):
        assert_same(reloaded(fast)(query, cache), step(query, cache))


def test_an_example_on_the_other_path_is_warned_of():
    with pytest.warns(UserWarning, match="example's own sizes are refused.*length"):
        compiled(mean_of_head, example=(2, 1, 4))


@pytest.mark.parametrize("dim", [Dim("length", min=2), Dim.DYNAMIC(min=2), Dim.AUTO(min=2)])
def test_a_minimum_of_2_is_respected(dim):
    fast = compiled(lambda x: x.relu(), axes={1: dim})
    assert [(size.low, size.high) for size in fast.explain().sizes] == [(2, None)]
    with pytest.raises(afterglow.InputError, match="at least 2"):
        fast(torch.randn(2, 1, 4))


def test_a_derived_size_with_an_example_of_1():
    n = Dim("größe")
    fast = afterglow.compile(
        lambda a, b: a.sum() + b,
        (torch.ones(1), torch.ones(3)),
        dynamic_shapes=({0: n}, {0: 2 * n + 1}),
        fallback=False,
    )
    assert reloaded(fast)(torch.ones(2), torch.zeros(5)).tolist() == [2] * 5
    with pytest.raises(afterglow.InputError, match=r"\(2\*größe \+ 1\) with größe = 2"):
        reloaded(fast)(torch.ones(2), torch.zeros(6))


def test_explain_shows_ranges_holes_and_conditions():
    def function(x):
        patches = x.shape[1] // 14
        return x + 1 if patches != 37 and x.shape[0] <= x.shape[1] else x

    axes = {0: Dim("batch", min=1), 1: Dim("side", min=56, max=1036)}
    fast = compiled(function, example=(2, 70, 1), axes=axes)
    for explanation in (fast.explain(), reloaded(fast).explain()):
        assert explanation.sizes[1] == afterglow.SizeRange("side", 56, 1036, ((518, 531),))
        assert "batch from 1 up; side from 56 to 1036, except 518 to 531." in str(explanation)
        assert any("side >= batch" in text for text in explanation.size_conditions)
    with pytest.raises(afterglow.InputError, match=r"test_size_branches.py:\d+.*side = 518"):
        fast(torch.randn(2, 518, 1))


def test_conditions_are_short_and_divide_as_python_does():
    def function(x):
        for step in range(2, 9):
            x = F.pad(x, (0, -x.shape[2] % step))[..., ::2].repeat(1, 1, 2)
        return x * 2 if x.shape[2] % 3 != 1 else x

    conditions = compiled(function, (1, 1, 50), {2: Dim.DYNAMIC}).explain().size_conditions
    assert "//" in conditions[0]
    assert max(map(len, conditions)) < 1000


def test_a_feature_map_may_shrink_to_one_pixel():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.Conv2d(4, 4, 3, 2, 1)
    ).eval()
    fast = compiled(model, example=(1, 3, 16, 16), axes={2: Dim("height"), 3: Dim("width")})
    x = torch.randn(1, 3, 3, 4)
    assert_same(fast(x), model(x))


def test_a_failed_capture_is_brief(capfd):
    with pytest.raises(afterglow.Error, match="data-dependent"):
        compiled(lambda x: x if x.sum() > 0 else -x)
    with pytest.raises(afterglow.Error, match=r"conflicts(.|\n)*static shape of 4"):
        compiled(lambda x: x + torch.ones(4), axes={2: Dim.DYNAMIC})
    assert len(capfd.readouterr().err.splitlines()) < 5
