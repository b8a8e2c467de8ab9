"""Notes what a trace assumes of its sizes.

PyTorch traces as if every size were 2 or more. A test such as `n > 1` is then simply true, and
leaves no guard, so only by watching the tests being made can one know where a trace holds.

Operators need no watching: the library builds each for all sizes. So what counts is the branches
that are taken between operators, the shapes that are read there, and the checks that raise.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import sympy
import torch
from torch.fx.experimental import proxy_tensor, sym_node, symbolic_shapes

from afterglow._torch._compat import patches, tracing
from afterglow._torch._compat.tracing import (
    FakeTensor,
    OutputGraph,
    SymT,
    export_utils,
)
from afterglow._torch.ir.folding import without_merging
from afterglow._torch.ir.fx_nodes import TORCH_FOLDER, by_schema
from afterglow._torch.ir.shape_reads import Read, mark
from afterglow._torch.ir.sizes import Narrowing, is_true_at

#: These only pass a question on.
_MESSENGERS = (
    __file__,
    patches.__file__,
    tracing.__file__,
    torch.__file__,
    sym_node.__file__,
    symbolic_shapes.__file__,
)
#: These ask for their own purposes, and do not decide which operators run.
_TRACER = tuple(
    TORCH_FOLDER + name
    for name in ("_export/", "export/", "fx/", "_subclasses/", "_functorch/", "_library/", "utils/")
)
_SHAPE_FUNCTIONS = tuple(
    TORCH_FOLDER + name for name in ("_refs/", "_decomp/", "_prims", "_meta_registrations")
)
#: In the names of the files and functions, Python's and C++'s, that work out strides.
_LAYOUT_CODE = re.compile(
    "ontigu|[sS]tride|dense|channels_last|memory_format|MemoryFormat|MemoryOverlap|SymbolicShapeMeta"
    "|TensorImpl|TensorUtils|EmptyTensor|storage|logical_to_physical|should_swap"
)
_MATH = ("sqrt", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
_BOUNDS = (sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge)
_SLICES = ("aten::slice", "aten::slice_scatter")


@dataclass
class Assumptions:
    #: The outcomes of branches, each with its place. Where one is false, other operators might run.
    branches: dict[sympy.Basic, str] = field(default_factory=dict)
    #: Where one of these is false, eager raises, or the trace has left an operator out.
    checks: dict[sympy.Basic, None] = field(default_factory=dict)
    #: Operators have branched on these, perhaps in order to raise.
    guards: dict[sympy.Basic, None] = field(default_factory=dict)
    #: Slices have been spared these, which is sound as long as no operator is traced away.
    clamps: dict[sympy.Basic, None] = field(default_factory=dict)
    #: These decide strides, and so whether a reshape copies, which only a write can show.
    layouts: dict[sympy.Basic, None] = field(default_factory=dict)


class _Asker(enum.Enum):
    MODEL = enum.auto()
    INDEXING = enum.auto()
    LAYOUT = enum.auto()
    OTHER = enum.auto()


def _asking_frames() -> tuple[FrameType, FrameType]:
    """The frame that asks about sizes, and the one that it has called for that."""
    called = frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename in _MESSENGERS:
        called, frame = frame, frame.f_back
    assert frame is not None
    assert called is not None
    return frame, called


def _claim(question: sympy.Basic, answer: object) -> sympy.Basic:
    return question if answer else sympy.Not(question)


def _is_usual(claim: sympy.Basic) -> bool:
    """Whether it says only that sizes are not 0 or 1, as shape functions ask to choose strides."""
    if isinstance(claim, sympy.And):
        return all(map(_is_usual, claim.args))
    if isinstance(claim, sympy.Ne):
        return any(side in (0, 1) for side in claim.args)
    is_bound = isinstance(claim, sympy.Rel) and not isinstance(claim, sympy.Eq)
    return is_bound and claim.lts == (2 if "=" in claim.rel_op else 1)


def _is_sign(claim: sympy.Basic) -> bool:
    """Whether it says only that a size is not negative."""
    return isinstance(claim, sympy.Ge | sympy.Le) and claim.lts == 0


def _count_stops(index: object) -> int:
    parts = index if isinstance(index, tuple) else (index,)
    return sum(isinstance(part, slice) and part.stop is not None for part in parts)


def _on_math(name: str, original: Callable[..., Any], number: Any) -> Any:
    """Python's own would fix the size."""
    is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat)
    return getattr(torch, f"_sym_{name}")(number) if is_symbolic else original(number)


