"""`torch_glow.lower` and `to_glow`."""

import io
import pickle
from pathlib import Path

import pytest
import torch
from glow_support import spec_for
from support import Net, assert_same, run_python
from torch import nn

import torch_glow
from benchmarks import models

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(params=["CPU", "Interpreter"])
def backend(request):
    return request.param


def run_natively(lowered, *inputs):
    """Calls the module, and proves that PyTorch computed nothing meanwhile."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = lowered(*inputs)
    operators = {
        event.name for event in profile.events() if event.name.startswith(("aten", "quantized"))
    }
    assert operators <= {"aten::empty", "aten::_empty_affine_quantized", "aten::copy_"}
    return result


def test_a_traced_resnet(backend):
    work = models.load("resnet18")
    lowered = torch_glow.lower(torch.jit.trace(work.model, work.inputs), work.inputs, backend)
    x = torch.randn(1, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    assert (
        models.relative_error(run_natively(lowered, x), work.model(x).detach()) <= models.TOLERANCE
    )


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Dropout(), nn.LayerNorm(4)])

    def forward(self, x, y):
        parts = []
        for layer in self.layers:
            x = layer(x)
        for i in range(x.size(0)):
            parts.append(x[i] * i if x.dim() == 2 else x)
        return torch.stack(parts).view(x.size(0) // 2, -1), y

    @torch.jit.export
    def halve(self, x):
        return (x / 2,)


def test_a_scripted_module_with_several_methods_and_input_sets(backend):
    model = Scripted()
    small, large = (torch.randn(2, 4), torch.ones(1)), (torch.randn(6, 4), torch.ones(1))
    specs = {"forward": spec_for(backend, small, large), "halve": spec_for(backend, small[:1])}
    lowered = torch_glow.to_glow(torch.jit.script(model), specs)
    assert model.training
    for inputs in (small, large):
        assert_same(run_natively(lowered, *inputs), model.eval()(*inputs))
    assert_same(lowered.halve(small[0]), (small[0] / 2,))


def test_a_trace_computes_with_sizes(backend):
    model = Net(lambda x: x.reshape(x.size(0) * 2, x.size(1) // 2) / x.size(1) ** 0.5 - 1)
    x = torch.randn(3, 4)
    assert_same(run_natively(torch_glow.lower(model, x, backend), x), model(x))


def test_an_in_place_operator_writes_to_the_callers_tensor(backend):
    x = torch.tensor([-1.0, 2.0])
    lowered = torch_glow.lower(Net(lambda a: a.relu_()), (x,), backend)
    assert x[0] == -1
    assert run_natively(lowered, x).data_ptr() == x.data_ptr()
    assert x.tolist() == [0, 2]


def test_parameters_that_a_trace_names_alike_stay_apart():
    def double(x):
        return x * 2

    a, b = torch.randn(3), torch.randn(3)
    model = Net(lambda first, second: double(first) - double(second))
    assert_same(torch_glow.lower(model, (a, b), "CPU")(a, b), model(a, b))


def test_weights_are_captured(backend):
    model, x = nn.Linear(3, 2), torch.randn(1, 3)
    lowered, expected = torch_glow.lower(torch.jit.trace(model, x), x, backend), model(x)
    nn.init.zeros_(model.weight)
    assert_same(lowered(x), expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            torch.ones(2, 2),
            r"expected dtype float32 and shape \(2, 3\), got dtype float32 and shape \(2, 2\)",
        ),
        (torch.ones(2, 3).long(), "expected dtype float32 .* got dtype int64"),
        (torch.ones(2, 3, device="meta"), "expected device cpu, got meta"),
        (torch.ones(2, 3).to_sparse(), "expected a strided tensor, got Sparse"),
    ],
)
def test_a_mismatch_names_the_argument_and_both_sides(given, message):
    lowered = torch_glow.lower(nn.ReLU(), torch.ones(2, 3), "CPU")
    with pytest.raises(RuntimeError, match=f"argument 'input': {message}"):
        lowered(given)


class Mistakes(nn.Module):
    def forward(self, a, b):
        return a + b

    @torch.jit.export
    def bad_dim(self, a):
        return a.softmax(5)

    @torch.jit.export
    def unsupported(self, a):
        return torch.linalg.inv(a) + torch.rand_like(a)

    @torch.jit.export
    def number(self, a, n: int):
        return a * n


def test_bad_requests_name_the_cause():
    x, model = torch.ones(2, 2), torch.jit.script(Mistakes())
    for error, message, specs in [
        (RuntimeError, "do not broadcast", spec_for("CPU", (x, torch.ones(3)))),
        (IndexError, "Dimension out of range", {"bad_dim": spec_for("CPU", [x])}),
        (RuntimeError, "aten::linalg_inv, aten::rand_like", {"unsupported": spec_for("CPU", [x])}),
        (RuntimeError, "takes only tensors, but 'n'", {"number": spec_for("CPU", (x, x))}),
        (RuntimeError, "no method 'absent'", {"absent": spec_for("CPU", [x])}),
        (RuntimeError, "takes 2 tensors, but an input set has 1", spec_for("CPU", [x])),
        (RuntimeError, "duplicate input set", spec_for("CPU", (x, x), (x, x))),
        (RuntimeError, '"NNPI" is not available', spec_for("NNPI", (x, x))),
        (RuntimeError, "glow_backend is not set", spec_for("", (x, x))),
        (RuntimeError, "expected a CompilationSpec", torch_glow.InputSpec()),
    ]:
        with pytest.raises(error, match=message):
            torch_glow.to_glow(model, specs)
    with pytest.raises(ValueError, match="unknown backend 'GPU'"):
        torch_glow.lower(model, (x, x), "GPU")
    with pytest.raises(RuntimeError, match="could not be traced"):
        torch_glow.lower(nn.Linear(3, 3), x, torch_glow.Backend.CPU)


def test_a_lowered_module_nests_and_is_saved_and_loaded(backend, tmp_path):
    inner, x = nn.Sequential(nn.Sequential(nn.Linear(3, 2)), nn.Tanh()), torch.randn(4, 3)
    outer = torch.jit.trace(
        Net(lambda m, a: m.inner(a) + 1, inner=torch_glow.lower(inner, x, backend)), x
    )
    buffer = io.BytesIO()
    torch.jit.save(outer, buffer)
    assert_same(torch.jit.load(io.BytesIO(buffer.getvalue()))(x), inner(x) + 1)

    torch.jit.save(outer, tmp_path / "model.pt")
    torch.save((x, inner(x) + 1), tmp_path / "case.pt")
    code = """
        import torch, torch_glow
        x, expected = torch.load("case.pt")
        torch.testing.assert_close(torch.jit.load("model.pt")(x), expected)
    """
    run_python(code, cwd=tmp_path)


def test_stored_files_of_version_0_open():
    """Never regenerate these: they stand for what users have stored."""
    assert torch.jit.load(DATA / "lowered_v0.pt")(torch.tensor([[1.0, 2.0]])).tolist() == [[0, 10]]
    spec = pickle.loads((DATA / "spec_v0.pickle").read_bytes())
    group = spec.compilation_groups_at(0)
    assert spec.get_settings().get_glow_backend() == "CPU"
    assert spec.get_fuser_settings().get_op_blacklist() == ["aten::add"]
    assert group.get_settings().backend_specific_opts_at("key") == "value"
    assert [(i.get_dims(), i.get_elem_type()) for i in group.get_input_sets()[0]] == [
        ([1, 2], 6),
        ([3], 13),
    ]


def test_a_damaged_or_newer_spec_is_refused():
    spec = torch_glow.CompilationSpec()
    with pytest.raises(RuntimeError, match="damaged"):
        spec._get_method("__setstate__")('{"_bc_version": 0, "_object": {}}')
    with pytest.raises(RuntimeError, match="has version 9"):
        spec._get_method("__setstate__")('{"_bc_version": 9}')
    with pytest.raises(RuntimeError, match="has not been set"):
        pickle.dumps(torch_glow.InputSpec())
