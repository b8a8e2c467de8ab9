"""Turns transformers' arguments into a generator's request, and its response into their results.

All goes through NumPy. The results are PyTorch's tensors if the inputs were.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from afterglow import _core
from afterglow._errors import InputError

#: From an array to the kind of the caller's inputs.
Convert = Callable[[Any], Any]


class Output(dict[str, Any]):
    """As with transformers' outputs, a field is also an attribute, and None if it is absent."""

    _FIELDS = frozenset(
        {"sequences", "sequences_scores", "scores", "logits", "beam_indices", "segments"}
    )

    def __getattr__(self, name: str) -> Any:
        if name not in self._FIELDS:
            raise AttributeError(f"a generator's output has no {name!r}")
        return self.get(name)

    def __getitem__(self, key: str | int) -> Any:
        return list(self.values())[key] if isinstance(key, int) else super().__getitem__(key)


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def converter_for(inputs: object) -> Convert:
    return sys.modules["torch"].from_numpy if is_tensor(inputs) else numpy.asarray


def as_array(value: Any, name: str) -> Any:
    if is_tensor(value):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    try:
        array = numpy.asarray(value)
    except ValueError:
        raise InputError(f"{name}: its rows have different lengths, so pad them") from None
    if array.dtype.kind not in "biuf":
        advice = ": a text goes through the tokenizer first" if array.dtype.kind == "U" else ""
        raise InputError(f"{name}: expected numbers, got {type(value).__name__}{advice}")
    return array.astype(numpy.float32 if array.dtype.kind == "f" else numpy.int64, copy=False)


def request_of(
    inputs: Any, named: dict[str, Any], input_name: str, *, adds_batch: bool = False
) -> _core.Request:
    """Takes its tensors out of `named`."""
    if inputs is None:
        raise InputError(f"{input_name} is missing")

    def read(value: Any, name: str) -> Any:
        array = None if value is None else as_array(value, name)
        return array[None] if adds_batch and array is not None and array.ndim == 1 else array

    others = (read(named.pop(name, None), name) for name in ("attention_mask", "decoder_input_ids"))
    return _core.Request(read(inputs, input_name), *others)


def settings_of(arguments: Mapping[str, Any]) -> str:
    def plain(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        return list(value) if isinstance(value, set | frozenset | range) else repr(value)

    # An empty list of processors or criteria asks for nothing.
    given = {k: None if isinstance(v, list) and not v else v for k, v in arguments.items()}
    for name, value in given.items():
        if isinstance(value, float) and not numpy.isfinite(value):
            raise InputError(f"{name}: expected a finite number, got {value}")
    return json.dumps(given, default=plain, skipkeys=True)


def _padded(rows: Sequence[Sequence[int]], padding: int) -> Any:
    matrix = numpy.full((len(rows), max(map(len, rows))), padding, numpy.int64)
    for place, row in zip(matrix, rows, strict=True):
        place[: len(row)] = row
    return matrix


def results_of(response: _core.Response, convert: Convert) -> Any:
    segments = response.segments
    if segments and not (response.wants_record and not response.has_timestamps):
        rows = [[token for segment in own for token in segment.tokens] for own in segments]
        sequences = convert(_padded(rows, response.padding))
        if not (response.wants_record or response.wants_segments):
            return sequences
        listed = [
            [
                {
                    "start": x.start,
                    "end": x.end,
                    "tokens": convert(numpy.array(x.tokens, numpy.int64)),
                }
                for x in own
            ]
            for own in segments
        ]
        return Output(sequences=sequences, segments=listed)

    sequences = convert(_padded(response.sequences, response.padding))
    if not response.wants_record:
        return sequences
    output, scores, logits = Output(sequences=sequences), response.scores, response.logits
    if response.beam_indices and scores:
        output["sequences_scores"] = convert(numpy.array(response.sequence_scores, numpy.float32))
    output |= {
        name: tuple(map(convert, steps))
        for name, steps in (("scores", scores), ("logits", logits))
        if steps
    }
    if response.beam_indices:
        output["beam_indices"] = convert(_padded(response.beam_indices, -1).astype(numpy.int32))
    return output
