"""Reports fit the terminal, lose nothing, and treat a user's text as text."""

import io
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest
import rich.cells
import rich.console

from afterglow import (
    Blocker,
    Explanation,
    Kernel,
    KernelTime,
    Layer,
    Profile,
    RouteResult,
    Verification,
)
from afterglow._reports.grouping import ModuleTree

PARTS = ("attention.self.query", "attention.output.dense", "intermediate.dense", "output.norm")
NAMES = ["embeddings", *(f"encoder.layer.{i}.{part}" for i in range(12) for part in PARTS), "頭"]


def reports(names):
    kernels = tuple(
        Kernel("matmul", "f32[batch, 384]", ("linear", "gelu"), (name,), "tile 6x16", name)
        for name in names
    )
    layers = tuple(Layer(name, "int8", 1e-3 * i, "") for i, name in enumerate(names))
    fallbacks = tuple(Blocker("aten::rand", "it is random", name, "model.py:7") for name in names)
    times = tuple(
        KernelTime(k, 1e-3 * (3 if "intermediate" in k.module else 1), 8, "f32[5, 384]")
        for k in kernels
    )
    return (
        Explanation("cpu", "avx2", kernels, fallbacks, precision="int8", layers=layers),
        Profile(times, 10, 2, 1e11),
        Verification((RouteResult("compiled", 0.0, True, remark=names[0]),), layers=layers),
    )


@pytest.mark.parametrize("width", [20, 45, 60, 80, 160])
def test_reports_fit_and_lose_nothing(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("FORCE_COLOR", "1")
    for report in reports(NAMES[:9] + NAMES[-1:]):
        table = report.table()
        for text in (str(report), str(table)):
            assert max(map(rich.cells.cell_len, text.splitlines())) <= width
            assert "\x1b" not in text
        cells = [x for block in table.blocks for row in getattr(block, "rows", ()) for x in row]
        assert not Counter("".join(cells).replace(" ", "")) - Counter(str(table))
        assert "encoder.layer.1.attention.output.dense" in report


def test_summaries_take_a_screen_and_fold_repeats(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    explanation, profile, _ = reports(NAMES)
    for report in (explanation, profile):
        assert len(str(report).splitlines()) < 40
        assert "encoder.layer.*.intermediate.dense x12" in str(report)
        table = str(report.table())
        assert all(name in table for name in NAMES)
    modules = str(profile).split("\nmodule")[1].splitlines()
    assert modules[2].split()[:4] == ["encoder.layer.*.intermediate.dense", "x12", "36.00", "48.6%"]
    assert str(explanation).split("worst layers")[1].splitlines()[2].startswith(NAMES[-1])
    assert "aten::rand in embeddings and 49 more" in str(explanation)


@pytest.mark.parametrize(
    ("layers", "labels"),
    [
        ({"0": "conv", "2": "conv", "3": "pool", "4": "conv"}, ["{0,2,4} x3", "3"]),
        ({"0.model.fc": "", "1.pool": ""}, ["0.model.fc", "1.pool"]),
        ({"a.0.b.0": "", "a.0.b.1": "", "a.1.b.0": "", "a.1.b.1": ""}, ["a.*.b.* x4"]),
        ({"fc1": "", "fc2": ""}, ["fc1", "fc2"]),
        ({f"block{i}": "" for i in range(8)}, ["block* x8"]),
        ({"": "", "a": "", "a.b": ""}, ["(top level)", "a (itself)", "a.b"]),
    ],
)
def test_only_repeats_are_folded(layers, labels):
    tree = ModuleTree(layers, str, layers.get)
    assert [group.label for group in tree.layers()] == labels
    assert sorted(x for group in tree.cut(lambda _: 1, 2) for x in group.members) == sorted(layers)


def test_names_stay_text():
    name = "[/b]<i>&:smile:"
    all_three = reports([name, "\x1b[31m\0"])
    for report in all_three:
        screen = io.StringIO()
        rich.console.Console(file=screen, width=100).print(report, report.table())
        for text in (str(report), str(report.table()), screen.getvalue()):
            assert name in text
            assert "\x1b" not in text
        for page in (report._repr_html_(), report.table()._repr_html_()):
            assert name in "".join(ElementTree.fromstring(f"<p>{page}</p>").itertext())


def test_the_profile_is_a_picture(tmp_path):
    profile = reports(NAMES)[1]
    assert profile.to_svg(tmp_path / "profile.svg") in profile._repr_html_()
    picture = ElementTree.parse(tmp_path / "profile.svg").getroot()
    widths = {
        box[0].text.split("\n")[0]: float(box.get("width"))
        for box in picture.findall("{*}rect[@height='24']")
    }
    assert list(widths) == NAMES
    assert widths[NAMES[3]] == pytest.approx(3 * widths[NAMES[0]], rel=0.01)


def test_printing_needs_no_unicode(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert all(str(report).isascii() for report in reports(NAMES[:-1]))


def test_rich_is_imported_only_to_print():
    check = "import sys, afterglow; assert 'rich' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
