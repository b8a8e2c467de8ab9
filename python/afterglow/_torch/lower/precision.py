"""Compiles in a lower precision: calibrates, measures the errors, and keeps to a budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from afterglow import _core
from afterglow._errors import Error, InputError
from afterglow._reports.explain import Accuracy, Layer
from afterglow._reports.progress import Progress
from afterglow._runtime.plan import Plan
from afterglow._torch.calibration import Batch
from afterglow._torch.ir.program import Program
from afterglow._torch.lower.options import Options
from afterglow._torch.lower.partition import Partition, partition
from afterglow._torch.lower.trials import Trials

#: Errors are measured on up to this many batches.
_MOST_MEASURED = 8
_ALARMING_ERROR = 0.5
#: Up to this many uses of each weight in a call, fetching the weights takes most of the time.
_MEMORY_BOUND_REUSE = 16
#: ResNet-18 has 92% of its work in 3x3 convolutions, and with AVX2 int8 gains it nothing.
_BREAK_EVEN_3X3_SHARE = 0.8


@dataclass(frozen=True)
class Lowered:
    partition: Partition
    #: With the layers that a budget has kept in float32.
    options: Options
    accuracy: Accuracy
    #: The notes that deserve a warning.
    warnings: tuple[str, ...] = ()


def lower(
    program: Program,
    options: Options,
    calibration: Sequence[Batch],
    example: Batch | None,
    max_error: float | None,
    progress: Progress,
) -> Lowered:
    """Errors are measured on the calibration data, or else on the example if there is one."""
    if options.precision == "float32":
        return Lowered(partition(program, options), options, Accuracy())
    tuner = _Tuner(program, options, progress)
    if calibration and options.precision == "int8":
        tuner.calibrate(calibration)
    sample = calibration[:: math.ceil(len(calibration) / _MOST_MEASURED) or 1]
    tuner.measure_layers(sample or ([] if example is None else [example]))
    trial = tuner.attempt(())
    _check_names(options.float_layers, trial.accuracy.layers)
    return trial if max_error is None else tuner.meet_budget(trial, max_error)


def _check_names(patterns: Sequence[str], layers: Sequence[Layer]) -> None:
    for pattern in patterns:
        if not any(_core.names_layer(pattern, layer.name) for layer in layers):
            some = ", ".join(layer.name for layer in layers[:8]) + ", ..." * (len(layers) > 8)
            raise ValueError(
                f"float_layers: {pattern!r} names no convolution or linear layer; they are: {some}"
            )


class _Tuner:
    def __init__(self, program: Program, options: Options, progress: Progress) -> None:
        self._program = program
        self._options = options
        self._progress = progress
        self._trials = Trials(program, [], None)
        #: Pairs of a batch and its results in float32.
        self._references: list[tuple[Batch, list[Any]]] = []

    def _probe(self, probe: _core.Probe) -> Plan:
        options = replace(self._options, backend="cpu", probe=probe, can_be_saved=False)
        return partition(self._program, options).plan

    def _results(self, plan: Plan, batch: Batch) -> list[Any]:
        return self._trials.results_for(plan.run, batch)

    def calibrate(self, batches: Sequence[Batch]) -> None:
        for turn, probe in enumerate((_core.Probe.channels, _core.Probe.histograms), 1):
            plan = self._probe(probe)
            for number, batch in enumerate(batches):
                self._progress.activity = (
                    f"calibrating, pass {turn} of 2, batch {number + 1} of {len(batches)}"
                )
                try:
                    self._results(plan, batch)
                except Error as error:
                    raise InputError(f"calibration batch {number}: {error}") from None

    def measure_layers(self, batches: Sequence[Batch]) -> None:
        if batches:
            self._progress.activity = "measuring each layer's error"
            plan = self._probe(_core.Probe.errors)
            self._references = [(batch, self._results(plan, batch)) for batch in batches]

    def attempt(self, kept: Sequence[str]) -> Lowered:
        self._progress.activity = (
            f"compiling with {len(kept)} more layers in float32" if kept else "compiling"
        )
        options = replace(self._options, float_layers=(*self._options.float_layers, *kept))
        result = partition(self._program, options)
        actual = [self._results(result.plan, batch) for batch, _ in self._references]
        error = _error_of(actual, [results for _, results in self._references])
        layers = tuple(
            _layer(layer, options.calibrations[stage].error(number))
            for stage, report in enumerate(result.plan.reports)
            for number, layer in enumerate(report.layers)
        )
        warnings = (*warnings_for(result.plan, options), *_accuracy_warnings(error, options))
        notes = warnings + _asides(options)
        return Lowered(result, options, Accuracy(options.precision, layers, error, notes), warnings)

    def meet_budget(self, first: Lowered, max_error: float) -> Lowered:
        """Bisects for the fewest layers, the least accurate first, that have to stay in float32."""
        if _is_within(first, max_error):
            return first
        lowered = [layer for layer in first.accuracy.layers if layer.precision != "float32"]
        lowered.sort(key=lambda layer: layer.error or 0, reverse=True)
        ranked = list(dict.fromkeys(layer.name for layer in lowered))
        too_few, enough, best = 0, len(ranked), None
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            trial = self.attempt(ranked[:middle])
            if _is_within(trial, max_error):
                enough, best = middle, trial
            else:
                too_few = middle
        if best is None:
            message = f"max_error={max_error} leaves every layer in float32"
            best = self.attempt([*ranked, "*"])
            best = replace(best, warnings=(*best.warnings, message))
        return best


def _is_within(trial: Lowered, max_error: float) -> bool:
    return (trial.accuracy.error or 0) <= max_error


def _layer(report: _core.LayerReport, error: float | None) -> Layer:
    if report.precision is _core.Precision.float32:
        error = 0.0
    elif error is not None and math.isnan(error):
        error = math.inf
    return Layer(report.name, report.precision.name, error, report.remark)


def _error_of(actual: list[list[Any]], expected: list[list[Any]]) -> float | None:
    """The worst of the results', each over all batches. For integers, the share that differs."""
    errors = []
    for ours, theirs in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        if not isinstance(theirs[0], torch.Tensor):
            continue
        a, b = (torch.cat([x.flatten() for x in parts]) for parts in (ours, theirs))
        if a.shape != b.shape:
            errors.append(math.inf)
        elif not b.is_floating_point():
            errors.append(float((a != b).sum()) / max(b.numel(), 1))
        else:
            a, b = a[b.isfinite()].double(), b[b.isfinite()].double()
            errors.append(0.0 if a.equal(b) else float((a - b).norm() / b.norm()))
    return max((math.inf if math.isnan(e) else e for e in errors), default=None)


