"""Proves that two traces of one model, along different branches, compute the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from afterglow import _core
from afterglow._errors import Error
from afterglow._torch.ir import dtypes
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import FxProgram, from_export
from afterglow._torch.ir.symbols import Symbols
from afterglow._torch.lower.operators import Operators
from afterglow._torch.lower.walk import Walk


def are_identical(a: ExportedProgram, b: ExportedProgram) -> bool:
    def code(program: ExportedProgram) -> list[str]:
        return [m.code for m in program.graph_module.modules() if isinstance(m, fx.GraphModule)]

    def is_same(x: Any, y: Any) -> bool:
        are_tensors = type(x) is type(y) is torch.Tensor
        return x is y or (are_tensors and x.dtype == y.dtype and torch.equal(x, y))

    return (
        code(a) == code(b)
        and a.call_spec.out_spec == b.call_spec.out_spec
        and a.graph_signature == b.graph_signature
        and all(is_same(value, b.constants.get(name)) for name, value in a.constants.items())
    )


def conditions_for_equality(
    a: ExportedProgram, b: ExportedProgram, names: Sequence[str], symbols: Symbols
) -> list[_core.Condition] | None:
    """Those under which both run. None if their results cannot be shown to be the same."""
    both = _SideBySide(symbols)
    try:
        runs = [both.run(from_export(x, names, symbols)) for x in (a, b)]
        first, second = ([*results, *(both.inputs | finals).values()] for results, finals in runs)
        conditions = both.importer.conditions
        tensors = [x.copy() for x in (*first, *second) if isinstance(x, _core.Tensor)]
        are_alike = (
            a.call_spec.out_spec == b.call_spec.out_spec
            and all(map(symbols.is_on_arguments, conditions))
            and list(map(_describe, first)) == list(map(_describe, second))
            and both.importer.finish(tensors).has_equal_halves()
        )
    except Error:
        return None
    return conditions if are_alike else None


def _describe(result: Any) -> object:
    if isinstance(result, _core.Tensor | _core.Real):
        return "tensor" if isinstance(result, _core.Tensor) else object()  # like no other
    return type(result), str(result)


class _SideBySide:
    """Imports programs into one graph, on the same inputs."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._operators = Operators(symbols)
        self.importer = self._operators.importer
        self.inputs: dict[object, _core.Tensor] = {}

    def run(self, program: FxProgram) -> tuple[list[Any], dict[object, _core.Tensor]]:
        """The results, and the final values of those `inputs` that it may write to."""
        aliases = Aliases(program)
        self._operators.symbols.from_data.clear()
        walk = Walk(program, aliases, self._operators)
        finals = {}
        for node in [*program.placeholders, *aliases.state]:
            if isinstance(traced := node.meta.get("val"), torch.Tensor):
                key = node.meta.get("argument") or id(aliases.state[node])
                finals[key] = walk.values[node] = self._input(key, traced).copy()
        return walk.run(), finals

    def _input(self, key: object, traced: torch.Tensor) -> _core.Tensor:
        if key not in self.inputs:
            dtype, shape = dtypes.from_torch(traced.dtype), self._symbols.shape(traced)
            self.inputs[key] = self.importer.input(str(key), dtype, shape)
        return self.inputs[key]
