"""Seeded models of other kinds than the table's classifiers and text encoders."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _convolution(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, kind: type[nn.Module] = nn.SiLU
) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), kind())


class UNet(nn.Module):
    """Goes up by a transposed convolution and by bilinear interpolation in turn."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256), classes: int = 21) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                _convolution(inputs, outputs, kind=nn.ReLU),
                _convolution(outputs, outputs, kind=nn.ReLU),
            )

        self.down = nn.ModuleList(itertools.starmap(block, itertools.pairwise((3, *widths))))
        self.grow, self.up = nn.ModuleList(), nn.ModuleList()
        for level, (wide, narrow) in enumerate(itertools.pairwise(reversed(widths))):
            self.grow.append(
                nn.Upsample(scale_factor=2, mode="bilinear")
                if level % 2
                else nn.ConvTranspose2d(wide, wide, 2, 2)
            )
            self.up.append(block(wide + narrow, narrow))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skipped = []
        for level, block in enumerate(self.down):
            skipped.append(x := block(F.max_pool2d(x, 2) if level else x))
        for grow, block, skip in zip(self.grow, self.up, reversed(skipped[:-1]), strict=True):
            x = block(torch.cat([grow(x), skip], 1))
        return F.softmax(self.head(x), 1)


class _CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.first = _convolution(inputs, outputs, 1)
        self.inner = nn.Sequential(_convolution(half, half), _convolution(half, half))
        self.last = _convolution(3 * half, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        kept, passed = self.first(x).chunk(2, 1)
        result: Tensor = self.last(torch.cat([kept, passed, passed + self.inner(passed)], 1))
        return result


class Detector(nn.Module):
    """One stage over a feature pyramid. It ends in the best scores and their boxes."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256), classes: int = 80) -> None:
        super().__init__()
        self.stem = _convolution(3, widths[0], stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(_convolution(a, b, stride=2), _CrossStage(b, b))
            for a, b in itertools.pairwise(widths)
        )
        levels = widths[:1:-1]
        self.necks = nn.ModuleList(_CrossStage(a + b, b) for a, b in itertools.pairwise(levels))
        self.heads = nn.ModuleList(
            nn.Sequential(_convolution(width, 64), nn.Conv2d(64, 4 + classes, 1))
            for width in levels
        )

    def forward(self, x: Tensor) -> Tensor:
        x, features = self.stem(x), []
        for stage in self.stages:
            features.append(x := stage(x))
        levels = [x]
        for neck, finer in zip(self.necks, features[-2:0:-1], strict=True):
            levels.append(x := neck(torch.cat([F.interpolate(x, scale_factor=2), finer], 1)))
        found = torch.cat([h(x).flatten(2) for h, x in zip(self.heads, levels, strict=True)], 2)
        found = found.transpose(1, 2)
        boxes, classes = found[..., :4], found[..., 4:]
        scores, best = classes.sigmoid().flatten(1).topk(300)
        chosen = boxes.gather(1, (best // classes.size(-1))[..., None].expand(-1, -1, 4))
        # Engines may order close scores differently, which a sum hides.
        return torch.cat([scores, chosen.mean(1)], 1)


def _perceptron(*widths: int) -> nn.Module:
    pairs = ((nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths))
    return nn.Sequential(*itertools.chain.from_iterable(pairs))


class Recommender(nn.Module):
    """Bags of embeddings, the products of each two, and perceptrons before and after."""

    def __init__(self, fields: int = 26, rows: int = 20_000, width: int = 32) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, width, mode="sum") for _ in range(fields))
        self.pairs = nn.Buffer(torch.tril_indices(fields + 1, fields + 1, -1))
        self.bottom = _perceptron(13, 256, 64, width)
        self.top = nn.Sequential(
            _perceptron(width + self.pairs.size(1), 256, 128), nn.Linear(128, 1)
        )

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        x = self.bottom(dense)
        bags = [table(sparse[:, field]) for field, table in enumerate(self.tables)]
        features = torch.stack([x, *bags], 1)
        products = (features @ features.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return torch.sigmoid(self.top(torch.cat([x, products], 1)))


class SpeechEncoder(nn.Module):
    """wav2vec 2.0, made small."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        config = transformers.Wav2Vec2Config(
            hidden_size=256,
            num_hidden_layers=4,
            num_attention_heads=4,
            intermediate_size=1024,
            conv_dim=(256,) * 7,
        )
        self.encoder = transformers.Wav2Vec2Model(config)

    def forward(self, samples: Tensor) -> Tensor:
        states: Tensor = self.encoder(samples).last_hidden_state
        return states


#: For a batch, each gives a model and its inputs.
MAKERS: dict[str, Callable[[int], tuple[nn.Module, tuple[Tensor, ...]]]] = {
    "unet": lambda n: (UNet(), (torch.randn(n, 3, 256, 256),)),
    "detector": lambda n: (Detector(), (torch.randn(n, 3, 640, 640),)),
    "recommender": lambda n: (
        Recommender(),
        (torch.randn(256 * n, 13), torch.randint(20_000, (256 * n, 26, 8))),
    ),
    "speech-encoder": lambda n: (SpeechEncoder(), (torch.randn(n, 48_000),)),
}