def _accuracy_warnings(error: float | None, options: Options) -> tuple[str, ...]:
    if error is None or error <= _ALARMING_ERROR:
        return ()
    advice = "pass max_error=, or name the worst layers of explain() in float_layers="
    if math.isinf(error) and options.precision == "float16":
        advice = 'values overflow float16: pass clip=True, or use precision="bfloat16"'
    return (f"in {options.precision} the outputs are off by {error:.0%}; {advice}",)


def warnings_for(plan: Plan, options: Options) -> tuple[str, ...]:
    """Where a precision does less than its name promises."""
    layers = [layer for report in plan.reports for layer in report.layers]
    lowered = [layer for layer in layers if layer.precision is not _core.Precision.float32]
    messages = []
    if waiting := sum(layer.remark == "needs calibration" for layer in layers):
        messages.append(
            f"{waiting} convolutions stay in float32, because int8 needs data for their ranges: "
            "pass calibration= with some batches of real inputs"
        )
    target = _core.host_target()
    is_quicker = options.precision == "int8" or (
        options.precision == "bfloat16" and target.has_bfloat16_dot
    )
    work = sum(layer.fewest_multiply_adds for layer in lowered)
    if not is_quicker and work > _MEMORY_BOUND_REUSE * sum(layer.weights for layer in lowered):
        messages.append(
            f"{options.precision} saves memory, but will not be faster than float32 here: this CPU "
            f"({target.name}) multiplies it as float32, and this model is bound by arithmetic"
        )
    if options.precision == "int8" and not target.has_byte_dot and lowered:
        kernels = (kernel for report in plan.reports for kernel in report.kernels)
        in_3x3 = sum(
            k.fewest_multiply_adds
            for k in kernels
            if k.kind == "conv 3x3" and "by i8" in k.decisions
        )
        if in_3x3 > _BREAK_EVEN_3X3_SHARE * work and options.winograd:
            messages.append(
                f"int8 saves memory, but will not be faster than float32 here: this CPU "
                f"({target.name}) has no VNNI, and float32 has Winograd's method for this model's "
                "3x3 convolutions"
            )
    return tuple(messages)


def _asides(options: Options) -> tuple[str, ...]:
    target = _core.host_target()
    if options.precision != "int8" or target.has_byte_dot:
        return ()
    return (f"this CPU ({target.name}) has no VNNI, so int8 gains less than 2 times",)
