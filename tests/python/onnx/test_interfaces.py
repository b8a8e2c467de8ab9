"""An ONNX model behind each of Afterglow's interfaces, and behind ONNX Runtime's."""

import ctypes
import json
import pickle
import subprocess
import sys

import numpy
import onnx
import onnxruntime
import pytest
import torch
from onnx_support import assert_close, expected_of, floats, parsed
from support import reloaded, run_python

import afterglow
from afterglow._cli.main import main
from afterglow.onnx import backend

NETWORK = """g (float[batch, 64] "input.1") => (float[batch, 10] scores, int64[batch] best) {
    ["/first/Gemm"] h = Gemm("input.1", w)  r = Relu(h)  ["/second/Gemm"] scores = Gemm(r, v)
    best = ArgMax<axis = 1, keepdims = 0>(scores)
}"""
X = floats(3, 64)
FEED = {"input.1": X}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parsed(NETWORK, w=floats(64, 96), v=floats(96, 10))
    onnx.helper.set_model_props(model, {"labels": "0123456789"})
    onnx.save(model, "m.onnx")
    numpy.save("x.npy", X)
    return "m.onnx"


def test_names_and_structure(path):
    for compiled in (original := afterglow.compile(path), reloaded(original)):
        assert [(x.name, x.shape) for x in compiled.inputs] == [("input.1", ("batch", 64))]
        assert [x.name for x in compiled.outputs] == ["scores", "best"]
        scores, best = compiled(X)
        assert_close([scores, best], expected_of(path, FEED))
        assert_close(compiled(FEED).scores, [scores])
        assert isinstance(compiled(torch.from_numpy(X)).best, torch.Tensor)
    assert_close(pickle.loads(pickle.dumps(original))(X), expected_of(path, FEED))
    assert next(k.module for k in original.explain().kernels if "matmul" in k.kind).endswith("Gemm")


@pytest.mark.parametrize("precision", ["int8", "bfloat16", "int4_weights"])
def test_lower_precisions(path, precision, recwarn):
    batches = [floats(8 + i, 64) for i in range(3)]
    compiled = afterglow.compile(
        path, precision=precision, calibration=batches, float_layers=["second.*"]
    )
    layers = {layer.name: layer.precision for layer in compiled.explain().layers}
    assert layers == {"first.Gemm": precision, "second.Gemm": "float32"}
    exact = expected_of(path, FEED)[0]
    assert 1e-4 < abs(compiled(X).scores - exact).max() / abs(exact).max() < 0.2
    numpy.testing.assert_array_equal(reloaded(compiled)(X).scores, compiled(X).scores)


def test_an_example_measures_the_error(path, recwarn):
    assert 0 < afterglow.compile(path, X, precision="int8_weights").explain().error < 0.05


@pytest.mark.parametrize("reference", ["onnxruntime", "onnx"])
def test_verify(path, reference):
    report = afterglow.verify(path, reference=reference)
    assert report
    assert [route.route for route in report.routes] == ["cpu", "saved and loaded"]
    assert not afterglow.verify(path, X, precision="bfloat16", tolerance=1e-5, reference=reference)


def test_a_decoder_is_verified_with_an_empty_cache():
    model = parsed("""g (float[b, n, 4] x, float[b, past, 4] keys, float[b, total, 1] mask)
        => (float[?, ?, 4] y) <int64 zero = {0}, int64 one = {1}> {
        all = Concat<axis = 1>(keys, x)  s = Shape(all)  length = Gather(s, one)
        places = Range(zero, length, one)  seen = Gather<axis = 1>(mask, places)  y = Mul(all, seen)
    }""")
    report = afterglow.verify(model)
    assert report
    assert "keys [1, 0, 4]" in report.notes[-1]


def test_arguments_for_the_other_kind_of_model(path):
    with pytest.raises(TypeError, match="dynamic_shapes= is not for an ONNX model"):
        afterglow.compile(path, dynamic_shapes={})
    with pytest.raises(TypeError, match="sizes= is not for a PyTorch model"):
        afterglow.compile(torch.neg, (torch.ones(1),), sizes={})


