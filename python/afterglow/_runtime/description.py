"""The part of a saved model that only Python reads."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

from afterglow import _core
from afterglow._errors import FormatError
from afterglow._reports.explain import Accuracy, Layer
from afterglow._runtime import trees
from afterglow._runtime.binding import Defaults


@dataclass(frozen=True)
class Description:
    arguments: dict[str, trees.Tree]
    #: The names of the positional arguments.
    order: list[str]
    results: trees.Tree
    accuracy: Accuracy
    defaults: Defaults


def read_descriptions(model: _core.Model | _core.Module) -> list[Description]:
    """Of each function. Raises FormatError unless they are well formed and fit their graphs."""
    return [_read(*described) for described in model.descriptions]


def _read(text: str, argument_count: int, result_count: int) -> Description:
    try:
        fields = json.loads(text)
        arguments = sum(map(trees.count_tensors, fields["arguments"].values()))
        results = trees.count_tensors(fields["results"])
        if (arguments, results) != (argument_count, result_count):
            raise ValueError("they do not fit its graph")
        layers = tuple(Layer(**layer) for layer in fields["accuracy"]["layers"])
        return Description(
            fields["arguments"],
            [str(name) for name in fields["order"]],
            fields["results"],
            replace(Accuracy(**fields["accuracy"]), layers=layers),
            Defaults(
                {k: [first, *rest] for k, (first, *rest) in fields.get("defaults", {}).items()},
                [str(name) for name in fields.get("more_positions", ())],
            ),
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise FormatError(f"the model's arguments or results are not valid: {error}") from None
