"""Layers run only on the tokens that the outputs depend on, and give the same answers."""

import io

import pytest
import torch
import transformers
from hypothesis import given, strategies as st
from support import TARGETS, Net, assert_same, reloaded, tiny_bert
from torch.export import Dim

import afterglow

SHAPES = ({0: Dim("batch"), 1: Dim("length", max=200)},) * 2


def rows(x):
    return torch.arange(x.shape[0])


#: From the hidden states and the mask to the outputs.
HEADS = {
    "first": lambda h, mask: h[:, 0].tanh(),
    "last": lambda h, mask: h[:, -1].tanh(),
    "first and last": lambda h, mask: h[:, 0] - h[:, -1],
    "mean": lambda h, mask: (h * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1),
    "max": lambda h, mask: h.masked_fill(mask[..., None] == 0, -9).amax(1),
    "picked": lambda h, mask: h[rows(h), mask.argmax(1)],
    "cleared": lambda h, mask: torch.where(mask[..., None] > 0, h, 0),
    "padding": lambda h, mask: torch.where(mask[..., None] > 0, 0, h),
    "all": lambda h, mask: (h[:, 0], h),
    "plain mean": lambda h, mask: h.mean(1),
}


def encoder(head, attention="sdpa"):
    options = {"num_hidden_layers": 2, "initializer_range": 0.2, "attn_implementation": attention}
    options["max_position_embeddings"] = 200

    def forward(self, ids, mask):
        return HEADS[head](self.bert(ids, mask).last_hidden_state, mask)

    return Net(forward, bert=tiny_bert(transformers.BertModel, **options))


def batch_with(*lengths):
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return torch.randint(99, mask.shape), mask


def compile_varying(model, **options):
    return afterglow.compile(
        model, batch_with(5, 3), dynamic_shapes=(SHAPES,), fallback=False, **options
    )


def layer_flops(fast, *inputs):
    times = fast.profile(*inputs).kernels
    return sum(x.flops for x in times if x.kernel.kind != "attention")


@pytest.mark.parametrize(
    ("head", "attention"), [*((head, "sdpa") for head in HEADS), ("mean", "eager")]
)
def test_any_mask_gives_eagers_answers(head, attention):
    model = encoder(head, attention)
    fast = reloaded(compile_varying(model))

    @given(st.integers(1, 4), st.sampled_from([1, 2, 7, 150]), st.sampled_from([0, 0.3, 0.8, 1]))
    def check(batch, length, share):
        mask = (torch.rand(batch, length) < share).long()  # with holes, and rows without a token
        ids = torch.randint(99, mask.shape)
        assert_same(fast(ids, mask), model(ids, mask))

    check()
    share = layer_flops(fast, *batch_with(32, 4, 4, 4)) / layer_flops(fast, *batch_with(*[32] * 4))
    if head in ("first", "mean", "max", "picked", "cleared"):
        assert share < 0.4
    elif head in ("all", "plain mean"):
        assert share == 1


def test_a_classifiers_last_layer_runs_on_one_token_with_fixed_sizes_too():
    inputs = batch_with(32, 32)
    fast, whole = (afterglow.compile(encoder(x), inputs, fallback=False) for x in ("first", "all"))
    assert layer_flops(fast, *inputs) < 0.65 * layer_flops(whole, *inputs)


@pytest.mark.parametrize("precision", ["int8", "calibrated", "bfloat16", "int4_weights"])
def test_lower_precisions_give_the_interpreters_answers(precision, monkeypatch):
    model, options = encoder("first"), {"precision": precision, "group_size": 16}
    if precision == "calibrated":
        options = {"precision": "int8", "calibration": [batch_with(9, 5, 2) for _ in range(4)]}
    fast = compile_varying(model, **options)
    fast.save(file := io.BytesIO())
    inputs = batch_with(20, 3, 7)
    expected = afterglow.load(file.getvalue(), backend="interpreter")(*inputs)
    error = (model(*inputs) - expected).norm()
    assert (model(*inputs) - fast(*inputs)).norm() < 1.5 * error
    # bfloat16's dot instruction also rounds attention's weights, which the interpreter does not.
    monkeypatch.setenv("AFTERGLOW_TARGET", TARGETS[0])
    assert (afterglow.load(file.getvalue())(*inputs) - expected).norm() < 0.5 * error
    assert layer_flops(fast, *inputs) < 0.6 * layer_flops(fast, *batch_with(20, 20, 20))


def test_the_rows_may_be_an_input():
    def forward(self, embeddings, mask):
        states = self.bert(inputs_embeds=embeddings, attention_mask=mask).last_hidden_state
        return HEADS["mean"](self.head(embeddings) + states, mask)

    model = Net(forward, bert=encoder("mean").bert, head=torch.nn.Linear(32, 32))
    fast = afterglow.compile(
        model,
        (torch.randn(2, 5, 32), batch_with(5, 3)[1]),
        dynamic_shapes=(SHAPES,),
        fallback=False,
    )
    inputs = torch.randn(3, 9, 32), batch_with(9, 2, 4)[1]
    assert_same(fast(*inputs), model(*inputs))


def test_a_nan_stays_in_its_own_sequence():
    model = encoder("mean")
    with torch.no_grad():
        model.bert.embeddings.word_embeddings.weight[7] = torch.nan
    ids, mask = torch.tensor([[1, 2, 7], [3, 4, 5]]), torch.tensor([[1, 1, 1], [0, 1, 1]])
    actual = compile_varying(model)(ids, mask)
    assert actual.isnan().any(1).tolist() == [True, False]
    assert_same(actual, model(ids, mask))
