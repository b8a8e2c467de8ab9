"""`afterglow.verify`."""

from __future__ import annotations

import contextlib
import io
import math
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram

from afterglow._errors import Blocker, InputError, InternalError, UnsupportedError
from afterglow._loading import load
from afterglow._reports.progress import Progress
from afterglow._reports.verification import (
    EAGER,
    INTERPRETER,
    TOLERANCES,
    RouteResult,
    Verification,
    slack_against_interpreter,
)
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.tuning import PrecisionChoice
from afterglow._torch.capture.export import owner_of
from afterglow._torch.compile import Example, read_example
from afterglow._torch.functions import Compilation, Request, Traced, trace_all
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.symbols import Symbols
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.verify.blame import first_unlike_eager, first_wrong, write_reproducer
from afterglow._torch.verify.range_ends import Point, RangeEnds, Size
from afterglow._torch.verify.trials import Route, Trials
from afterglow._torch.weights.deferred import DeferredWeights

#: A size stops doubling on the way to its upper end before a tensor has more elements than this,
_MOST_ELEMENTS = 1 << 24
#: or once all routes together have taken longer than this.
_MOST_SECONDS = 2.0

_CAPTURED, _SAVED = "torch.export", "saved and loaded"

#: What `Trials.run` returns, or what it raised.
_Outcome = list[Any] | Exception


def verify_call(
    model: Callable[..., Any] | ExportedProgram,
    example: Example,
    choice: PrecisionChoice,
    max_error: float | None,
    tolerance: float | None,
    folder: str | os.PathLike[str] | None,
) -> Verification:
    """`afterglow.verify` for what PyTorch can call."""
    calibration, dynamic_shapes = example.calibration, example.dynamic_shapes
    options = UserOptions(
        precision=choice.precision,
        float_layers=choice.float_layers,
        clip=choice.clip,
        group_size=choice.group_size,
        can_be_saved=True,
    )
    options.choice.check_tuning(calibration, max_error)
    arguments = read_example(model, example.inputs, example.kwargs)
    with Progress("capturing the model") as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        request = Request(model, arguments, dynamic_shapes, calibration)
        owner = owner_of(model)
        traced = trace_all(owner, {"forward": request}, fallback=True)["forward"]
        if traced.assigned:  # they become arguments and results
            batches = [([*x, *(own.tensor for own in traced.assigned)],) for x in traced.batches()]
            request = replace(
                request.taking(owner, "forward", traced.assigned), calibration=batches or None
            )
            model, traced = request.function, Traced.of(request, True, request)
        deferred = DeferredWeights(None, None)
        compilation = Compilation({"forward": traced}, deferred, options, max_error, progress)
        eager = _unguarded(model) if isinstance(model, ExportedProgram) else model
        verifier = _Verifier(eager, traced, compilation, tolerance, progress)
        report = verifier.report(traced.example)
        progress.activity = "looking for the first operator that differs"
        return verifier.with_blame(report, traced.traces[0].constraints.fixed_at, folder)


def _unguarded(program: ExportedProgram) -> Callable[..., Any]:
    """Export's checks may exclude a size of 0 or 1 only because tracing never saw one."""
    module: Any = program.module(check_guards=False)
    module.validate_inputs = False
    return module  # type: ignore[no-any-return]


def _attempt(run: Callable[..., list[Any]], *arguments: Any) -> _Outcome:
    try:
        return run(*arguments)
    except MemoryError:
        raise
    except Exception as error:  # noqa: BLE001 - a model may raise anything for a size
        return error


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0]


