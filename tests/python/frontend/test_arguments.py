"""Mappings and defaults as arguments, and the list of a model's inputs and outputs."""

import numpy
import pytest
import torch
import transformers
from support import assert_same, reloaded, tiny_bert, tokens
from torch.export import Dim

import afterglow
from afterglow import InputError, SizeRange, TensorInfo

BOTH = pytest.mark.parametrize("route", [lambda x: x, reloaded], ids=["compiled", "loaded"])


@pytest.fixture(scope="module")
def bert():
    model, encoding = tiny_bert(transformers.BertModel), tokens(2, 5)
    axes = {0: Dim("batch"), 1: Dim("length", max=32)}
    shapes = dict.fromkeys(encoding, axes)
    return model, afterglow.compile(model, encoding, dynamic_shapes=shapes, fallback=False)


@BOTH
def test_a_tokenizers_output_and_configured_defaults(bert, route):
    model, fast = bert[0], route(bert[1])
    encoding = tokens(3, 7)
    expected = model(**encoding)
    assert_same(fast(encoding), expected)
    assert_same(fast(encoding, return_dict=True), expected)
    assert_same(fast(**encoding, position_ids=None, output_attentions=False), expected)
    assert_same(fast(encoding.input_ids, encoding.attention_mask, None, None), expected)
    with pytest.raises(InputError, match=r"'return_dict' was not in the example.*None or True"):
        fast(encoding, return_dict=False)
    with pytest.raises(InputError, match="'output_hidden_states' was not in the example"):
        fast(encoding, output_hidden_states=True)
    with pytest.raises(InputError, match="'input_ids' came twice"):
        fast(encoding, input_ids=encoding.input_ids)


@BOTH
def test_a_mappings_inputs_are_listed_as_they_are_passed_by_position(bert, route):
    ids, mask = tokens(2, 5).values()
    encoding = {"input_ids": ids, "token_type_ids": ids % 2, "attention_mask": mask}
    fast = route(afterglow.compile(bert[0], encoding, fallback=False))
    assert_same(fast(*(encoding[x.name] for x in fast.inputs)), bert[0](**encoding))


def test_a_tokenizers_lists_are_no_example(bert):
    with pytest.raises(TypeError, match='return_tensors="pt"'):
        afterglow.compile(bert[0], transformers.BatchEncoding({"input_ids": [[1, 2]]}))


def test_a_loaded_model_takes_a_mapping_of_arrays(bert):
    encoding = tokens(1, 1)
    arrays = transformers.BatchEncoding({k: x.numpy() for k, x in encoding.items()})
    actual = reloaded(bert[1])(arrays)["pooler_output"]
    assert isinstance(actual, numpy.ndarray)
    assert_same(torch.from_numpy(actual), bert[0](**encoding).pooler_output)


@BOTH
def test_a_mapping_that_is_itself_an_argument(route):
    def total(features):
        return features["input_ids"] + features["attention_mask"]

    for example in (tokens(2, 3), (tokens(2, 3),)):
        fast, encoding = route(afterglow.compile(total, example, fallback=False)), tokens(2, 3)
        assert_same(fast(encoding), total(encoding))
        assert_same(fast(dict(encoding)), total(encoding))


@BOTH
def test_defaults_may_be_passed_or_left_out(route):
    def scaled(x, scale=2.0, shift=0.0, flip=False):
        return (x.flip(0) if flip else x) * scale + shift

    x = torch.randn(3)
    fast = route(afterglow.compile(scaled, (x, 2.0), {"flip": True}, fallback=False))
    assert_same(fast(x, flip=True), scaled(x, flip=True))
    assert_same(fast(x, 2.0, 0.0, True), scaled(x, flip=True))
    with pytest.raises(InputError, match="'flip' is missing"):
        fast(x)
    for wrong in ({"shift": -0.0}, {"shift": 0}, {"scale": 3.0}):
        with pytest.raises(InputError, match=next(iter(wrong))):
            fast(x, flip=True, **wrong)


@BOTH
def test_inputs_and_outputs_are_listed(bert, route):
    fast = route(bert[1])
    batch, length = SizeRange("batch", 1, None), SizeRange("length", 1, 32)
    assert fast.inputs == tuple(
        TensorInfo(name, "int64", ("batch", "length"), (batch, length))
        for name in ("input_ids", "attention_mask")
    )
    assert fast.outputs == (
        TensorInfo("last_hidden_state", "float32", ("batch", "length", 32), (batch, length)),
        TensorInfo("pooler_output", "float32", ("batch", 32), (batch,)),
    )
    assert str(fast.outputs[1]) == "pooler_output: float32[batch, 32], with batch from 1 up"


@BOTH
def test_nested_and_complex_tensors_are_listed(route):
    def spectrum(pair, gain):
        return torch.fft.rfft(pair[0]) * gain, None, [pair[1] > 0]

    pair = [torch.randn(8), torch.randn(2)]
    fast = route(afterglow.compile(spectrum, (pair, 2), fallback=False))
    assert list(map(str, fast.inputs)) == ["pair[0]: float32[8]", "pair[1]: float32[2]"]
    assert list(map(str, fast.outputs)) == ["output[0]: complex64[5]", "output[2][0]: bool[2]"]


def test_a_model_with_fallbacks_lists_them_too():
    rows = Dim("rows", max=9)
    with pytest.warns(afterglow.FallbackWarning):
        fast = afterglow.compile(
            lambda x: torch.rand_like(x).double(), torch.ones(4, 3), dynamic_shapes=({0: rows},)
        )
    assert str(fast.inputs[0]) == "x: float32[rows, 3], with rows from 0 to 9"
    assert str(fast.outputs[0]) == "output: float64[rows, 3], with rows from 0 to 9"
