"""A module's `forward`, compiled for one set of arguments."""

from __future__ import annotations

import contextlib
import inspect
import time
import types
from collections import UserDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from afterglow._errors import Error, InputError, InternalError, UnsupportedError
from afterglow._reports.progress import Progress
from afterglow._runtime import trees
from afterglow._runtime.model import CompiledModel
from afterglow._torch._compat.core import pytree
from afterglow._torch.capture.export import depends_on_data
from afterglow._torch.functions import Compilation, Request, Traced, trace_all
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.optimize import layouts, padding
from afterglow._torch.optimize.calls import Call, Signature
from afterglow._torch.optimize.examples import Attempt, attempts_for
from afterglow._torch.weights.deferred import DeferredWeights

#: Errors are measured on so much of the first call's batch, if there is no calibration data.
_MOST_MEASURED_ROWS = 4


@dataclass(frozen=True)
class Specialization:
    #: It takes the call's tensors, and returns the outputs as a saved file can.
    model: CompiledModel
    example: Call
    #: Of the outputs, and of the new contents of mappings among the arguments. Their leaves are the
    #: call's tensors, then its arguments, and then the code's results.
    results: layouts.Layout
    warnings: Sequence[str]

    def run(self, call: Call) -> Any:
        """Raises InputError for sizes that it does not serve."""
        function = self.model._function
        results = function.code.run(function.flatten(call.tensors, {}))
        outputs, changes = layouts.join(
            self.results, [*call.tensors, *call.arguments.values(), *results]
        )
        for name, contents in changes.items():
            for key in call.arguments[name].keys() - contents.keys():
                del call.arguments[name][key]
            call.arguments[name].update(contents)
        return outputs


@dataclass(frozen=True)
class Job:
    """What it takes to compile a module."""

    module: torch.nn.Module
    signature: Signature
    options: UserOptions
    max_error: float | None
    #: Calls to calibrate on.
    samples: Sequence[Call]

    def specializations(self, call: Call) -> Iterator[Specialization]:
        """From the most general, until the caller has one that serves. Raises Error if the model
        cannot be captured."""
        example = call.copy()
        with torch.inference_mode(False), torch.no_grad():
            attempts = list(attempts_for(example.tensors, example.names()))
        for attempt in attempts:
            try:
                with torch.inference_mode(False), torch.no_grad():
                    found = self._compile(example, attempt)
            except _Unfit:
                continue
            except Error as error:
                is_final = isinstance(error, InputError | InternalError | UnsupportedError)
                if is_final or depends_on_data(error) or attempt is attempts[-1]:
                    raise
                continue
            yield found

    def _compile(self, example: Call, attempt: Attempt) -> Specialization:
        flat = _Flat(self.signature, example, attempt)
        function = types.MethodType(flat.as_function(), self.module)
        calibration = self._samples_like(example)
        request = Request(
            function, (tuple(attempt.tensors), {}), attempt.dynamic_shapes, calibration
        )
        with Progress(f"capturing {type(self.module).__name__}") as progress:
            traced = trace_all(self.module, {"forward": request}, fallback=True, is_pure=True)[
                "forward"
            ]
            if len(traced.traces) == 1 and not _admits(traced, example.tensors):
                raise _Unfit
            rows = [x[:_MOST_MEASURED_ROWS] if x.ndim else x for x in example.tensors]
            if len(traced.traces) == 1 and _admits(traced, rows):
                traced = replace(traced, example=rows)
            progress.activity = f"compiling {type(self.module).__name__}"
            start = time.perf_counter()
            weights = DeferredWeights(function, None)
            try:
                compilation = Compilation(
                    {"forward": traced}, weights, self.options, self.max_error, progress
                )
            except InputError as error:
                raise CalibrationError(str(error)) from None
        if compilation.state:
            raise UnsupportedError("it writes to its own tensors")
        notes = list(compilation.tuned.warnings)
        if self.samples and not calibration:
            notes.append(
                f"no calibration data has the arguments {example.names()}, so it is not used"
            )
        assert flat.results is not None
        model = compilation.model(self.module, time.perf_counter() - start)
        return Specialization(model, example, flat.results, notes)

    def _samples_like(self, example: Call) -> list[tuple[torch.Tensor, ...]] | None:
        """Each that has the example's tensors, whatever else it has."""
        wanted = [
            (k, x.dtype, x.ndim) for k, x in zip(example.names(), example.tensors, strict=True)
        ]
        found = []
        for sample in self.samples:
            own = {
                (k, x.dtype, x.ndim): x for k, x in zip(sample.names(), sample.tensors, strict=True)
            }
            if own.keys() >= set(wanted):
                found.append(tuple(map(own.__getitem__, wanted)))
        return found or None


