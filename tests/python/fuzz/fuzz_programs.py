"""Draws a short program with varying sizes, as the text of a script, and the calls to try on it."""

import random
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import fuzz_recipes
import torch

_HEADER = '''\
import math

import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
flash = aten._scaled_dot_product_flash_attention_for_cpu
flash_backward = aten._scaled_dot_product_flash_attention_for_cpu_backward


def values(shape, seed):
    """Odd multiples of 1/128, whose sums are exact in any order."""
    generator = torch.Generator().manual_seed(seed)
    return (torch.randint(-64, 64, shape, generator=generator) + 0.5) / 64


def weight(shape, seed):
    return torch.nn.Parameter(values(shape, seed), requires_grad=False)


def arguments(shapes):
    return [values(shape, seed) for seed, shape in enumerate(shapes)]
'''

_AWKWARD = (3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33)
_MOST_ELEMENTS = 4000
#: Larger values would turn their rounding errors into differences that look like faults.
_MOST_MAGNITUDE = 200


class Size(NamedTuple):
    name: str
    example: int
    #: "named", "DYNAMIC" or "AUTO".
    kind: str
    low: int | None
    high: int | None

    def allows(self, value):
        return (self.low or 0) <= value <= (self.high or value)

    def dim(self):
        pairs = (("min", self.low), ("max", self.high))
        bounds = [f"{key}={value}" for key, value in pairs if value is not None]
        if self.kind == "named":
            return f"Dim({', '.join([repr(self.name), *bounds])})"
        return f"Dim.{self.kind}" + f"({', '.join(bounds)})" * bool(bounds)


class Axis(NamedTuple):
    """Of length `factor * size + constant`."""

    size: Size | None
    factor: int = 1
    constant: int = 0

    def at(self, point):
        return self.constant + (self.factor * point[self.size] if self.size else 0)

    def dim(self):
        if self.size is None:
            return "None"
        if (self.factor, self.constant) == (1, 0):
            return self.size.name
        if self.size.kind != "named":
            return f"Dim.{self.size.kind}"
        return f"{self.factor} * {self.size.name} + {self.constant}"


class Call(NamedTuple):
    shapes: list[tuple[int, ...]]
    #: "example"; "0", "1", "2" or "larger", by the least size; "unequal", if inputs disagree on a
    #: size; "out of range" of a named Dim; or "out of hint", for DYNAMIC's or AUTO's bounds.
    kind: str


@dataclass(frozen=True)
class Program:
    seed: int
    #: Defines `model`, `dynamic_shapes` and `arguments`.
    text: str
    #: The first is the example.
    calls: list[Call]
    #: Whether one of the example's varying sizes is 1.
    has_small_example: bool = False

    def instantiate(self):
        """Each has new code, so that Dynamo remembers nothing of another and needs no reset."""
        scope = {"__name__": f"program_{self.seed}"}
        exec(compile(self.text, f"<program {self.seed}>", "exec"), scope)
        return scope


@dataclass(frozen=True)
class _Value:
    name: str
    is_exact: bool = True
    overlaps: bool = False


class _Misfit(Exception):
    """The step does not suit the values at hand."""


def _alternatives(table):
    return re.split(r" \| |\n", table.strip())


def _imports(text):
    return "import torchao.quantization.quant_primitives\n" * ("torchao" in text)


