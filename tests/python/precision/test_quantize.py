"""`afterglow.quantize`, and the compressed parts of files."""

import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support import Net, reloaded, run_python, tiny_bert, tokens
from torch import nn
from torch.export import Dim

import afterglow

pytestmark = pytest.mark.filterwarnings("ignore:.*will not be faster")

DATA = Path(__file__).parents[1] / "data"


def saved(fast):
    fast.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def bert():
    """A function that compiles it, its float32 file, and calibration data."""
    torch.manual_seed(0)
    model = tiny_bert(transformers.BertForMaskedLM, vocab_size=300)
    data = [dict(tokens(5, length)) for length in (6, 9, 12)]
    sizes = {key: {0: Dim("b"), 1: Dim("n", max=32)} for key in data[0]}
    program = torch.export.export(model, (), data[0], dynamic_shapes=sizes)

    def compile(**options):
        return afterglow.compile(program, (), data[0], fallback=False, **options)

    return compile, saved(compile()), data


@pytest.mark.parametrize("precision", ["int8", "int4_weights", "bfloat16"])
def test_it_gives_what_compile_does(bert, precision):
    compile, file, data = bert
    options = {"precision": precision, "calibration": data, "float_layers": ["*.query"]}
    direct, fast = compile(**options), afterglow.quantize(file, **options)
    assert fast.explain().error == pytest.approx(direct.explain().error, rel=0.02)
    decisions = [
        [(x.name, x.precision, x.remark) for x in m.explain().layers] for m in (direct, fast)
    ]
    assert decisions[0] == decisions[1]
    assert decisions[1][0][::2] == ("bert.embeddings.word_embeddings", "embedding")
    assert len(saved(fast)) < 1.05 * len(saved(direct))
    loaded = reloaded(fast)
    assert loaded.explain().layers == fast.explain().layers
    assert loaded.explain().error == fast.explain().error
    for x in (tokens(1, 1), tokens(3, 20)):
        assert torch.equal(loaded(**x).logits, fast(**x).logits)
        torch.testing.assert_close(fast(**x).logits, direct(**x).logits, rtol=0, atol=2e-3)


def test_it_needs_no_pytorch(bert, tmp_path):
    (tmp_path / "model").write_bytes(bert[1])
    printed = run_python(f"""
        import sys, numpy, afterglow
        ids = numpy.arange(1, 41).reshape(4, 10)
        data = [{{"input_ids": ids, "attention_mask": ids * 0 + 1}}]
        metric = lambda actual, exact: abs(actual.logits - exact.logits).max()
        fast = afterglow.quantize("{tmp_path}/model", calibration=data, metric=metric, threads=1)
        exact = afterglow.load("{tmp_path}/model")(**data[0])
        print(abs(metric(fast(**data[0]), exact) - fast.explain().error) < 1e-6)
        print("torch" in sys.modules)
    """)
    assert printed.split() == ["True", "False"]


def test_calibration_leaves_the_state_and_the_data_alone():
    def forward(m, x):
        m.calls += 1
        return m.layer(x.mul_(2)) + m.calls

    model, x = Net(forward, layer=nn.Linear(32, 32)), torch.randn(4, 32)
    model.register_buffer("calls", torch.zeros(()))
    file, data = saved(afterglow.compile(model, (x.clone(),))), x.numpy().copy()
    fast = afterglow.quantize(file, calibration=[data], max_error=0.1)
    np.testing.assert_array_equal(data, x)
    assert [layer.precision for layer in fast.explain().layers] == ["int8"]
    for _ in range(2):
        torch.testing.assert_close(fast(x.clone()), model(x.clone()), rtol=0, atol=0.1)


