"""Loads transformers' models, and compiles those that generate."""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

import afterglow
from afterglow._cli.audio import read_audio
from afterglow._cli.repositories import Repository
from afterglow._cli.samples import read_text
from afterglow._errors import Error, UsageError
from afterglow._reports.tables import few


def quiet_transformers() -> Any:
    """The library. What it would log about a checkpoint is checked here."""
    import transformers

    # The libraries that it imports set off deprecations there, which a user cannot act on.
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    return transformers


def config_of(repository: Repository) -> Any:
    with repository.loading():
        return quiet_transformers().AutoConfig.from_pretrained(
            repository.name, trust_remote_code=False
        )


def class_with_head(config: Any) -> Any:
    """That which the config names. None if it names a bare model, or none that is known."""
    transformers = quiet_transformers()
    named = getattr(transformers, (config.architectures or [""])[0], None)
    is_model = isinstance(named, type) and issubclass(named, transformers.PreTrainedModel)
    is_bare = named is transformers.MODEL_MAPPING.get(type(config), None)
    return named if is_model and not is_bare else None


def generates(repository: Repository) -> bool:
    if repository.timm_name or repository.embeds_sentences:
        return False
    transformers, config = quiet_transformers(), config_of(repository)
    if named := class_with_head(config):
        return bool(named.can_generate())
    # A bare one's head is usually its embedding. BERT and its kin are listed as causal too.
    kind = type(config)
    return (
        kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        or kind in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING
    ) or (
        kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and kind not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    )


def load_model(repository: Repository, kind: Any) -> tuple[Any, list[str]]:
    """With the names of the weights that the checkpoint lacks, and transformers has made up."""
    with repository.loading():
        model, loading = kind.from_pretrained(
            repository.name, dtype="float32", trust_remote_code=False, output_loading_info=True
        )
    return model, sorted(loading["missing_keys"])


def lack_of_weights(name: str, model: Any, missing: Sequence[str]) -> Error:
    return Error(f"{name} lacks weights that {type(model).__name__} needs: {few(missing)}")


def load_preprocessor(repository: Repository, kind: Any) -> Any:
    with repository.loading():
        return kind.from_pretrained(repository.name, trust_remote_code=False)


def load_tokenizer(repository: Repository) -> Any:
    kind = quiet_transformers().AutoTokenizer
    return load_preprocessor(repository, kind) if repository.has_tokenizer else None


def use_threads(options: argparse.Namespace) -> None:
    if options.threads:
        torch.set_num_threads(options.threads)


def compile_pretrained(repository: Repository, options: argparse.Namespace) -> afterglow.Generator:
    use_threads(options)
    transformers, config = quiet_transformers(), config_of(repository)
    is_speech = type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING
    kind = transformers.AutoModelForCausalLM
    if is_speech and config.is_encoder_decoder:
        kind = transformers.AutoModelForSpeechSeq2Seq
    elif config.is_encoder_decoder:
        kind = class_with_head(config) or transformers.AutoModelForSeq2SeqLM
    tokenizer = load_tokenizer(repository)
    extractor = (
        load_preprocessor(repository, transformers.AutoFeatureExtractor) if is_speech else None
    )
    samples = [_sample_in(path, tokenizer, extractor) for path in options.calibration]
    model, missing = load_model(repository, kind)
    if missing:
        raise lack_of_weights(repository.name, model, missing)
    return afterglow.compile_generator(
        model,
        precision=options.precision,
        calibration=samples or None,
        float_layers=options.float_layers,
        tokenizer=tokenizer,
        feature_extractor=extractor,
    )


def features_of(extractor: Any, path: Path) -> Any:
    rate = extractor.sampling_rate
    return extractor(read_audio(path, rate), sampling_rate=rate, return_tensors="np")


def _sample_in(path: Path, tokenizer: Any, extractor: Any) -> Any:
    if extractor is not None:
        return features_of(extractor, path)
    if tokenizer is None:
        raise UsageError("--calibration takes text, but the model has no tokenizer")
    return read_text(path)
