"""What the measured error counts: real tokens, or the user's own metric."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from support import Net
from torch import nn
from torch.export import Dim

import afterglow

pytestmark = pytest.mark.filterwarnings("ignore:.*will not be faster")

SIZE = 16  # of every axis, so that no shape tells which is which


def error(actual, expected):
    return float((actual - expected.detach()).norm() / expected.detach().norm())


def compile(model, *inputs, **options):
    return afterglow.compile(model, inputs, fallback=False, precision="int8", **options)


def by_hand(m, x, real):
    y = m.a(x)
    weights = (y @ y.mT / 8 + (~real[:, None]) * -10000.0).softmax(-1)
    return m.b(weights @ y + x), weights


def fused(m, x, real):
    y = m.a(x).unflatten(2, (2, -1)).transpose(1, 2)
    mask = real[:, None, None] & torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril()
    heads = F.scaled_dot_product_attention(y, y, y, mask)
    return (m.b(heads.transpose(1, 2).flatten(2) + x),)


def by_length(m, x, real):
    y = m.a(x)
    mask = torch.arange(x.shape[1]) < real.sum(1)[:, None, None]
    return (m.b(F.scaled_dot_product_attention(y, y, y, mask) + x),)


def encoder(m, x, real):
    return (m.a(x.transpose(0, 1), src_key_padding_mask=~real).transpose(0, 1),)


def attending(forward):
    if forward is encoder:
        return Net(forward, a=nn.TransformerEncoderLayer(SIZE, 2, SIZE, norm_first=True)).eval()
    return Net(forward, a=nn.Linear(SIZE, SIZE), b=nn.Linear(SIZE, SIZE))


def padded():
    """The same arguments twice, with small and with huge values where they are padded."""
    x = torch.randn(SIZE, SIZE, SIZE)
    real = torch.arange(SIZE) < torch.randint(2, SIZE, (SIZE, 1))
    return (x, real), (x.where(real[..., None], x.abs() * 30), real)


@pytest.mark.parametrize(
    ("forward", "varies"), [(by_hand, False), (fused, True), (by_length, False), (encoder, False)]
)
def test_padding_changes_no_range_and_no_error(forward, varies):
    model, (tame, wild) = attending(forward), padded()
    axes = {0: Dim("b", min=2), 1: Dim("n", min=2)}
    sizes = ((axes, axes),) if varies else None
    one, other = (compile(model, *x, calibration=[x], dynamic_shapes=sizes) for x in (tame, wild))
    real = tame[1]
    assert torch.equal(one(*tame)[0][real], other(*wild)[0][real])
    assert one.explain().layers == other.explain().layers
    pairs = zip(other(*wild), model(*wild), strict=True)
    expected = max(error(actual[real], exact[real]) for actual, exact in pairs)
    assert other.explain().error == pytest.approx(expected, rel=1e-3)
    assert 0 < expected < 0.05


def test_each_function_and_a_saved_model_skip_padding(tmp_path):
    model = Net(lambda x: x, first=attending(fused), second=attending(by_length))
    _, wild = padded()
    afterglow.compile_methods(model, {"first": wild, "second": wild}).save(tmp_path / "model")
    example = afterglow.Example(wild, calibration=[wild])
    direct = afterglow.compile_methods(
        model, {"first": example, "second": example}, precision="int8"
    )
    saved = afterglow.quantize(tmp_path / "model", calibration={"first": [wild], "second": [wild]})
    assert 0 < direct.explain().error < 0.05
    assert saved.explain().error == pytest.approx(direct.explain().error, rel=1e-3)


def test_a_causal_mask_and_one_that_hides_everything_pad_nothing():
    model, ((x, real), _) = attending(fused), padded()
    for mask in (real | True, real & False):
        fast = compile(model, x, mask)
        expected = error(fast(x, mask)[0], model(x, mask)[0])
        assert fast.explain().error == pytest.approx(expected, rel=1e-3)


def test_a_layer_that_fixed_ranges_would_ruin_scales_each_row():
    model = Net(
        lambda m, x: m.wild(m.words(x)) + m.tame(m.words(x).sin()),
        words=nn.Embedding(50, 64),
        wild=nn.Linear(64, 64),
        tame=nn.Linear(64, 64),
    )
    model.words.weight.data[0, :8] = 500  # as a separator token has
    model.wild.weight.data[:, :8] = 0
    data = [(torch.arange(50).roll(i),) for i in range(11)]
    fast = compile(model, *data[0], calibration=data)
    assert {x.name: x.remark for x in fast.explain().layers} == {"wild": "dynamic", "tame": ""}
    assert fast.explain().error < 1.5 * compile(model, *data[0]).explain().error
    # Ranges from so few tokens would not fit other texts.
    fast = compile(model, *data[0], calibration=data[:10])
    assert {x.remark for x in fast.explain().layers} == {"dynamic"}


@pytest.fixture
def chain():
    """`first` does 80% of the work."""
    return Net(
        lambda m, x: {"scores": m.last(m.first(x).relu()), "version": 1},
        first=nn.Linear(256, 64),
        last=nn.Linear(64, 64),
    )


def largest_difference(actual, exact):
    assert actual["version"] == exact["version"] == 1
    return exact["scores"].sub_(actual["scores"]).abs().max()  # in place, which must do no harm


def test_a_metric_takes_the_place_of_the_error(chain):
    data = [(torch.randn(8, 256) * scale,) for scale in (1, 3)]
    options = {"calibration": data, "metric": largest_difference}
    fast = compile(chain, *data[0], **options)
    with torch.no_grad():
        mean = sum(float(largest_difference(fast(*x), chain(*x))) for x in data) / 2
    assert fast.explain().error == pytest.approx(mean, rel=1e-3)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", afterglow.PrecisionWarning)
        tighter = compile(chain, *data[0], max_error=mean * 0.9, **options).explain()
    assert 0 < tighter.error <= mean * 0.9
    with pytest.warns(afterglow.PrecisionWarning, match="off by 7 in the given metric"):
        compile(chain, *data[0], metric=lambda *_: 7)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (lambda *_: torch.nan, "at least 0.* not nan"),
        (lambda *_: -0.5, "at least 0.* not -0.5"),
        (lambda *_: "0.1", "one number, got str"),
        (lambda *_: None, "one number, got NoneType"),
        (lambda actual, _: actual["scores"], r"one number, got shape \(2, 64\)"),
        (lambda actual, _: actual["logits"], "raised KeyError: 'logits'"),
        ("cosine", "must be a function"),
    ],
)
def test_bad_metrics(chain, metric, message):
    with pytest.raises(afterglow.InputError if callable(metric) else TypeError, match=message):
        compile(chain, torch.randn(2, 256), metric=metric)


@pytest.mark.parametrize(("worst", "share", "warns"), [("first", 80, True), ("last", 20, False)])
def test_it_says_what_a_budget_has_cost(chain, worst, share, warns):
    x = torch.randn(32, 256)
    x[:, 0], chain.first.bias.data[0] = 0, -100
    getattr(chain, worst).weight.data[:, 0] = 20  # on an input that is always 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        notes = compile(chain, x, calibration=[(x,)], max_error=0.03).explain().notes
    message = f"keeps {share}% of the multiply-adds in float32"
    assert any(message in note for note in notes)
    assert any(message in str(w.message) for w in caught) == warns
