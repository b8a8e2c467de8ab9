"""Writes small saved models, and their graphs' text, for the fuzzers to start from."""

import json
import struct
import sys
import warnings
from pathlib import Path

import torch
from torch import nn

import afterglow

warnings.simplefilter("ignore")
x, image, ids = torch.randn(2, 4), torch.randn(1, 2, 5, 5), torch.tensor([1, 0])
sizes = {"dynamic_shapes": ({0: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO},)}
CASES = [
    (nn.Linear(4, 3), (x,), {"precision": "int8"}),
    (nn.Linear(4, 3), (x,), {"precision": "int4_weights"}),
    (nn.Linear(4, 3), (x,), {"precision": "bfloat16"}),
    (nn.Sequential(nn.Conv2d(2, 2, 3, 2, 1), nn.MaxPool2d(2)), (image,), {}),
    (nn.Sequential(nn.Conv2d(2, 2, 3, 2, 1), nn.AvgPool2d(2)), (torch.randn(2, 2, 9, 9),), sizes),
    (nn.LayerNorm(4), (x,), {}),
    (lambda q: nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True), (image,), {}),
    (lambda x, i: (x[i].index_add(0, i, x), torch.cat([x, x.flip(1)]).sort()), (x, ids), {}),
    (nn.GRU(4, 3), (x,), {}),
    (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x[x > 0],)), (x,), {}),
    (lambda x: nn.functional.pad(x.mul_(2), (1, 1)).cumsum(0).softmax(1).amax(0) > 0, (x,), {}),
]

folder = Path(sys.argv[1])
for number, (model, inputs, options) in enumerate(CASES):
    path = folder / "loader" / f"seed{number}"
    afterglow.compile(model, inputs, **options).save(path)
    contents = path.read_bytes()
    header = json.loads(contents[28 : 28 + struct.unpack_from("<Q", contents, 16)[0]])
    lines = [
        "{} = input :{}".format(line.split()[0], line.rpartition(":")[2]) if "..." in line else line
        for line in header["functions"][0]["variants"][0]["graph"].splitlines()
    ]
    (folder / "parser" / path.name).write_text("\n".join(lines))
(folder / "parser" / "packed").write_text("""
%x = input : u8[1, 4, 4, 4]
%w = weight : i8[1, 1, 3, 3, 1, 32]
%z = constant [3] : u8[]
%c = packed_conv %x, %w, %z shape=[2, 2] starts=[0, 0] steps=[1, 1] dilations=[1, 1] window=[3, 3] columns=5 interleave=4
%a = input : f32[2, 4]
%b = input : f32[1, 4, 8]
%p = packed_matmul %a, %b columns=7
return %c, %p
""")  # noqa: E501