def test_released_files():
    given = np.load(DATA / "model_v1.npz")
    arguments = {"image": given["image"], "ids": given["ids"]}
    fast = reloaded(afterglow.quantize(DATA / "model_v1.afterglow", calibration=[arguments]))
    assert 0 < fast.explain().error < 0.05
    np.testing.assert_allclose(fast(**arguments)["scores"], given["model_v1.afterglow"], atol=0.05)
    halves = afterglow.quantize(DATA / "model_v1.afterglow", "bfloat16")
    assert "embedding" in [layer.remark for layer in halves.explain().layers]
    with pytest.warns(afterglow.PrecisionWarning, match="no float32 convolution"):
        afterglow.quantize(DATA / "model_v2_divisions.afterglow")
    with pytest.raises(afterglow.UnsupportedError, match="already in int8"):
        afterglow.quantize(DATA / "model_v2_int8.afterglow")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "float32"}, "lower precision"),
        ({"max_error": 0.1}, "need calibration="),
        ({"threads": 0}, "at least 1"),
        ({"float_layers": ["nothing"]}, "'nothing' names no"),
        ({"calibration": []}, "empty"),
        ({"calibration": ["A sentence."]}, "batch 0: it is a text"),
        ({"calibration": {"input": np.eye(4, 8, dtype="f")}}, "no function 'input'"),
        ({"calibration": [np.eye(4, 8)]}, "batch 0: .*dtype float32"),
        ({"calibration": [np.eye(4, 9, dtype="f")], "precision": "float16"}, "batch 0: .*shape"),
        ({"calibration": [np.full((4, 8), np.nan, "f")]}, "batch 0: argument 'input' holds a NaN"),
    ],
)
def test_bad_arguments(options, message):
    file = saved(afterglow.compile(nn.Linear(8, 8).eval(), (torch.randn(4, 8),)))
    with pytest.raises(ValueError, match=message):
        afterglow.quantize(file, **options)


def test_a_generator_is_refused():
    header = json.loads(header_of(saved(afterglow.compile(torch.sin, (torch.ones(2),)))))
    header |= {"attachments": {"generator": 0}, "sections": [[0, 2]]}
    with pytest.raises(afterglow.UnsupportedError, match="compile_generator"):
        afterglow.quantize(file_with(json.dumps(header).encode(), b"{}"))


def header_of(file):
    return file[28 : 28 + struct.unpack_from("<Q", file, 16)[0]]


def checked(part):
    return part + struct.pack("<I", zlib.crc32(part))


def file_with(header, section=None):
    start = checked(b"\x89AFTERGLOW\r\n" + struct.pack("<IQ", 3, len(header))) + checked(header)
    return start if section is None else start + bytes(-len(start) % 64) + checked(section)


def test_compressed_parts_are_checked():
    bias, x = torch.arange(1024.0), torch.randn(1024)
    file = saved(afterglow.compile(lambda x: x + bias, (x,)))
    header = json.loads(header_of(file))

    def with_stream(stream):
        text = json.dumps(header | {"sections": [[0, len(stream), "deflated"]]})
        return file_with(zlib.compress(text.encode()), stream)

    planes = bias.numpy().view("B").reshape(-1, 4).T.tobytes()  # as docs/format.md says
    assert torch.equal(afterglow.load(with_stream(zlib.compress(planes)))(x), x + bias)
    for damaged, message in [
        (with_stream(zlib.compress(planes + bytes(4))), "over its limit"),
        (with_stream(zlib.compress(planes[4:])), "does not hold"),
        (with_stream(zlib.compress(planes)[:-3]), "not valid"),
        (with_stream(zlib.compress(planes) + b"!"), "not valid"),
        (file_with(zlib.compress(header_of(file) + b" " * 2**20)), "over its limit"),
        (file_with(b"xylophone"), "not valid"),
    ]:
        with pytest.raises(afterglow.FormatError, match=message):
            afterglow.load(damaged)


def test_a_header_that_would_shrink_past_the_limit_loads():
    text = "a" * 2**20
    fast = afterglow.compile(lambda x: (x + 1, text), (torch.ones(2),))
    assert afterglow.load(saved(fast))(torch.ones(2))[1] == text


def test_minilm_is_no_larger_than_in_onnx_runtime():
    """That is onnx/model_quantized.onnx of Xenova/all-MiniLM-L6-v2."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name).eval()
    texts = [
        "A short one.",
        "The ferry leaves the harbour at dawn, and is back before the shops shut.",
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    x = dict(tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt"))
    sizes = {key: {0: Dim("b"), 1: Dim("n", max=512)} for key in x}
    fast = afterglow.compile(model, (), x, precision="int8", dynamic_shapes=sizes, fallback=False)
    assert len(saved(fast)) <= 22_972_370
    assert fast.explain().error < 0.1
    pooled = [(m(**x)[0] * x["attention_mask"][..., None]).sum(1) for m in (fast, model)]
    assert torch.cosine_similarity(*pooled).min() > 0.997
