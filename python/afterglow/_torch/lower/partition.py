"""Splits a program into compiled stages and the operators that stay in PyTorch.

Each stage behaves as its nodes would in eager PyTorch, so any sequence of them does too. For that,
only tensors that own their memory pass between steps, with eager's strides. A view is taken again
wherever it is needed: as an index map inside a stage, or by PyTorch, which copies nothing.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import Blocker, InputError, UnsupportedError, list_blockers
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import FxProgram
from afterglow._torch.ir.shape_reads import Read, read_of
from afterglow._torch.ir.sizes import expression_of, shape_of
from afterglow._torch.lower.decompose import Decomposer
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.lower.plan import Plan
from afterglow._torch.lower.plan_builder import PlanBuilder
from afterglow._torch.lower.stage import Stage


@dataclass(frozen=True)
class Partition:
    plan: Plan
    #: What its operators ask of the arguments' sizes.
    conditions: list[_core.Condition]


def partition(
    program: FxProgram, options: UserOptions, slots: Sequence[int] | None = None
) -> Partition:
    """`slots` say where the program's state is in the model's. Raises UnsupportedError with every
    blocker, if the options allow no fallback."""
    return _Partitioner(program, options).run(slots)


class _Partitioner:
    def __init__(self, program: FxProgram, options: UserOptions) -> None:
        self._program = program
        self._options = options
        self._aliases = Aliases(program)
        self._symbols = program.symbols
        self._decomposer = Decomposer(self._symbols.narrowing)
        inputs = [*program.placeholders, *self._aliases.state]
        self._plan = PlanBuilder([node.name for node in inputs])
        self._stage = self._new_stage()
        #: The plan's node for each value that exists outside stages.
        self._real: dict[fx.Node, Any] = dict(zip(inputs, self._plan.placeholders, strict=True))
        #: The views and the numbers that are worked out again wherever they are needed.
        self._lazy: dict[fx.Node, None] = {}
        self._done: set[fx.Node] = set()
        #: The tensors whose very rank is not known until the call.
        self._unshaped: set[fx.Node] = set()
        self._blockers: list[Blocker] = []
        self._stage_count = 0
        self._conditions: dict[str, _core.Condition] = {}

    def run(self, slots: Sequence[int] | None) -> Partition:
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
        results = fx.node.map_arg(output.args[0], self._result)
        plan = self._plan.finish(results, slots or range(len(self._aliases.state)))
        return Partition(plan, list(self._conditions.values()))

    def _new_stage(self) -> Stage:
        return Stage(self._program, self._aliases, self._decomposer, self._from_outside)

    def _is_refused(self) -> bool:
        return bool(self._blockers) and not self._options.fallback

    def _place(self, node: fx.Node) -> None:
        if self._is_size(node):
            self._note(self._symbols.domain_of(node.meta["val"]))
            return
        if (
            (fx_nodes.is_item(node) and node.all_input_nodes[0] not in self._lazy)
            or (fx_nodes.is_assertion(node) and not self._checks_stage(node))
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
                only_numbers = fx_nodes.is_number(node) and not fx_nodes.reads_data(node)
                is_free = only_numbers or fx_nodes.is_assertion(node)
                computes = node not in self._aliases.parents and not is_free
                self._run_in_pytorch(node, str(error) if computes else None)

    def _checks_stage(self, assertion: fx.Node) -> bool:
        """Whether it is about what the open stage has found, which it would otherwise end."""
        return any(self._comes_from_stage(node) for node in assertion.all_input_nodes)

    def _comes_from_stage(self, node: fx.Node) -> bool:
        return node in self._stage.made or (
            node in self._lazy and any(map(self._comes_from_stage, node.all_input_nodes))
        )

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
        if fx_nodes.is_number(node) and not fx_nodes.reads_data(node):
            if node.op != "call_function" or not self._checks_stage(node):
                raise UnsupportedError("PyTorch has its operands")
            self._stage.walk.add(node)
            self._lazy[node] = None
            return
        written = self._outside_roots(fx_nodes.written_by(node))
        if any(root.meta["val"].is_complex() for root in written):
            raise UnsupportedError("it writes to a complex argument")
        result = self._stage.walk.add(node)
        if node in self._aliases.parents:
            self._lazy[node] = None
            return
        self._stage.writes |= bool(written)
        self._stage.checks |= fx_nodes.is_assertion(node)
        self._add_made(node, result)

    def _add_made(self, node: fx.Node, result: Any) -> None:
        self._stage.walk.values[node] = result
        if result is None:
            self._real[node] = None
        elif isinstance(result, list | tuple):
            for item in node.users:
                self._done.add(item)
                self._add_made(item, result[item.args[1]])  # type: ignore[index]
        else:
            self._stage.made[node] = None

    def _is_constant(self, node: fx.Node) -> bool:
        return node.op == "get_attr" and node not in self._aliases.state

    def _outside_roots(self, nodes: list[fx.Node]) -> set[fx.Node]:
        """The stage's inputs behind the tensors among `nodes`."""
        roots = set()
        for node in nodes:
            root = node
            while root in self._lazy and root in self._aliases.parents:
                root = self._aliases.parents[root]
            if isinstance(root.meta.get("val"), torch.Tensor) and root not in self._stage.made:
                roots.add(root)
        return {root for root in roots if not self._is_constant(root)}

    def _from_outside(self, node: fx.Node) -> Any:
        if node in self._lazy and node in self._aliases.parents:
            return self._stage.walk.add(node)
        if self._comes_from_stage(node):
            raise UnsupportedError("a number that it takes is known only to PyTorch")
        return self._stage.add_input(node, is_weight=node in self._program.weights)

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
        stage, self._stage = self._stage, self._new_stage()
        results = [node for node in stage.made if self._is_needed_later(node)]
        for node in filter(self._is_computed_with, results):  # later stages go by the traced shape
            stage.operators.unifier.held_to_trace(stage.walk.values[node], node.meta["val"])
        self._note(stage.conditions)
        if self._is_refused() or not (results or stage.writes or stage.checks):
            self._real |= dict.fromkeys(results)
            return
        compiled = stage.compile(results, self._options.for_graph(self._stage_count))
        self._stage_count += 1
        inputs = [self._plan.to_tensor(self._realize(x), x.meta["val"]) for x in stage.inputs]
        sizes = [self._evaluate(size) for size in compiled.compiled.given_sizes]
        for node, output in zip(
            results, self._plan.add_stage(compiled, inputs, sizes), strict=True
        ):
            self._real[node] = self._plan.from_tensor(output, node.meta["val"])

    # Outside stages.

    def _run_in_pytorch(self, node: fx.Node, reason: str | None) -> None:
        """Without a reason it computes nothing. If it can, it runs ahead of the open stage."""
        blocker = None
        if reason is not None:
            blocker = fx_nodes.blocker_at(node, reason)
            self._blockers.append(blocker)
        if self._stage.writes or fx_nodes.written_by(node):
            self._close_stage()
        self._real[node] = self._plan.repeat(node, self._realize, blocker)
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

    def _realize(self, node: fx.Node) -> Any:
        if node in self._stage.made:
            self._close_stage()
        if node not in self._real:
            if node.op == "get_attr":
                value = self._program.fetch(str(node.target))
                if isinstance(value, torch.Tensor):
                    value = copy.deepcopy(value.detach())  # it is captured now, like the rest
                self._real[node] = self._plan.hold(value)
            elif node in self._lazy:
                self._real[node] = self._plan.repeat(node, self._realize)
            else:
                self._real[node] = self._evaluate(expression_of(node.meta["val"]))
        return self._real[node]

    def _evaluate(self, number: Any) -> Any:
        if isinstance(number, int | float):
            return number
        return self._plan.evaluate(self._symbols.evaluator(number))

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
