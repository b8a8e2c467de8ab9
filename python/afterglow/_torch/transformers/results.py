"""Lets a generator stand in for a model's own `generate`."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from afterglow._errors import UnsupportedError

_OF_SPEECH_RECORDS = ("return_segments", "return_dict_in_generate")


def check_supported(
    model: Any, generate: object, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """For what a generator would take, and yet answer otherwise than the model's `generate`."""
    for name in _overridden(model, generate):
        raise UnsupportedError(f"the model has its own {name}")
    if len(args) > 2:
        raise UnsupportedError("it has more than two positional arguments")
    if hasattr(model.generation_config, "no_timestamps_token_id"):
        for name in filter(kwargs.get, _OF_SPEECH_RECORDS):
            raise UnsupportedError(f"a generator has less to give for {name}")


def _overridden(model: Any, generate: object) -> Iterator[str]:
    """A generator does what transformers' own loop does, and what Whisper adds to it."""
    from transformers import GenerationMixin
    from transformers.models.whisper.generation_whisper import WhisperGenerationMixin

    known = (GenerationMixin.generate, WhisperGenerationMixin.generate)
    if getattr(generate, "__func__", None) not in known:
        yield "generate"
    for name, plain in vars(GenerationMixin).items():
        if inspect.isfunction(plain) and name != "generate":
            origin = getattr(getattr(type(model), name), "__module__", "")
            if name in vars(model) or not origin.startswith("transformers."):
                yield name


def as_transformers_returns(model: Any, outputs: Any) -> Any:
    if not isinstance(outputs, Mapping):
        return outputs
    from transformers import generation

    search = "Beam" if "beam_indices" in outputs else ""
    kind = "EncoderDecoder" if model.config.is_encoder_decoder else "DecoderOnly"
    return getattr(generation, f"Generate{search}{kind}Output")(**outputs)