class CalibrationError(InputError):
    """The options for a lower precision are at fault, and not the model."""


class _Unfit(Exception):
    """A trace has fixed a size at another value than the call's."""


def _admits(traced: Traced, tensors: Sequence[torch.Tensor]) -> bool:
    with contextlib.suppress(InputError):
        traced.parameters.varying(traced.varying, traced.size_check()).flatten(tensors, {})
        return True
    return False


class _Flat:
    """`forward` as a function of the example's tensors alone, which export can trace."""

    def __init__(self, signature: Signature, example: Call, attempt: Attempt) -> None:
        self._signature, self._example, self._attempt = signature, example, attempt
        #: Known after the first trace.
        self.results: layouts.Layout | None = None

    def as_function(self) -> Callable[..., Any]:
        """Its signature lets a saved file take the example's other arguments too."""

        def forward(_module: torch.nn.Module, /, *tensors: torch.Tensor) -> Any:
            return self._call(tensors)

        kind, names = inspect.Parameter, self._example.names()
        parameters = [kind("_module", kind.POSITIONAL_ONLY)]
        parameters += [kind(name, kind.POSITIONAL_OR_KEYWORD) for name in names]
        parameters += [
            kind(name, kind.KEYWORD_ONLY, default=value)
            for name, value in self._example.arguments.items()
            if type(value) in trees.PLAIN and name.isidentifier() and name not in names
        ]
        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return forward

    def _call(self, tensors: Sequence[torch.Tensor]) -> Any:
        self._attempt.describe_sizes(tensors, self._example.names())
        arguments = self._example.with_tensors(tensors).arguments
        given = {id(x): position for position, x in enumerate(tensors)}
        mappings = {k: dict(x) for k, x in arguments.items() if _may_be_filled(x)}

        def layout_of(value: Any, places: dict[int, int]) -> layouts.Layout:
            def place(x: Any) -> layouts.Layout | None:
                return (
                    layouts.leaf(places.get(id(x), -1))
                    if id(x) in places or isinstance(x, layouts.LEAF_TYPES)
                    else None
                )

            return layouts.split(value, place, objects=True)

        before = layout_of(arguments | mappings, given)
        outputs = self._signature.call(arguments)
        if layout_of(arguments | mappings, given) != before:
            raise UnsupportedError("it changes a container among its arguments")
        changes = {
            name: dict(arguments[name])
            for name, old in mappings.items()
            if layout_of(dict(arguments[name]), given) != layout_of(old, given)
        }
        apart = {name: x for name, x in changes.items() if arguments[name] is not outputs}
        layout_of((outputs, changes), given)  # which raises where `portable` would recurse
        returned = layouts.portable((outputs, apart) if apart else outputs, given)

        sources = [*tensors, *arguments.values(), *pytree.tree_leaves(returned)]
        places = {
            id(x): position
            for position, x in reversed(list(enumerate(sources)))
            if not isinstance(x, layouts.CONSTANT_TYPES)
        }
        results = layout_of((outputs, changes), places)
        if self.results not in (None, results):
            raise UnsupportedError("its outputs depend on the sizes")
        self.results = results
        if not self._example.is_padding_unread:
            return returned
        return padding.cleared(returned, dict(zip(self._example.names(), tensors, strict=True)))


def _may_be_filled(argument: object) -> bool:
    """As a SentenceTransformer adds its results to the features that it is given."""
    return type(argument) is dict or isinstance(argument, UserDict)
