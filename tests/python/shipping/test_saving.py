"""Saved models, pickles and copies."""

import collections
import copy
import dataclasses
import io
import json
import pickle
import random
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Net, assert_same, run_python
from torch import nn
from torch.export import Dim

import afterglow

DATA = Path(__file__).parents[1] / "data"
Pair = collections.namedtuple("Pair", "first second")


def saved(fast):
    buffer = io.BytesIO()
    fast.save(buffer)
    return buffer.getvalue()


def reloaded(model, *inputs, **options):
    return afterglow.load(saved(afterglow.compile(model, inputs, fallback=False, **options)))


def cnn():
    return nn.Sequential(
        nn.Conv2d(3, 48, 3),
        nn.BatchNorm2d(48),
        nn.ReLU(),
        nn.Conv2d(48, 48, 3, padding=1),
        nn.Conv2d(48, 48, 3, groups=48),
        nn.Flatten(),
        nn.Linear(48 * 100, 70),
    ).eval()


@pytest.fixture(scope="module")
def small():
    return saved(afterglow.compile(nn.Linear(100, 50).eval(), (torch.randn(2, 100),)))


@pytest.mark.filterwarnings("ignore::afterglow.PrecisionWarning")
@pytest.mark.parametrize(
    ("precision", "bytes_each"),
    [("float32", 4), ("bfloat16", 2), ("int8", 1), ("int4_weights", 0.9)],
)
def test_round_trips_exactly_and_runs_on_every_target(precision, bytes_each, tmp_path, monkeypatch):
    model, x = cnn(), torch.randn(2, 3, 14, 14)
    data = [(torch.randn_like(x),)] if precision == "int8" else None
    fast = afterglow.compile(model, (x,), fallback=False, precision=precision, calibration=data)
    size = sum(p.numel() for p in model.parameters())
    for parameter in model.parameters():
        parameter.data.zero_()
    fast.save(tmp_path / "m.afterglow")
    assert (tmp_path / "m.afterglow").stat().st_size < 1.05 * size * bytes_each + 10_000

    loaded = afterglow.load(tmp_path / "m.afterglow")
    assert torch.equal(loaded(x), fast(x))
    assert torch.equal(afterglow.load(saved(loaded))(x), fast(x))
    assert loaded.explain().layers == fast.explain().layers
    assert loaded.profile(x).kernels[-1].kernel.layers == ("6",)
    monkeypatch.setenv("AFTERGLOW_TARGET", "baseline")
    for backend in ("cpu", "interpreter"):
        elsewhere = afterglow.load(tmp_path / "m.afterglow", backend=backend)
        torch.testing.assert_close(
            elsewhere(x), fast(x), rtol=0, atol=1e-5 if bytes_each == 4 else 2e-3
        )


def test_structure_is_kept():
    def model(pair, scale, *, extra):
        total = pair[0] + pair[1]["b"] * scale
        return {
            "views": [total.t(), total[1], pair[0]],
            3: Pair(extra * 2, None),
            "top": total.max(0),
            "n": 7,
        }

    args, kwargs = ((torch.randn(2, 3), {"b": torch.randn(2, 3)}), 2.5), {"extra": torch.arange(3)}
    loaded = afterglow.load(saved(afterglow.compile(model, args, kwargs, fallback=False)))
    result = loaded(*args, **kwargs)
    assert_same(result, model(*args, **kwargs))
    assert result[3].second is None
    assert result["top"].indices.shape == (3,)
    with pytest.raises(afterglow.InputError, match=r"scale.*2\.5"):
        loaded(args[0], 3.0, **kwargs)
    with pytest.raises(afterglow.InputError, match=r"pair\[1\].*keys"):
        loaded((args[0][0], {}), 2.5, **kwargs)
    with pytest.raises(afterglow.InputError, match="'extra' is missing"):
        loaded(*args)


