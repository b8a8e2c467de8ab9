"""What a profile counts, and what it compares that with."""

import io
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.export import Dim

import afterglow
from afterglow import Kernel, KernelTime, Profile, _core
from afterglow._reports.limits import Limits


def compiled(model, x, **options):
    fast = afterglow.compile(model.eval(), (x,), **options)
    assert not fast.explain().fallbacks
    return fast


def test_sizes_are_the_calls_own():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 8, 3, 4, 1))
    sizes = {0: Dim("n", min=0), 2: Dim("height", min=64, max=512)}
    fast = compiled(model, torch.ones(2, 3, 64, 16), dynamic_shapes=(sizes,))
    assert "~height/16" in str(fast.explain())
    assert dict(fast.explain().arena_sizes) == {"n": 2, "height": 64}
    file = io.BytesIO()
    fast.save(file)
    for runner in (fast, afterglow.load(io.BytesIO(file.getvalue()))):
        profile = runner.profile(torch.ones(1, 3, 96, 16))
        assert dict(profile.sizes) == {"n": 1, "height": 96}
        assert "f32[1, 48, 8, 8]" in profile.table()
        assert "height" not in profile.table()
    empty = fast.profile(torch.ones(0, 3, 96, 16))
    assert {(row.flops, row.bytes_moved, row.bound) for row in empty.kernels} == {(0, 0, "")}
    assert "n = 0" in str(empty)


def test_an_embedding_reads_only_its_rows():
    ids = torch.arange(10)
    (row,) = compiled(nn.Embedding(5000, 64), ids).profile(ids).kernels
    assert (row.bound, row.bytes_moved) == ("memory", 10 * 8 + 2 * 10 * 64 * 4)


def test_a_loop_counts_every_run():
    x = torch.ones(50, 2, 8)
    profile = compiled(nn.RNN(8, 16), x).profile(x)
    assert sorted((row.runs, row.flops) for row in profile.kernels if row.flops) == [
        (1, 2 * 100 * 8 * 16),
        (50, 2 * 100 * 16 * 16),
    ]


def test_winograds_method_counts_the_products_that_it_performs():
    x = torch.ones(1, 64, 32, 32)
    profile = compiled(nn.Conv2d(64, 64, 3, padding=1), x).profile(x)
    (row,) = (row for row in profile.kernels if "winograd" in row.kernel.kind)
    assert row.flops == 2 * 32 * 32 * 64 * 64 * 9
    if row.bound == "float32":
        performed = row.share_of_bound * row.seconds * profile.peak_flops_per_second
        assert round(row.flops / performed, 2) in (2.25, 3.0, 4.0)


@pytest.mark.filterwarnings("ignore::afterglow.PrecisionWarning")
@pytest.mark.parametrize(
    ("precision", "name"),
    [("float32", ""), ("bfloat16", ""), ("int8_weights", ""), ("int8", ""), ("int8", "baseline")],
)
def test_the_peak_is_that_of_the_kernels_instructions(precision, name, monkeypatch):
    if name:
        if not any(known.name == name and known.runs_here for known in _core.targets()):
            pytest.skip(f"this CPU does not run {name}")
        monkeypatch.setenv("AFTERGLOW_TARGET", name)
    x = torch.randn(96, 128)
    options = {"calibration": [(x,)]} if precision == "int8" else {}
    profile = compiled(nn.Linear(128, 128), x, precision=precision, **options).profile(x)
    expected = {"float32"}
    if precision == "int8":
        expected.add("int16" if _core.host_target().name in ("baseline", "armv8") else "int8")
    if precision == "bfloat16" and _core.host_target().has_bfloat16_dot:
        expected.add("bfloat16")
    assert set(dict(profile.peaks)) == expected


@pytest.mark.parametrize("arithmetic", _core.Arithmetic)
def test_every_peak_can_be_measured(arithmetic):
    assert 1e7 < _core.measure_peak("", 1, arithmetic) < 1e13


@pytest.mark.parametrize(
    ("multiply_adds", "moved", "bound"),
    [
        (100, 1, ("int8", 0.5)),
        (10, 8, ("memory", 0.8)),
        (10, 50, ("int8", 0.05)),  # from a cache
        (0, 50, ("memory", 5.0)),
    ],
)
def test_the_nearer_limit_bounds_a_kernel(multiply_adds, moved, bound):
    work = SimpleNamespace(
        runs=2,
        multiply_adds=multiply_adds,
        performed=1,
        bytes=moved,
        arithmetic=_core.Arithmetic.int8,
    )
    assert Limits({"float32": 100, "int8": 400}, 10).bound(work, 2.0) == bound


@pytest.mark.parametrize(
    ("calls", "remark"),
    [
        ((1.0, 0.99, 1.01, 1.0, 9.0), "Noise 1%: "),
        ((1.0, 0.8, 1.3, 0.7, 1.4), "Noise 50%, TOO NOISY"),
        ((2.0,) * 5, "Noise 50%, TOO NOISY"),  # each was interrupted, in another kernel
        ((1.0,) * 3, "too few calls"),
    ],
)
def test_noise_is_told(calls, remark):
    row = KernelTime(Kernel("copy", "f32[1]", (), (), ""), 1.0, 0)
    assert remark in Profile((row,), len(calls), 1, 1e9, call_seconds=calls)
