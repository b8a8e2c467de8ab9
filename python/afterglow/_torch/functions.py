"""Takes a model's functions from their traces to a `CompiledModel`."""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram

from afterglow import _core
from afterglow._errors import Error, InputError, UnsupportedError, list_blockers
from afterglow._reports.explain import explain_steps
from afterglow._reports.progress import Progress
from afterglow._runtime.model import CompiledModel, Function
from afterglow._runtime.tuning import Batch
from afterglow._torch._compat.core import pytree
from afterglow._torch.arguments import Parameters
from afterglow._torch.buffers import TensorState
from afterglow._torch.calibration import read_batches
from afterglow._torch.capture.allowed_sizes import SizeCheck
from afterglow._torch.capture.assignments import Assigned, Assignments, taking_assigned
from afterglow._torch.capture.branches import Captured, trace
from afterglow._torch.capture.examples import Arguments
from afterglow._torch.capture.export import Capturer, made_plain
from afterglow._torch.description import describe_function, list_interface
from afterglow._torch.ir.program import FxProgram, from_export
from afterglow._torch.lower.lowering import (
    Lowered,
    Variant,
    lower,
    state_of,
    writes_to_shared_state,
)
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.lower.precision import Tuned, tune
from afterglow._torch.weights.deferred import DeferredWeights

#: More than any function has stages or variants.
_GRAPHS_PER_FUNCTION = 1 << 20


@dataclass(frozen=True)
class Request:
    """One function of a model, as the user gives it."""

    function: Any
    arguments: Arguments
    dynamic_shapes: Any
    calibration: Iterable[Any] | None

    def taking(
        self, owner: torch.nn.Module | None, name: str, assigned: Sequence[Assigned]
    ) -> Request:
        """Of a function that takes and returns these tensors, as `taking_assigned` makes it."""
        parameters = Parameters(self.function, *self.arguments)

        def call(leaves: Sequence[Any]) -> Any:
            args, kwargs = parameters.unflatten(leaves)
            return self.function(*args, **kwargs)

        leaves = parameters.flatten(*self.arguments)
        dims = Capturer(self.function, self.arguments, self.dynamic_shapes).dims
        return Request(*taking_assigned(owner, name, call, leaves, dims, assigned), None)


def trace_all(
    owner: torch.nn.Module | None,
    requests: Mapping[str, Request],
    fallback: bool,
    *,
    is_pure: bool = False,
) -> dict[str, Traced]:
    """Again and again, until the traces show no further assignment and no further growing axis.
    With `is_pure`, an assignment raises UnsupportedError."""
    assignments = Assignments(owner)
    assigned: list[Assigned] = []

    def trace_one(name: str, request: Request) -> Traced:
        pure = request.taking(owner, name, assigned) if assigned else request
        with assignments.noting(name), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The tensor attribute")  # it becomes state
            return Traced.of(request, fallback, pure, assigned)

    def require_pure(names: Iterable[str]) -> None:
        for name in names if is_pure else ():
            raise UnsupportedError(f"it changes '{name}'")

    while True:
        require_pure(x.name for x in assigned)
        before = assigned
        try:
            traced = {name: trace_one(name, request) for name, request in requests.items()}
        except Error:  # export fails on some assignments
            if (assigned := assignments.tensors(None)) == before:
                raise
            continue
        assigned = assignments.tensors([x.program for own in traced.values() for x in own.traces])
        if assigned == before:
            break
    require_pure(assignments.lost)
    if assignments.lost:
        names = ", ".join(f"'{name}'" for name in assignments.lost)
        message = f"the model changes {names}, but only tensors that exist before a call are state"
        warnings.warn(f"{message}: each call starts from the present value", stacklevel=4)
    return traced


@dataclass(frozen=True)
class Traced:
    parameters: Parameters
    #: The leaves of the example's arguments.
    example: list[Any]
    #: The example's, and then the variants.
    traces: list[Captured]
    calibration: Iterable[Any] | None
    #: Whether its sizes may be fixed at the example's, to avoid an error.
    is_exported: bool
    is_fixed: bool = False
    #: The traces take these after the arguments, and return a pair: the results, and a dict of the
    #: successors of some.
    assigned: Sequence[Assigned] = ()

    @staticmethod
    def of(
        request: Request, fallback: bool, pure: Request, assigned: Sequence[Assigned] = ()
    ) -> Traced:
        """`pure` is the request that takes the `assigned` too."""
        is_exported = isinstance(request.function, ExportedProgram)
        if is_exported and request.dynamic_shapes is not None:
            raise ValueError(
                "an ExportedProgram has its own dynamic_shapes: give them to torch.export"
            )
        parameters = Parameters(request.function, *request.arguments)
        example = parameters.flatten(*request.arguments)
        names = [*(leaf.name for leaf in parameters.leaves), *(x.name for x in assigned)]
        traces = trace(
            pure.function, pure.arguments, pure.dynamic_shapes, names, fallback, len(assigned)
        )
        return Traced(
            parameters, example, traces, request.calibration, is_exported, False, assigned
        )

    @property
    def results(self) -> pytree.TreeSpec:
        spec: pytree.TreeSpec = self.traces[0].program.call_spec.out_spec
        return spec.child(0) if self.assigned else spec

    @property
    def varying(self) -> list[int]:
        """The positions of the arguments whose sizes vary."""
        varying = [] if self.is_fixed else self.traces[0].constraints.varying
        return [position for position in varying if position < len(self.example)]

    @property
    def grows(self) -> bool:
        return any(x.axes for x in self.assigned)

    @property
    def unflatten(self) -> Callable[[Sequence[Any]], Any]:
        """From the results of the code to the model's."""
        results = self.results
        return operator.itemgetter(0) if results.is_leaf() else results.unflatten

    def size_check(self, more: Sequence[_core.Condition] = ()) -> SizeCheck | None:
        """None if no size varies, or if the state has a say, which only compiled code checks."""
        has_check = self.varying and not self.grows
        return SizeCheck(self.traces[0].constraints, more) if has_check else None

    def variants(self, deferred: DeferredWeights) -> list[Variant]:
        found = []
        for captured in self.traces:
            constraints = captured.constraints
            symbols = constraints.fixed_at(self.example) if self.is_fixed else constraints.symbols
            program = from_export(made_plain(captured.program), constraints.names, symbols)
            conditions = [] if self.is_fixed else constraints.conditions
            replaced = captured.program.call_spec.out_spec.child(1).context if self.assigned else ()
            found.append(
                Variant(
                    deferred.attach(program), conditions, len(self.assigned), replaced, self.grows
                )
            )
        return found

    def batches(self) -> list[list[Any]]:
        if self.calibration is None:
            return []
        parameters = self.parameters.varying(self.varying, self.size_check())
        return read_batches(self.calibration, parameters)


