"""Compiles a program that needs nothing of PyTorch as one graph, which is also what is saved."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import UnsupportedError
from afterglow._reports.steps import Timing
from afterglow._runtime import trees
from afterglow._runtime.calls import ModuleCode
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import FxProgram
from afterglow._torch.ir.sizes import expression_of, is_dense
from afterglow._torch.lower.operators import Operators, input_order_of, order_of
from afterglow._torch.lower.plan_builder import PlanBuilder
from afterglow._torch.lower.walk import Walk
from afterglow._torch.tensors import TENSORS, as_real


@dataclass(frozen=True)
class Whole:
    compiled: _core.Compiled
    #: What a saved file says of each result.
    leaves: list[trees.Tree]
    #: From the arguments, the state and the outputs to the results. None if those are the outputs.
    finish: Callable[..., list[Any]] | None
    #: The outputs that only a loaded model returns.
    unwanted: list[int]
    #: Whether eager's result depends on the strides of the arguments, which the graph ignores.
    ignores_strides: bool
    conditions: list[_core.Condition]


def compile_whole(
    program: FxProgram,
    state: Sequence[torch.Tensor],
    conditions: Sequence[_core.Condition],
    options: _core.Options,
) -> Whole:
    """`state` includes the program's own. Raises UnsupportedError with the first blocker."""
    builder = _Builder(program, state)
    with _naming_blocker(builder):
        return builder.run(conditions, options)


@dataclass(frozen=True)
class ImportedWhole:
    graph: _core.Imported
    #: What the graph borrows its weights from.
    lender: object


def import_whole(program: FxProgram, conditions: Sequence[_core.Condition]) -> ImportedWhole:
    """For a program without state whose results are all tensors. Raises as `compile_whole`."""
    builder = _Builder(program, [])
    with _naming_blocker(builder):
        results = [result.copy() for result in builder.walk_through(conditions)]
        return ImportedWhole(builder.importer.finish(results), builder)


@contextlib.contextmanager
def _naming_blocker(builder: _Builder) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        blocker = fx_nodes.blocker_at(builder.walk.node, str(error))
        raise UnsupportedError(str(blocker), [blocker]) from None


class WholeCode:
    """Calls a function whose variants are `wholes`, on all leaves of the arguments."""

    def __init__(
        self, function: _core.Function, wholes: Sequence[Whole], program: FxProgram
    ) -> None:
        self._code = ModuleCode(function, TENSORS, 0, [whole.unwanted for whole in wholes])
        self._finishes = [whole.finish for whole in wholes]
        self.steps, self.slots, self.replaced = self._code.steps, function.state, function.replaced
        traced = fx_nodes.traced(program.placeholders)
        self._leaf_count = len(traced)
        self._tensors = [(i, x.is_complex()) for i, x in enumerate(traced) if torch.is_tensor(x)]
        self._takes_leaves = self._tensors == [(i, False) for i in range(len(traced))]
        if self._takes_leaves and self._finishes == [None]:
            self.run = self._code.run  # type: ignore[method-assign]

    def run(
        self,
        arguments: Sequence[Any],
        state: _core.State | None = None,
        timings: list[Timing] | None = None,
    ) -> list[Any]:
        inputs = arguments
        if not self._takes_leaves:
            inputs = [
                as_real(arguments[i]) if pairs else arguments[i] for i, pairs in self._tensors
            ]
            inputs += arguments[self._leaf_count :]
        outputs = self._code.run(inputs, state, timings)
        finish = self._finishes[outputs.pop() if len(self._finishes) > 1 else 0]
        return finish(*arguments, *outputs) if finish else outputs


