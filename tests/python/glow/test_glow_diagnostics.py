"""The switches that write files and logs, and the test helpers themselves."""

import json
import zipfile

import onnx
import pytest
import torch
from google.protobuf import text_format
from support import Net, assert_same
from torch import nn

import torch_glow
from torch_glow import testing

X = torch.linspace(-1, 2, 6).view(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_comparing_logs_and_changes_nothing(capfd):
    torch_glow.enable_jit_vs_glow_compare()
    torch_glow.enable_dump_operator_inventory()
    testing.jitVsGlow(lambda a, b: a.add_(b), X, X + 1, expected_fused_ops={"aten::add_"})
    log = capfd.readouterr().err
    assert "output 0: largest error 0" in log
    assert "aten::add_: count 1, supported 1, fused 1" in log


def test_graphs_and_traces(folder):
    torch_glow.enableDumpGlowDag()
    torch_glow.enable_dump_final_glow_graph()
    torch_glow.enable_glow_tracing()
    torch_glow.enable_device_tracing()
    torch_glow.set_num_traces_per_dump(2)
    lowered = torch_glow.lower(nn.Linear(3, 2), X, "CPU")
    for _ in range(5):
        lowered(X)
    assert "packed_matmul" in next(folder.glob("glow-final-graph-*.dot")).read_text()
    assert "digraph" in next(folder.glob("glow-graph-*.dot")).read_text()
    traces = sorted(folder.glob("glow-trace-????-*.json"))
    assert [path.stem[-1] for path in traces] == ["0", "1"]
    assert [event["name"] for event in json.loads(traces[1].read_text())] == ["run", "matmul"] * 2


def test_onnx_files(folder):
    model = nn.Linear(3, 2)
    torch_glow.enable_jit_vs_glow_compare()
    with torch_glow.onnx_capture("net", zip_mode=False, write_without_randomize=True):
        y = torch_glow.lower(model, X, "CPU")(X)
    onnx.checker.check_model(
        text_format.Parse((folder / "net.onnxtxt").read_text(), onnx.ModelProto())
    )
    for name, expected in [("input", X), ("glow_output", y), ("pytorch_output", y)]:
        stored = onnx.GraphProto.FromString(
            (folder / f"net_{name}_0.onnx").read_bytes()
        ).initializer
        assert_same(torch.tensor(onnx.numpy_helper.to_array(stored[0])), expected)


def test_onnx_hides_the_weights_unless_told(folder):
    model = nn.Linear(3, 2)
    expected = model(X)
    torch_glow.enableFusionPass()
    with torch_glow.onnx_capture():
        assert not torch.allclose(torch_glow.lower(model, X, "CPU")(X), expected)
    assert torch_glow.getFusionPassEnabled()
    assert torch.equal(model(X), expected)
    assert zipfile.is_zipfile(next(folder.glob("pt_function_*.onnx.zip")))
    torch_glow.enable_write_to_onnx()
    with pytest.raises(RuntimeError, match="would reveal the weights"):
        torch_glow.lower(model, X, "CPU")


def test_backend_options_are_checked(folder):
    path = folder / "options.yaml"
    path.write_bytes("interpreter-memory: 4194304\r\n".encode("utf-16"))
    torch_glow.loadBackendSpecificOptions(path)
    for text in ("- a list", "a: [", "a:\n  b: 1"):
        path.write_text(text)
        with pytest.raises(RuntimeError, match=r"options\.yaml"):
            torch_glow.loadBackendSpecificOptions(path)


def test_the_helpers_pass_what_is_right():
    model = nn.Sequential(nn.Linear(3, 2), nn.ReLU()).eval()
    for scripted in (False, True):
        testing.compare_tracing_methods(
            model, X, fusible_ops={"aten::relu"}, reference=model(X), scripted=scripted
        )
        testing.test_lowering(model, X, scripted=scripted)
    testing.compare_tracing_methods_error(model, X.t())
    assert not torch_glow.getFusionPassEnabled()


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = 0

    def forward(self, x):
        return x * self.factor

    @torch.jit.export
    def __getstate__(self):
        return self.factor, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]):
        self.factor, self.training = state[0] + 1, state[1]


def test_the_helpers_fail_what_is_wrong():
    model = nn.Linear(3, 2)
    for message, check in [
        ("differ", lambda: testing.assert_equivalent("a", X, "b", X + 1)),
        ("differ", lambda: testing.assert_equivalent("a", X, "b", X.double())),
        ("differ", lambda: testing.assert_equivalent("a", (X, X), "b", X)),
        ("nothing was fused", lambda: testing.jitVsGlow(lambda a: a.digamma(), X)),
        ("not fused", lambda: testing.jitVsGlow(model, X, expected_fused_ops={"aten::relu"})),
        ("differ", lambda: testing.compare_tracing_methods(model, X, reference=torch.ones(2, 2))),
        ("there was none", lambda: testing.compare_tracing_methods_error(model, X)),
        ("only an nn.Module", lambda: testing.test_lowering(torch.neg, X)),
        ("differ", lambda: testing.check_jit_scriptable(model, (X,), unwrapper=torch.neg)),
        (
            "differ",
            lambda: testing.assert_export_import_module(torch.jit.script(Forgetful()), (X,)),
        ),
    ]:
        with pytest.raises(AssertionError, match=message):
            check()
    with pytest.raises(RuntimeError, match="aten::digamma"):
        testing.test_lowering(Net(torch.digamma), X)
    torch_glow.enable_randomize_constants()
    for compare in (testing.jitVsGlow, testing.compare_tracing_methods):
        with pytest.raises(AssertionError, match="differ"):
            compare(model, X, check_trace=False)
