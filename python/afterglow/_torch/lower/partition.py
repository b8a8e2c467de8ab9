"""Splits a program into compiled stages and the operators that stay in PyTorch.

Each stage behaves as its nodes would in eager PyTorch, so any sequence of them does too. For that,
only tensors that own their memory pass between steps, with eager's strides. A view is taken again
wherever it is needed: as an index map inside a stage, or by PyTorch, which copies nothing.
"""

from __future__ import annotations

import copy
import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import Blocker, InputError, UnsupportedError, list_blockers
from afterglow._runtime.plan import Plan
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import Program
from afterglow._torch.ir.shape_reads import Read, read_of
from afterglow._torch.ir.sizes import expression_of, shape_of
from afterglow._torch.lower.decompose import Decomposer
from afterglow._torch.lower.options import Options
from afterglow._torch.lower.plan_builder import PlanBuilder
from afterglow._torch.lower.stage import CompiledStage, Stage

#: These can take a varying number as a tensor.
_ARITHMETIC = {f"aten::{name}" for name in ("add", "sub", "mul", "div", "full", "scalar_tensor")}


@dataclass(frozen=True)
class PlacedStage:
    stage: CompiledStage
    inputs: list[fx.Node]
    results: list[fx.Node]


@dataclass(frozen=True)
class Partition:
    plan: Plan
    program: Program
    #: What its operators ask of the sizes.
    conditions: list[_core.Condition]
    #: The model's tensors that it writes to.
    state: set[fx.Node]
    stages: list[PlacedStage]
    #: The nodes that PyTorch runs at their place, whether or not they compute anything.
    uncompiled: list[fx.Node]


def partition(program: Program, options: Options) -> Partition:
    """Raises UnsupportedError with every blocker, if the options allow no fallback."""
    return _Partitioner(program, options).run()


