"""Chooses values for a model's varying sizes."""

from __future__ import annotations

import ast
import itertools
import math
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from afterglow._errors import UsageError
from afterglow._reports.explain import SizeRange
from afterglow._runtime.interface import TensorInfo

Sizes = Mapping[str, int]

LENGTH, IMAGE_SIDE, AUDIO_SAMPLES = 128, 224, 16000
#: For an axis of a feature map or a volume, which would be huge at an image's size.
_SMALL_SIDE = 32
#: Of one size, in the search for those that meet a model's conditions.
_MOST_VALUES = 512
_OPERATORS: dict[object, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.USub: operator.neg,
    "min": min,
    "max": max,
}


def check_names(chosen: Sizes, names: Collection[str]) -> None:
    for name in chosen:
        if name not in names:
            known = f"but {', '.join(names)}" if names else "and none that varies"
            raise UsageError(f"--size: the model has no size {name!r}, {known}")


def candidates(inputs: Sequence[TensorInfo], chosen: Sizes) -> Iterator[Sizes]:
    """All are within the ranges. The typical ones come first, and then each set of sizes moves away
    from those together, since conditions tend to ask for multiples or for equal sizes."""
    ranges = {size.name: size for tensor in inputs for size in tensor.ranges}
    check_names(chosen, ranges)
    for name, value in chosen.items():
        if not _allows(ranges[name], value):
            raise UsageError(f"--size {name}={value}: the model takes {ranges[name]}")
    values = {k: _around(_typical(k, inputs), x) for k, x in ranges.items() if k not in chosen}
    first = {k: chosen[k] if k in chosen else values[k][0] for k in ranges}
    yield first
    large_first = sorted(values, key=lambda name: -first[name])  # so that a batch stays 1
    for count, last in enumerate(large_first):
        for number in range(count + 1):
            for others in itertools.combinations(large_first[:count], number):
                names = (*others, last)
                for own in zip(*(values[name] for name in names), strict=False):
                    yield first | dict(zip(names, own, strict=True))


def shape_at(tensor: TensorInfo, sizes: Sizes) -> tuple[int, ...]:
    return tuple(x if isinstance(x, int) else _value_of(x, sizes) for x in tensor.shape)


def _allows(size: SizeRange, value: int) -> bool:
    is_inside = size.low <= value <= (math.inf if size.high is None else size.high)
    return is_inside and not any(first <= value <= last for first, last in size.holes)


def _around(typical: int, size: SizeRange) -> list[int]:
    """The nearest first."""
    middle = max(size.low, typical if size.high is None else min(typical, size.high))
    near = {*range(max(middle - _MOST_VALUES, 1), middle + _MOST_VALUES)}
    near |= {last + 1 for _, last in size.holes}
    allowed = sorted((x for x in near if _allows(size, x)), key=lambda x: (abs(x - middle), x))
    return allowed[:_MOST_VALUES] or [middle]


def _typical(name: str, inputs: Sequence[TensorInfo]) -> int:
    """It goes by the axis that the size decides, in the input with the most axes."""
    for tensor in sorted(inputs, key=lambda x: -len(x.shape)):
        for axis, formula in enumerate(tensor.shape):
            ones = {size.name: 1 for size in tensor.ranges}
            if isinstance(formula, str) and name in ones:
                at_one = _value_of(formula, ones)
                if (step := _value_of(formula, ones | {name: 2}) - at_one) > 0:
                    return max(1 + (_typical_extent(name, tensor, axis) - at_one) // step, 1)
    return 1


def _typical_extent(name: str, tensor: TensorInfo, axis: int) -> int:
    rank, is_real = len(tensor.shape), "float" in tensor.dtype
    word = "" if "shape[" in name else name.lower()  # one that nobody has named
    if "batch" in word or (axis == 0 and rank > 1 and not re.search("len|seq|time|token", word)):
        return 1
    if is_real and rank == 4 and axis == 1:
        return 3
    if is_real and rank >= 4:
        has_colours = rank == 4 and any(tensor.shape[i] in (1, 3, 4) for i in (1, 3))
        return IMAGE_SIDE if has_colours or word in ("height", "width") else _SMALL_SIDE
    is_audio = re.search("input_values|audio|wav|samples", f"{tensor.name} {word}")
    return AUDIO_SAMPLES if is_real and is_audio and rank <= 2 else LENGTH


def _value_of(formula: str, sizes: Sizes) -> int:
    """The formula comes from a file that need not be trusted, so it is not given to `eval`."""

    def value(node: Any) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(function), operands):
                return _OPERATORS[function](*map(value, operands))
        return sizes[ast.unparse(node)]

    try:
        return sizes[formula] if formula in sizes else value(ast.parse(formula, mode="eval").body)
    except (SyntaxError, KeyError, TypeError, ZeroDivisionError, RecursionError):
        raise UsageError(f"no input of the size {formula} can be made up: use --inputs") from None
