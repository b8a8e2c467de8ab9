"""Prints docs/operators.md from the operator library."""

from __future__ import annotations

import itertools

from afterglow import _core

_INTRODUCTION = """\
# Operators

`.venv/bin/python scripts/operator_table.py > docs/operators.md` generates this page.

An operator is compiled if it is in the table, or if PyTorch can decompose it into ones that are.
That covers the Core ATen operators for bool, the signed integers, uint8, float16, bfloat16, float32
and float64. These stay in PyTorch:

- random operators, so that they draw eager's numbers;
- operators on sparse tensors, and on those of `torch.quint8` and its kin, which
  `torch_glow` compiles;
- operators on complex tensors, other than arithmetic, products, sums, views and Fourier transforms;
- custom operators;
- whatever has no decomposition: chiefly matrix factorisations, special functions and histograms.

Each name stands for all its overloads, and for its in-place and `out=` forms.

| | Operators |
|---|---|
"""


def _row_of(name: str) -> str:
    namespace, _, base = name.partition("::")
    return base.lstrip("_")[0].upper() if namespace == "aten" else f"{namespace}::"


def page() -> str:
    names = [name for name in _core.operator_names() if not name.startswith("afterglow::")]
    names.sort(key=lambda name: (len(_row_of(name)) > 1, _row_of(name), name.replace("::_", "::")))
    return _INTRODUCTION + "".join(
        f"| {row} | {', '.join('`' + name.partition('::')[2] + '`' for name in group)} |\n"
        for row, group in itertools.groupby(names, _row_of)
    )


if __name__ == "__main__":
    print(page(), end="")
