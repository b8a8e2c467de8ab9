"""`afterglow.quantize`. Nothing here imports PyTorch."""

from __future__ import annotations

import functools
import json
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any, Literal

from afterglow import _core
from afterglow._errors import InputError, PrecisionWarning, UnsupportedError
from afterglow._loading import LoadedCode, model_of, options_for
from afterglow._reports.explain import Accuracy
from afterglow._reports.progress import Progress
from afterglow._runtime import trees
from afterglow._runtime.calibration import CalibrationReader, copies_of
from afterglow._runtime.description import Description, read_descriptions
from afterglow._runtime.files import PathLike
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.reading import naming, read_source
from afterglow._runtime.threads import check_threads
from afterglow._runtime.tuning import Batch, Metric, PrecisionChoice, accuracy_fields, search


def quantize(
    source: PathLike | IO[bytes] | bytes,
    precision: Literal["bfloat16", "float16", "int8", "int8_weights", "int4_weights"] = "int8",
    *,
    calibration: Iterable[Any] | Mapping[str, Iterable[Any]] | None = None,
    max_error: float | None = None,
    metric: Metric | None = None,
    float_layers: Sequence[str] = (),
    clip: bool = False,
    group_size: int = 64,
    threads: int | None = None,
) -> CompiledModel:
    """Loads a saved float32 model in a lower precision, in which it can be saved again.

    Args:
        source: As for `load`.
        precision: As for `compile`.
        calibration: Some calls' real arguments, each a tuple or a mapping of NumPy's arrays or of
            tensors. They are for the first function, unless they come in a mapping by the names of
            functions. A file has no example, so errors are measured only on these.
        max_error: It, `metric`, `float_layers`, `clip` and `group_size` are as for `compile`.
        threads: As for `load`.

    Raises:
        FormatError: As `load` does.
        UnsupportedError: If the file holds a generator, or a model in a lower precision.
    """
    choice = PrecisionChoice(precision, float_layers, clip, group_size, metric)
    if choice.precision == "float32":
        raise ValueError("quantize needs a lower precision than float32; load() keeps that")
    choice.check_tuning(calibration, max_error)
    check_threads(threads)

    start = time.perf_counter()
    with naming(source):
        model = read_source(source)
        return in_precision(
            model, choice, calibration, None, max_error, "cpu", threads or 0, False, start
        )


def in_precision(
    model: _core.Model,
    choice: PrecisionChoice,
    calibration: Iterable[Any] | Mapping[str, Iterable[Any]] | None,
    example: Mapping[str, Any] | None,
    max_error: float | None,
    backend: str,
    threads: int,
    tune: bool,
    start: float,
) -> CompiledModel:
    """Errors are measured on the calibration data, or else on the example."""
    if calibration is None and example is None and (max_error is not None or choice.metric):
        raise ValueError("max_error and metric need calibration=, since a file holds no example")
    with Progress("reading the model") as progress:
        saved = _Saved(model, options_for(backend, tune), threads)
        batches = [] if calibration is None else saved.batches(calibration)
        examples = [] if batches or example is None else [saved.batch_of(example)]
        found = search(
            saved.compile, choice, batches, examples, max_error, saved.winograd, progress
        )
    for message in found.warnings:
        warnings.warn(message, PrecisionWarning, stacklevel=3)
    if not found.accuracy.layers:
        message = "the model has no float32 convolution, linear layer or embedding to quantize"
        warnings.warn(message, PrecisionWarning, stacklevel=3)

    module = found.candidate.module
    texts = [_with_accuracy(function.description, found.accuracy) for function in module.functions]
    descriptions = [replace(x, accuracy=found.accuracy) for x in saved.descriptions]
    seconds = time.perf_counter() - start
    return model_of(_core.with_descriptions(module, texts), descriptions, backend, threads, seconds)


def _with_accuracy(description: str, accuracy: Accuracy) -> str:
    return json.dumps(json.loads(description) | {"accuracy": accuracy_fields(accuracy)})


def _outputs_of(description: Description, results: list[Any]) -> Any:
    return trees.unflatten(description.results, iter(results))


class _Saved:
    def __init__(self, model: _core.Model, options: _core.Options, threads: int) -> None:
        if model.has_attachment("generator"):
            raise UnsupportedError(
                "the file holds a generator, which is quantized as it is compiled: pass precision= "
                "to compile_generator"
            )
        self.descriptions = read_descriptions(model)
        if (precision := self.descriptions[0].accuracy.precision) != "float32":
            raise UnsupportedError(
                f"the model is already in {precision}: quantize one that was saved in float32"
            )
        self._model, self._options, self._threads = model, options, threads
        self.winograd = options.winograd and model.winograd

    def compile(self, trial: _core.Trial) -> _Candidate:
        module = _core.compile_trial(self._model, trial, self._options, self._threads)
        return _Candidate(module, self.descriptions, self._threads)

    def batch_of(self, example: Mapping[str, Any]) -> Batch:
        """For a function whose arguments are all tensors."""
        described = self.descriptions[0]
        if missing := [name for name in described.order if name not in example]:
            raise InputError(f"the example lacks the inputs {missing}")
        leaves = [example[name] for name in described.order]
        return Batch(0, leaves, functools.partial(_outputs_of, described))

    def batches(self, calibration: Iterable[Any] | Mapping[str, Iterable[Any]]) -> list[Batch]:
        """Checked as the arguments of the float32 model."""
        plain = self.compile(_core.Trial(PrecisionChoice().native()))
        names = [function.name for function in plain.module.functions]
        by_name = calibration if isinstance(calibration, Mapping) else {names[0]: calibration}
        if not by_name:
            raise InputError("the calibration data is empty")
        if unknown := [name for name in by_name if name not in names]:
            raise InputError(
                f"calibration: the model has no function {unknown[0]!r}, but {names}; one batch "
                "goes in a list"
            )
        batches = []
        for name, data in by_name.items():
            number = names.index(name)
            code, described = plain.codes[number], self.descriptions[number]
            tensors = [name for leaf, name in code.leaves if leaf in trees.LEAVES]
            reader = CalibrationReader(
                code.flatten, tensors, list(described.arguments), described.order
            )
            unflatten = functools.partial(_outputs_of, described)
            batches += [Batch(number, leaves, unflatten) for leaves in reader.read(data)]
        return batches


class _Candidate:
    def __init__(
        self, module: _core.Module, descriptions: Sequence[Description], threads: int
    ) -> None:
        self.module = module
        pairs = zip(module.functions, descriptions, strict=True)
        self.codes = [LoadedCode(function, described, threads) for function, described in pairs]
        self.steps = [step for code in self.codes for step in code.steps]

    def run(self, batch: Batch) -> list[Any]:
        code = self.codes[batch.function]
        return code.run(copies_of(batch.leaves), self.module.new_state() if code.slots else None)

    def as_array(self, result: Any) -> Any:
        return result if hasattr(result, "shape") else None