def test_a_field_that_was_none_must_stay_so():
    @dataclasses.dataclass
    class Batch:
        x: torch.Tensor
        mask: torch.Tensor | None = None

    torch.export.register_dataclass(Batch)
    x = torch.ones(2)
    fast = afterglow.compile(lambda b: b.x + 1 if b.mask is None else b.x * b.mask, (Batch(x),))
    for model in (fast, afterglow.load(saved(fast))):
        assert_same(model(Batch(x)), x + 1)
        with pytest.raises(afterglow.InputError, match="argument 'b"):
            model(Batch(x, x))


def test_a_transformer_runs_without_pytorch(tmp_path):
    import transformers

    config = transformers.BertConfig(
        vocab_size=200,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
    )
    model, ids = transformers.BertModel(config).eval(), torch.randint(200, (2, 9))
    sizes = {"input_ids": {0: Dim("batch"), 1: Dim("length", max=512)}}
    afterglow.compile(model, (), {"input_ids": ids}, dynamic_shapes=sizes, fallback=False).save(
        tmp_path / "m"
    )
    ids = torch.randint(200, (3, 1))
    expected = model(ids)
    actual = afterglow.load(tmp_path / "m")(input_ids=ids)
    assert type(actual) is type(expected)
    assert_same(actual.pooler_output, expected.pooler_output)
    np.savez(tmp_path / "io.npz", ids=ids.numpy(), y=expected.last_hidden_state.detach().numpy())
    run_python(
        """
        import sys, numpy, afterglow
        model, data = afterglow.load("m"), numpy.load("io.npz")
        result = model(input_ids=data["ids"])
        numpy.testing.assert_allclose(result.last_hidden_state, data["y"], atol=1e-5)
        assert result[0] is result["last_hidden_state"]
        assert "attention" in model.explain() and model.profile(data["ids"]).seconds > 0
        model.save("again")
        assert "torch" not in sys.modules
        """,
        cwd=tmp_path,
    )


def test_numpy_arguments_are_checked(small):
    loaded, x = afterglow.load(small), np.ones((100, 2), np.float32).T
    x.flags.writeable = False
    np.testing.assert_array_equal(loaded(x), loaded(torch.ones(2, 100)))
    for wrong, message in [
        (x.astype("f8"), "float32, got float64"),
        (x[:1], "shape"),
        (x.astype(">f4"), "byte order"),
        (x.astype(object), "float32, got object"),
        ([1], "NumPy array"),
    ]:
        with pytest.raises(afterglow.InputError, match=f"'input'.*{message}"):
            loaded(wrong)


def test_conditions_on_sizes_are_kept():
    def model(x):
        return x * 2 if x.shape[0] * x.shape[1] != 10 else x

    loaded = reloaded(model, torch.ones(4, 5), dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO},))
    assert_same(loaded(torch.ones(7, 3)), torch.full((7, 3), 2.0))
    with pytest.raises(afterglow.InputError, match="captured for sizes"):
        loaded(torch.ones(2, 5))


def test_writes_to_arguments_and_buffers():
    def forward(m, x, y):
        x.add_(1)
        m.total.add_(y * m.layer.weight[0, 0])
        return m.total * x

    model, x, y = Net(forward, layer=nn.Linear(1, 1)), torch.zeros(3), torch.ones(3)
    model.register_buffer("total", torch.zeros(3))
    fast = afterglow.compile(model, (x, y), fallback=False)
    fast(x, y)
    copies = [afterglow.load(saved(fast)), pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast)]
    copies.append(copy.deepcopy(copies[0]))
    expected = [model(x.clone(), y) for _ in range(2)]
    for other in copies:
        for wanted in expected:
            written = x.clone()
            assert_same(other(written, y), wanted)
            assert_same(written, x + 1)
    ours, theirs = x.clone(), x.clone()
    assert_same((copies[0](ours, ours), ours), (model(theirs, theirs), theirs))
    with pytest.raises(afterglow.InputError, match="writable"):
        copies[0](np.broadcast_to(np.float32(1), 3), y.numpy())


def test_a_model_with_fallbacks_is_refused_with_the_list(tmp_path):
    with pytest.warns(afterglow.FallbackWarning):
        fast = afterglow.compile(lambda x: torch.special.i1e(x.sin()), (torch.ones(2),))
    for attempt in (lambda: fast.save(tmp_path / "m"), lambda: pickle.dumps(fast)):
        with pytest.raises(afterglow.UnsupportedError, match=r"special_i1e at .*test_saving\.py"):
            attempt()
    assert not list(tmp_path.iterdir())
    assert_same(copy.deepcopy(fast)(torch.ones(2)), fast(torch.ones(2)))


