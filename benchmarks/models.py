"""The models of the speed table."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks import other_models

Inputs = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Workload:
    model: torch.nn.Module
    inputs: Inputs
    pretrained: bool
    precision: str = "float32"
    calibration: Sequence[Inputs] = ()


class _HiddenStates(torch.nn.Module):
    """A text encoder with plain tensors in and out, which every engine can take."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def _hub_has(repository: str) -> bool:
    """Asks once and briefly: offline, the hub's own client retries for a long time."""
    import huggingface_hub as hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if isinstance(hub.try_to_load_from_cache(repository, "model.safetensors"), str):
        return True
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json"), timeout=20)
    except Exception:  # noqa: BLE001 - each HTTP client has its own errors
        return False
    return True


def download(repository: str, load: Callable[[], torch.nn.Module]) -> torch.nn.Module | None:
    if _hub_has(repository):
        with contextlib.suppress(OSError, RuntimeError):
            return load()
    return None


def _calibrate(model: torch.nn.Module, inputs: Inputs) -> None:
    """Fresh batch norms are the identity or zero, which would hide mistakes."""
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = None
            torch.nn.init.uniform_(norm.weight, 0.3, 0.8)
            torch.nn.init.uniform_(norm.bias, 0.0, 0.5)
    with torch.no_grad():
        model.train()(*inputs)


def _image_model(name: str, batch: int, pretrained: bool) -> Workload:
    import timm

    repository = f"timm/{name}"
    model = None
    if pretrained:
        model = download(
            repository, lambda: timm.create_model(f"hf-hub:{repository}", pretrained=True)
        )
    downloaded = model is not None
    if model is None:
        model = timm.create_model(name)
        _calibrate(model, (torch.randn(2, 3, 224, 224),))
    return Workload(model.eval(), (torch.randn(batch, 3, 224, 224),), downloaded)


def _text_model(
    repository: str, tokens: int, config: dict[str, int], batch: int, pretrained: bool
) -> Workload:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    encoder = None
    if pretrained:
        encoder = download(repository, lambda: transformers.BertModel.from_pretrained(repository))
    downloaded = encoder is not None
    if encoder is None:
        encoder = transformers.BertModel(transformers.BertConfig(**config))
    ids = torch.randint(1000, 30000, (batch, tokens))
    mask = torch.ones_like(ids)
    mask[:, tokens - tokens // 8 :] = 0  # padding, so that the mask matters
    return Workload(_HiddenStates(encoder).eval(), (ids, mask), downloaded)


_IMAGE_MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "efficientnet-b0": "efficientnet_b0.ra_in1k",
    "vit-s16": "vit_small_patch16_224.augreg_in21k_ft_in1k",
}
_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
TEXT_MODELS = {
    "minilm-l6": ("sentence-transformers/all-MiniLM-L6-v2", 32, _MINILM),
    "bert-base": ("google-bert/bert-base-uncased", 128, {}),
}
NAMES = (*_IMAGE_MODELS, *TEXT_MODELS)
#: Other families, so that tuning for the table would show.
OTHERS = (
    "densenet121",
    "convnext_atto",
    "regnety_008",
    "mobilenetv3_large_100",
    "swin_tiny_patch4_window7_224",
    *other_models.MAKERS,
)


def load(name: str, *, batch: int = 1, pretrained: bool = False) -> Workload:
    """The same in every process. Weights that cannot be downloaded are seeded."""
    torch.manual_seed(0)
    if name == "mlp":
        layers = (
            torch.nn.Linear(32, 64),
            torch.nn.ReLU(),
            torch.nn.Linear(64, 64),
            torch.nn.ReLU(),
        )
        model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 8))
        return Workload(model.eval(), (torch.randn(batch, 32),), pretrained=False)
    if name in other_models.MAKERS:
        other, inputs = other_models.MAKERS[name](batch)
        _calibrate(other, inputs)
        return Workload(other.eval(), inputs, pretrained=False)
    if name in TEXT_MODELS:
        return _text_model(*TEXT_MODELS[name], batch, pretrained)
    return _image_model(_IMAGE_MODELS.get(name, name), batch, pretrained)


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest error, as a share of the largest output."""
    return float((actual - expected).abs().max() / expected.abs().max())


#: The most `relative_error` that counts as matching eager PyTorch.
TOLERANCE = 1e-4