class _Builder:
    """A result that shares memory with an argument, the state or another result must do so as in
    eager PyTorch. A file has a copy of it. Here PyTorch takes the view again, of a hidden output if
    need be."""

    def __init__(self, program: FxProgram, state: Sequence[torch.Tensor]) -> None:
        self._program = program
        self._state = state
        self._aliases = Aliases(program)
        self._operators = Operators(program.symbols)
        self.walk = Walk(program, self._aliases, self._operators)
        self._input_orders: list[list[int]] = []
        self._outputs: list[fx.Node] = []
        self._plan = PlanBuilder(
            [f"input{i}" for i in range(len(program.placeholders) + len(state))]
        )
        #: The plan's node for each value that it has.
        self._real: dict[fx.Node, Any] = {}
        self._wanted: dict[fx.Node, int] = {}
        self._rest: list[fx.Node] = []

    @property
    def importer(self) -> _core.Importer:
        return self._operators.importer

    def walk_through(self, conditions: Sequence[_core.Condition]) -> list[Any]:
        symbols = self._program.symbols
        self._add_inputs()
        for condition in [*conditions, *symbols.conditions(self._aliases.claims(symbols.layouts))]:
            self.importer.add_condition(condition)
        return self.walk.run()

    def run(self, conditions: Sequence[_core.Condition], options: _core.Options) -> Whole:
        operators, symbols = self._operators, self._program.symbols
        self.walk_through(conditions)
        results: Any = self._program.graph.output_node().args[0]
        self._outputs = [x for x in results if leaf_for(x) in trees.LEAVES]
        saved = len(self._outputs)
        finish = self._finish_for(results)
        outputs = [
            operators.output(self.walk.value(x), x.meta["val"]).copy() for x in self._outputs
        ]
        asked = list(filter(symbols.is_on_arguments, operators.importer.conditions))
        compiled = _core.compile(
            operators.importer.finish(outputs),
            options,
            self._input_orders,
            [order_of(node.meta["val"]) for node in self._outputs],
            list(range(saved, len(outputs))),
        )
        if compiled.given_sizes:
            raise UnsupportedError(
                "it has a size that is not a polynomial in its inputs' dimensions"
            )
        return Whole(
            compiled,
            list(map(leaf_for, results)),
            finish,
            [i for i in range(saved) if i not in self._wanted.values()],
            any(map(self._aliases.depends_on_callers_strides, self._program.graph.nodes)),
            asked,
        )

    def _add_inputs(self) -> None:
        importer, real = self.importer, iter(self._plan.placeholders)
        for node in self._program.placeholders:
            self.walk.node, self._real[node], traced = node, next(real), node.meta.get("val")
            if isinstance(traced, torch.SymInt | torch.SymFloat):
                raise UnsupportedError("it is a number that varies; pass it as a tensor")
            if isinstance(traced, torch.Tensor):
                if traced.is_complex() and self._aliases.is_written(node):
                    raise UnsupportedError("it is complex, and is written to")
                self.walk.values[node] = self._input(importer.input, node.meta["argument"], traced)
        nodes = {id(tensor): node for node, tensor in self._aliases.state.items()}
        storages: set[int] = set()
        for tensor, placeholder in zip(self._state, real, strict=True):
            own = nodes.get(id(tensor))
            self.walk.node = own or self.walk.node
            if storages & fx_nodes.storages_of(tensor):
                raise UnsupportedError("buffers that it writes to share memory")
            if tensor.is_complex():
                raise UnsupportedError("a buffer that it writes to is complex")
            storages |= fx_nodes.storages_of(tensor)
            value = self._input(importer.state, own.name if own else "state", tensor)
            if own:
                self.walk.values[own], self._real[own] = value, placeholder

    def _input(self, declare: Callable[..., Any], name: str, traced: torch.Tensor) -> _core.Tensor:
        value = self._operators.input(declare, name, traced, self._program.symbols.shape(traced))
        self._input_orders.append(input_order_of(traced))
        return value

    def _finish_for(self, results: Sequence[Any]) -> Callable[..., list[Any]] | None:
        roots = collections.Counter(map(self._aliases.root_of, self._outputs))
        for position, node in enumerate(self._outputs):
            root, traced = self._aliases.root_of(node), node.meta["val"]
            is_alone = roots[root] == 1 and (not torch.is_tensor(traced) or _is_plain(traced))
            if root not in self._real and (node is root or is_alone or root.op == "get_attr"):
                self._wanted.setdefault(node, position)
        are_tensors = all(leaf_for(x) == trees.TENSOR for x in results)
        if are_tensors and len(self._wanted) == len(results):
            return None
        self._rest = [self._plan.add_placeholder() for _ in self._outputs]
        return self._plan.finish(fx.node.map_arg(results, self._realize)).call

    def _realize(self, node: fx.Node) -> Any:
        if node not in self._real:
            self._real[node] = self._work_out(node, node.meta.get("val"))
        return self._real[node]

    def _work_out(self, node: fx.Node, traced: Any) -> Any:
        if node not in self._wanted:
            if node in self._aliases.parents:
                return self._plan.repeat(node, self._realize)
            if traced is None or isinstance(traced, int | float):
                return traced
            if fx_nodes.is_number(node) and self._program.symbols.determine(traced):
                return self._plan.evaluate(self._program.symbols.evaluator(expression_of(traced)))
            self._wanted[node] = len(self._outputs)
            self._outputs.append(node)
            self._rest.append(self._plan.add_placeholder())
        return self._plan.from_tensor(self._rest[self._wanted[node]], traced)


def _is_plain(traced: torch.Tensor) -> bool:
    return is_dense(traced) and not traced.is_conj() and not traced.is_neg()


def leaf_for(result: Any) -> trees.Tree:
    traced = fx_nodes.traced(result)
    if isinstance(traced, torch.Tensor):
        return trees.COMPLEX if traced.is_complex() else trees.TENSOR
    is_varying = isinstance(traced, torch.SymInt | torch.SymFloat | torch.SymBool)
    return trees.NUMBER if is_varying else {"value": traced}
