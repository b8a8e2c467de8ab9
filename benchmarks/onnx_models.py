"""ONNX models that other projects publish, with inputs of several sizes. It imports no PyTorch."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

Feed = dict[str, Any]
_MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@dataclass(frozen=True)
class Published:
    #: An installed package, or a Hugging Face repository.
    place: str
    file: str
    #: From a generator of random numbers and some sizes.
    make_feed: Callable[..., Feed]
    #: The first are those that its package mostly uses.
    sizes: Sequence[tuple[int, ...]]

    def path(self) -> Path:
        if "/" in self.place:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(self.place, self.file))
        spec = importlib.util.find_spec(self.place)
        if spec is None or spec.origin is None:
            raise FileNotFoundError(f"the package {self.place} is not installed")
        return next(Path(spec.origin).parent.glob(self.file))

    def feed(self, sizes: Sequence[int]) -> Feed:
        return self.make_feed(numpy.random.default_rng(0), *sizes)


def _bytes(random: Any, batch: int) -> Feed:
    return {"bytes": random.integers(257, size=(batch, 2048), dtype="int32")}


def _images(random: Any, batch: int, height: int, width: int) -> Feed:
    return {"x": random.uniform(-1, 1, (batch, 3, height, width)).astype("float32")}


def _noise(random: Any, *shape: int) -> Any:
    return random.normal(scale=0.1, size=shape).astype("float32")


def _chunks(random: Any, batch: int, rate: int) -> Feed:
    samples = _noise(random, batch, 576 * rate // 16000)
    return {"input": samples, "state": _noise(random, 2, batch, 128), "sr": numpy.array(rate)}


def _frames(random: Any, count: int) -> Feed:
    return {"input": _noise(random, count, 576)} | {x: _noise(random, 1, 1, 128) for x in "hc"}


def _tokens(random: Any, batch: int, length: int) -> Feed:
    ids = random.integers(1000, 30000, (batch, length))
    mask = numpy.ones_like(ids)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}


def _phonemes(random: Any, length: int) -> Feed:
    without_noise = numpy.array([0, 1, 0], "float32")
    phonemes = random.integers(1, 60, (1, length))
    return {"input": phonemes, "input_lengths": numpy.array([length]), "scales": without_noise}


_TEXT_SIZES = (1, 128), (1, 16), (8, 64)
MODELS = {
    "magika": Published("magika", "models/*/model.onnx", _bytes, [(1,), (8,)]),
    "rapidocr detection": Published(
        "rapidocr", "models/*_det_*.onnx", _images, [(1, 736, 992), (2, 160, 96)]
    ),
    "rapidocr orientation": Published(
        "rapidocr", "models/*_cls_*.onnx", _images, [(6, 48, 192), (1, 48, 192)]
    ),
    "rapidocr recognition": Published(
        "rapidocr", "models/*_rec_*.onnx", _images, [(6, 48, 320), (1, 48, 485)]
    ),
    "silero-vad": Published("silero_vad", "data/silero_vad.onnx", _chunks, [(1, 16000), (3, 8000)]),
    "silero-vad, LSTM": Published("silero_vad", "data/*_sequence.onnx", _frames, [(512,), (1,)]),
    "MiniLM": Published(_MINILM, "onnx/model.onnx", _tokens, _TEXT_SIZES),
    "MiniLM, quantized": Published(_MINILM, "onnx/model_quantized.onnx", _tokens, _TEXT_SIZES),
    "piper": Published(*VOICE, _phonemes, [(100,), (21,)]),
}
