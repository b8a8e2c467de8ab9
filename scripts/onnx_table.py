"""Prints docs/onnx-operators.md from the importer's table and the list of passing node tests."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from afterglow import _core

_PASSING = Path(__file__).parents[1] / "tests/python/onnx/passing.txt"
_PAGE = """\
# ONNX operators

`.venv/bin/python scripts/onnx_table.py > docs/onnx-operators.md` generates this page.

Of the {total:,} node tests of onnx {version}, {passed:,} pass ({share:.1%}). Two of `DFT` are not
counted: they expect NumPy's rounding error of 1.9e-7 where the answer is 0, and allow 1e-7. The
others are refused, mostly for [their types](onnx.md#what-is-refused).

After each operator come the numbers of its tests that pass, and of all. The totals above also count
the tests in which an operator's function is expanded.

| | Operators |
|---|---|
{table}
Not implemented: {missing}.
"""


def _row_of(name: str) -> str:
    return name.rpartition("::")[0] or name[0]


def _operator_of(case: TestCase) -> str:
    assert case.model is not None
    node = case.model.graph.node[0]
    return f"{node.domain}::{node.op_type}".removeprefix("::")


def _table(names: Iterable[str], entry: Callable[[str], str]) -> str:
    ordered = sorted(names, key=lambda name: ("::" in name, name))
    return "".join(
        f"| {row} | {', '.join(map(entry, group))} |\n"
        for row, group in itertools.groupby(ordered, _row_of)
    )


def page(cases: Collection[TestCase]) -> str:
    passing = set(_PASSING.read_text().split())
    plain = [case for case in cases if "_expanded" not in case.name]
    tests = Counter(map(_operator_of, plain))
    passes = Counter(_operator_of(case) for case in plain if case.name in passing)

    def entry(name: str) -> str:
        counts = f" {passes[name]}/{tests[name]}" if tests[name] else ""
        return f"`{name.rpartition('::')[2]}`{counts}"

    known = _core.onnx_operators()
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    return _PAGE.format(
        total=len(cases),
        version=".".join(onnx.__version__.split(".")[:2]),
        passed=len(passing),
        share=len(passing) / len(cases),
        table=_table(known, entry),
        missing=", ".join(f"`{name}`" for name in sorted(standard.difference(known))),
    )


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        print(page(load_model_tests(kind="node")), end="")