def _judge(
    result: RouteResult, trials: Trials, actual: _Outcome, expected: _Outcome
) -> RouteResult:
    """Completes a result that so far names only the route, the reference and the sizes."""
    if isinstance(expected, Exception):
        if isinstance(actual, Exception) and not isinstance(actual, InternalError):
            return replace(result, error=0.0, ok=True, remark="it raises, as eager does")
        return replace(result, remark=f"eager raises {_cause(expected)}")
    if isinstance(actual, InputError) and result.sizes:
        return replace(result, error=0.0, ok=True, refused=True, remark=str(actual))
    if isinstance(actual, Exception):
        return replace(result, remark=f"it raises {_cause(actual)}")
    if result.route == _SAVED:  # it has its own copy of the state, which is not compared
        actual, expected = trials.without_state(actual), trials.without_state(expected)
    error, ok = trials.compare(actual, expected)
    return replace(result, error=error, ok=ok, tolerance=trials.largest_tolerance(expected))


class _Verifier:
    """Each route is compiled once, for all sizes, as `compile` would."""

    def __init__(
        self,
        eager: Callable[..., Any],
        traced: Traced,
        compilation: Compilation,
        tolerance: float | None,
        progress: Progress,
    ) -> None:
        self._exported = traced.traces[0].program
        self._signature = traced.parameters
        self._compilation = compilation
        self._progress = progress
        self._program = compilation.program
        self._eager = self._by_leaves(eager)
        options = replace(compilation.tuned.options, can_be_saved=False)
        self._precision = options.precision
        self._tolerance = TOLERANCES.get(self._precision) if tolerance is None else tolerance
        self._routes = {
            "interpreter": Route(replace(options, backend="interpreter")),
            "cpu": Route(options),
            "cpu, non-contiguous inputs": Route(options, spreads_inputs=True),
        }
        self._models = {
            "cpu": compilation.model(None, 0),
            "interpreter": compilation.model(None, 0, self._routes["interpreter"].options),
        }
        self._file = io.BytesIO()
        self._loaded: CompiledModel | None = None
        with contextlib.suppress(UnsupportedError):
            self._models["cpu"].save(self._file)
            self._routes[_SAVED] = Route(options)
        #: The arguments of the calls that went wrong, by their sizes.
        self._failures: dict[str, Sequence[Any]] = {}

    def _by_leaves(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*leaves: Any) -> Any:
            args, kwargs = self._signature.unflatten(leaves)
            return function(*args, **kwargs)

        return call

    def _model_for(self, name: str) -> CompiledModel:
        if name != _SAVED:
            return self._models[self._routes[name].options.backend]
        if self._loaded is None or self._compilation.state:  # which each call changes
            self._loaded = load(self._file.getvalue())
        return self._loaded

    def report(self, example: Sequence[Any]) -> Verification:
        results, notes = self._check(example, ""), []
        ends = RangeEnds(self._exported, example, [leaf.name for leaf in self._signature.leaves])
        for point in ends.low_points():
            results += self._check_point(ends, point)
        for size in ends.sizes:
            highest, note = self._climb(ends, size)
            results += highest
            notes += [note] * bool(note)
        layers = self._compilation.tuned.accuracy.layers
        return Verification(tuple(results), layers=layers, notes=tuple(notes))

    def _climb(self, ends: RangeEnds, size: Size) -> tuple[list[RouteResult], str]:
        """The results at the upper end. Otherwise those at the first size that fails on the way, or
        at the last that can be afforded, with a note that says so."""
        results: list[RouteResult] = []
        reached, seconds = size.example, 0.0
        most_elements = max(_MOST_ELEMENTS, 4 * ends.largest_tensor({}))

        def stepped_down(resource: str) -> tuple[list[RouteResult], str]:
            end = f"{size.name} = {size.high}"
            return results, f"{end} would take too much {resource}: stepped down to {reached}."

        for value in size.climb():
            if ends.largest_tensor({size: value}) > most_elements:
                return stepped_down("memory")
            if seconds > _MOST_SECONDS:
                return stepped_down("time")
            start = time.perf_counter()
            try:
                results = self._check_point(ends, {size: value})
            except MemoryError:
                return stepped_down("memory")
            reached, seconds = value, time.perf_counter() - start
            if not all(result.ok for result in results):
                break
        return results, ""

    def _check_point(self, ends: RangeEnds, point: Point) -> list[RouteResult]:
        sizes = ", ".join(f"{size.name} = {value}" for size, value in point.items())
        return self._check(ends.arguments(point), sizes)

    def _check(self, arguments: Sequence[Any], sizes: str) -> list[RouteResult]:
        """Without `sizes`, the arguments are the example."""
        trials = Trials(self._program, arguments, self._tolerance)
        expected = _attempt(trials.run, self._eager) if sizes else trials.run(self._eager)
        # At other sizes the captured graph need not hold, so long as the routes know that.
        outcomes: dict[str, _Outcome] = {}
        if not sizes:
            outcomes[_CAPTURED] = trials.run_program(self._program, None)
        for name, route in self._routes.items():
            self._progress.activity = f"checking {name}" + f" at {sizes}" * bool(sizes)
            function = self._by_leaves(self._model_for(name))
            outcomes[name] = _attempt(trials.run, function, route.copy_input)
        results = {
            name: _judge(RouteResult(name, math.inf, False, sizes=sizes), trials, actual, expected)
            for name, actual in outcomes.items()
        }
        rows = list(results.values())
        if self._precision != "float32" and not results["interpreter"].remark:
            slack = slack_against_interpreter(self._precision, results["interpreter"].error)
            tight = Trials(self._program, arguments, None, slack)
            for name in self._routes:
                if name != "interpreter" and not results[name].remark:
                    row = RouteResult(name, math.inf, False, reference=INTERPRETER, sizes=sizes)
                    rows.append(_judge(row, tight, outcomes[name], outcomes["interpreter"]))
        if not all(row.ok for row in rows):
            self._failures[sizes] = arguments
        return rows

    def with_blame(
        self,
        report: Verification,
        fixed_at: Callable[[Sequence[Any]], Symbols],
        folder: str | os.PathLike[str] | None,
    ) -> Verification:
        """With the mismatch and the reproducer, if an operator is found."""
        wrong = [r for r in report.routes if not (r.ok or r.remark) and r.route != _SAVED]
        if not wrong:
            return report
        # A fault of the CPU's own says more than that a precision is too low.
        failed = next((r for r in wrong if r.reference != EAGER), wrong[0])
        program, arguments = self._program, self._failures[failed.sizes]
        trials, route = Trials(program, arguments, self._tolerance), self._routes.get(failed.route)
        if failed.reference != EAGER:
            assert route
            tight = Trials(program, arguments, None, failed.tolerance)
            node = first_wrong(tight, program, route, self._routes["interpreter"])
            reason = "the CPU has another result here than the interpreter"
            return replace(report, mismatch=fx_nodes.blocker_at(node, reason) if node else None)
        if failed.sizes:
            captured = _attempt(trials.run_program, program, None)
            if isinstance(captured, Exception):
                return report
            route = route if trials.compare(captured, trials.run(self._eager))[1] else None
        if report.layers and route:
            worst = max(report.layers, key=lambda layer: layer.error or 0)
            mismatch = Blocker(worst.precision, "it has the largest error", worst.name)
            return replace(report, mismatch=mismatch)

        if route:
            node = first_wrong(trials, program, route)
            reason = f"it is wrong by the route '{failed.route}'"
        else:
            node = first_unlike_eager(trials, program, self._eager)
            reason = "the captured graph has another result here than eager PyTorch"
        if node is None:
            return report
        mismatch = fx_nodes.blocker_at(node, reason)
        place = Path(folder or tempfile.mkdtemp(prefix="afterglow-verify-"))
        fixed = replace(program, symbols=fixed_at(arguments))
        script = write_reproducer(
            trials, fixed, node, route or Route(UserOptions()), str(mismatch), place
        )
        return replace(report, mismatch=mismatch, reproducer=script)
