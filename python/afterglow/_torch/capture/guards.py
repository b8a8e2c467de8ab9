"""The conditions that export has kept with a program, as claims on its symbols."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import sympy
import torch
from torch.export import ExportedProgram

from afterglow._errors import UnsupportedError
from afterglow._torch._compat import patches
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.sizes import PYTHON_SCOPE, environment_of, expression_of


def traced_arguments(program: ExportedProgram) -> list[Any]:
    specs = zip(program.graph_signature.input_specs, program.graph.nodes, strict=False)
    return [node.meta.get("val") for spec, node in specs if spec.kind.name == "USER_INPUT"]


def guards_of(program: ExportedProgram, names: Sequence[str]) -> list[sympy.Basic]:
    """`names` are those of the arguments' leaves. Raises UnsupportedError."""
    traced = traced_arguments(program)
    environment = environment_of(traced)
    claims = [
        sympy.sympify(expression_of(fx_nodes.traced(node.args[0])))
        for node in program.graph.nodes
        if fx_nodes.is_size_guard(node)
    ]
    if environment.guards:
        return claims + [environment.replace(guard.expr) for guard in environment.guards]
    scope = {**PYTHON_SCOPE, "max": torch.sym_max, "min": torch.sym_min, "leaves": traced}
    # A program that was saved and loaded has only their Python.
    return claims + [
        _claim_of(_by_position(g, names), scope, environment) for g in program._guards_code
    ]


def _by_position(guard: str, names: Sequence[str]) -> str:
    """Export writes conditions on `L`, the arguments by name."""
    code = guard.replace("L['kwargs']", "L")
    for position, name in sorted(enumerate(names), key=lambda pair: -len(pair[1])):
        spellings = [f"L['flat_args'][{position}]"]
        for form in (name, re.sub(r"^(\w+)_(\d+)", r"\1[\2]", name)):  # the second, of *args
            spellings.append(re.sub(r"^\w+", r"L['\g<0>']", form))
        for source in spellings:
            code = code.replace(source, f"leaves[{position}]")
    return code


def _claim_of(guard: str, scope: Mapping[str, Any], environment: object) -> sympy.Basic:
    """Evaluates export's Python on traced sizes, which `and`, `or` and `max` would fix."""

    def visit(node: ast.expr) -> sympy.Basic:
        if isinstance(node, ast.BoolOp):
            combine = operator.and_ if isinstance(node.op, ast.And) else operator.or_
            return functools.reduce(combine, map(visit, node.values))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return ~visit(node.operand)
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            return sympy.And(*(visit(ast.Compare(a, [op], [b])) for a, op, b in pairs))
        return sympy.sympify(expression_of(eval(ast.unparse(node), dict(scope))))

    def refuse(*_: object, **__: object) -> NoReturn:
        raise UnsupportedError("it needs a size's value")

    try:
        # Any other step that needs a size's value would make the condition that of the example.
        with patches.wrapped(environment, "evaluate_expr", refuse):
            return visit(ast.parse(guard, mode="eval").body)
    except Exception as error:
        raise UnsupportedError(f"the condition {guard} cannot be checked: {error}") from error