def test_the_command_line(path, capsys):
    def command(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert command("explain m.onnx")["inputs"][0]["shape"] == ["batch", 64]
    assert command("verify m.onnx --size batch=5")["ok"]
    assert command("bench m.onnx --seconds 0.01")["calls"] > 0
    assert (
        command("compile m.onnx --precision int8 --calibration x.npy -o q.afterglow")["error"] > 0
    )
    assert command("compile m.onnx --size batch=3")["output"] == "m.afterglow"
    assert command("bundle m.onnx --size batch=2")["inputs"][0]["shape"] == [2, 64]
    for file in ("m.onnx", "m.afterglow"):
        command(f"run {file} -i x.npy -o y.npz")
        assert_close([numpy.load("y.npz")[k] for k in ("scores", "best")], expected_of(path, FEED))


def test_a_bundle_runs_whatever_its_tensors_are_called(tmp_path):
    text = 'g (float[n, 64] "a */ int") => (float[n, 5] "0") { "0" = Gemm("a */ int", w) }'
    model = parsed(text, w=floats(64, 5))
    afterglow.compile(model, sizes={"n": 3}).bundle(tmp_path, "m", shared=True)

    def aligned(size):
        room = numpy.zeros(size + 64, "uint8")
        return room[-room.ctypes.data % 64 :][:size]

    stored = numpy.fromfile(tmp_path / "m.weights", "uint8")
    weights, workspace, y = aligned(stored.size), aligned(1 << 20), numpy.zeros((3, 5), "float32")
    weights[:] = stored
    memory = [x for part in (weights, workspace) for x in (part.ctypes, ctypes.c_size_t(part.size))]
    assert ctypes.CDLL(tmp_path / "libm.so").m_run(*memory, None, X.ctypes, y.ctypes) == 0
    assert_close(y, expected_of(model, {"a */ int": X}))


def test_nothing_imports_pytorch_or_onnx(path):
    printed = run_python("""
        import sys, numpy
        sys.modules["torch"] = sys.modules["onnx"] = None
        import afterglow
        from afterglow._cli.main import main
        x = numpy.load("x.npy")
        model = afterglow.compile("m.onnx", precision="int8", calibration=[x], sizes={"batch": 3})
        print(model.explain(), model.profile(x), model.bundle("out", shared=True))
        model.save("m.afterglow")
        assert afterglow.verify("m.onnx")
        afterglow.onnx.InferenceSession("m.onnx").run(None, {"input.1": x})
        assert main(["bench", "m.onnx", "--seconds", "0.01"]) == 0
    """)
    assert "Precision int8" in printed


def test_a_session_describes_itself_as_onnx_runtimes_does(path):
    ours, theirs = afterglow.onnx.InferenceSession(path), onnxruntime.InferenceSession(path)
    for side in ("get_inputs", "get_outputs"):
        described = (
            [(x.name, x.type, x.shape) for x in getattr(s, side)()] for s in (ours, theirs)
        )
        assert next(described) == next(described)
    assert ours.get_modelmeta().custom_metadata_map == theirs.get_modelmeta().custom_metadata_map
    for names in (None, [], ["best"], ["best", "scores"]):
        assert_close(ours.run(names, FEED), theirs.run(names, FEED))
    assert_close(ours.run(None, {"input.1": X.tolist()}), theirs.run(None, FEED))
    assert_close(pickle.loads(pickle.dumps(ours)).run(None, FEED), theirs.run(None, FEED))


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, r"\['input.1'\] are missing"),
        (None, {"x": X}, r"\['input.1'\] are missing"),
        (None, FEED | {"x": X}, "no input 'x'"),
        (["score"], FEED, "no output 'score'"),
    ],
)
def test_a_sessions_wrong_names(path, names, feed, message):
    with pytest.raises(ValueError, match=message):
        afterglow.onnx.InferenceSession(path).run(names, feed)


def test_a_sessions_options(path):
    options = afterglow.onnx.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("batch", 3)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = afterglow.onnx.InferenceSession(path, options, [("CUDAExecutionProvider", {})])
    assert session.get_inputs()[0].shape == [3, 64]
    assert session.model.profile(X).threads == 1


def test_the_alias(path):
    run_python("""
        import importlib.util, afterglow
        afterglow.onnx.replace_onnxruntime()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert onnxruntime.InferenceSession is afterglow.onnx.InferenceSession
        assert InvalidArgument is afterglow.InputError and importlib.util.find_spec("onnxruntime")
        assert afterglow.verify("m.onnx").reference == "ONNX's reference"
    """)


def test_the_back_end_is_an_attribute():
    run_python("import afterglow; assert afterglow.onnx.backend.supports_device('CPU')")


def test_the_alias_warns_if_it_comes_too_late():
    code = "import onnxruntime, afterglow; afterglow.onnx.replace_onnxruntime()"
    assert "goes on using it" in subprocess.getoutput(f"{sys.executable} -c '{code}'")


def test_the_standard_back_end(path):
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
    assert backend.is_compatible(onnx.load(path))
    assert not backend.is_compatible(parsed("g (float[2, 2] x) => (float y) { y = Det(x) }"))
    assert_close(backend.prepare(onnx.load(path)).run(X)["best"], expected_of(path, FEED)[1:])
    node = onnx.helper.make_node("Reshape", ["x", "shape"], ["y"])
    assert_close(backend.run_node(node, [X, numpy.array([-1])]), [X.ravel()])


def test_noise_is_normal_and_new_in_each_call():
    model = parsed("""g (float[n] x) => (float[n] y, float[n] z) {
        y = RandomNormalLike<mean = 1.0, scale = 2.0>(x)  z = RandomNormalLike(x)
    }""")
    compiled, x = reloaded(afterglow.compile(model)), floats(200_000)
    (y, z), (again, _) = compiled(x), compiled(x)
    numpy.testing.assert_allclose([y.mean(), y.std(), (z**4).mean() / 3], [1, 2, 1], rtol=0.05)
    pairs = [(y, z), (y, again), (y[1:], y[:-1])]
    assert max(abs(numpy.corrcoef(a, b)[0, 1]) for a, b in pairs) < 0.02
    compiled.state.reset()
    numpy.testing.assert_array_equal(compiled(x).y, y)
