"""Loads the pretrained models that do not generate, and finds out what they take."""

from __future__ import annotations

import importlib.util
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch

from afterglow._cli import pretrained
from afterglow._cli.errors import warn
from afterglow._cli.repositories import Repository
from afterglow._cli.samples import read_image, read_lines
from afterglow._inputs.sizes import AUDIO_SAMPLES, IMAGE_SIDE, LENGTH
from afterglow._runtime.interface import TensorInfo

_TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@dataclass(frozen=True)
class Medium:
    """The inputs for one of text, images and sound."""

    inputs: Sequence[TensorInfo]
    #: Typical values of the names in their shapes.
    sizes: Mapping[str, int]
    #: From a raw file to the arrays of some calls. None if the model has no preprocessor.
    read: Callable[[Path], Sequence[Mapping[str, Any]]] | None
    #: For text. Some heads look for special tokens, which random ids would lack.
    tokenizer: Any = None


@dataclass(frozen=True)
class Network:
    #: It takes its tensors by name.
    module: torch.nn.Module
    media: Sequence[Medium]
    #: Weights that the checkpoint lacks, perhaps because only training uses them. They are NaN, so
    #: a call shows whether they matter.
    missing: Sequence[str] = ()

    @property
    def parameters(self) -> list[str]:
        return _parameters_of(self.module)

    @property
    def inputs(self) -> list[TensorInfo]:
        """The usual ones, in the order of the parameters."""
        usual = {x.name: x for medium in self.media for x in medium.inputs}
        return [usual[name] for name in self.parameters if name in usual]


def load_network(repository: Repository) -> Network:
    if repository.timm_name:
        return _from_timm(repository)
    if not repository.embeds_sentences:
        return _from_transformers(repository)
    if importlib.util.find_spec("sentence_transformers"):
        return _from_sentence_transformers(repository)
    warn(
        f"{repository.name} is compiled without its pooling and normalisation, so it returns a "
        "vector for each token. For sentence embeddings: pip install sentence-transformers"
    )
    return _from_transformers(repository)


def _parameters_of(module: torch.nn.Module) -> list[str]:
    return list(inspect.signature(type(module).forward).parameters)[1:]


def _from_timm(repository: Repository) -> Network:
    import timm

    with repository.loading():
        model = timm.create_model(str(repository.timm_name), pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    transform, name = timm.data.create_transform(**config), _parameters_of(model)[0]
    channels, height, width = config["input_size"]

    def read(path: Path) -> list[dict[str, Any]]:
        return [{name: transform(read_image(path).convert("L" if channels == 1 else "RGB"))[None]}]

    return Network(model, [_images(name, (1, channels, height, width), read)])


class _Embedder(torch.nn.Sequential):
    """A SentenceTransformer's steps, which take tensors in place of a dict of features."""

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        given = zip(_TOKEN_INPUTS, (input_ids, mask, token_type_ids), strict=True)
        features = super().forward({k: x for k, x in given if x is not None})  # type: ignore[no-untyped-call]
        return {k: features[k] for k in ("sentence_embedding", "token_embeddings") if k in features}


def _from_sentence_transformers(repository: Repository) -> Network:
    pretrained.quiet_transformers()
    from sentence_transformers import SentenceTransformer

    with repository.loading():
        model = SentenceTransformer(repository.name, device="cpu", trust_remote_code=False)
        text = _text(model.tokenizer, model.max_seq_length)
    return Network(_Embedder(*model).float().eval(), [text])


def _from_transformers(repository: Repository) -> Network:
    transformers, config = pretrained.quiet_transformers(), pretrained.config_of(repository)
    kind = None if repository.embeds_sentences else pretrained.class_with_head(config)
    model, missing = pretrained.load_model(repository, kind or transformers.AutoModel)
    if any(name.startswith("pooler.") for name in missing):  # a bare encoder's is optional
        model.pooler = None
    for name, weight in model.state_dict().items():
        if name in missing and weight.is_floating_point():
            weight.fill_(torch.nan)
    model.config.use_cache = False
    parameters, media = _parameters_of(model), []
    if "input_ids" in parameters:
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        media.append(_text(pretrained.load_tokenizer(repository), positions))
    with repository.loading():
        if "pixel_values" in parameters:
            media.append(_pixels(repository, getattr(config, "vision_config", config)))
        for name in {"input_values", "input_features"}.intersection(parameters):
            media.append(_sound(repository, name))
    return Network(model.eval(), media, missing)


def _text(tokenizer: Any, positions: int | None) -> Medium:
    names = _TOKEN_INPUTS[:2] if tokenizer is None else tokenizer("a").keys() & _TOKEN_INPUTS
    limits = [x for x in (positions, getattr(tokenizer, "model_max_length", None)) if x and x > 0]
    longest = min([*limits, 1 << 20])

    def read(path: Path) -> list[dict[str, Any]]:
        texts = (line.split("\t", 1) for line in read_lines(path))
        return [
            tokenizer(*text, truncation=True, max_length=longest, return_tensors="np")
            for text in texts
        ]

    inputs = [TensorInfo(name, "int64", ("batch", "length")) for name in names]
    sizes = {"batch": 1, "length": min(LENGTH, longest)}
    return Medium(inputs, sizes, None if tokenizer is None else read, tokenizer)


def _images(name: str, shape: Sequence[int], read: Any) -> Medium:
    *others, height, width = shape[1:]
    tensor = TensorInfo(name, "float32", ("batch", *others, "height", "width"))
    return Medium([tensor], {"batch": 1, "height": height, "width": width}, read)


def _pixels(repository: Repository, config: Any) -> Medium:
    if not _has_preprocessor(repository):
        side = getattr(config, "image_size", IMAGE_SIDE)
        sides = itertools.repeat(side, 2) if isinstance(side, int) else side
        return _images("pixel_values", (1, getattr(config, "num_channels", 3), *sides), None)
    from PIL import Image

    kind = pretrained.quiet_transformers().AutoImageProcessor
    processor = pretrained.load_preprocessor(repository, kind)

    def prepared(image: Any) -> Any:
        return processor(image, return_tensors="pt")

    shape = prepared(Image.new("RGB", (IMAGE_SIDE, IMAGE_SIDE)))["pixel_values"].shape
    return _images("pixel_values", shape, lambda path: [prepared(read_image(path))])


def _sound(repository: Repository, name: str) -> Medium:
    waveform = TensorInfo(name, "float32", ("batch", "samples"))
    if not _has_preprocessor(repository):
        return Medium([waveform], {"batch": 1, "samples": AUDIO_SAMPLES}, None)
    kind = pretrained.quiet_transformers().AutoFeatureExtractor
    extractor = pretrained.load_preprocessor(repository, kind)
    rate = extractor.sampling_rate
    second = extractor(numpy.zeros(rate, "float32"), sampling_rate=rate, return_tensors="np")[name]

    def read(path: Path) -> list[dict[str, Any]]:
        return [pretrained.features_of(extractor, path)]

    if second.ndim == 2:
        return Medium([waveform], {"batch": 1, "samples": second.shape[1]}, read)
    return Medium([TensorInfo(name, "float32", ("batch", *second.shape[1:]))], {"batch": 1}, read)


def _has_preprocessor(repository: Repository) -> bool:
    folder = Path(repository.name)
    return not folder.is_dir() or any(folder.glob("*processor_config.json"))
