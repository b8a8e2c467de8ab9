"""Writes a plan's code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import Blocker
from afterglow._reports.steps import Step, Work
from afterglow._torch._compat.core import DisableAutocast
from afterglow._torch.lower.operators import box_type
from afterglow._torch.lower.plan import Plan
from afterglow._torch.lower.stage import CompiledStage
from afterglow._torch.tensors import TENSORS, as_real
from afterglow._torch.weights.prepared import PreparedWeights


class PlanBuilder:
    def __init__(self, names: Sequence[str]) -> None:
        self._graph = fx.Graph()
        self._held: dict[str, Any] = {}
        self._steps: list[Step] = []
        #: The steps that each node's value has come from.
        self._origins: dict[fx.Node, set[int]] = {}
        self._reads_outside = False
        self._holder = self._graph.placeholder("self")
        self.placeholders = [self._graph.placeholder(name) for name in names]
        self._last, self._added = [self._holder, *self.placeholders][-1], 0

    def add_placeholder(self) -> fx.Node:
        """One more argument, after the others."""
        self._added += 1
        with self._graph.inserting_after(self._last):
            self._last = self._graph.placeholder(f"added{self._added}")
        return self._last

    def hold(self, value: Any) -> fx.Node:
        name = f"value{len(self._held)}"
        self._held[name] = value
        return self._graph.call_function(getattr, (self._holder, name))

    def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        blocker: Blocker | None = None,
    ) -> fx.Node:
        """With a blocker, it counts as a step."""
        if blocker:
            node = self._add_step(blocker, function, args, kwargs)
        else:
            node = self._graph.call_function(function, tuple(args), dict(kwargs))
            self._origins[node] = self._origins_of(node)
        if blocker or not all(map(self._origins.get, node.all_input_nodes)):
            self._reads_outside = True
        return node

    def add_stage(
        self, stage: CompiledStage, inputs: list[fx.Node], sizes: list[Any]
    ) -> list[fx.Node]:
        """Returns its results."""
        compiled, arguments = stage.compiled, [*inputs, *sizes]
        if compiled.needs_preparation:
            weights = [inputs[position] for position in compiled.prepared_from]
            prepared = self.hold(PreparedWeights(compiled))
            arguments.append(self.call(PreparedWeights.get, (prepared, weights), {}))
        function = _core.Function("stage", [compiled], [], [], "")
        caller = _core.Caller(function, False, TENSORS.allocators, [[]], 0)
        outputs = self._add_step(compiled.report, caller.run, arguments, {})
        if stage.written:
            self._graph.call_function(TENSORS.count_writes, ([inputs[i] for i in stage.written],))
        return [
            inputs[i] if is_input else self.call(operator.getitem, (outputs, i), {})
            for is_input, i in stage.results
        ]

    def to_tensor(self, value: fx.Node, traced: Any) -> fx.Node:
        """A real one, as compiled code takes it."""
        if not isinstance(traced, torch.Tensor):
            options = {"dtype": box_type(traced), "device": "cpu"}
            return self.call(torch.scalar_tensor, (value,), options)
        return self.call(as_real, (value,), {}) if traced.is_complex() else value

    def from_tensor(self, output: fx.Node, traced: Any) -> fx.Node:
        if not isinstance(traced, torch.Tensor):
            return self.call(torch.Tensor.item, (output,), {})
        return self.call(torch.view_as_complex, (output,), {}) if traced.is_complex() else output

    def repeat(
        self, node: fx.Node, value_of: Callable[[fx.Node], Any], blocker: Blocker | None = None
    ) -> fx.Node:
        """Has PyTorch run a node of the program."""
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), value_of)
        target: Any = node.target
        if node.op == "call_method":
            method = self.call(getattr, (args[0], target), {})
            target, args = operator.call, (method, *args[1:])
        return self.call(target, args, kwargs, blocker)

    def evaluate(self, function: Callable[..., Any]) -> fx.Node:
        """A function of the plan's arguments."""
        return self.call(operator.call, (self.hold(function), *self.placeholders), {})

    def _add_step(
        self,
        work: Work,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> fx.Node:
        number = len(self._steps)
        self._held[f"step{number}"] = function
        node = self._graph.call_method(f"step{number}", (self._holder, *args), dict(kwargs))
        self._steps.append(Step(work, tuple(sorted(self._origins_of(node)))))
        self._origins[node] = {number}
        return node

    def _origins_of(self, node: fx.Node) -> set[int]:
        return set().union(*(self._origins.get(source, ()) for source in node.all_input_nodes))

    def finish(self, results: Any, slots: Sequence[int] = ()) -> Plan:
        self._graph.output(list(results))
        source = self._graph.python_code(root_module="")
        namespace = dict(source.globals)
        exec(compile(source.src, "<afterglow plan>", "exec"), namespace)
        code = namespace["forward"]
        # That takes as long as a small model, so only plans that need it do it.
        code = _isolated(code) if self._reads_outside else code
        return Plan(code, self._held, self._steps, slots)


def _isolated(code: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """PyTorch's operators record nothing and keep their dtypes, whatever the caller has set."""

    def run(*arguments: Any) -> list[Any]:
        with torch.no_grad(), DisableAutocast():
            return code(*arguments)

    return run
