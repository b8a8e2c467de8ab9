"""Embeddings in 8 bits, and weights that several layers share."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import Net, reloaded
from torch import nn
from torch.export import Dim

import afterglow

pytestmark = pytest.mark.filterwarnings("ignore:.*will not be faster")

ROWS, WIDTH = 2000, 128
BYTES_EACH = {"float32": 4, "bfloat16": 2, "int8": 1, "int8_weights": 1, "int4_weights": 1}


def file_bytes(fast):
    fast.save(file := io.BytesIO())
    return len(file.getvalue())


def error(actual, expected):
    return float((actual - expected.detach()).norm() / expected.detach().norm())


def ids(*shape):
    return torch.randint(ROWS, shape)


def compile(model, *inputs, **options):
    return afterglow.compile(model, inputs, fallback=False, **options)


@pytest.mark.parametrize("precision", ["int8", "int8_weights", "int4_weights"])
def test_each_row_of_a_table_has_its_own_scale(precision):
    model = nn.Sequential(nn.Embedding(ROWS, WIDTH, padding_idx=0)).eval()
    model[0].weight.data *= torch.logspace(-6, 6, ROWS)[:, None]
    model[0].weight.data[-1, 5] = torch.nan
    fast = compile(model, ids(5), precision=precision, dynamic_shapes=({0: Dim("n")},))
    assert fast.explain().weight_bytes < 1.05 * ROWS * WIDTH
    assert file_bytes(fast) < 1.05 * ROWS * WIDTH
    (layer,) = fast.explain().layers
    assert (layer.name, layer.precision[:4], layer.remark) == ("0", "int8", "embedding")
    assert 0 < layer.error < 0.01

    x, loaded = torch.arange(ROWS - 1), reloaded(fast)
    assert ((fast(x) - model(x)).norm(dim=1) <= 0.012 * model(x).norm(dim=1)).all()
    with ThreadPoolExecutor(3) as pool:
        for y in pool.map(loaded, [x[:0], x[:1], x]):
            assert torch.equal(y, fast(x)[: len(y)])
    with pytest.raises(IndexError, match="out of range"):
        fast(torch.tensor([ROWS]))


def test_a_table_of_bags():
    model, x = nn.EmbeddingBag(ROWS, WIDTH).eval(), ids(4, 6)
    fast = compile(model, x, precision="int8")
    assert 0 < error(fast(x), model(x)) < 0.01
    assert file_bytes(fast) < 1.05 * ROWS * WIDTH


def test_tables_can_stay_in_float():
    model = Net(
        lambda m, x: m.head(m.words(x) + m.kinds(x % 2)),
        words=nn.Embedding(ROWS, WIDTH),
        kinds=nn.Embedding(2, WIDTH),
        head=nn.Linear(WIDTH, 64),
    )
    model.words.weight.data[torch.arange(ROWS), torch.arange(ROWS) % 2] = 100
    model.head.weight.data[:, :2] = 0
    for choice in ({"float_layers": ["words", "kinds"]}, {"max_error": 0.02}):
        layers = compile(model, ids(9), precision="int8_weights", **choice).explain().layers
        assert [x.name for x in layers if x.precision != "float32"] == ["head"]


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(ROWS, WIDTH), nn.Linear(WIDTH, ROWS, bias=False)
        self.head.weight = self.words.weight

    def forward(self, x):
        return self.head(self.words(x).sin())


def calibration_for(precision, make):
    return [(make(),) for _ in range(3)] if precision == "int8" else None


@pytest.mark.parametrize("precision", BYTES_EACH)
@pytest.mark.parametrize("apart", [False, True])
def test_a_tied_table_is_stored_once(precision, apart):
    model, x = Tied().eval(), ids(2, 9)
    data = calibration_for(precision, lambda: ids(2, 9))
    if apart:
        states = calibration_for(precision, lambda: torch.randn(2, 9, WIDTH))
        examples = {
            "words": afterglow.Example((x,), calibration=data),
            "head": afterglow.Example((torch.randn(2, 9, WIDTH),), calibration=states),
        }
        fast = afterglow.compile_methods(model, examples, precision=precision, fallback=False)
    else:
        fast = compile(model, x, precision=precision, calibration=data)
    for own in (fast, reloaded(fast)):
        assert file_bytes(own) < 1.06 * BYTES_EACH[precision] * ROWS * WIDTH
        assert error(own.head(own.words(x).sin()) if apart else own(x), model(x)) < 0.03


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_deferred_tied_weights_are_stored_once(precision):
    weights = Tied().state_dict()
    with torch.device("meta"):
        model = Tied().eval()
    fast = compile(model, ids(2, 9), precision=precision, weights=weights)
    assert file_bytes(fast) < 1.06 * BYTES_EACH[precision] * ROWS * WIDTH


@pytest.mark.parametrize("kept", ["words", "head"])
def test_tied_layers_stay_in_float_together(kept):
    fast = compile(Tied().eval(), ids(9), precision="int8", float_layers=[kept])
    assert [layer.precision for layer in fast.explain().layers] == ["float32"] * 2


@pytest.mark.parametrize("precision", BYTES_EACH)
def test_a_layer_that_is_used_again_is_stored_and_packed_once(precision):
    def forward(m, x):
        return m.layer(m.layer(m.layer(x).tanh() * 3).flatten(0, 1))

    model, x = Net(forward, layer=nn.Linear(512, 512)), torch.randn(2, 40, 512)
    data = calibration_for(precision, lambda: torch.randn_like(x))
    fast = compile(model, x, precision=precision, calibration=data)
    most = 1.15 * 512 * 512 * (0.6 if precision == "int4_weights" else BYTES_EACH[precision])
    assert file_bytes(fast) < most
    assert fast.explain().weight_bytes < most
    assert error(fast(x), model(x)) < (0.2 if precision == "int4_weights" else 0.04)


def test_a_variant_that_calibration_never_reached_shares_the_weights():
    def forward(m, x):
        return m.layer(x * 9 if x.shape[0] == 1 else x)

    model, x = Net(forward, layer=nn.Linear(512, 512)), torch.randn(30, 512)
    sizes = (({0: Dim("n")},),)
    fast = compile(model, x, precision="int8", calibration=[(x,)], dynamic_shapes=sizes)
    assert file_bytes(fast) < 1.1 * 512 * 512
    for rows in (1, 5):
        assert 0 < error(fast(x[:rows]), model(x[:rows])) < 0.03


def test_torch_compile_follows_a_tied_table_that_changes():
    model, x = Tied().eval(), ids(2, 9)
    fast = torch.compile(
        model, backend="afterglow", options={"precision": "int8", "fallback": False}
    )
    with torch.no_grad():
        for _ in range(2):
            assert 1e-4 < error(fast(x), model(x)) < 0.03
            model.words.weight.normal_()
