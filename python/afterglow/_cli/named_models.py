"""A Hugging Face or timm model that does not generate."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy
import torch

import afterglow
from afterglow._cli.comparing import against_float32, verification
from afterglow._cli.errors import cause_of
from afterglow._cli.inputs import blaming, by_name, read_arrays
from afterglow._cli.kinds import Kind, kind_of, wrong_kind
from afterglow._cli.networks import load_network
from afterglow._cli.outputs import named_results
from afterglow._cli.pretrained import lack_of_weights, use_threads
from afterglow._cli.repositories import Repository
from afterglow._cli.tuning import tuning_of
from afterglow._errors import InputError, UnsupportedError, UsageError
from afterglow._inputs.call import Call
from afterglow._inputs.conversion import Array, converted
from afterglow._inputs.made_up import made_up_arrays
from afterglow._inputs.sizes import check_names, shape_at
from afterglow._reports.verification import EAGER
from afterglow._torch.verify.range_ends import resized

Tensors = dict[str, torch.Tensor]

#: Every vocabulary has so many tokens.
_FEWEST_TOKENS = 8
_TEXT = "The ferry left the harbour at dawn, and by noon we could see the hills of the island. "


class NamedModel:
    def __init__(self, repository: Repository, options: argparse.Namespace) -> None:
        if options.command == "run" and not options.inputs:
            raise UsageError("give the inputs with --inputs")
        use_threads(options)
        self._options, self._name = options, repository.name
        self._network = load_network(repository)
        self._example = self._read(options.inputs) if options.inputs else self._made_up()
        self._samples = [x for path in options.calibration for x in self._samples_in(path)]
        try:
            with torch.no_grad():
                self._expected = self._network.module(**self._example)
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            shapes = ", ".join(f"{k} {list(x.shape)}" for k, x in self._example.items())
            raise InputError(f"{self._name} does not take {shapes}: {cause_of(error)}") from None
        results, missing = named_results(self._expected).values(), self._network.missing
        if missing and any(x.isnan().any() for x in results if torch.is_tensor(x)):
            raise lack_of_weights(self._name, self._network.module, missing)

    @functools.cached_property
    def model(self) -> afterglow.CompiledModel:
        options, module, example = self._options, self._network.module, self._example
        tuning = tuning_of(options) | {"winograd": options.winograd}
        if options.fixes_shapes:
            fitted = [{k: resized(x[k], example[k].shape) for k in x} for x in self._samples]
            return afterglow.compile(
                module, (), example, fallback=False, calibration=fitted or None, **tuning
            )
        afterglow.optimize(module, calibration=self._samples or None, **tuning)
        with torch.no_grad():
            module(**example)
        optimization = afterglow.optimized(module)
        if (whole := optimization.parts.get("")) is None:
            raise UnsupportedError(
                f"{self._name} cannot be compiled as a whole. In Python, afterglow.optimize "
                "compiles it in parts"
            )
        return whole

    def call(self) -> Call:
        return Call((), self._example, self._example, is_made_up=not self._options.inputs)

    def verify(self, call: Call) -> afterglow.Verification:
        """Of the very code that `compile` saves, whose sizes vary."""
        actual, tolerance = self.model(**call.kwargs), self._options.tolerance
        route = against_float32(self.model, actual, self._expected, EAGER, tolerance)
        return verification(self.model, [route])

    def _made_up(self) -> Tensors:
        media, inputs = self._network.media, self._network.inputs
        if not inputs:
            raise UsageError(f"no inputs can be made up for {self._name}: give them with --inputs")
        sizes = {name: value for medium in media for name, value in medium.sizes.items()}
        check_names(self._options.sizes, sizes)
        sizes |= self._options.sizes
        arrays = made_up_arrays(inputs, [shape_at(x, sizes) for x in inputs], _FEWEST_TOKENS)
        for tokenizer in (x.tokenizer for x in media if x.tokenizer is not None):
            length = sizes["length"]
            ids = tokenizer(_TEXT * length, truncation=True, max_length=length)["input_ids"]
            arrays["input_ids"][:] = numpy.resize(ids, length)
        return self._tensors(arrays)

    def _read(self, paths: Sequence[Path]) -> Tensors:
        """Any of the model's arguments by name, or else the first of its usual ones in order."""
        found = read_arrays(paths)
        keys = [str(key) for key, _ in found]
        are_known = bool(keys) and set(keys) <= set(self._network.parameters)
        usual = [x.name for x in self._network.inputs] or self._network.parameters
        with blaming(paths):
            return self._tensors(by_name(found, keys if are_known else usual[: len(found) or None]))

    def _tensors(self, arrays: Mapping[str, Array]) -> Tensors:
        usual = {x.name: x.dtype for x in self._network.inputs}

        def tensor(name: str, array: Array) -> torch.Tensor:
            widest = {"f": "float32", "i": "int64", "u": "int64"}.get(array.dtype.kind)
            return torch.tensor(converted(name, array, usual.get(name, widest or array.dtype.name)))

        return {k: tensor(k, arrays[k]) for k in self._network.parameters if k in arrays}

    def _samples_in(self, path: Path) -> list[Tensors]:
        media = self._network.media
        if (kind := kind_of(path)) in (Kind.NPY, Kind.NPZ):
            samples = [self._read([path])]
        elif len(media) == 1 and media[0].read is not None:
            samples = [
                self._tensors({k: numpy.asarray(x) for k, x in arrays.items()})
                for arrays in media[0].read(path)
            ]
        else:
            lack = "takes several media" if len(media) > 1 else "has no tokenizer or preprocessor"
            raise wrong_kind(path, kind, "an .npy or .npz file", f"{self._name} {lack}")
        if missing := [name for name in self._example if name not in samples[0]]:
            raise InputError(f"{path} lacks {missing}, which the model is compiled to take")
        return [{name: sample[name] for name in self._example} for sample in samples]
