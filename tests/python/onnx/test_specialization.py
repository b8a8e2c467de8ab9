"""Calls that the one general graph cannot serve."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from onnx_support import assert_close, check, expected_of, floats, parsed
from support import reloaded

import afterglow

RESHAPE = (
    "g (float[n] x, int64[2] shape) => (float[?, ?] y) { r = Reshape(x, shape)  y = Softmax(r) }"
)
ADD = "g (float[n, 4] a, float[m, 4] b) => (float[?, 4] y) { y = Add(a, b) }"


def reshaping(count, rows):
    return {"x": floats(count), "shape": numpy.array([rows, -1])}


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """How many graphs have been compiled."""
    monkeypatch.setenv("AFTERGLOW_DUMP", str(tmp_path))
    return lambda: len(list(tmp_path.glob("*-imported.txt")))


def test_a_shape_that_is_an_input_is_compiled_once_for_each_value(compilations):
    compiled = check(parsed(RESHAPE), reshaping(12, 3), reshaping(12, 2))
    before = compilations()
    for feed in (reshaping(12, 3), reshaping(24, 2), reshaping(6, 3)):
        assert_close(compiled(**feed), expected_of(parsed(RESHAPE), feed))
    assert compilations() == before
    assert "'shape'" in str(compiled.explain())
    assert [k.kernel.kind for k in compiled.profile(**reshaping(12, 3)).kernels] == ["softmax"]


def test_the_cache_keeps_those_that_were_used_last(compilations):
    compiled = afterglow.compile(parsed(RESHAPE))
    for rows in range(1, 41):
        compiled(**reshaping(rows, rows))
        compiled(**reshaping(2, 2))
    before = compilations()
    compiled(**reshaping(2, 2))
    assert compilations() == before
    compiled(**reshaping(3, 3))
    assert compilations() == before + 1


def test_threads_race_to_compile():
    model = parsed(RESHAPE)
    compiled, feeds = afterglow.compile(model), [reshaping(60, 1 + i % 6) for i in range(48)]
    with ThreadPoolExecutor(8) as pool:
        for feed, actual in zip(feeds, pool.map(compiled, feeds), strict=True):
            assert_close(actual, expected_of(model, feed))


def test_such_a_model_is_saved_once_its_values_are_fixed():
    model = parsed(RESHAPE)
    with pytest.raises(afterglow.UnsupportedError, match=r"constants=.*'shape'"):
        afterglow.compile(model).save(io.BytesIO())
    fixed = reloaded(afterglow.compile(model, constants={"shape": [3, -1]}))
    assert_close(fixed(floats(12)), expected_of(model, reshaping(12, 3)))


@pytest.mark.parametrize(("n", "m"), [(5, 5), (5, 1), (1, 5), (0, 0), (0, 1)])
def test_sizes_that_were_taken_to_be_equal_still_broadcast(n, m):
    check(parsed(ADD), {"a": floats(n, 4), "b": floats(m, 4) + 1})


def test_sizes_broadcast_in_a_branch_that_the_data_takes():
    model = parsed("""g (float[n, 4] a, float[m, 4] b, bool c) => (float[?, 4] y) {
        y = If(c) <then_branch = t () => (float[?, 4] r) { r = Add(a, b) },
                   else_branch = e () => (float[?, 4] r) { r = Neg(b) }>
    }""")
    cases = [(5, 5, True), (5, 1, True), (1, 5, True), (5, 1, False), (5, 3, False)]
    feeds = [{"a": floats(n, 4), "b": floats(m, 4) + 1, "c": numpy.array(c)} for n, m, c in cases]
    saved = reloaded(check(model, *feeds))
    for feed in feeds[3:]:
        assert_close(saved(**feed), expected_of(model, feed))


def test_the_rest_of_a_shape_beside_a_size_of_0():
    model = parsed("""g (float[b, n, 8] x) => (float[?, ?, ?] y) <int64[2] rest = {-1, 4}> {
        b = Shape<end = 1>(x)  s = Concat<axis = 0>(b, rest)  y = Reshape<allowzero = 1>(x, s)
    }""")
    check(model, {"x": floats(2, 3, 8)}, {"x": floats(0, 3, 8)})


def test_a_saved_model_refuses_what_it_was_not_compiled_for():
    saved = reloaded(afterglow.compile(parsed(ADD)))
    with pytest.raises(afterglow.InputError, match="argument 'b': expected shape"):
        saved(floats(5, 4), floats(1, 4))


def test_namesakes_may_differ():
    model = parsed("g (float[n, n] x) => (float[?, ?] y) { y = Transpose(x) }")
    check(model, {"x": floats(3, 3)}, {"x": floats(2, 5)})


def test_an_input_may_have_no_declared_shape():
    model = parsed("g (float[] x) => (float[] y) { s = Squeeze(x)  y = Abs(s) }")
    check(model, {"x": floats(3, 1, 2)}, {"x": floats(4)}, {"x": floats()}, {"x": floats(3, 2, 2)})


def test_a_branch_may_change_the_rank():
    model = parsed("""g (float[b, n] x) => (float[] y) <int64[1] one = {1}> {
        s = Shape<start = 1>(x)  c = Equal(s, one)
        y = If(c) <then_branch = t () => (float[?] r) { r = Squeeze(x, one) },
                   else_branch = e () => (float[?, ?] r) { r = Identity(x) }>
    }""")
    check(model, {"x": floats(3, 4)}, {"x": floats(3, 1)})


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (floats(5, 4), floats(3, 4), r"Add in y: shapes \[5, 4\] and \[3, 4\] do not broadcast"),
        (floats(5, 3), floats(5, 4), r"argument 'a': expected shape \(n, 4\), got \(5, 3\)"),
        (floats(5, 4), floats(5, 4).astype("float64"), "argument 'b': expected dtype float32"),
    ],
)
def test_wrong_arguments(a, b, message):
    with pytest.raises(afterglow.InputError, match=message):
        afterglow.compile(parsed(ADD))(a, b)


def test_sizes_can_be_fixed():
    compiled = afterglow.compile(parsed(ADD), sizes={"n": 3, "b": (1, 4)})
    assert [x.shape for x in compiled.inputs] == [(3, 4), (1, 4)]
    with pytest.raises(afterglow.InputError, match="no input has a dimension 'batch'"):
        afterglow.compile(parsed(ADD), sizes={"batch": 3})
    with pytest.raises(afterglow.InputError, match="argument 'a': expected shape"):
        afterglow.compile(parsed(ADD), sizes={"a": (3, 5)})
