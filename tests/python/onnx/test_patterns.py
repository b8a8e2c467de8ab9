"""What exporters cut into pieces gets the kernels that it would have had from PyTorch."""

import io
import warnings
from collections import Counter

import numpy
import pytest
import torch
import transformers
from onnx_support import assert_close, check, expected_of, floats, kinds_of, parsed
from support import Net, assert_same, tiny_bert

import afterglow

EXPORTERS = {
    "torchscript, opset 14": {"dynamo": False, "opset_version": 14},
    "torchscript, opset 20": {"dynamo": False, "opset_version": 20},
    "export, opset 18": {"dynamo": True, "opset_version": 18},
    "export, opset 23": {"dynamo": True, "opset_version": 23},
}


def bert():
    return tiny_bert(transformers.BertModel)


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "num_hidden_layers": 1, "vocab_size": 99}
    return transformers.LlamaModel(transformers.LlamaConfig(**sizes, use_cache=False)).eval()


def tokens(batch, length):
    ids = torch.randint(99, (batch, length))
    return ids, (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def exported(model, inputs, dynamo, opset_version):
    names, axes = ["ids", "mask"], {0: "batch", 1: "length"}
    options = {"input_names": names, "opset_version": opset_version, "dynamo": dynamo}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        if dynamo:
            sizes = ((axes, axes),)
            return torch.onnx.export(
                model, inputs, dynamic_shapes=sizes, verbose=False, **options
            ).model_proto
        varying = dict.fromkeys(names, axes)
        torch.onnx.export(model, inputs, file := io.BytesIO(), dynamic_axes=varying, **options)
        return file.getvalue()


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("make", [bert, llama])
def test_transformers(make, exporter):
    model = Net(lambda self, ids, mask: self.inner(ids, attention_mask=mask)[0], inner=make())
    compiled = afterglow.compile(exported(model, tokens(2, 7), **EXPORTERS[exporter]))
    for inputs in (tokens(3, 9), tokens(1, 1)):
        assert_same(compiled(*inputs), model(*inputs))
    kinds = Counter(kinds_of(compiled))
    assert (kinds["attention"], kinds["softmax"]) == (1, 0)
    assert kinds["normalize"] == (3 if make is bert else 0)


NORM = """g (float[b, 32] x) => (float[?, 32] y) <float two = {2}, float tiny = {0.001}> {
    mean = ReduceMean<axes = [-1]>(x)  d = Sub(x, mean)  p = Pow(d, two)
    v = ReduceMean<axes = [%d]>(p)  e = Add(tiny, v)  s = Sqrt(e)  y = Div(d, s)
}"""


@pytest.mark.parametrize(("axis", "is_norm"), [(1, True), (0, False)])
def test_layer_norm_and_its_near_miss(axis, is_norm):
    compiled = check(parsed(NORM % axis, 13), {"x": floats(5, 32)})
    assert (kinds_of(compiled) == ["normalize"]) == is_norm


@pytest.mark.parametrize(
    "product",
    [
        "t = Mul(x, half)  y = Mul(t, s)",
        "t = Mul(half, s)  y = Mul(x, t)",
        "t = Mul(s, x)  y = Mul(t, half)",
    ],
)
def test_gelu_in_any_order(product):
    constants = "<float half = {0.5}, float one = {1}, float root = {1.4142135}>"
    nodes = f"q = Div(x, root)  e = Erf(q)  s = Add(one, e)  {product}"
    pieces = afterglow.compile(parsed(f"g (float[n] x) => (float[n] y) {constants} {{ {nodes} }}"))
    whole = afterglow.compile(parsed("g (float[n] x) => (float[n] y) { y = Gelu(x) }", 20))
    numpy.testing.assert_array_equal(pieces(floats(999)), whole(floats(999)))


@pytest.mark.parametrize("masking", ["m = Where(hidden, least, p)", "m = Add(bias, p)"])
def test_attention_with_other_masks(masking):
    model = parsed(f"""g (float[b, n, 8] x, bool[b, 1, n] hidden) => (float[?, ?, 8] y)
        <float least = {{-3.4e38}}, float zero = {{0}}> {{
        bias = Where(hidden, least, zero)  t = Transpose<perm = [0, 2, 1]>(x)  p = MatMul(x, t)
        {masking}  w = Softmax(m)  y = MatMul(w, x)
    }}""")
    hidden = (numpy.arange(20) >= numpy.array([20, 7, 0])[:, None])[:, None]
    assert "attention" in kinds_of(check(model, {"x": floats(3, 20, 8), "hidden": hidden}))


@pytest.mark.parametrize(("middle", "is_rotation"), [(4, True), (3, False)])
def test_rotated_halves_and_their_near_miss(middle, is_rotation):
    model = parsed(f"""g (float[n, 8] x, float[n, 8] sines) => (float[n, 8] y)
        <int64[1] start = {{0}}, int64[1] middle = {{{middle}}}, int64[1] end = {{8}},
         int64[1] axis = {{1}}> {{
        low = Slice(x, start, middle, axis)  high = Slice(x, middle, end, axis)  m = Neg(high)
        r = Concat<axis = 1>(m, low)  y = Mul(r, sines)
    }}""")
    compiled = check(model, {"x": floats(5, 8), "sines": floats(5, 8) + 1})
    assert kinds_of(compiled) == ["elementwise" if is_rotation else "concat"]


@pytest.mark.parametrize(("half", "root"), [(0.5, 1.42), (0.51, 1.4142135)])
def test_near_misses_of_gelu(half, root):
    constants = f"<float half = {{{half}}}, float one = {{1}}, float root = {{{root}}}>"
    nodes = "q = Div(x, root)  e = Erf(q)  s = Add(one, e)  t = Mul(x, half)  y = Mul(t, s)"
    check(parsed(f"g (float[n] x) => (float[n] y) {constants} {{ {nodes} }}"), {"x": floats(99)})


def test_float16_is_rounded_where_the_model_casts():
    model = parsed("""g (float16[n] x) => (float16[n] y, float[n] z) {
        s = Mul(x, x)  y = Div(s, x)  w = Cast<to = 1>(x)  q = Mul(w, w)  h = Cast<to = 10>(q)
        z = Cast<to = 1>(h)
    }""")
    x = numpy.array([1000, 3.3], "float16")
    y, z = afterglow.compile(model)(x)
    assert_close(y, expected_of(model, {"x": x})[:1])
    numpy.testing.assert_array_equal(z, [numpy.inf, (x[1:] * x[1:])[0]])