def test_a_failed_write_leaves_the_old_file(small, tmp_path):
    (tmp_path / "new").write_bytes(small)
    (tmp_path / "old").write_bytes(b"precious")
    output = run_python(
        """
        import resource, signal, afterglow
        model = afterglow.load("new")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            model.save("old")
        except OSError as error:
            print(error)
        """,
        cwd=tmp_path,
    )
    assert "File too large: 'old'" in output
    assert (tmp_path / "old").read_bytes() == b"precious"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "old"]


def test_damaged_files(small):
    places = [*range(40), *random.Random(0).sample(range(len(small)), 60), len(small) - 1]
    for place in places:
        with pytest.raises(afterglow.FormatError, match=r"truncated|empty"):
            afterglow.load(small[:place])
        flipped = bytearray(small)
        flipped[place] ^= 1 << place % 8
        with pytest.raises(afterglow.FormatError, match="damaged"):
            afterglow.load(flipped)
    with pytest.raises(afterglow.FormatError, match="3 bytes follow"):
        afterglow.load(small + b"xyz")
    with pytest.raises(afterglow.FormatError, match=r"version 4.*newer"):
        afterglow.load(small[:12] + struct.pack("<I", 4) + small[16:])


def test_foreign_files(tmp_path):
    torch.save({}, tmp_path / "weights.pt")
    with pytest.raises(afterglow.FormatError, match=r"weights\.pt: .*ZIP"):
        afterglow.load(tmp_path / "weights.pt")
    with pytest.raises(afterglow.FormatError, match="not an Afterglow model"):
        afterglow.load(pickle.dumps(print))
    with pytest.raises(FileNotFoundError):
        afterglow.load(tmp_path / "missing")


def with_header(text):
    parts = b"\x89AFTERGLOW\r\n" + struct.pack("<IQ", 1, len(text)), text
    return b"".join(part + struct.pack("<I", zlib.crc32(part)) for part in parts)


def written_by_hand(graph, results="tensor", source=""):
    """As docs/format.md says."""
    description = {
        "arguments": {"x": "tensor"},
        "order": ["x"],
        "results": results,
        "accuracy": {"layers": []},
    }
    header = {
        "graph": graph,
        "input_names": ["x"],
        "origins": [["", "", source]],
        "node_origins": [0] * 9,
        "written": [],
        "state": 0,
        "winograd": True,
        "description": json.dumps(description),
    }
    return with_header(json.dumps(header).encode())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("constant [...] : f32[1000000, 100000]", "truncated"),
        ("broadcast %x shape=[99999999999999]", "over the limit"),
        ("iota shape=[9999999999] starts=[0]", "this file's limit"),
        (f"reshape %x shape={[1] * 65}", "limit of 64"),
        (f"reshape %x shape=[{'(' * 99}1{')' * 99}]", "nested more than 64"),
        ("slice %x shape=[1] starts=[5] steps=[1]", "outside axis"),
    ],
)
def test_limits(line, message):
    text = "%x = input : f32[1]\n%y = {}\nreturn %y"
    assert afterglow.load(written_by_hand(text.format("neg %x")))(torch.ones(1)) == -1
    with pytest.raises(afterglow.FormatError, match=message):
        afterglow.load(written_by_hand(text.format(line)))


def test_results_that_do_not_fit_the_graph():
    with pytest.raises(afterglow.FormatError, match="do not fit"):
        afterglow.load(written_by_hand("%x = input : f32[1]\nreturn %x", {"value": 1}))


def test_results_are_checked_before_anything_is_compiled(monkeypatch):
    tree = "tensor"
    for _ in range(70):
        tree = {"kind": "list", "items": [tree]}
    monkeypatch.delattr(afterglow._core, "Module")
    with pytest.raises(afterglow.FormatError, match="nested more than 64"):
        afterglow.load(written_by_hand("%x = input : f32[1]\nreturn %x", tree))


