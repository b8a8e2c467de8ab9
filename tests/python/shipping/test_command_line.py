"""The `afterglow` command."""

import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import run_python
from torch import nn
from torch.jit._serialization import save as save_script
from torch.jit._trace import trace

import afterglow
from afterglow._cli.main import main


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 8)

    def forward(self, x, shift):
        return self.layer(x) - shift, x.sum(1)


@pytest.fixture
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x, shift = Model().eval(), torch.randn(4, 16), torch.randn(8)
    torch.export.save(torch.export.export(model, (x, shift)), "m.pt2")
    save_script(trace(model, (x, shift)), "m.pt")
    torch.save(model.state_dict(), "checkpoint.pt")
    save_file(model.state_dict(), "checkpoint.safetensors")
    np.savez("named.npz", shift=shift, x=x)
    np.save("x.npy", x)
    np.save("shift.npy", shift.numpy().astype(">f4"))
    return model(x, shift)[0].detach().numpy()


@pytest.mark.parametrize("source", ["m.pt2", "m.pt -i named.npz"])
def test_every_command(source, expected, command):
    assert command(f"compile {source}")["output"] == "m.afterglow"
    for model in (source, "m.afterglow"):
        for inputs in ("named.npz", "x.npy shift.npy"):
            command(f"run {model} -i {inputs} -o y.npz")
            np.testing.assert_allclose(np.load("y.npz")["output_0"], expected, atol=1e-5)
        assert command(f"bench {model} --seconds 0.01 --profile")["median_ms"] > 0
        assert "matmul" in [k["kind"] for k in command(f"explain {model}")["kernels"]]
        assert command(f"verify {model}")["ok"]
        assert command(f"bundle {model} -o out --name net")["files"][1] == "out/net.h"


def test_int8(expected, command):
    assert 0 < command("compile m.pt2 --precision int8 --calibration named.npz")["error"] < 0.02
    assert command("explain m.afterglow")["layers"][0]["precision"] == "int8"
    assert not command("verify m.pt2 --precision int8 --tolerance 1e-6", code=1)["ok"]


def test_a_saved_model_is_quantized(expected, command):
    command("compile m.pt2")
    int8 = "m.afterglow --precision int8 --calibration named.npz"
    assert 0 < command(f"compile {int8} -o small.afterglow")["error"] < 0.02
    assert command("explain small.afterglow")["layers"][0]["precision"] == "int8"
    command(f"run {int8} -i named.npz -o y.npz")
    assert 1e-5 < np.abs(np.load("y.npz")["output_0"] - expected).max() < 0.1
    assert not command(f"verify {int8} --tolerance 1e-6", 1)["ok"]
    assert command("bench m.afterglow --precision int8_weights --seconds 0.01")["median_ms"] > 0
    for line, code, message in [
        (f"compile {int8}", 2, "the model itself"),
        ("explain small.afterglow --precision float16", 1, "already in int8"),
        ("explain m.afterglow --calibration named.npz", 2, "need a --precision"),
        ("explain m.afterglow --precision int8 --max-error 0.1", 2, "needs --calibration"),
    ]:
        assert message in command(line, code)["error"]


def test_explain_lists_the_tensors_and_on_request_every_kernel(expected, command, capsys):
    command("compile m.pt2")
    assert command("explain m.afterglow")["outputs"][1]["shape"] == [4]
    main(["explain", "m.afterglow"])
    summary = capsys.readouterr().out
    assert "Inputs:\n  x: float32[4, 16]" in summary
    assert "--table lists" in summary
    main(["explain", "m.afterglow", "--table"])
    assert "schedule" in capsys.readouterr().out


def test_a_saved_model_needs_no_pytorch(expected, command):
    command("compile m.pt2")
    code = """
        import sys
        from afterglow._cli.main import main
        int8 = "--precision int8 --calibration named.npz"
        for line in [
            "run m.afterglow -i named.npz",
            "bench m.afterglow --seconds 0.01",
            "explain m.afterglow",
            "verify m.afterglow",
            f"compile m.afterglow {int8} -o small.afterglow",
            f"verify m.afterglow {int8}",
        ]:
            assert main(line.split()) == 0 and "torch" not in sys.modules, line
        """
    assert "output_1: float32 [4]" in run_python(code)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("compile checkpoint.pt", 1, "torch.export.save"),
        ("compile checkpoint.safetensors", 1, "torch.export.save"),
        ("run missing.pt2", 1, "No such file"),
        ("run x.npy", 1, "not an Afterglow model"),
        ("run named.npz", 1, "not an ONNX, .pt2"),
        ("run m.pt", 2, "--inputs"),
        ("run m.pt2 -i x.npy", 1, "takes 2 tensors"),
        ("run m.pt2 -i x.npy x.npy", 1, "does not fit"),
        ("run m.pt2 -i checkpoint.safetensors", 1, "not a valid .npy"),
        ("run m.pt2 -o y.npy", 2, "need an .npz"),
        ("compile m.pt2 -o m.pt2", 2, "the model itself"),
    ],
)
def test_errors(line, code, message, expected, command):
    assert message in command(line, code)["error"]


def test_inputs_of_the_wrong_kind(expected, command):
    command("compile m.pt2")
    torch.save(torch.ones(4, 16), "x.pt")
    np.save("words.npy", np.array(["a"]))
    np.save("unsigned.npy", np.full((4, 16), 2**32 - 1, np.uint32))
    with zipfile.ZipFile("notes.zip", "w") as archive:
        archive.writestr("notes.txt", "no numbers")
    for name, message in [
        ("x.pt", "is from torch.save"),
        ("words.npy", "not a valid .npy"),
        ("notes.zip", "not a valid .npy"),
        ("unsigned.npy", "expected dtype float32, got uint32"),
    ]:
        assert message in command(f"run m.afterglow -i {name} shift.npy", 1)["error"]


def test_every_output_is_written_under_a_name_of_its_own(tmp_path, monkeypatch, command):
    def many(x):
        return {"file": x, "allow_pickle": x + 1, "a_b": x + 2, "a": {"b": x + 3}, "a_b_2": x + 4}

    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.zeros(1, np.float32))
    afterglow.compile(many, torch.zeros(1)).save("many.afterglow")
    command("run many.afterglow -i x.npy -o y.npz")
    written = {name: array.item() for name, array in np.load("y.npz").items()}
    assert written == {"file": 0, "allow_pickle": 1, "a_b": 2, "a_b_3": 3, "a_b_2": 4}

    longest = "模" * 81 + ".afterglow"
    afterglow.compile(lambda x: x + 5, torch.zeros(1)).save(longest)
    command(f"run {longest} -i x.npy -o Y.NPY")
    assert np.load("Y.NPY").tolist() == [5]


def test_usage(capsys):
    for arguments, code in [(["--help"], 0), (["bundle", "--help"], 0), ([], 2), (["fly"], 2)]:
        with pytest.raises(SystemExit) as leaving:
            main(arguments)
        assert leaving.value.code == code
    assert "must be trusted" in capsys.readouterr().out
