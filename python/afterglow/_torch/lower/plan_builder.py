"""Writes a plan's code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import Blocker
from afterglow._runtime.plan import Plan, Step
from afterglow._torch.lower.stage import CompiledStage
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

    def hold(self, value: Any) -> fx.Node:
        return self._hold_as(f"value{len(self._held)}", value)

    def hold_state(self, position: int, tensor: torch.Tensor) -> fx.Node:
        """`Plan.with_state` can replace it."""
        return self._hold_as(f"state{position}", tensor)

    def _hold_as(self, name: str, value: Any) -> fx.Node:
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
        executable, arguments = stage.executable, [*inputs, *sizes]
        if executable.needs_preparation:
            weights = [inputs[position] for position in executable.prepared_from]
            arguments.append(
                self.call(
                    PreparedWeights.get, (self.hold(PreparedWeights(executable)), weights), {}
                )
            )
        outputs = self._add_step(executable, executable.run, arguments, {})

        def output(position: int) -> fx.Node:
            return self.call(operator.getitem, (outputs, position), {})

        for written, position in stage.write_backs:
            self.call(torch.ops.aten.copy_.default, (inputs[written], output(position)), {})
        return [inputs[i] if is_input else output(i) for is_input, i in stage.results]

    def _add_step(
        self,
        work: _core.Executable | Blocker,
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

    def finish(self, results: Any) -> Plan:
        self._graph.output(list(results))
        source = self._graph.python_code(root_module="")
        namespace = dict(source.globals)
        exec(compile(source.src, "<afterglow plan>", "exec"), namespace)
        code = namespace["forward"]
        # That takes as long as a small model, so only plans that need it do it.
        return Plan(_isolated(code) if self._reads_outside else code, self._held, self._steps)


def _isolated(code: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """PyTorch's operators record nothing and keep their dtypes, whatever the caller has set."""

    def run(*arguments: Any) -> list[Any]:
        with torch.no_grad(), torch._C._DisableAutocast():
            return code(*arguments)

    return run
