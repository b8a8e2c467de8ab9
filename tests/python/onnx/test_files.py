"""Files that are damaged, foreign or unsupported, and external data."""

import os
import shutil

import numpy
import onnx
import pytest
from onnx_support import assert_close, check, expected_of, floats, parsed

import afterglow

LINEAR = "g (float[b, 80] x) => (float[b, 64] y) { y = MatMul(x, w) }"
FEED = {"x": floats(3, 80)}


@pytest.fixture
def model():
    return parsed(LINEAR, w=floats(80, 64))


def refusal(source, kind=afterglow.FormatError):
    with pytest.raises(kind) as caught:
        afterglow.compile(source)
    return str(caught.value)


def test_every_kind_of_source(model, tmp_path):
    onnx.save(model, path := tmp_path / "m.onnx")
    with path.open("rb") as file:
        for source in (path, str(path), path.read_bytes(), file, model):
            assert_close(afterglow.compile(source)(**FEED), expected_of(model, FEED))
    assert_close(afterglow.load(path)(**FEED), expected_of(model, FEED))


def test_every_truncation_is_named():
    contents = parsed("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=floats(2))
    del contents.opset_import[1:]
    whole = contents.SerializeToString()
    for length in range(1, len(whole)):
        assert "truncated" in refusal(whole[:length])


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04", "ZIP archive"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\x14\0\0\0ORTM", "ONNX Runtime's own format"),
        (b"\x89AFTERGLOW\r\n", "`load`"),
        (b"ir_version: 8", "not an ONNX model"),
        (b"\x08\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff", "damaged"),
    ],
)
def test_foreign_files(contents, cause, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(contents)
    assert refusal(path).startswith(f"{path}: ")
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (81, "needs 20736 bytes, but has 20480"),
        (2**40, "but has"),
        (2**62, "impossible"),
        (-1, "impossible"),
    ],
)
def test_sizes_beyond_the_data(model, rows, cause):
    model.graph.initializer[0].dims[0] = rows
    assert cause in refusal(model)


def field(number, contents):
    length, prefix = len(contents), [number << 3 | 2]
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + contents


def test_graphs_nested_too_deeply():
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    assert "nested more than 32 deep" in refusal(b"\x08\x08" + field(7, graph))