class Compilation:
    """Raises UnsupportedError."""

    def __init__(
        self,
        functions: Mapping[str, Traced],
        deferred: DeferredWeights,
        options: UserOptions,
        max_error: float | None,
        progress: Progress,
    ) -> None:
        self._functions = dict(functions)
        self._assigned = next(iter(functions.values())).assigned
        numbered = list(enumerate(functions.values()))
        data = [Batch(i, x, f.unflatten) for i, f in numbered for x in f.batches()]
        # Measuring holds the weights in float32 too, which deferring them is meant to avoid.
        measures = not deferred or max_error is not None or options.metric is not None
        examples = [Batch(i, f.example, f.unflatten) for i, f in numbered if measures]

        def run() -> Tuned:
            self._variants = [f.variants(deferred) for f in self._functions.values()]
            written = state_of([v.program for own in self._variants for v in own])
            self.state = [*(x.tensor for x in self._assigned), *written]
            return tune(self.lower_all, self.state, options, data, examples, max_error, progress)

        if any(f.is_exported and f.varying for f in functions.values()):
            with contextlib.suppress(UnsupportedError):
                self.tuned = run()
                return
            self._functions = {k: replace(f, is_fixed=f.is_exported) for k, f in functions.items()}
        self.tuned = run()

    @property
    def program(self) -> FxProgram:
        """The first function's, for the example."""
        return self._variants[0][0].program

    def refusals(self) -> Iterator[InputError]:
        """Of the examples themselves, whose sizes may be outside the ranges that were asked for."""
        for traced, lowered in zip(self._functions.values(), self.tuned.functions, strict=True):
            try:
                if len(lowered.wholes) < 2 and (check := traced.size_check(lowered.conditions)):
                    check(traced.example)
            except InputError as error:
                yield error

    def lower_all(self, options: UserOptions) -> list[Lowered]:
        if options.pool is None and sum(map(len, self._variants)) > 1:
            options = replace(options, pool=_core.WeightPool())
        return [
            lower(variants, self.state, replace(options, first_graph=i * _GRAPHS_PER_FUNCTION))
            for i, variants in enumerate(self._variants)
        ]

    def model(
        self, owner: object, seconds: float, options: UserOptions | None = None
    ) -> CompiledModel:
        """`owner` has the buffers. With `options`, it compiles again."""
        lowered = self.lower_all(options) if options else self.tuned.functions
        backend = (options or self.tuned.options).backend
        functions = {
            name: self._function(traced, own, variants[0].program, backend, seconds)
            for (name, traced), own, variants in zip(
                self._functions.items(), lowered, self._variants, strict=True
            )
        }
        try:
            module: _core.Module | UnsupportedError = self._module(lowered)
        except UnsupportedError as error:
            module = UnsupportedError(str(error), error.blockers)  # whose traceback holds the model
        state = TensorState.of(owner, self.state, self._assigned)
        return CompiledModel(functions, state, module)

    def _function(
        self, traced: Traced, lowered: Lowered, program: FxProgram, backend: str, seconds: float
    ) -> Function:
        check = limits = None
        whole = lowered.function("", "") if lowered.checks_sizes else None
        if whole:
            limits = whole.limits()
        elif check := traced.size_check(lowered.conditions):
            limits = check.limits()
        explanation = explain_steps(
            backend, lowered.code.steps, seconds, self.tuned.accuracy, limits
        )
        return Function(
            traced.parameters.varying(traced.varying, check).for_call,
            lowered.code,
            traced.unflatten,
            explanation,
            *list_interface(traced.parameters, traced.results, program, whole, explanation.sizes),
        )

    def _module(self, lowered: Sequence[Lowered]) -> _core.Module:
        if blockers := [blocker for own in lowered for blocker in own.blockers]:
            message = f"the model cannot be saved, because of:{list_blockers(blockers)}"
            raise UnsupportedError(message, blockers)
        if writes_to_shared_state([variant for own in self._variants for variant in own]):
            raise UnsupportedError(
                "the model cannot be saved, because it writes to buffers that an assignment lets "
                "share memory: assign a clone()"
            )
        if names := [x.name for x in self._assigned if x.tensor.is_complex()]:
            raise UnsupportedError(f"the model cannot be saved, because '{names[0]}' is complex")
        functions = []
        for (name, traced), own in zip(self._functions.items(), lowered, strict=True):
            results, leaves = traced.results, own.wholes[0].leaves
            description = describe_function(traced.parameters, results, leaves, self.tuned.accuracy)
            functions.append(own.function(name, description))
        return _core.Module(functions, bool(self.tuned.options.winograd))
