"""The texts that a generator's file holds beside its functions. docs/format.md describes them."""

from __future__ import annotations

import json
from typing import Any

from transformers import GenerationConfig
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from afterglow._torch.transformers.steps import Stepper

#: What Whisper adds to a generation config. As in transformers, other additions have no effect.
_OF_SPEECH = {
    "forced_decoder_ids",
    "is_multilingual",
    "lang_to_id",
    "language",
    "max_initial_timestamp_index",
    "no_timestamps_token_id",
    "return_timestamps",
    "task",
    "task_to_id",
}


def attachments_of(
    stepper: Stepper, precision: str, tokenizer: Any, extractor: Any
) -> dict[str, str]:
    model = stepper.model
    given = model.generation_config.to_dict()
    known = GenerationConfig().to_dict().keys() - {"transformers_version", "_from_model_config"}
    is_speech = given.get("no_timestamps_token_id") is not None
    if is_speech:
        known |= _OF_SPEECH
        given.setdefault("forced_decoder_ids", getattr(model.config, "forced_decoder_ids", None))
    config = {key: value for key, value in given.items() if key in known and value is not None}
    description = {
        "context": stepper.context,
        "counts_padding": stepper.counts_padding,
        "config": json.dumps(config, default=str),
        "languages": TO_LANGUAGE_CODE if is_speech else {},
        "precision": precision,
        "input_name": model.main_input_name,
        "sampling_rate": extractor and extractor.sampling_rate,
        "special_tokens": {},
    }
    texts = {}
    if tokenizer is not None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise TypeError(
                f"tokenizer: expected one that has a tokenizer.json, got {type(tokenizer).__name__}"
            )
        definition = json.loads(tokenizer.backend_tokenizer.to_str())
        definition |= {"padding": None, "truncation": None}  # which its last call has left
        texts["tokenizer"] = json.dumps(definition, ensure_ascii=False, separators=(",", ":"))
        if tokenizer.chat_template:
            texts["chat_template"] = tokenizer.get_chat_template()
        description["special_tokens"] = tokenizer.special_tokens_map
    return {"generator": json.dumps(description), **texts}
