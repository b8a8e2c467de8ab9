"""`afterglow.verify`."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from afterglow import _nodes
from afterglow._arguments import Signature
from afterglow._blame import first_unlike_eager, first_wrong, write_reproducer
from afterglow._capture import capture
from afterglow._compile import read_example
from afterglow._constraints import Constraints
from afterglow._errors import Blocker
from afterglow._partition import Options
from afterglow._program import from_export
from afterglow._progress import Progress
from afterglow._tables import Report
from afterglow._trials import Route, Trials

_ROUTES = {
    "torch.export": None,
    "interpreter": Route(Options("interpreter")),
    "cpu": Route(Options("cpu")),
    "cpu, non-contiguous inputs": Route(Options("cpu"), spreads_inputs=True),
}


@dataclass(frozen=True)
class RouteResult:
    route: str
    #: The largest difference from eager PyTorch, as a share of the tensor's largest value. It is
    #: infinite if shapes, dtypes, integers, NaNs or infinities differ.
    error: float
    ok: bool


@dataclass(frozen=True, repr=False)
class Verification(Report):
    """True if every route matches eager PyTorch. Prints as a summary and a table."""

    routes: tuple[RouteResult, ...]
    #: The first operator that differs, on the first route that does.
    mismatch: Blocker | None = None
    #: A script that shows the mismatch on as few operators as were found to have it.
    reproducer: Path | None = None

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.routes)

    def __bool__(self) -> bool:
        return self.ok

    def _summary(self) -> str:
        if self.ok:
            return "Every route matches eager PyTorch."
        lines = ["MISMATCH: the results are not eager PyTorch's."]
        lines += [f"The first operator that differs is {self.mismatch}."] * bool(self.mismatch)
        lines += [f"To reproduce it, run {self.reproducer}"] * bool(self.reproducer)
        return "\n".join(lines)

    def _table(self) -> tuple[Sequence[str], Sequence[Sequence[object]]]:
        return ("route", "error", "result"), [
            (r.route, f"{r.error:.1e}", "ok" if r.ok else "MISMATCH") for r in self.routes
        ]


def verify(
    model: Callable[..., Any] | ExportedProgram,
    example_inputs: Sequence[Any] | torch.Tensor,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    tolerance: float | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> Verification:
    """Checks every way of running a model against eager PyTorch.

    Each run starts from the same inputs, buffers and random state, and all three are left as they
    were. The results are compared, and so is whatever the model writes to.

    Args:
        model: As for `compile`.
        example_inputs: The positional arguments of the call to check.
        example_kwargs: Its keyword arguments.
        tolerance: The largest error that counts as a match. By default it depends on the dtype,
            and is 1e-4 for float32.
        folder: Where to write a reproducer. By default, a new temporary folder.
    """
    args, kwargs = read_example(model, example_inputs, example_kwargs)
    signature = Signature(model, args, kwargs)
    leaves, names = signature.flatten(args, kwargs), [leaf.name for leaf in signature.leaves]
    with Progress("capturing the model") as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exported = model if isinstance(model, ExportedProgram) else capture(model, args, kwargs)
        program = from_export(exported, names, Constraints(exported, names).fixed_at(leaves))
        function = model.module() if isinstance(model, ExportedProgram) else model

        def eager(*given: Any) -> Any:
            call_args, call_kwargs = signature.unflatten(given)
            return function(*call_args, **call_kwargs)

        trials = Trials(program, leaves, tolerance)
        expected = trials.run(eager)
        results = []
        for name, route in _ROUTES.items():
            progress.activity = f"checking {name}"
            results.append(
                RouteResult(name, *trials.compare(trials.run_program(program, route), expected))
            )
        failed = next((result.route for result in results if not result.ok), None)
        if failed is None:
            return Verification(tuple(results))

        progress.activity = "looking for the first operator that differs"
        route = _ROUTES[failed]
        node = (
            first_wrong(trials, program, route)
            if route
            else first_unlike_eager(trials, program, eager)
        )
        if node is None:
            return Verification(tuple(results))
        reason = (
            f"it is wrong by the route '{failed}'"
            if route
            else "the captured graph has another result here than eager PyTorch"
        )
        mismatch = Blocker(
            _nodes.name_of(node), reason, _nodes.layer_of(node), _nodes.source_of(node)
        )
        place = Path(folder or tempfile.mkdtemp(prefix="afterglow-verify-"))
        script = write_reproducer(
            trials, program, node, route or Route(Options()), str(mismatch), place
        )
        return Verification(tuple(results), mismatch, script)
