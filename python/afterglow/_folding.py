"""Computes traced numbers again where PyTorch's algebra has changed their values."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy.functions import FloorDiv, Identity

from afterglow._sizes import expression_of


def unfolded(function: Any, operands: Sequence[Any], is_stale: bool) -> Any:
    """The result as Python has it, or None if the traced one is right. It `is_stale` if an operand
    has been corrected."""
    if function is operator.floordiv:
        a, b = operands
        # PyTorch takes `a // b // c` for `a // (b * c)`, which is wrong if `c` is negative.
        is_nested = isinstance(expression_of(a), FloorDiv)
        if is_nested and not sympy.sympify(expression_of(b)).is_nonnegative:
            return (a - a % b) // b
    if function in (operator.add, operator.sub, operator.mul) and any(map(_would_merge, operands)):
        return function(*map(_sealed, operands))
    return function(*operands) if is_stale else None


def _would_merge(number: Any) -> bool:
    """sympy takes `0.6 * n + 0.3 * n` for `0.9 * n`, which rounds differently."""
    is_float = isinstance(number, torch.SymFloat)
    return is_float and isinstance(number.node.expr, sympy.Add | sympy.Mul | sympy.Pow)


def _sealed(number: Any) -> Any:
    if not _would_merge(number):
        return number
    node = number.node
    return torch.SymFloat(SymNode(Identity(node.expr), node.shape_env, float, node.hint))
