"""Lets a generator stand in for a model's own `generate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from afterglow._errors import UnsupportedError

_OF_SPEECH_RECORDS = ("return_segments", "return_dict_in_generate")


def check_supported(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """For what a generator would take, and yet answer in another form than transformers."""
    if len(args) > 2:
        raise UnsupportedError("it has more than two positional arguments")
    if hasattr(model.generation_config, "no_timestamps_token_id"):
        for name in filter(kwargs.get, _OF_SPEECH_RECORDS):
            raise UnsupportedError(f"a generator has less to give for {name}")


def as_transformers_returns(model: Any, outputs: Any) -> Any:
    if not isinstance(outputs, Mapping):
        return outputs
    from transformers import generation

    search = "Beam" if "beam_indices" in outputs else ""
    kind = "EncoderDecoder" if model.config.is_encoder_decoder else "DecoderOnly"
    return getattr(generation, f"Generate{search}{kind}Output")(**outputs)
