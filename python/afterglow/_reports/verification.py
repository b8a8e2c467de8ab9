"""What `afterglow.verify` returns, and how large an error it lets pass."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from afterglow._errors import Blocker
from afterglow._reports.explain import Layer, layer_table, worst_layers
from afterglow._reports.layout import Block, Column, Table
from afterglow._reports.tables import Printable, few

EAGER, INTERPRETER = "eager PyTorch", "the interpreter"
#: How far each precision may be from eager PyTorch.
TOLERANCES = {
    "float16": 1e-2,
    "bfloat16": 5e-2,
    "int8": 0.2,
    "int8_weights": 0.1,
    "int4_weights": 0.4,
}
#: Above this, results that are within the tolerance are not said to match.
_MOST_FOR_A_MATCH = 1e-4


def slack_against_interpreter(precision: str, error: float | None) -> float:
    """How far the CPU may be from the interpreter, if that is more than the dtype allows. `error`
    is what the precision costs this model.

    Both have the same weights. But where activations are rounded, a sum in another order tips a few
    to the next level, and some layers later the two round independently.
    """
    if precision == "float32" or precision.endswith("_weights"):
        return 0.0
    return min(2 * (math.inf if error is None else error), TOLERANCES[precision])


@dataclass(frozen=True)
class RouteResult:
    route: str
    #: The largest difference from the reference, as a share of the tensor's largest value. It is
    #: infinite if shapes, dtypes, integers, NaNs or infinities differ, or if only one raises.
    error: float
    ok: bool
    #: The largest error that was allowed.
    tolerance: float = 0.0
    reference: str = EAGER
    #: Those that are not the example's, such as "batch = 1".
    sizes: str = ""
    #: Whether the route raised InputError for sizes that eager takes. That is no mismatch.
    refused: bool = False
    #: What was raised, if anything.
    remark: str = ""

    @property
    def _verdict(self) -> str:
        word = "refused" if self.refused else "ok" if self.ok else "MISMATCH"
        return f"{word}: {self.remark}" if self.remark else word


def _share(error: float) -> str:
    return f"{error:.1%}" if 1e-3 <= error < math.inf else f"{error:.1e}"


@dataclass(frozen=True, repr=False)
class Verification(Printable):
    """True if every route is within its tolerance. Prints as a verdict and the routes."""

    routes: tuple[RouteResult, ...]
    #: The first operator that differs, on the first route that does.
    mismatch: Blocker | None = None
    #: A script that shows the mismatch on as few operators as were found to have it.
    reproducer: Path | None = None
    #: Each layer's precision and error, if the precision is not float32.
    layers: tuple[Layer, ...] = ()
    reference: str = EAGER
    #: What could not be tried, and why.
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.routes)

    def __bool__(self) -> bool:
        return self.ok

    def _summary(self) -> list[Block]:
        return [self._conclusion(), self._route_table(), worst_layers(self.layers)]

    def _details(self) -> list[Block]:
        return [self._route_table(), layer_table(self.layers)]

    def _conclusion(self) -> str:
        if failed := next((result for result in self.routes if not result.ok), None):
            where = f" at {failed.sizes}" * bool(failed.sizes)
            lines = [f"MISMATCH: the results{where} are not {failed.reference}'s."]
            lines += [f"The first operator that differs is {self.mismatch}."] * bool(self.mismatch)
            lines += [f"To reproduce it, run {self.reproducer}"] * bool(self.reproducer)
        else:
            lines = list(map(self._agreement, dict.fromkeys(r.reference for r in self.routes)))
        if refused := list(dict.fromkeys(r.sizes for r in self.routes if r.refused)):
            lines.append(f"Calls are refused at {few([f'({sizes})' for sizes in refused], 8)}.")
        return "\n".join([*lines, *self.notes])

    def _agreement(self, reference: str) -> str:
        results = [result for result in self.routes if result.reference == reference]
        error, allowed = max(r.error for r in results), max(r.tolerance for r in results)
        who = "Every route" if reference == self.reference else "At the same precision, the CPU"
        if allowed <= _MOST_FOR_A_MATCH:
            return f"{who} matches {reference}."
        return (
            f"{who} is within the tolerance of {_share(allowed)}, "
            f"and differs from {reference} by up to {_share(error)}."
        )

    def _route_table(self) -> Table:
        columns = {
            "sizes": [r.sizes or "the example's" for r in self.routes],
            "route": [r.route for r in self.routes],
            "against": [r.reference for r in self.routes],
            "error": ["" if r.remark else f"{r.error:.1e}" for r in self.routes],
            "result": [r._verdict for r in self.routes],
        }
        for header in ("sizes", "against"):
            if len(set(columns[header])) == 1:
                del columns[header]
        rows = list(zip(*columns.values(), strict=True))
        headers = [Column(x, is_number=x == "error", stacks=x == "against") for x in columns]
        return Table(headers, rows)
