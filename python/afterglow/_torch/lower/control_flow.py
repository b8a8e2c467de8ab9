"""Hands branches and loops to the library. Its bodies are pure, so writes become more results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import UnsupportedError
from afterglow._torch._compat.tracing import forget_checks_on
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.sizes import expression_of
from afterglow._torch.lower.operators import Operators

Body = Callable[[list[Any]], list[Any]]

#: Of each loop: the body, the values that it carries and those that it only reads.
_LOOPS = {
    "while_loop": ("body_fn", "carried_inputs", "additional_inputs"),
    "scan": ("combine_fn", "init", "additional_inputs"),
}


def apply_control_flow(
    node: fx.Node, values: Any, operators: Operators, body_for: Callable[[fx.GraphModule], Body]
) -> list[Any]:
    """`values` are those of the node's arguments."""
    name = fx_nodes.name_of(node)
    options = node.kwargs.keys() - {"mutated_arg_indices"}  # which the bodies show too
    if len(values) != len(fx_nodes.CONTROL_FLOW.get(name, ())) or options:
        raise UnsupportedError("only ATen operators are compiled")
    given = dict(zip(fx_nodes.CONTROL_FLOW[name], values, strict=True))
    modules = {key: value for key, value in given.items() if isinstance(value, fx.GraphModule)}
    arguments = {key: list(x) if isinstance(x, list | tuple) else x for key, x in given.items()}
    arguments |= {key: body_for(module) for key, module in modules.items()}

    if name == "while_loop":
        arguments["body_fn"] = _freeing_counters(arguments, modules["cond_fn"], operators)

    targets, place = [], 0
    if name == "cond":
        targets = _return_writes(arguments, modules)
    elif name in _LOOPS:
        place = len(arguments[_LOOPS[name][1]])
        targets = _carry_writes(arguments, modules, *_LOOPS[name])
    results: list[Any] = operators.call(f"higher_order::{name}", **arguments)
    for target in targets:
        operators.call("aten::copy_", self=target, src=results.pop(place))
    return results


def _freeing_counters(
    arguments: dict[str, Any], test: fx.GraphModule, operators: Operators
) -> Body:
    """Checks in the body may leave a counter one value, which PyTorch then takes it to have in the
    loop's test too. But that also sees the value after the last step."""
    inputs = test.graph.find_nodes(op="placeholder")[: len(arguments["carried_inputs"])]
    counters = {i: x for i, x in enumerate(inputs) if isinstance(x.meta.get("val"), torch.SymInt)}
    for node in counters.values():
        node.meta.setdefault("in_body", expression_of(node.meta["val"]))
        forget_checks_on(node.meta["val"])
    original: Body = arguments["body_fn"]

    def body(given: list[Any]) -> list[Any]:
        for position, node in counters.items():  # export has dropped those checks
            if isinstance(only := node.meta["in_body"], int):
                operators.unifier.require([_core.Size(only).same(given[position])])
        return original(given)

    return body


def _return_writes(arguments: dict[str, Any], modules: dict[str, fx.GraphModule]) -> list[Any]:
    """Returns the operands whose new values now come before the branches' results."""
    written = sorted({i for module in modules.values() for i in fx_nodes.written_inputs(module)})

    def returning(branch: Body) -> Body:
        def body(operands: list[Any]) -> list[Any]:
            own = [x.copy() if i in written else x for i, x in enumerate(operands)]
            return [*(own[i] for i in written), *branch(own)]

        return body

    arguments |= {key: returning(arguments[key]) for key in modules}
    return [arguments["operands"][i] for i in written]


def _carry_writes(
    arguments: dict[str, Any],
    modules: dict[str, fx.GraphModule],
    main: str,
    carried: str,
    others: str,
) -> list[Any]:
    """Returns those of the `others` that are now carried too, after the rest."""
    count = len(modules[main].graph.find_nodes(op="placeholder"))
    place, first = len(arguments[carried]), count - len(arguments[others])
    written = [i for i in fx_nodes.written_inputs(modules[main]) if i >= first]
    targets = [arguments[others][i - first] for i in written]

    def carrying(original: Body, is_main: bool) -> Body:
        def body(given: list[Any]) -> list[Any]:
            own = given[:place] + given[place + len(written) :]
            for position, value in zip(written, given[place:], strict=False):
                own[position] = value.copy() if is_main else value
            results = original(own)
            changed = [own[i] for i in written if is_main]
            return [*results[:place], *changed, *results[place:]]

        return body

    arguments |= {key: carrying(arguments[key], key == main) for key in modules}
    arguments[carried] += targets
    return targets
