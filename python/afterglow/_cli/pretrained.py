"""Compiles a generator from a Hugging Face name or folder. This needs transformers."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import afterglow
from afterglow._cli.audio import read_audio
from afterglow._cli.inputs import UsageError
from afterglow._errors import Error
from afterglow._reports.tables import few


def is_pretrained(model: Path) -> bool:
    """A missing file that is named like a model's is not looked for on the hub."""
    return model.is_dir() or not (
        model.exists()
        or model.is_absolute()
        or len(model.parts) > 2
        or model.suffix in (".afterglow", ".pt", ".pt2", ".onnx", ".safetensors", ".gguf")
    )


def compile_pretrained(options: argparse.Namespace) -> afterglow.Generator:
    import torch
    import transformers

    if options.threads:
        torch.set_num_threads(options.threads)
    name = str(options.model)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Error(
            f"{name} is neither a file nor a model that transformers can load: {cause}"
        ) from error
    is_speech = type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING
    kind: Any = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        kind = (
            transformers.AutoModelForSpeechSeq2Seq
            if is_speech
            else transformers.AutoModelForSeq2SeqLM
        )
    model, loading = kind.from_pretrained(
        name, dtype="float32", trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(loading["missing_keys"]):  # transformers has made them up
        raise Error(f"{name} lacks weights that {type(model).__name__} needs: {few(missing)}")
    has_tokenizer = not options.model.is_dir() or any(
        file
        for pattern in ("*token*", "vocab.*", "*.model")
        for file in options.model.glob(pattern)
    )
    tokenizer = (
        transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if has_tokenizer
        else None
    )
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name) if is_speech else None
    samples = [_sample_in(path, tokenizer, extractor) for path in options.calibration]
    return afterglow.compile_generator(
        model,
        precision=options.precision,
        calibration=samples or None,
        float_layers=options.float_layers,
        tokenizer=tokenizer,
        feature_extractor=extractor,
    )


def _sample_in(path: Path, tokenizer: Any, extractor: Any) -> Any:
    if extractor is not None:
        rate = extractor.sampling_rate
        return extractor(read_audio(path, rate), sampling_rate=rate, return_tensors="np")
    if tokenizer is None:
        raise UsageError("--calibration takes text, but the model has no tokenizer")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not text in UTF-8: {error.reason} at byte {error.start}") from None
    if "\0" in text or not text.strip():
        raise Error(f"{path} is empty, or not text in UTF-8")
    return text
