"""Lowering parts of models, and the options of a spec."""

import pickle

import pytest
import torch
from glow_support import spec_for
from support import Net, assert_same
from torch import nn

import torch_glow
from torch_glow import testing
from torch_glow._bridge import native

X = torch.linspace(-1, 2, 6).view(2, 3)


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.part = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        self.part2 = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))

    def forward(self, x):
        return self.part2(self.part(x).digamma())


def is_lowered(model, path):
    return hasattr(dict(model.named_modules())[path], "__loweredModule__")


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("form", ["eager", "traced", "scripted"])
def test_chosen_submodules_are_lowered(form, inplace):
    model = Tower().eval()
    expected = model(X)
    requests = {}
    for path in ("part.1", "part2"):
        inputs = torch_glow.get_submod_inputs(model, path, (X,))
        spec = spec_for("CPU", inputs)
        requests[path] = (spec, inputs) if form == "eager" else spec
    if form != "eager":
        model = torch.jit.trace(model, X) if form == "traced" else torch.jit.script(model)
        model(X)

    result = torch_glow.to_glow_selective(model, requests, inplace=inplace)
    assert (result is model) == inplace == is_lowered(model, "part2")
    assert [is_lowered(result, path) for path in ("part.0", "part.1", "part2")] == [
        False,
        True,
        True,
    ]
    assert_same(result(X), expected)
    with pytest.raises(RuntimeError, match="no compiled input set"):
        result(X[:1])
    testing.assert_export_import_module(torch.jit.trace(result, X), (X,))


def test_bad_paths():
    request = (spec_for("CPU", [X]), (X,))
    with pytest.raises(AssertionError, match="empty"):
        torch_glow.to_glow_selective(Tower(), {"": request})
    with pytest.raises(AssertionError, match="is inside"):
        torch_glow.to_glow_selective(Tower(), {"part": request, "part.0": request})
    with pytest.raises(RuntimeError, match=r"no submodule 'part\.7'"):
        torch_glow.to_glow_selective(Tower(), {"part.7": request})
    assert torch_glow.get_submod_inputs(Net(lambda m, x: x, unused=nn.ReLU()), "unused", X) is None


def test_upper_bounds_and_lazy_compilation():
    model = nn.Linear(3, 2)
    traced, spec, expected = torch.jit.trace(model, X), spec_for("CPU", [X]), model(X[:1])
    spec.get_settings().set_use_max_size_compilation(True)
    lowered = torch_glow.to_glow(traced, spec)
    nn.init.zeros_(model.weight)
    assert_same(lowered(X[:1]), expected)
    with pytest.raises(RuntimeError, match="no compiled input set"):
        lowered(torch.ones(3, 3))
    torch_glow.enable_lazy_compile()
    assert lowered(torch.ones(3, 3)).shape == (3, 2)


def test_a_spec_can_ask_for_the_fuser():
    model, spec = Tower().eval(), spec_for("CPU")
    spec.get_settings().set_enable_fuser(True)
    lowered = torch_glow.to_glow(torch.jit.trace(model, X), spec)
    before = native.group_statistics()
    for x in (X, X[:1]):
        assert_same(lowered(x), model(x))
    assert [now - then for now, then in zip(native.group_statistics(), before, strict=True)] == [
        4,
        4,
        0,
    ]


def test_the_original_module_is_kept():
    model = nn.Linear(3, 2)
    lowered = torch_glow.lower(model, X, "CPU", num_devices=2, replication_count=2)
    original = lowered.__loweredModule__._c.getattr("__processed_module")
    assert_same(original._get_method("forward")(X), model(X))


def test_specs_are_live_and_pickle():
    spec = spec_for("Interpreter", [X.half()])
    spec.compilation_groups_at(0).get_settings().set_replication_count(3)
    group = pickle.loads(pickle.dumps(spec)).get_compilation_groups()[0]
    assert group.get_settings().get_replication_count() == 3
    assert group.get_input_sets()[0][0].get_elem_type() == 5
    group.get_settings().set_replication_count(0)
    with pytest.raises(RuntimeError, match="must be positive"):
        pickle.dumps(group)
    with pytest.raises(RuntimeError, match="needs a quantized dtype"):
        torch_glow.InputSpec().set_quantized_tensor([2], torch.float32, 1.0, 0)


def test_preview(capsys):
    torch_glow.to_glow_preview(torch.jit.trace(Tower(), X))
    assert "Unsupported: aten::digamma\n" in capsys.readouterr().out
