"""Keeps PyTorch's algebra from changing the values of traced numbers, or computes them again."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.sym_node import SymNode

from afterglow._torch._compat.tracing import FloorDiv, Identity
from afterglow._torch.ir.sizes import expression_of


def unfolded(function: Any, operands: Sequence[Any], is_stale: bool) -> Any:
    """The result as Python has it, or None if the traced one is right. It `is_stale` if an operand
    has been corrected."""
    if function is operator.floordiv:
        a, b = operands
        # PyTorch takes `a // b // c` for `a // (b * c)`, which is wrong if `c` is negative.
        is_nested = isinstance(expression_of(a), FloorDiv)
        if is_nested and not sympy.sympify(expression_of(b)).is_nonnegative:
            return (a - a % b) // b
    if function in (operator.add, operator.sub, operator.mul) and any(
        isinstance(x, torch.SymFloat) and _would_merge(x.node) for x in operands
    ):
        return function(*map(_sealed, operands))
    return function(*operands) if is_stale else None


def without_merging(arithmetic: Callable[..., SymNode], *operands: SymNode) -> SymNode:
    """Wraps one of SymNode's methods. That serves a trace's shapes and branches too."""
    for node in filter(_would_merge, operands):
        node._expr, node._expr_ver = Identity(node.expr), -1  # which drops its cached form
    return arithmetic(*operands)


def _would_merge(node: SymNode) -> bool:
    """sympy takes `0.6 * n + 0.3 * n` for `0.9 * n`, which rounds differently. A constant may have
    come from that, if the size was fixed later."""
    kinds = sympy.Add | sympy.Mul | sympy.Pow | sympy.Float
    return node.pytype is float and isinstance(node.expr, kinds)


def _sealed(number: Any) -> Any:
    if not isinstance(number, torch.SymFloat):
        return number
    node = number.node
    return torch.SymFloat(SymNode(Identity(node.expr), node.shape_env, float, node.hint))
