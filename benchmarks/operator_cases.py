"""What `benchmarks.operators` times besides OpInfo's samples: the shapes that models have."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

_Maker = Callable[[], torch.Tensor]


def _floats(*shape: int) -> _Maker:
    return partial(torch.randn, shape)


def _below(high: int, *shape: int) -> _Maker:
    return partial(torch.randint, high, shape)


def _rows(index: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return index[:, None].expand(-1, like.size(1))


_IMAGES = _floats(4, 64, 64, 64)
_EDGES = (_floats(10_000, 64), _below(10_000, 10**5))

#: A function, and what makes each of its inputs.
CASES: dict[str, tuple[Any, ...]] = {
    "topk of a vocabulary": (lambda x: x.topk(50), _floats(1, 151936)),
    "topk of a detector": (lambda x: x.flatten(1).topk(300), _floats(1, 8400, 80)),
    "topk of neighbours": (lambda x: x.topk(20), _floats(1024, 1024)),
    "topk of experts": (lambda x: x.topk(2), _floats(16384, 8)),
    "topk of half": (lambda x: x.topk(10**5), _floats(2 * 10**5)),
    "topk of columns": (lambda x: x.topk(5, dim=0), _floats(1024, 1024)),
    "topk of rising": (lambda x: x.topk(100), partial(torch.arange, 1e6)),
    "sort floats": (torch.sort, _floats(10**6)),
    "sort integers": (torch.sort, _below(10**5, 10**6)),
    "sort rows": (torch.sort, _floats(4096, 100)),
    "sort short rows": (torch.sort, _floats(10**5, 4)),
    "unique": (torch.unique, _below(10**4, 10**6)),
    "transpose": (lambda x: x.t().contiguous(), _floats(2048, 2048)),
    "transpose and add": (lambda x: x + x.t(), _floats(1500, 1500)),
    "transpose to channels": (lambda x: x.permute(0, 2, 3, 1).contiguous(), _IMAGES),
    "transpose to planes": (lambda x: x.permute(2, 0, 1).contiguous(), _floats(720, 1280, 3)),
    "pad by reflection": (lambda x: F.pad(x, (3,) * 4, "reflect"), _floats(1, 16, 512, 512)),
    "pad by replication": (lambda x: F.pad(x, (3,) * 4, "replicate"), _floats(1, 16, 512, 512)),
    "concatenate many": (lambda *x: torch.cat(x, 1), *[_floats(256, 16)] * 200),
    "stack pairs": (lambda x, y: torch.stack([x, y], -1), *[_floats(10**6)] * 2),
    "gather rows": (lambda x, i: x.gather(0, _rows(i, x)), *_EDGES),
    "scatter rows": (lambda x, i, y: x.scatter_add(0, _rows(i, x), y), *_EDGES, _floats(10**5, 64)),
    "index_add rows": (lambda x, i, y: x.index_add(0, i, y), *_EDGES, _floats(10**5, 64)),
    "embedding bags": (lambda x, i: F.embedding_bag(i.view(-1, 20), x), *_EDGES),
    "softmax of channels": (lambda x: x.softmax(1), _floats(1, 21, 512, 512)),
    "softmax of a vocabulary": (lambda x: x.softmax(-1), _floats(1, 10**6)),
    "softmax of short rows": (lambda x: x.softmax(-1), _floats(10**5, 4)),
    "log_softmax of channels": (lambda x: x.log_softmax(1), _floats(1, 21, 512, 512)),
    "argmax of channels": (lambda x: x.argmax(1), _floats(1, 21, 512, 512)),
    "argmax of a vocabulary": (lambda x: x.argmax(-1), _floats(8, 151936)),
    "mean of all": (torch.mean, _floats(4, 512, 512, 2)),
    "sum of short rows": (lambda x: x.sum(-1), _floats(10**6, 3)),
    "sum of long columns": (lambda x: x.sum(0), _floats(10**6, 3)),
    "sum of columns": (lambda x: x.sum(0), _floats(4096, 1024)),
    "cumsum of columns": (lambda x: x.cumsum(0), _floats(1024, 1024)),
    "group norm": (lambda x: F.group_norm(x, 8), _IMAGES),
    "instance norm": (F.instance_norm, _IMAGES),
    "upsample nearest": (lambda x: F.interpolate(x, scale_factor=2), _IMAGES),
    "upsample bilinear": (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), _IMAGES),
    "pixel shuffle": (lambda x: F.pixel_shuffle(x, 2), _IMAGES),
    "search a table": (lambda q, x: q @ x.T, _floats(1, 256), _floats(10**5, 256)),
    "search a table for few": (lambda q, x: q @ x.T, _floats(4, 256), _floats(10**5, 256)),
    "matrix by vector": (torch.mv, _floats(4096, 1024), _floats(1024)),
    "vector by matrix": (torch.matmul, _floats(4096), _floats(4096, 1024)),
    "dot": (torch.dot, *[_floats(10**7)] * 2),
    "attention of one query": (
        F.scaled_dot_product_attention,
        _floats(1, 8, 1, 64),
        *[_floats(1, 8, 4096, 64)] * 2,
    ),
    "attention, causal": (
        lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True),
        _floats(1, 2, 4096, 64),
    ),
}


def native_entries() -> set[str]:
    """The entries of OpInfo that the tests hold to compile in float32."""
    listing = Path(__file__).parents[1] / "tests/python/operators/opinfo/static_native.txt"
    lines = map(str.split, listing.read_text().splitlines())
    return {name for name, *dtypes in lines if "float32" in dtypes}
