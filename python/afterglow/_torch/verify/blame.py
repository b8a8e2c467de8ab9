"""Finds the operator at which a mismatch begins, and writes a script that shows it."""

from __future__ import annotations

import bisect
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import fx

from afterglow._torch._compat.core import TorchDispatchMode
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.program import FxProgram
from afterglow._torch.verify.trials import Route, Trials

_SCRIPT = '''\
"""Afterglow and eager PyTorch differ at {description}"""

import operator
from math import inf, nan
from pathlib import Path

import torch
from torch import device

import afterglow


class Model(torch.nn.Module):
{forward}

saved = torch.load(Path(__file__).with_suffix(".pt"))
model = Model().eval()
for name, weight in saved["weights"].items():
    model.register_buffer(name, weight)
fast = afterglow.compile(model, saved["inputs"], backend={backend!r})


def run(function, gap):
    torch.manual_seed(0)
    inputs = [
        torch.stack([x] * gap, -1)[..., 0] if isinstance(x, torch.Tensor) else x
        for x in saved["inputs"]
    ]
    return function(*inputs)


for actual, expected in zip(run(fast, {gap}), run(model, 1)):
    scale = float(expected.abs().nan_to_num(0, 0, 0).max()) if expected.is_floating_point() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol={tolerance} * scale, equal_nan=True)
print("The results match.")
'''


def _operators(program: FxProgram) -> list[fx.Node]:
    return [node for node in program.graph.nodes if node.op.startswith("call_")]


def _holds_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _excerpt(
    program: FxProgram,
    inputs: Sequence[fx.Node],
    nodes: Sequence[fx.Node],
    results: Sequence[fx.Node],
) -> FxProgram:
    excerpt = replace(program, graph=fx.Graph(), attributes={})
    copies = {node: excerpt.graph.placeholder(node.name) for node in inputs}
    for original, placeholder in copies.items():
        placeholder.meta = dict(original.meta)

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:  # an attribute
            copies[node] = excerpt.graph.node_copy(node)
            excerpt.attributes[str(node.target)] = program.attributes[str(node.target)]
        return copies[node]

    for node in nodes:
        copies[node] = excerpt.graph.node_copy(node, copy_of)
    excerpt.graph.output([copy_of(node) for node in results])
    return excerpt


def _alive_after(nodes: Sequence[fx.Node]) -> list[fx.Node]:
    """The tensors among `nodes` that the rest of the program needs, and the last one's."""
    within = set(nodes)
    last = [nodes[-1], *fx_nodes.written_by(nodes[-1])]
    alive = [node for node in nodes if not within.issuperset(node.users)]
    return [node for node in dict.fromkeys(alive + last) if _holds_tensor(node)]


def _with_items(nodes: list[fx.Node], count: int) -> list[fx.Node]:
    """The first `count` nodes, and the picks from any that has several results."""
    taken = nodes[:count]
    within = set(taken)
    return taken + [n for n in nodes[count:] if fx_nodes.is_item(n) and n.args[0] in within]


def first_wrong(
    trials: Trials, program: FxProgram, route: Route, reference: Route | None = None
) -> fx.Node | None:
    """Bisects over beginnings of the program, so that a fault which needs fusion still shows.
    By default the reference is PyTorch."""
    nodes = _operators(program)

    def is_wrong(count: int) -> bool:
        taken = _with_items(nodes, count)
        start = _excerpt(program, program.placeholders, taken, _alive_after(taken))
        return not trials.compare(
            trials.run_program(start, route), trials.run_program(start, reference)
        )[1]

    position = bisect.bisect_left(range(1, len(nodes) + 1), True, key=is_wrong)
    return nodes[position] if position < len(nodes) else None


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.by_size: dict[int, list[torch.Tensor]] = defaultdict(list)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        for tensor in fx_nodes.tensors_in(result):
            self.by_size[tensor.numel()].append(tensor.clone())
        return result


def first_unlike_eager(
    trials: Trials, program: FxProgram, eager: Callable[..., Any]
) -> fx.Node | None:
    """The first node whose result, in PyTorch, is nothing that the model itself computes."""
    recorder, strangers = _Recorder(), []

    def recorded(*arguments: Any) -> Any:
        with recorder:
            return eager(*arguments)

    class Checker(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            result = super().run_node(node)
            if node.op.startswith("call_") and not fx_nodes.viewed_by(node):
                for tensor in fx_nodes.tensors_in(result):
                    known = recorder.by_size[tensor.numel()]
                    if not any(trials.compare([tensor.flatten()], [t.flatten()])[1] for t in known):
                        strangers.append(node)
            return result

    trials.run(recorded)
    trials.run(Checker(program.as_module(), graph=program.graph).run)
    return next(iter(strangers), None)


def write_reproducer(
    trials: Trials,
    program: FxProgram,
    culprit: fx.Node,
    route: Route,
    description: str,
    folder: Path,
) -> Path:
    """Tries the culprit alone, and then with ever more of the operators before it."""
    nodes = _operators(program)
    end = nodes.index(culprit) + 1
    attempts = []
    for length in (2**power for power in range(end.bit_length() + 1)):
        start = max(end - length, 0)
        while start > 0 and fx_nodes.is_item(nodes[start]):
            start -= 1
        window = _with_items(nodes[start:], end - start)
        used = dict.fromkeys(source for node in window for source in node.all_input_nodes)
        inputs = [node for node in used if node not in window and node.op != "get_attr"]
        before = _excerpt(program, program.placeholders, nodes[:start], inputs)
        arguments = trials.run_program(before, None)[: len(inputs)]
        excerpt = _excerpt(program, inputs, window, _alive_after(window))
        attempts.append((excerpt, arguments))
        alone = trials.for_other(excerpt, arguments)
        if not alone.compare(alone.run_program(excerpt, route), alone.run_program(excerpt, None))[
            1
        ]:
            break
    else:
        del attempts[1:]  # nothing shows it, so the culprit alone says the most
    excerpt, arguments = attempts[-1]

    folder.mkdir(parents=True, exist_ok=True)
    script = folder / "reproduce.py"
    weights = {k: v.detach() for k, v in excerpt.attributes.items() if isinstance(v, torch.Tensor)}
    torch.save({"inputs": arguments, "weights": weights}, script.with_suffix(".pt"))
    forward = excerpt.graph.python_code(root_module="self").src.strip()
    script.write_text(
        _SCRIPT.format(
            description=description.replace("\\", "/"),
            forward=textwrap.indent(forward, "    ") + "\n",
            backend=route.options.backend,
            gap=2 if route.spreads_inputs else 1,
            tolerance=trials.tolerance_for(culprit.meta.get("val")),
        ),
        encoding="utf-8",
    )
    return script
