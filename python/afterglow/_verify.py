"""`afterglow.verify`."""

from __future__ import annotations

import io
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from afterglow import _nodes
from afterglow._arguments import Signature
from afterglow._blame import first_unlike_eager, first_wrong, write_reproducer
from afterglow._calibration import read_batches
from afterglow._capture import capture, without_subclasses
from afterglow._captured import CapturedModel
from afterglow._compile import Precision, check_tuning, read_example
from afterglow._constraints import Constraints
from afterglow._errors import Blocker, UnsupportedError
from afterglow._explain import Layer, explain_plan, layer_table
from afterglow._joining import join
from afterglow._loading import load
from afterglow._options import Options
from afterglow._precision import Lowered, lower
from afterglow._program import Program, from_export
from afterglow._progress import Progress
from afterglow._tables import Report, Table
from afterglow._trials import Route, Trials

TOLERANCES = {
    "float16": 1e-2,
    "bfloat16": 5e-2,
    "int8": 0.2,
    "int8_weights": 0.1,
    "int4_weights": 0.4,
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
    #: Each layer's precision and error, if the precision is not float32.
    layers: tuple[Layer, ...] = ()
    reference: str = "eager PyTorch"

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.routes)

    def __bool__(self) -> bool:
        return self.ok

    def _summary(self) -> str:
        if self.ok:
            return f"Every route matches {self.reference}."
        lines = [f"MISMATCH: the results are not {self.reference}'s."]
        lines += [f"The first operator that differs is {self.mismatch}."] * bool(self.mismatch)
        lines += [f"To reproduce it, run {self.reproducer}"] * bool(self.reproducer)
        return "\n".join(lines)

    def _tables(self) -> list[Table]:
        rows = [(r.route, f"{r.error:.1e}", "ok" if r.ok else "MISMATCH") for r in self.routes]
        return [(("route", "error", "result"), rows), layer_table(self.layers)]


def verify(
    model: Callable[..., Any] | ExportedProgram,
    example_inputs: Sequence[Any] | torch.Tensor,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    tolerance: float | None = None,
    folder: str | os.PathLike[str] | None = None,
    precision: Precision = "float32",
    calibration: Iterable[Any] | None = None,
    float_layers: Sequence[str] = (),
    max_error: float | None = None,
    clip: bool = False,
    group_size: int = 64,
) -> Verification:
    """Checks every way of running a model against eager PyTorch.

    Each run starts from the same inputs, buffers and random state, and all three are left as they
    were. The results are compared, and so is whatever the model writes to.

    Args:
        model: As for `compile`.
        example_inputs: The positional arguments of the call to check.
        example_kwargs: Its keyword arguments.
        tolerance: The largest error that counts as a match. By default it depends on the dtype
            and the precision, and is 1e-4 for float32.
        folder: Where to write a reproducer. By default, a new temporary folder.
        precision: It and the remaining arguments are as for `compile`.
    """
    options = Options(
        precision=precision,
        float_layers=float_layers,
        clip=clip,
        group_size=group_size,
        can_be_saved=True,
    )
    check_tuning(options, calibration, max_error)
    args, kwargs = read_example(model, example_inputs, example_kwargs)
    signature = Signature(model, args, kwargs)
    leaves, names = signature.flatten(args, kwargs), [leaf.name for leaf in signature.leaves]
    with Progress("capturing the model") as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exported = model if isinstance(model, ExportedProgram) else capture(model, args, kwargs)
        ranges = Constraints(exported, names).fixed_at(leaves)
        program = from_export(without_subclasses(exported), names, ranges)
        batches = [] if calibration is None else read_batches(calibration, signature)
        lowered = lower(program, options, batches, leaves, max_error, progress)
        options = replace(lowered.options, can_be_saved=False)

        def by_leaves(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*given: Any) -> Any:
                call_args, call_kwargs = signature.unflatten(given)
                return function(*call_args, **call_kwargs)

            return call

        eager = by_leaves(model.module() if isinstance(model, ExportedProgram) else model)
        trials = Trials(
            program, leaves, TOLERANCES.get(precision) if tolerance is None else tolerance
        )
        expected = trials.run(eager)
        routes = {
            "torch.export": None,
            "interpreter": Route(replace(options, backend="interpreter")),
            "cpu": Route(options),
            "cpu, non-contiguous inputs": Route(options, spreads_inputs=True),
        }
        results = []
        for name, route in routes.items():
            progress.activity = f"checking {name}"
            is_compiled = route is not None and route.options is options
            actual = trials.run_program(
                program, route, lowered.partition.plan if is_compiled else None
            )
            results.append(RouteResult(name, *trials.compare(actual, expected)))
        if reloaded := _reload(lowered, signature, exported.call_spec.out_spec):
            # It has its own copy of the state, which is not compared.
            count = len(expected) - len(lowered.partition.state)
            actual = trials.run(by_leaves(reloaded))[:count]
            results.append(
                RouteResult("saved and loaded", *trials.compare(actual, expected[:count]))
            )

        report = Verification(tuple(results), layers=lowered.accuracy.layers)
        failed = next((r.route for r in results if not r.ok and r.route in routes), None)
        if failed is None:
            return report
        if report.layers and routes[failed]:
            worst = max(report.layers, key=lambda layer: layer.error or 0)
            return replace(
                report, mismatch=Blocker(worst.precision, "it has the largest error", worst.name)
            )
        progress.activity = "looking for the first operator that differs"
        return replace(report, **_blame(trials, program, failed, routes[failed], eager, folder))


def _reload(
    lowered: Lowered, signature: Signature, results: pytree.TreeSpec
) -> Callable[..., Any] | None:
    """None if the model cannot be saved."""
    plan, joined = lowered.partition.plan, join(lowered.partition, None, winograd=True)
    model = CapturedModel(
        signature, plan, results, explain_plan("cpu", plan, 0, lowered.accuracy), joined
    )
    buffer = io.BytesIO()
    try:
        model.save(buffer)
    except UnsupportedError:
        return None
    return load(buffer.getvalue())


def _blame(
    trials: Trials,
    program: Program,
    name: str,
    route: Route | None,
    eager: Callable[..., Any],
    folder: str | os.PathLike[str] | None,
) -> dict[str, Any]:
    """The mismatch and the reproducer, if an operator is found."""
    if route:
        node, reason = first_wrong(trials, program, route), f"it is wrong by the route '{name}'"
    else:
        node = first_unlike_eager(trials, program, eager)
        reason = "the captured graph has another result here than eager PyTorch"
    if node is None:
        return {}
    mismatch = Blocker(_nodes.name_of(node), reason, _nodes.layer_of(node), _nodes.source_of(node))
    place = Path(folder or tempfile.mkdtemp(prefix="afterglow-verify-"))
    script = write_reproducer(
        trials, program, node, route or Route(Options()), str(mismatch), place
    )
    return {"mismatch": mismatch, "reproducer": script}