class _Watcher:
    """For a model. The shape environment gains the guards that it would, except needless ones."""

    _not_the_model = _TRACER + _SHAPE_FUNCTIONS

    def __init__(self, pretended: Mapping[sympy.Symbol, int]) -> None:
        self.seen = Assumptions()
        self._pretended = pretended
        #: Those being traced, from the outermost.
        self._operators: list[str] = []
        self._is_answering = False
        self._asks_layout = False
        #: How many slices with an end have been traced.
        self._stops = 0
        self._dynamos: list[Any] = []

    @contextlib.contextmanager
    def installed(self) -> Iterator[Assumptions]:
        hooks: list[tuple[object, str, Callable[..., Any]]] = [
            (proxy_tensor, "proxy_call", self._on_operator),
            (symbolic_shapes, "make_symbol", self._on_symbol),
            (symbolic_shapes, "_static_eval_sym_bool", self._on_static_question),
            (
                symbolic_shapes.ShapeEnv,
                "evaluate_sym_node",
                tracing.as_question_hook(self._on_question),
            ),
            (sym_node.SymNode, "expect_true", self._on_check),
            (FakeTensor, "__getitem__", self._on_index),
            (FakeTensor, "__setitem__", self._on_index),
            (FakeTensor, "is_contiguous", self._on_contiguity),
            (OutputGraph, "__init__", self._on_dynamo),
            (tracing.cond_module, "_merge_output", tracing.merge_branch_results),
            (torch, "numel", self._on_shape),
            (export_utils, "insert_deferred_runtime_asserts", self._on_assertions),
        ]
        hooks += [
            (FakeTensor, name, self._on_shape)
            for name in ("shape", "size", "numel", "nelement", "nbytes", "stride", "__len__")
        ]
        hooks += [(FakeTensor, name, self._on_rank) for name in ("dim", "ndim", "ndimension")]
        hooks += [(sym_node.SymNode, name, without_merging) for name in ("add", "sub", "mul")]
        hooks += [(math, name, functools.partial(_on_math, name)) for name in _MATH]
        with contextlib.ExitStack() as stack:
            for hook in hooks:
                stack.enter_context(patches.wrapped(*hook))
            yield self.seen

    def _on_dynamo(
        self, original: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Dynamo reads the bodies of branches and loops, with symbols of its own. It keeps its
        guards on those, and then asks them of the trace's sizes, where they are noted."""
        original(graph, *args, **kwargs)
        self._dynamos.append(graph.shape_env)

    def _is_left_alone(self, node: Any) -> bool:
        return self._is_answering or any(node.shape_env is own for own in self._dynamos)

    def _asker(self) -> _Asker:
        if self._asks_layout:
            return _Asker.MODEL
        frame, called = _asking_frames()
        is_native = called.f_code.co_filename == sym_node.__file__  # C++ passes its file's name
        place = called.f_locals.get("file", "") if is_native else frame.f_code.co_name
        is_pytorchs = frame.f_code.co_filename.startswith(_TRACER + _SHAPE_FUNCTIONS)
        if (is_native or is_pytorchs) and _LAYOUT_CODE.search(place):
            return _Asker.LAYOUT
        if self._operators:
            return _Asker.OTHER
        if is_native:
            if "ndexing" in place:
                return _Asker.INDEXING
            # The bindings take `n > 1` for an argument that is a bool.
            return _Asker.MODEL if "torch/csrc/" in place else _Asker.OTHER
        is_other = frame.f_code.co_filename.startswith(self._not_the_model)
        return _Asker.OTHER if is_other else _Asker.MODEL

    def _on_operator(self, original: Callable[..., Any], mode: Any, op: Any, *rest: Any) -> Any:
        if op is torch.ops.aten.slice.Tensor and not self._operators:
            end = by_schema(op, *rest[-2:])["end"]
            self._stops += isinstance(end, torch.SymInt) or end not in (None, sys.maxsize)
        self._operators.append(op._schema.name)
        try:
            return original(mode, op, *rest)
        finally:
            self._operators.pop()

    @staticmethod
    def _on_symbol(original: Callable[..., Any], kind: SymT, number: int, **facts: Any) -> Any:
        """Of a positive symbol, sympy would answer `n > 0` and `max(n, 1)` before we saw them."""
        if kind is SymT.SIZE and facts.pop("positive", None):
            facts["nonnegative"] = True
        return original(kind, number, **facts)

    def _on_shape(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._note_read(Read.SHAPE, *args[:1], *kwargs.values())
        return original(*args, **kwargs)

    def _on_rank(self, original: Callable[..., Any], tensor: torch.Tensor) -> Any:
        self._note_read(Read.RANK, tensor)
        return original(tensor)

    def _on_index(self, original: Callable[..., Any], tensor: Any, index: Any, *value: Any) -> Any:
        """PyTorch leaves out a slice such as `:5` if it takes the size for 5 or less."""
        wanted = self._stops + _count_stops(index)
        result = original(tensor, index, *value)
        if self._stops < wanted:
            self._note_read(Read.SHAPE, tensor)
        return result

    def _on_contiguity(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """When the model asks this itself, it may branch on the answer."""
        is_asked = not self._is_answering and not self._operators and self._asker() is _Asker.MODEL
        before, self._asks_layout = self._asks_layout, self._asks_layout or is_asked
        try:
            return original(*args, **kwargs)
        finally:
            self._asks_layout = before

    def _note_read(self, read: Read, tensor: torch.Tensor, *_: object) -> None:
        is_outside = not self._is_answering and not self._operators
        if is_outside and self._asker() is _Asker.MODEL and not tensor.is_nested:
            mode = proxy_tensor.get_proxy_mode()
            if slot := mode and proxy_tensor.get_proxy_slot(tensor, mode.tracer, None):
                mark(slot.proxy.node, read)

    @contextlib.contextmanager
    def _answering(self) -> Iterator[None]:
        """Whatever is asked meanwhile is part of the answer."""
        self._is_answering = True
        try:
            yield
        finally:
            self._is_answering = False

    def _on_check(self, original: Callable[..., Any], node: Any, file: str, line: int) -> Any:
        if self._is_left_alone(node):
            return original(node, file, line)
        claim = node.expr
        if node.hint and self._operators and (_is_sign(claim) or self._is_slicing()):
            self._note_clamp(claim)
            return True  # the library's shapes are clamped where the traced ones are not
        with self._answering():
            holds = self._check(node, lambda: original(node, file, line))
        if holds:
            self.seen.checks[claim] = None
        return holds

    def _on_assertions(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Export ends by asserting the ranges of sizes from the data. Those are no checks of the
        model's: such a size inherits a minimum of 2 from any argument's that it equals."""
        checks = dict(self.seen.checks)
        try:
            return original(*args, **kwargs)
        finally:
            for claim in filter(_is_usual, self.seen.checks.keys() - checks.keys()):
                del self.seen.checks[claim]

    def _on_static_question(self, original: Callable[..., Any], question: Any) -> bool | None:
        answer: bool | None = original(question)
        # Without an answer the general path is taken.
        if answer and not self._is_left_alone(question.node):
            self._note(self._asker(), question.node.expr)
        return answer

    def _on_question(
        self, original: Callable[..., Any], environment: Any, node: Any, fallback_value: Any = None
    ) -> Any:
        if self._is_answering:
            return original(environment, node, fallback_value)
        question, asker = node.expr, self._asker()
        if self._is_left_alone(node):
            if node.pytype is bool and node.hint is not None and asker is not _Asker.MODEL:
                claim = _claim(question, node.hint)
                if asker is _Asker.LAYOUT or (_is_usual(claim) and not claim.has(*_BOUNDS)):
                    return sympy.sympify(bool(node.hint))  # the trace will ask it again
            with self._answering():
                return original(environment, node, fallback_value)
        if node.pytype is bool and node.hint is not None:
            if asker is _Asker.MODEL and self._pretended:
                answer = is_true_at(question, {**environment.backed_var_to_val, **self._pretended})
                if answer != bool(node.hint):
                    self._note(asker, _claim(question, answer))
                    return sympy.sympify(answer)
            claim = _claim(question, node.hint)
            if asker is _Asker.LAYOUT:
                self.seen.layouts[claim] = None
                return sympy.sympify(bool(node.hint))
            if asker is _Asker.OTHER and self._is_needless(claim, fallback_value is not None):
                self._note_clamp(claim)
                return sympy.sympify(bool(node.hint))
        with self._answering():
            answer = self._answer(
                node, asker, fallback_value, lambda: original(environment, node, fallback_value)
            )
        if node.pytype is not bool:  # such as `min(n, 2)`, which is 2 without any guard
            if not self._operators:
                kind = _Asker.MODEL if asker is _Asker.MODEL else _Asker.INDEXING
                self._note(kind, sympy.Eq(question, answer))
        elif fallback_value is None or bool(answer) != fallback_value:
            self._note(asker, _claim(question, answer))
        return answer

    def _note(self, asker: _Asker, claim: sympy.Basic) -> None:
        if asker is _Asker.INDEXING:
            self.seen.checks[claim] = None
        elif asker is _Asker.MODEL and claim not in self.seen.branches:
            frame, _ = _asking_frames()
            while frame.f_back and frame.f_code.co_filename.startswith(_TRACER):
                frame = frame.f_back
            self.seen.branches[claim] = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"

    def _note_clamp(self, claim: sympy.Basic) -> None:
        if self._is_slicing() and not _is_usual(claim):
            self.seen.clamps[claim] = None

    def _is_slicing(self) -> bool:
        return any(name in _SLICES for name in self._operators[:1])

    def _is_needless(self, claim: sympy.Basic, has_default: bool) -> bool:
        """Whether the library can do without a guard for what an operator has asked. It finds empty
        and clamped shapes itself, but has to be told which sizes are equal."""
        only_chooses = (
            has_default or isinstance(claim, sympy.Ne) or "aten::copy_" in self._operators
        )
        is_choice = only_chooses and not claim.has(sympy.Eq)
        return is_choice or _is_usual(claim) or _is_sign(claim) or self._is_slicing()

    # What is noted needs no guard, which export would refuse inside a Dim's range. But equalities
    # go to the environment, where they merge symbols.

    def _check(self, node: Any, ask: Callable[[], Any]) -> Any:
        return True if node.hint and not node.expr.has(sympy.Eq) else ask()

    def _answer(self, node: Any, asker: _Asker, default: Any, ask: Callable[[], Any]) -> Any:
        if node.pytype is not bool or node.hint is None:
            return ask()
        if (claim := _claim(node.expr, node.hint)).has(sympy.Eq):
            return ask()
        if asker is _Asker.OTHER:
            self.seen.guards[claim] = None
        return sympy.sympify(bool(node.hint))


class NeedsGuardError(Exception):
    """A decomposition would hold for only some of the sizes."""


class _SealedWatcher(_Watcher):
    """For a decomposition. The shape environment is a finished trace's, and must not change."""

    _not_the_model = _TRACER

    def __init__(self, narrowing: Narrowing) -> None:
        super().__init__({})
        self._narrowing = narrowing

    def _is_needless(self, claim: sympy.Basic, has_default: bool) -> bool:
        if self._narrowing is Narrowing.NEVER:
            return _is_usual(claim)
        is_about_a_number = isinstance(claim, sympy.Ne) and any(x.is_number for x in claim.args)
        if is_about_a_number and not self._operators and not _is_usual(claim):
            return False  # its own choice, as `cross` looks for an axis of 3
        return super()._is_needless(claim, has_default)

    def _check(self, node: Any, ask: Callable[[], Any]) -> Any:
        known = node.shape_env._maybe_evaluate_static(node.expr)
        if known is None and (node.hint is None or self._narrowing is Narrowing.NEVER):
            raise NeedsGuardError
        return bool(node.hint if known is None else known)

    def _answer(self, node: Any, asker: _Asker, default: Any, ask: Callable[[], Any]) -> Any:
        known = node.shape_env._maybe_evaluate_static(node.expr)
        if known is not None and not known.free_symbols:
            if node.pytype is not bool:
                self.seen.checks[sympy.Eq(node.expr, known)] = None
            elif not self._operators and self._narrowing is not Narrowing.NEVER:
                self.seen.checks[_claim(node.expr, known)] = None  # known only for sizes from 2 up
            return known
        if default is not None and (node.hint is None or not self._operators):
            return default
        if node.pytype is not bool or node.hint is None or self._narrowing is Narrowing.NEVER:
            raise NeedsGuardError
        claim = _claim(node.expr, node.hint)
        if self._narrowing is not Narrowing.FREELY and not _is_usual(claim):
            raise NeedsGuardError
        self.seen.checks[claim] = None
        return sympy.sympify(bool(node.hint))


def watching_model(
    pretended: Mapping[sympy.Symbol, int],
) -> contextlib.AbstractContextManager[Assumptions]:
    """The model takes the branches that it would for the `pretended` sizes."""
    return _Watcher(pretended).installed()


def watching_decomposition(narrowing: Narrowing) -> contextlib.AbstractContextManager[Assumptions]:
    """What would need a guard raises NeedsGuardError, unless it may become a check."""
    return _SealedWatcher(narrowing).installed()
