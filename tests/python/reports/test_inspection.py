"""`verify`, `profile`, and the forms that reports take."""

import io
import json
import subprocess
import sys
import time

import pytest
import torch
from support import Net
from torch import nn

import afterglow
from afterglow._reports import progress
from afterglow._torch.lower import operators


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 8, 3), nn.Linear(8, 4)
        self.register_buffer("calls", torch.zeros(()))
        self.eval()

    def forward(self, x):
        self.calls += 1
        y = self.conv(x).max(3).values
        y = y.tanh() + torch.rand(8, 1)
        return self.head(y.mean(2)) * self.calls


@pytest.fixture
def x():
    return torch.randn(2, 3, 6, 7)


def test_verify_passes_and_changes_nothing(x):
    model = Model()
    state = torch.get_rng_state()
    report = afterglow.verify(model, (x,))
    assert report
    assert len(report.routes) == 4
    assert all(route.error < 1e-5 and route.route in report for route in report.routes)
    assert model.calls == 0
    assert torch.equal(torch.get_rng_state(), state)


PLANT = """
from afterglow._torch.lower.operators import Operators
call = Operators.call
Operators.call = lambda self, name, /, **given: call(self, name.replace("tanh", "atan"), **given)
"""


def test_verify_finds_a_planted_fault(x, monkeypatch, tmp_path):
    monkeypatch.setattr(operators.Operators, "call", operators.Operators.call)  # to undo it
    exec(PLANT, {})
    report = afterglow.verify(Model(), (x,), folder=tmp_path)
    assert [route.ok for route in report.routes] == [True, False, False, False]
    assert report.mismatch.op == "aten::tanh"
    assert "test_inspection.py:" in report.mismatch.source
    script = report.reproducer.read_text()
    assert script.count("torch.ops") == 1

    run = f"import runpy; runpy.run_path({str(report.reproducer)!r})"
    broken = subprocess.run([sys.executable, "-c", PLANT + run], capture_output=True, text=True)
    assert "not close" in broken.stderr
    monkeypatch.undo()
    exec(run)


def test_verify_tells_when_capture_is_at_fault(x, tmp_path):
    def function(x):
        return (x.exp().cos() if torch.compiler.is_exporting() else x.exp().sin()) + 1

    report = afterglow.verify(function, (x,), folder=tmp_path)
    assert not report
    assert report.mismatch.op == "aten::cos"
    assert "captured graph" in report


@pytest.mark.filterwarnings("ignore::afterglow.FallbackWarning")
@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_profile_and_explain(x, backend, tmp_path):
    fast = afterglow.compile(Model(), (x,), backend=backend)
    profile = fast.profile(x)
    assert len(profile.kernels) == len(fast.explain().kernels) + 1
    (conv,) = (row for row in profile.kernels if row.kernel.kind.startswith("conv"))
    assert conv.kernel.layers == ("conv",)
    assert conv.flops == 2 * (2 * 8 * 4 * 5) * 27
    assert conv.seconds > 0
    assert "of peak" in profile
    assert "PyTorch" in profile

    profile.to_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["dur"] for event in events) == pytest.approx(profile.seconds * 1e6)
    dot = fast.explain().to_dot(tmp_path / "graph.dot")
    assert dot.count("label=") == len(profile.kernels)
    assert " -> " in dot
    assert all("<table>" in report._repr_html_() for report in (profile, fast.explain()))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_SECONDS_PER_UPDATE", 0.01)

    def slow(x):
        for _ in range(3000 if is_terminal else 20):
            if not screen.getvalue():
                time.sleep(0.01)
        return x + 1

    afterglow.compile(Net(slow), (torch.ones(2),))
    assert ("capturing the model" in screen.getvalue()) == is_terminal
