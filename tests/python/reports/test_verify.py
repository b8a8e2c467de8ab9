"""`verify` in lower precisions, and at the ends of ranges."""

import pytest
import torch
from support import Net, plant
from torch import nn
from torch.export import Dim

import afterglow
from afterglow._torch.verify import range_ends, routes

ROUTES = {"interpreter", "cpu", "cpu, non-contiguous inputs", "saved and loaded"}


def mlp(layers):
    parts = (part for _ in range(layers) for part in (nn.Linear(64, 64), nn.GELU()))
    return nn.Sequential(*parts).eval()


def tried(report):
    """The routes at each set of sizes."""
    return {r.sizes: {s.route for s in report.routes if s.sizes == r.sizes} for r in report.routes}


@pytest.mark.parametrize("precision", ["int4_weights", "bfloat16", "int8"])
def test_the_verdict_fits_the_tolerance(precision):
    report = afterglow.verify(mlp(6), (torch.randn(16, 64),), precision=precision)
    assert report.ok
    assert "matches eager" not in report
    assert f"by up to {max(r.error for r in report.routes):.1%}" in report
    tight = {r.route for r in report.routes if r.reference == "the interpreter"}
    assert tight == ROUTES - {"interpreter"}


@pytest.mark.parametrize(("precision", "factor"), [("int4_weights", 1.001), ("int8", 1.08)])
def test_the_cpu_is_held_to_the_interpreter(precision, factor, monkeypatch):
    plant(monkeypatch, lambda arguments, run: [y * factor for y in run(*arguments)], "cpu")
    report = afterglow.verify(mlp(1), (torch.randn(16, 64),), precision=precision)
    assert {r.reference for r in report.routes if not r.ok} == {"the interpreter"}
    assert "not the interpreter's" in report
    assert report.mismatch.op == "aten::linear"


def test_the_ends_of_each_range_are_tried_on_every_route():
    model = Net(lambda net, ids, x: net.table(ids).sum(1) + x[::2], table=nn.Embedding(7, 4))
    batch, length = Dim("batch", min=3, max=21), Dim("length", min=2)
    shapes = (({0: batch, 1: length}, {0: 2 * batch}),)
    example = (torch.randint(7, (4, 5)), torch.randn(8, 4))
    report = afterglow.verify(model, example, dynamic_shapes=shapes)
    ends = ["batch = 3", "length = 2", "batch = 3, length = 2", "batch = 21", "length = 259"]
    assert tried(report) == {"": {"torch.export", *ROUTES}} | dict.fromkeys(ends, ROUTES)
    assert str(report).startswith("Every route matches eager PyTorch.\n\n")


def test_an_exported_program_has_its_own_ranges():
    example = (torch.randn(3, 64),)
    program = torch.export.export(mlp(1), example, dynamic_shapes=({0: Dim.DYNAMIC(max=9)},))
    report = afterglow.verify(program, example)
    assert report.ok
    assert list(tried(report))[1:] == [f"input.shape[0] = {n}" for n in (0, 1, 2, 9)]
    with pytest.raises(ValueError, match="its own dynamic_shapes"):
        afterglow.verify(program, example, dynamic_shapes=(None,))


def test_each_size_starts_from_the_same_state():
    model = Net(lambda net, x: x * net.calls.add_(1), unused=nn.Identity())
    model.register_buffer("calls", torch.zeros(()))
    shapes = (({0: Dim("n", min=2, max=6)},),)
    report = afterglow.verify(model, (torch.randn(3),), dynamic_shapes=shapes)
    assert report.ok
    assert tried(report)["n = 6"] == ROUTES
    assert model.calls == 0


def verify_lengths(function, **options):
    shapes = ({0: Dim("n", min=2, max=40)},)
    return afterglow.verify(function, (torch.randn(5, 3),), dynamic_shapes=shapes, **options)


def test_a_fault_at_one_end_is_found(monkeypatch, tmp_path):
    plant(monkeypatch, lambda xs, run: [y + (len(xs[0]) == 40) for y in run(*xs)], "cpu")
    report = verify_lengths(lambda x: x.tanh() * 2, folder=tmp_path)
    assert {(r.sizes, r.route) for r in report.routes if not r.ok} == {
        ("n = 40", route) for route in ROUTES - {"interpreter"}
    }
    assert "at n = 40" in report
    assert report.mismatch.op == "aten::tanh"


def test_a_refusal_is_no_mismatch():
    def function(x):
        return x * 2 if x.shape[0] % 7 != 6 else x

    shapes = ({0: Dim.DYNAMIC(min=3, max=20)},)
    report = afterglow.verify(function, (torch.randn(5),), dynamic_shapes=shapes)
    assert report.ok
    assert {r.route for r in report.routes if r.refused} == ROUTES
    assert "refused at (x.shape[0] = 20)." in report


def test_where_eager_raises_every_route_must():
    def asserts_in_eager(x):
        assert torch.compiler.is_exporting() or len(x) > 2, "too short"
        return x * 2

    report = verify_lengths(asserts_in_eager)
    assert {r.sizes for r in report.routes if not r.ok} == {"n = 2"}
    assert "eager raises AssertionError: too short" in report

    report = verify_lengths(lambda x: x[torch.tensor([3])])
    assert report.ok
    assert {r.remark for r in report.routes if r.sizes == "n = 2"} == {"it raises, as eager does"}


@pytest.mark.parametrize(
    ("limit", "value", "note"),
    [
        ("_MOST_ELEMENTS", 500, "memory: stepped down to 20."),
        ("_MOST_SECONDS", 0, "time: stepped down to 10."),
    ],
)
def test_an_end_that_is_too_large_is_stepped_down(limit, value, note, monkeypatch):
    monkeypatch.setattr(routes, "_MOST_SECONDS", 1e9)
    monkeypatch.setattr(routes, limit, value)
    report = verify_lengths(lambda x: x @ x.T)
    assert report.ok
    assert report.notes == (f"n = 40 would take too much {note}",)
    assert report.routes[-1].sizes == f"n = {note[-3:-1]}"


def test_tiles_keep_indices_and_make_no_ties():
    assert range_ends.resized(torch.tensor([[4, 0, 2]]), (2, 4)).tolist() == [[4, 0, 2, 4]] * 2
    assert range_ends.resized(torch.randn(3), (20,)).unique().numel() == 20
