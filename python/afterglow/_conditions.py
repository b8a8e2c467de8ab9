"""Conditions on sizes as margins: integers that are not negative where the condition holds.

A saved model keeps them in that form, since it may hold no code.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Mapping
from typing import Any
from unittest import mock

import sympy
import torch
from torch.utils._sympy.functions import Max, Min

from afterglow._errors import UnsupportedError
from afterglow._sizes import expression_of


def margin_of(condition: sympy.Basic) -> sympy.Expr:
    if condition in (sympy.true, sympy.false):
        return sympy.Integer(0 if condition else -1)
    if isinstance(condition, sympy.And | sympy.Or):
        return (Min if isinstance(condition, sympy.And) else Max)(*map(margin_of, condition.args))
    if isinstance(condition, sympy.Not):
        return -margin_of(condition.args[0]) - 1
    if not isinstance(condition, sympy.Rel) or not all(x.is_integer for x in condition.args):
        raise UnsupportedError(f"the condition {condition} on its sizes is not one on integers")
    excess = condition.lhs - condition.rhs
    margins = {">=": excess, ">": excess - 1, "<=": -excess, "<": -excess - 1}
    distance = Max(excess, -excess)
    return (margins | {"==": -distance, "!=": distance - 1})[condition.rel_op]


def condition_of(guard: str, scope: Mapping[str, Any], shape_env: object) -> sympy.Basic:
    """Evaluates export's Python on traced sizes, which `and`, `or` and `max` would fix."""
    symbolic = {**scope, "max": torch.sym_max, "min": torch.sym_min}

    def visit(node: ast.expr) -> sympy.Basic:
        if isinstance(node, ast.BoolOp):
            combine = operator.and_ if isinstance(node.op, ast.And) else operator.or_
            return functools.reduce(combine, map(visit, node.values))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return ~visit(node.operand)
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            return sympy.And(*(visit(ast.Compare(a, [op], [b])) for a, op, b in pairs))
        return sympy.sympify(expression_of(eval(ast.unparse(node), symbolic)))

    # Any other step that needs a size's value would make the condition that of the example.
    refusal = mock.Mock(side_effect=UnsupportedError("it needs a size's value"))
    try:
        with mock.patch.object(shape_env, "evaluate_expr", refusal):
            return visit(ast.parse(guard, mode="eval").body)
    except Exception as error:
        raise UnsupportedError(f"a condition on its sizes cannot be stored: {error}") from error