class _Partitioner:
    def __init__(self, program: Program, options: Options) -> None:
        self._program = program
        self._options = options
        self._aliases = Aliases(program)
        self._symbols = program.symbols
        self._decomposer = Decomposer(self._symbols.narrowing)
        self._plan = PlanBuilder([node.name for node in program.placeholders])
        self._stage = Stage(self._symbols, self._decomposer)
        #: The plan's node for each value that exists outside stages.
        self._real: dict[fx.Node, Any] = dict(
            zip(program.placeholders, self._plan.placeholders, strict=True)
        )
        #: The views that are taken again wherever they are needed, with their parents.
        self._lazy: dict[fx.Node, fx.Node] = {}
        self._done: set[fx.Node] = set()
        #: The tensors whose very rank is not known until the call.
        self._unshaped: set[fx.Node] = set()
        self._blockers: list[Blocker] = []
        self._stages: list[PlacedStage] = []
        self._uncompiled: list[fx.Node] = []
        self._conditions: dict[str, _core.Condition] = {}

    def run(self) -> Partition:
        *nodes, output = self._program.graph.nodes
        self._note(self._symbols.conditions(self._aliases.claims(self._symbols.layouts)))
        for node in nodes:
            if node.op not in ("placeholder", "get_attr") and node not in self._done:
                self._place(node)
            self._done.add(node)
        self._close_stage()
        if self._is_refused():
            blockers = list(dict.fromkeys(self._blockers))
            raise UnsupportedError(f"cannot compile:{list_blockers(blockers)}", blockers)
        plan = self._plan.finish(fx.node.map_arg(output.args[0], self._result))
        state = set(self._aliases.state)
        return Partition(
            plan,
            self._program,
            list(self._conditions.values()),
            state,
            self._stages,
            self._uncompiled,
        )

    def _is_refused(self) -> bool:
        return bool(self._blockers) and not self._options.fallback

    def _place(self, node: fx.Node) -> None:
        if self._is_size(node):
            self._note(self._symbols.domain_of(node.meta["val"]))
            return
        if (
            (fx_nodes.is_item(node) and node.all_input_nodes[0] not in self._lazy)
            or fx_nodes.is_assertion(node)
            or self._aliases.depends_on_callers_strides(node)
        ):
            self._run_in_pytorch(node, None)
        elif self._changes_layout(node):
            self._fix_views()
            only_relabels = fx_nodes.has_tag(node, torch.Tag.inplace_view)
            self._run_in_pytorch(node, None if only_relabels else "it resizes its out= argument")
        else:
            try:
                self._compile(node)
            except UnsupportedError as error:
                reads_data = fx_nodes.has_tag(node, torch.Tag.data_dependent_output)
                only_numbers = fx_nodes.is_number(node) and not reads_data
                computes = node not in self._aliases.parents and not only_numbers
                self._run_in_pytorch(node, str(error) if computes else None)

    def _note(self, conditions: list[_core.Condition]) -> None:
        for condition in conditions:
            self._conditions.setdefault(str(condition.margin), condition)

    def _is_size(self, node: fx.Node) -> bool:
        """Whether it is a number that follows from the sizes of the arguments."""
        return (
            fx_nodes.is_number(node)
            and self._symbols.determine(node.meta["val"])
            and self._unshaped.isdisjoint(node.all_input_nodes)
        )

    @staticmethod
    def _changes_layout(node: fx.Node) -> bool:
        op: Any = node.target
        returns_written = (
            bool(node.users)
            and hasattr(op, "_schema")
            and op._schema.is_mutable
            and fx_nodes.may_alias(op)
        )
        return returns_written or fx_nodes.has_tag(node, torch.Tag.inplace_view)

    # Inside stages.

    def _compile(self, node: fx.Node) -> None:
        if not self._unshaped.isdisjoint(node.all_input_nodes):
            raise UnsupportedError("an earlier squeeze leaves the number of dimensions open")
        if fx_nodes.is_number(node):
            raise UnsupportedError("it turns a tensor into a Python number")
        if not self._symbols.determine(node.meta.get("val")):
            raise UnsupportedError("the shape of its result depends on the data")
        if parent := self._aliases.parents.get(node):
            self._stage.values[node] = self._view(node)
            self._lazy[node] = parent
            return

        others = self._outside_roots(node.all_input_nodes) - {self._stage.written}
        if self._stage.written and others:
            self._close_stage()
        written = self._outside_roots(fx_nodes.written_by(node))
        result = self._stage.operators.apply(node, lambda argument: self._argument(node, argument))
        self._stage.written = next(iter(written), self._stage.written)
        self._add_made(node, result.copy() if fx_nodes.is_reshape(node) else result)
        if len(written) > 1:
            self._done.add(node)
            self._close_stage()

    def _add_made(self, node: fx.Node, result: Any) -> None:
        self._stage.values[node] = result
        if isinstance(result, _core.Tensor):
            self._stage.made[node] = None
        elif result is None:
            self._real[node] = None
        else:
            for item in node.users:
                self._done.add(item)
                self._add_made(item, result[item.args[1]])

    def _root_of(self, node: fx.Node) -> fx.Node:
        while node in self._lazy:
            node = self._lazy[node]
        return node

    def _is_constant(self, node: fx.Node) -> bool:
        return node.op == "get_attr" and node not in self._aliases.state

    def _outside_roots(self, nodes: list[fx.Node]) -> set[fx.Node]:
        """The stage's inputs behind `nodes`. Any two of these may overlap."""
        roots = {self._root_of(node) for node in nodes if not fx_nodes.is_number(node)}
        return {n for n in roots if n not in self._stage.made and not self._is_constant(n)}

    def _view(self, node: fx.Node) -> Any:
        operators = self._stage.operators
        result = operators.apply(node, self._value)
        if fx_nodes.is_reshape(node):  # the library cannot tell that this one is a view
            source = self._value(node.all_input_nodes[0])
            return operators.call("aten::view", self=source, size=result.shape)
        return result

    def _argument(self, user: fx.Node, node: fx.Node) -> Any:
        traced = node.meta.get("val")
        if not isinstance(traced, torch.SymInt | torch.SymFloat) or self._is_size(node):
            return self._value(node)
        # As a tensor it would be rounded to a 16-bit dtype, which a number is not.
        if fx_nodes.name_of(user) not in _ARITHMETIC or user.meta["val"].dtype.itemsize == 2:
            raise UnsupportedError("a number that it takes varies from call to call")
        if node not in self._stage.inputs:
            boxed = torch.empty((), dtype=_box_type(node), device="cpu")
            self._stage.values[node] = self._stage.add_input(node, boxed, is_weight=False)
        return self._stage.values[node]

    def _value(self, node: fx.Node) -> Any:
        stage, traced = self._stage, node.meta.get("val")
        if fx_nodes.is_number(node):
            if not self._is_size(node):
                raise UnsupportedError("a number that it takes depends on the data")
            return stage.operators.number(traced)
        if node not in stage.values:
            if node in self._lazy:
                stage.values[node] = self._view(node)
            elif not isinstance(traced, torch.Tensor):
                if (traced is not None and not isinstance(traced, str)) or node.op != "placeholder":
                    raise UnsupportedError("only ATen operators on tensors are compiled")
                return traced
            elif self._is_constant(node):
                name = str(node.target)
                value, load = self._program.attributes[name], self._program.loaders.get(name)
                stage.values[node] = stage.operators.constant(value, name, load)
            else:
                stage.values[node] = stage.add_input(
                    node, traced, is_weight=node in self._program.weights
                )
        return stage.values[node]

    def _is_needed_later(self, node: fx.Node) -> bool:
        return any(
            self._is_needed_later(user) if user in self._lazy else not self._is_size(user)
            for user in node.users
            if user in self._lazy or user not in self._done
        )

    def _is_computed_with(self, node: fx.Node) -> bool:
        """Whether it is needed later for more than to be returned."""
        return any(
            self._is_computed_with(user)
            if user in self._lazy
            else user.op != "output" and not self._is_size(user)
            for user in node.users
            if user in self._lazy or user not in self._done
        )

    def _close_stage(self) -> None:
        stage, self._stage = self._stage, Stage(self._symbols, self._decomposer)
        results = [node for node in stage.made if self._is_needed_later(node)]
        for node in filter(self._is_computed_with, results):  # later stages go by the traced shape
            stage.operators.unifier.as_traced(stage.values[node], node.meta["val"])
        self._note(stage.conditions)
        if self._is_refused() or not (results or stage.written):
            self._real |= dict.fromkeys(results)
            return
        compiled = stage.compile(results, self._options.for_stage(len(self._stages)))
        self._stages.append(PlacedStage(compiled, stage.inputs, results))
        inputs = [self._stage_input(node) for node in stage.inputs]
        sizes = [self._evaluate(size) for size in compiled.executable.given_sizes]
        self._real |= zip(results, self._plan.add_stage(compiled, inputs, sizes), strict=True)

    def _stage_input(self, node: fx.Node) -> Any:
        if not fx_nodes.is_number(node):
            return self._realize(node)
        options = {"dtype": _box_type(node), "device": "cpu"}
        return self._plan.call(torch.scalar_tensor, (self._realize(node),), options)

    # Outside stages.

    def _run_in_pytorch(self, node: fx.Node, reason: str | None) -> None:
        """Without a reason it computes nothing. If it can, it runs ahead of the open stage."""
        blocker = None
        if reason is not None:
            blocker = Blocker(
                fx_nodes.name_of(node), reason, fx_nodes.layer_of(node), fx_nodes.source_of(node)
            )
            self._blockers.append(blocker)
        if self._stage.written or fx_nodes.written_by(node):
            self._close_stage()
        self._real[node] = self._repeat(node, blocker)
        self._uncompiled.append(node)
        self._hold_to_reads(node)
        if fx_nodes.name_of(node) == "aten::squeeze" or self._unshaped & set(node.all_input_nodes):
            self._unshaped.add(node)

    def _hold_to_reads(self, node: fx.Node) -> None:
        """Only the call shows whether PyTorch's result has the shape that the model has read."""
        traced, read = node.meta.get("val"), read_of(node)
        if not read or not isinstance(traced, torch.Tensor):
            return
        is_known = read is Read.SHAPE and self._symbols.determine(traced)
        shape = [self._evaluate(size) if is_known else None for size in shape_of(traced)]
        self._plan.call(_check_shape, (self._real[node], shape, fx_nodes.source_of(node)), {})

    def _repeat(self, node: fx.Node, blocker: Blocker | None = None) -> fx.Node:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._realize)
        target: Any = node.target
        if node.op == "call_method":
            method = self._plan.call(getattr, (args[0], target), {})
            target, args = operator.call, (method, *args[1:])
        return self._plan.call(target, args, kwargs, blocker)

    def _realize(self, node: fx.Node) -> Any:
        if node in self._stage.made:
            self._close_stage()
        if node not in self._real:
            if node in self._aliases.state:
                tensor = self._program.fetch(str(node.target))
                self._real[node] = self._plan.hold_state(self._aliases.state[node], tensor)
            elif node.op == "get_attr":
                value = self._program.fetch(str(node.target))
                if isinstance(value, torch.Tensor):
                    value = copy.deepcopy(value.detach())  # it is captured now, like the rest
                self._real[node] = self._plan.hold(value)
            elif node in self._lazy:
                self._real[node] = self._repeat(node)
            else:
                self._real[node] = self._evaluate(expression_of(node.meta["val"]))
        return self._real[node]

    def _evaluate(self, number: Any) -> Any:
        if isinstance(number, int | float):
            return number
        function = self._plan.hold(self._symbols.evaluator(number))
        return self._plan.call(operator.call, (function, *self._plan.placeholders), {})

    def _fix_views(self) -> None:
        """Takes the views now, before their parents' shapes change under them."""
        self._close_stage()
        for view in [view for view in self._lazy if self._is_needed_later(view)]:
            self._realize(view)
        self._lazy.clear()

    def _result(self, node: fx.Node) -> Any:
        if self._is_constant(self._aliases.root_of(node)):  # the caller might write to it
            return self._plan.call(torch.clone, (self._realize(node),), {})
        return self._realize(node)


def _check_shape(tensor: torch.Tensor, shape: list[int | None], source: str) -> None:
    pairs = zip(tensor.shape, shape, strict=False)
    if tensor.ndim != len(shape) or any(wanted not in (None, size) for size, wanted in pairs):
        raise InputError(
            f"the model was not traced for these sizes: it relies on the shape of the tensor at "
            f"{source}, which has become {tuple(tensor.shape)}"
        )


def _box_type(node: fx.Node) -> torch.dtype:
    return torch.float64 if isinstance(node.meta["val"], torch.SymFloat) else torch.int64
