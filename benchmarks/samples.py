"""Real inputs that packages ship. Calibration and evaluation share no photograph or text."""

from __future__ import annotations

import random
import re
import textwrap
from importlib.resources import files
from typing import Any

import numpy
import torch

from benchmarks.models import TEXT_MODELS, Inputs

#: scikit-image's, by turns for calibration and for evaluation.
_PHOTOGRAPHS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "rocket.jpg",
    "motorcycle_left.png",
    "camera.png",
    "coins.png",
    "ihc.png",
    "grass.png",
    "gravel.png",
)
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MOST_CHARACTERS = 540


def _crops(half: int, count: int) -> list[Inputs]:
    from PIL import Image

    names, draw = _PHOTOGRAPHS[half::2], random.Random(half)
    crops: list[Inputs] = []
    for number in range(count):
        with (files("skimage") / "data" / names[number % len(names)]).open("rb") as file:
            image = Image.open(file).convert("RGB")
        side = int(min(image.size) * draw.uniform(0.4, 1))
        left, top = (draw.randint(0, size - side) for size in image.size)
        pixels = numpy.asarray(image.resize((224, 224), box=(left, top, left + side, top + side)))
        normal = torch.tensor((pixels / 255 - _MEAN) / _DEVIATION, dtype=torch.float32)
        crops.append((normal.permute(2, 0, 1)[None].contiguous(),))
    return crops


def paragraphs(half: int, longer_than: int = 400) -> list[str]:
    """Of the Python language reference, which comes with Python."""
    from pydoc_data.topics import topics

    texts = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
    prose = sorted(
        t for t in texts if len(t) > longer_than and sum(map(str.isalpha, t)) > 0.76 * len(t)
    )
    random.Random(0).shuffle(prose)
    return prose[half::2]


def texts(half: int, count: int) -> list[str]:
    """Sentences, but for an eighth that are paragraphs of up to about 128 tokens, shuffled."""
    prose, draw = paragraphs(half, longer_than=20), random.Random(half)
    chosen = [text for text in prose if len(text) > 250][: count // 8]
    split = (re.split(r"(?<=[.:;?]) (?=[A-Z])", text) for text in prose if text not in chosen)
    sentences = sorted({part for parts in split for part in parts if part.count(" ") >= 2})
    if len(chosen) + len(sentences) < count:
        raise ValueError(f"Python's language reference does not have {count} texts")
    chosen += draw.sample(sentences, count - len(chosen))
    draw.shuffle(chosen)
    return [textwrap.shorten(text, _MOST_CHARACTERS, placeholder="") for text in chosen]


def pairs(half: int, count: int) -> list[tuple[str, str]]:
    """Queries and passages. A query is a few words of its own passage, or as often of another."""
    passages, draw = texts(half, count), random.Random(half)

    def query(passage: str) -> str:
        words = draw.choice([passage, draw.choice(passages)]).split()
        length = draw.randint(3, 8)
        start = draw.randint(0, max(0, len(words) - length))
        return " ".join(words[start : start + length])

    return [(query(passage), passage) for passage in passages]


def _sentences(repository: str, tokens: int, half: int, count: int) -> list[Inputs]:
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(repository)
    options = {"max_length": tokens, "padding": "max_length", "truncation": True}
    encoded = (tokenizer(text, return_tensors="pt", **options) for text in paragraphs(half)[:count])
    return [(item.input_ids, item.attention_mask) for item in encoded]


def for_model(name: str) -> tuple[list[Inputs], list[Inputs]]:
    """40 inputs to calibrate on, and 20 to evaluate on."""
    if name in TEXT_MODELS:
        repository, tokens, _ = TEXT_MODELS[name]
        return _sentences(repository, tokens, 0, 40), _sentences(repository, tokens, 1, 20)
    return _crops(0, 40), _crops(1, 20)