class Draft:
    """Runs each step as it is drawn: on the example, and on two other sets of sizes. That shows
    which steps fit, and which axes vary."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        ordinary = self.random.sample((3, 4, 5, 6, 7), self.random.choice((2, 2, 3)))
        self.sizes = list(map(self._draw_size, "nmk", ordinary))
        self.inputs = self._draw_inputs()
        self.example = {size: size.example for size in self.sizes}
        self.values = [_Value(f"x{i}") for i in range(len(self.inputs))]
        self.lines, self.weights, self.unused = [], [], []
        self.holder = torch.nn.Module()
        self.scopes = [
            self._scope_at(dict(zip(self.sizes, point, strict=True)))
            for point in (self.example.values(), ordinary, [n + 3 for n in ordinary])
        ]

    def one_in(self, n):
        return self.random.randrange(n) == 0

    def _draw_size(self, name, ordinary):
        kind = self.random.choice(("named", "named", "named", "DYNAMIC", "DYNAMIC", "AUTO"))
        low = self.random.choice((None, None, None, 0, 1, 2, 3))
        high = self.random.choice((None, None, 16, 64))
        example = 1 if (low or 0) <= 1 and self.one_in(8) else ordinary
        return Size(name, example, kind, low, high)

    def _draw_inputs(self):
        """Each size first comes as it is. Later inputs share sizes, or derive theirs."""
        inputs = [[] for _ in range(self.random.choice((1, 2, 2, 3)))]
        for size in self.sizes:
            self.random.choice(inputs).append(Axis(size))
        inputs = [axes for axes in inputs if axes]
        width = Axis(None, 0, self.random.choice((1, 2, 2, 3, 3, 4, 8)))
        for axes in inputs:
            if not self.one_in(4):
                axes.insert(self.random.choice((len(axes), self.random.randint(0, 1))), width)
        if len(inputs) < 3 and self.one_in(2):
            shared = list(self.random.choice(inputs))
            at = self.random.randrange(len(shared))
            if self.one_in(2):
                factor, constant = self.random.choice(((1, 0), (1, 0), (1, 1), (2, 0), (2, 1)))
                shared[at] = Axis(self.random.choice(self.sizes), factor, constant)
            inputs.append(shared)
        return inputs

    def _shapes_at(self, point):
        return [tuple(axis.at(point) for axis in axes) for axes in self.inputs]

    def _scope_at(self, point):
        scope = _BASE | {"self": self.holder} | {size.name: n for size, n in point.items()}
        tensors = _BASE["arguments"](self._shapes_at(point))
        return scope | {value.name: x for value, x in zip(self.values, tensors, strict=True)}

    def add_step(self, recipe):
        """Returns whether it fits."""
        before = len(self.weights)
        try:
            self._add(recipe)
        except _Misfit:
            del self.weights[before:]
            return False
        return True

    def _add(self, recipe):
        needs_exact = recipe.kind in ("jump", "steep")
        usable = [value for value in self.values if value.is_exact or not needs_exact]
        fresh = [value for value in usable if value.name in self.unused]
        x = self.random.choice(fresh if fresh and not self.one_in(4) else usable)
        y = self.random.choice([value for value in usable if value is not x] or usable)
        # A conversion may or may not copy.
        if recipe.kind == "write" and (x.overlaps or self._as_float(x) != x.name):
            raise _Misfit
        lines, scopes = [], [dict(scope) for scope in self.scopes]

        def run(line):
            lines.append(line)
            code = compile(_imports(line) + line, "<step>", "exec")
            try:
                for scope in scopes:
                    exec(code, scope)
            except (RuntimeError, IndexError, ValueError, ArithmeticError) as error:
                raise _Misfit from error

        operand = self._in_form(x, *recipe.form) if recipe.form else self._as_float(x)
        if operand != x.name:
            run(f"u = {operand}")
            operand = "u"
        shape = scopes[-1][operand].shape
        known = {"x": operand, "y": self._as_float(y)}
        known |= {"C": str(shape[recipe.form[1]])} if recipe.form else {}
        *statements, result = self._fill(recipe.text, len(shape), known).split("; ")
        for statement in statements:
            run(statement)
        run(f"result = {result}")

        results = [scope["result"] for scope in scopes]
        is_single = isinstance(results[0], torch.Tensor)
        results = [[each] if is_single else list(each) for each in results]
        self._check(results)
        names = [f"v{len(self.values) + i}" for i in range(len(results[0]))]
        lines[-1] = f"{names[0] if is_single else '[' + ', '.join(names) + ']'} = {result}"
        for scope, tensors in zip(scopes, results, strict=True):
            scope.update(zip(names, tensors, strict=True))
        sources = [x, y] if "$y" in recipe.text else [x]
        is_rounded = recipe.kind in ("round", "steep")
        made = _Value(
            "",
            not is_rounded and all(value.is_exact for value in sources),
            recipe.kind == "spread" or any(value.overlaps for value in sources),
        )
        self.values += [replace(made, name=name) for name in names]
        self.scopes = scopes
        self.lines += lines
        # Whatever is computed is returned or read, since dead code may raise only in eager.
        is_read = "$x" in recipe.text and not re.search(r"\$if|new_|_like|shape_as", recipe.text)
        self.unused = [name for name in self.unused if name != x.name or not is_read] + names

    @staticmethod
    def _check(results):
        if len(set(map(len, results))) > 1 or not 0 < len(results[0]) <= 4:
            raise _Misfit
        for tensors in zip(*results, strict=True):
            if len({tensor.ndim for tensor in tensors[1:]}) > 1 or tensors[0].ndim > 5:
                raise _Misfit
            if any(t.numel() > _MOST_ELEMENTS or _is_wild(t) for t in tensors):
                raise _Misfit

    def _as_float(self, value):
        return value.name + ".float()" * (self.scopes[0][value.name].dtype is not torch.float32)

    def _in_form(self, value, rank, fixed_axis):
        """An expression for `value` with that rank, and with a fixed length on that axis."""
        text, shapes = self._as_float(value), [scope[value.name].shape for scope in self.scopes]
        if len(set(map(len, shapes))) > 1:
            raise _Misfit
        lengths = [set(each) for each in zip(*shapes, strict=True)]
        fixed = [axis for axis, each in enumerate(lengths) if len(each) == 1 and 0 < min(each) < 9]
        if fixed:
            axis, others = self.random.choice(fixed), len(lengths) - 1
            text += f".movedim({axis}, -1)" * (axis != others)
        else:
            text, others = f"torch.stack([{text}, -{text}], -1)", len(lengths)
        if others >= rank:
            text += f".flatten(0, {others - rank + 1})"
        for count in range(others, rank - 1):
            axis = self.random.choice((0, 0, min(count, 1)))
            text += f".unsqueeze({axis})"
            text += f".repeat_interleave(2, {axis})" * (count < rank - 2 and self.one_in(2))
        return text + f".movedim(-1, {fixed_axis})" * (fixed_axis != rank - 1)

    def _fill(self, text, rank, known):
        text = re.sub(r"\{(.*?)\}", lambda m: self.random.choice(m[1].split("|")), text)
        if rank < (2 if "$b" in text else 1 if re.search(r"\$(a|n|i\b)", text) else 0):
            raise _Misfit
        a, b, *_ = *self.random.sample(range(rank), rank), 0, 0
        length = f"{known['x']}.shape[{a}]"
        known = known | {
            "at": ":, " * a,
            "if": self._formula(fuzz_recipes.CONDITIONS),
            "a": str(a),
            "b": str(b),
            "n": length,
            "i": f"torch.arange({self.random.choice(('3', 'n', 'm'))}) * 5 % max({length}, 1)",
            "s": f"({self._formula(fuzz_recipes.INTEGERS)})",
            "t": f"({self._formula(fuzz_recipes.INTEGERS)})",
            "p": f"({self._formula(fuzz_recipes.COUNTS)})",
            "q": f"({self._formula(fuzz_recipes.COUNTS)} + 1)",
            "f": f"({self._formula(fuzz_recipes.FLOATS)})",
        }
        text = re.sub(r"\$(at|if|[^w])", lambda m: known[m[1]], text)
        return re.sub(r"\$w\((.*?)\)", lambda m: self._weight(eval(f"({m[1]},)")), text)

    def _formula(self, table):
        first, second = (size.name for size in self.random.sample(self.sizes, 2))
        return self.random.choice(_alternatives(table)).replace("N", first).replace("M", second)

    def _weight(self, shape):
        name, seed = f"w{len(self.weights)}", 10 + len(self.weights)
        setattr(self.holder, name, _BASE["weight"](shape, seed))
        self.weights.append(f"model.{name} = weight({shape}, {seed})")
        return f"self.{name}"

    def _draw_calls(self):
        def ordinary():
            point = {size: self.random.randint(3, 7) for size in self.sizes}
            return self.example.copy() if self.one_in(2) else point

        points = [self.example]
        points += [ordinary() | {size: n} for size in self.sizes for n in (0, 1, 2)]
        points += [ordinary() | {size: self.random.choice(_AWKWARD)} for size in self.sizes * 2]
        points += [dict.fromkeys(self.sizes, n) for n in (0, 1, 2, 4)]
        points += [{size: self.random.randrange(4) for size in self.sizes} for _ in range(2)]
        calls = {}
        for point in points:
            least = min(point.values())
            kind = "example" if point == self.example else str(least) if least < 3 else "larger"
            if outside := {size.kind for size, n in point.items() if not size.allows(n)}:
                kind = "out of range" if "named" in outside else "out of hint"
            calls.setdefault(tuple(self._shapes_at(point)), kind)
        *others, last = self.inputs
        for axis in last:
            if axis.size and any(axis.size == other.size for axes in others for other in axes):
                for n in (1, axis.size.example + 1):
                    odd = self._shapes_at(self.example | {axis.size: n})[-1]
                    calls.setdefault((*self._shapes_at(self.example)[:-1], odd), "unequal")
                break
        return [Call(list(shapes), kind) for shapes, kind in calls.items()]

    def finish(self):
        places = {}
        for number, axes in enumerate(self.inputs):
            for position, axis in enumerate(axes):
                places.setdefault(axis, f"x{number}.shape[{position}]")
        body = [f"{size.name} = {places[Axis(size)]}" for size in self.sizes]
        body += [*self.lines, f"return {', '.join(self.unused)}"]
        dims = (f"[{', '.join(axis.dim() for axis in axes)}]" for axes in self.inputs)
        lines = [
            _imports("".join(body)) + _HEADER + "\n",
            "class Model(torch.nn.Module):",
            f"    def forward(self, {', '.join(f'x{i}' for i in range(len(self.inputs)))}):",
            *(f"        {line}" for line in body),
            "\n\nmodel = Model().eval()",
            *self.weights,
            *(f"{size.name} = {size.dim()}" for size in self.sizes),
            f"dynamic_shapes = [{', '.join(dims)}]\n",
        ]
        return Program(self.seed, "\n".join(lines), self._draw_calls(), 1 in self.example.values())


def _is_wild(tensor):
    return not (tensor.double().abs() <= _MOST_MAGNITUDE).all()


_BASE = {}
exec(_HEADER, _BASE)


def draw(seed):
    draft = Draft(seed)
    for _ in range(draft.random.choice((1, 2, 2, 3, 3, 4))):
        while True:
            table = fuzz_recipes.ON_SIZES if draft.one_in(2) else fuzz_recipes.OF_THE_LIBRARY
            recipe = draft.random.choice(table)
            if any(draft.add_step(recipe) for _ in range(4)):
                break
    return draft.finish()