def test_long_and_deep_headers_are_refused():
    wide = b"[" + b"{}," * 1_000_000 + b"{}]"  # quadratic parsing would take many minutes
    with pytest.raises(afterglow.FormatError, match="header is not valid"):
        afterglow.load(with_header(wide))
    with pytest.raises(afterglow.FormatError, match="nested more than 8"):
        afterglow.load(with_header(b'["\\"]]]]",' + b"[" * 8))


def test_any_byte_but_zero_is_true():
    def true(count):
        return torch.full((count,), 255, dtype=torch.uint8).view(torch.bool)

    def forward(m, x):
        m.seen.logical_xor_(x)
        return m.small.sum() + m.large.sum(), m.large[:3] == x, m.seen.int()

    model = Net(forward, unused=nn.Identity())
    for name, count in {"small": 3, "large": 5000, "seen": 3}.items():
        model.register_buffer(name, true(count))
    contents = saved(afterglow.compile(model, (true(3),), fallback=False))
    for backend in ("cpu", "interpreter"):
        total, equal, seen = afterglow.load(contents, backend=backend)(true(3))
        assert (total, equal.tolist(), seen.tolist()) == (5003, [True] * 3, [0] * 3)


def nested(x):
    for _ in range(70):
        x = [x]
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: nested(x + 1), "nested more than 64"),
        (lambda x: torch.nn.functional.max_pool1d(x[None], 2**24 + 2, 2**24, 2**23 + 1), "limit"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(function, message):
    fast, file = afterglow.compile(function, (torch.ones(2),), fallback=False), io.BytesIO()
    with pytest.raises(afterglow.UnsupportedError, match=f"cannot be saved.*{message}"):
        fast.save(file)
    assert not file.getvalue()


def test_nothing_stored_names_a_folder(tmp_path):
    fast = afterglow.compile(lambda x, i: x[i], (torch.ones(2), torch.tensor([0])), fallback=False)
    assert b"test_saving.py:" in saved(fast)
    fast.save_compiled(code := tmp_path / "m.agx")
    files = code, *fast.bundle(tmp_path), *fast.bundle(tmp_path, "loadable", runtime=True)
    for contents in (saved(fast), pickle.dumps(fast), *map(Path.read_bytes, files)):
        assert bytes(Path(__file__).parent) not in contents
        assert bytes(tmp_path) not in contents
    old = written_by_hand("%x = input : f32[1]\n%y = neg %x\nreturn %y", source="/home/me/net.py:7")
    assert b'"net.py:7"' in saved(afterglow.load(old))


@pytest.mark.parametrize(
    "name", ["model_v1.afterglow", "model_v1_int4.afterglow", "model_v1_int8.pickle"]
)
def test_stored_files_still_open(name):
    contents, expected = (DATA / name).read_bytes(), np.load(DATA / "model_v1.npz")
    model = pickle.loads(contents) if name.endswith("pickle") else afterglow.load(contents)
    result = model(expected["image"], ids=expected["ids"])
    np.testing.assert_allclose(
        result["scores"], expected[name], atol=1e-5 if "8" not in name else 2e-3
    )


def test_a_stored_file_of_version_2_still_opens(any_target):
    expected = np.load(DATA / "model_v2.npz")
    model = afterglow.load(DATA / "model_v2_int8.afterglow")
    np.testing.assert_array_equal(model(expected["image"]), expected["result"])


def test_files_of_version_3_still_load():
    """The first has state, loops and sizes from data. Never make them again."""
    expected = np.load(DATA / "expected_v3.npz")
    model = afterglow.load(DATA / "stateful_v3.afterglow")
    np.testing.assert_allclose(model(expected["x"]), expected["stateful"], atol=1e-5)
    np.testing.assert_allclose(model.above(np.float32(1)), expected["above"], atol=1e-5)
    generator = afterglow.load(DATA / "generator_v3.afterglow")
    assert (
        generator.generate(expected["tokens"][:, :3], max_new_tokens=5) == expected["tokens"]
    ).all()
    assert generator.tokenizer.decode([5, 6]) == "w5 w6"