def test_functions_that_call_themselves_or_multiply():
    def calling(pairs):
        header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
        functions = (f"{header} {f} (x) => (y) {{ t = {g}(x)  y = {g}(t) }}" for f, g in pairs)
        return parsed("g (float[1] x) => (float[1] y) { y = local.F0(x) }" + "\n".join(functions))

    assert "nested more than 32 deep" in refusal(calling([("F0", "local.F0")]))
    chain = [(f"F{i}", f"local.F{i + 1}") for i in range(28)]
    assert "expands to more than" in refusal(calling([*chain, ("F28", "Identity")]))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, z)", "nothing defines 'z'"),
        ("y = Abs(x)  y = Neg(x)", "'y' is defined twice"),
        ("y = Softmax<axis = 3>(x)", "Softmax in y: axis 3 is out of range"),
        ("s = Size(x)  t = Cast<to = 1>(s)  y = Concat<axis = 0>(x, t)", "differ in rank"),
        (
            """t = Constant<value = bool {1}>()  y = Loop("", t, x) <body = step (
                int64 i, bool c, float[2] h) => (bool d, float[2] k) { d = Identity(c)  k = Neg(h)
            }>""",
            "Loop in y never ends",
        ),
        (
            """a = Constant<value_ints = [5]>()  b = Constant<value_ints = [-9223372036854775808]>()
            s = Constant<value_ints = [1, 1, 2]>()  r = Reshape(x, s)  y = Col2Im(r, a, b)""",
            "a size of the window is not positive",
        ),
        ("y = Cast<to = 7>(x)", "declared as tensor(float), but is int64"),
    ],
)
def test_graphs_that_are_not_valid(nodes, cause):
    assert cause in refusal(parsed(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_nodes_in_any_order_and_initializers_among_the_inputs():
    text = "g (float[2] x, float[2] w) => (float[2] y) { y = Neg(t)  t = Add(x, w) }"
    check(parsed(text, w=floats(2)), {"x": floats(2)})


def test_all_that_is_unsupported_is_listed_by_node():
    model = parsed("""g (float[2, 2] x, string[1] words)
        => (float y, float[2] z, string[1] t, float[?] r) {
        [first] d = Det(x)  [second] y = local.Mystery(d)  [third] e = Elu<beta = 1.0>(x)
        [fourth] c = Cast<to = 17>(e)  z = Cast<to = 1>(c)  t = Identity(words)
        go = Cast<to = 9>(y)
        r = If(go) <then_branch = a () => (float[?] u) { [fifth] u = Bernoulli(x) },
                    else_branch = b () => (float[?] u) { u = Abs(x) }>
    }""")
    with pytest.raises(afterglow.UnsupportedError) as caught:
        afterglow.compile(model)
    assert {(x.op, x.layer): x.reason for x in caught.value.blockers} == {
        ("input", "words"): "the type tensor(string) is not supported",
        ("Det", "first"): "the operator is not implemented",
        ("local::Mystery", "second"): "the operator is not implemented",
        ("Elu", "third"): "the attribute 'beta' is not supported",
        ("Cast", "fourth"): "the type float8e4m3fn is not supported",
        ("Bernoulli", "fifth"): "the operator is not implemented",
        ("output", "t"): "the type tensor(string) is not supported",
    }
    assert all(str(blocker) in str(caught.value) for blocker in caught.value.blockers)


def test_an_opset_from_the_future():
    future = parsed("g (float[2] x) => (float[2] y) { y = Abs(x) }", 99)
    assert "opset 99 is newer" in refusal(future, afterglow.UnsupportedError)


def test_weights_in_typed_fields_and_in_4_bits():
    make, types = onnx.helper.make_tensor, onnx.TensorProto
    model = parsed(
        """g (float[5] x) => (float[5] y) {
            a = Cast<to = 1>(halves)  b = DequantizeLinear(nibbles, step)  y = Sum(x, a, b, plain)
        }""",
        opset=21,
    )
    model.graph.initializer.extend(
        [
            make("halves", types.FLOAT16, [5], [1.5, -2, 3, 4, 5]),
            make("nibbles", types.INT4, [5], [-8, -1, 0, 7, 3]),
            make("step", types.FLOAT, [], [0.5]),
            make("plain", types.FLOAT, [5], floats(5)),
        ]
    )
    check(model, {"x": floats(5)})


@pytest.fixture
def external(model, tmp_path):
    """Saves the model with its data in data.bin, and changes the entry that names that."""
    (folder := tmp_path / "model").mkdir()
    path, copy = folder / "m.onnx", onnx.load_from_string(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="data.bin")
    shutil.copy(folder / "data.bin", tmp_path / "outside.bin")

    def write(**changes):
        for entry in copy.graph.initializer[0].external_data:
            entry.value = str(changes.get(entry.key, entry.value))
        path.write_bytes(copy.SerializeToString())
        return path

    return write


def test_external_data(model, external, monkeypatch):
    monkeypatch.chdir(external().parent)
    compiled = afterglow.compile("m.onnx")
    monkeypatch.chdir("..")
    for feed in (FEED, {"x": floats(0, 80)}):
        assert_close(compiled(**feed), expected_of(model, feed))
    assert "must be given by its path" in refusal(external().read_bytes())


def test_external_data_outside_the_folder(external, tmp_path):
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "model/up").symlink_to(tmp_path)
    for location in ("../outside.bin", tmp_path / "outside.bin", "link.bin", "up/outside.bin"):
        assert "outside its folder" in refusal(external(location=location))


def test_external_data_that_is_not_there(external, tmp_path):
    os.mkfifo(tmp_path / "model/pipe")
    assert "'gone.bin' cannot be opened" in refusal(external(location="gone.bin"))
    assert "not a regular file" in refusal(external(location="pipe"))
    assert "'data.bin' is truncated" in refusal(external(location="data.bin", offset=4))
    assert "but declares 8" in refusal(external(offset=0, length=8))
    assert "invalid offset '-4'" in refusal(external(offset=-4))


def test_the_links_of_hugging_faces_cache(model, external, tmp_path):
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(list(external().parent.iterdir())):
        file.rename(tmp_path / f"blobs/{number}")
        (snapshot / file.name).symlink_to(f"../../../blobs/{number}")
    assert_close(afterglow.compile(snapshot / "m.onnx")(**FEED), expected_of(model, FEED))


def test_a_file_that_changes_is_not_read_again(tmp_path):
    text = "g (int64[2] shape) => (float[?, ?] y) { y = Reshape(w, shape) }"
    onnx.save(parsed(text, w=floats(80, 64)), path := tmp_path / "m.onnx")
    os.utime(path, (0, 0))
    compiled = afterglow.compile(path)
    onnx.save(parsed(text, w=-floats(80, 64)), path)
    with pytest.raises(afterglow.FormatError, match="has changed since it was opened"):
        compiled(numpy.array([64, 80]))
