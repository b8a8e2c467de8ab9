"""Loops and state: recurrent layers against ONNX Runtime, and writes into caches of two sizes."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import torch
from torch.export import Dim

import afterglow
from benchmarks.worker import time_in_turns

_WIDTH, _STEPS = 256, 100


def _loaded(model: afterglow.CompiledModel, threads: int | None = None) -> Any:
    model.save(file := io.BytesIO())
    return afterglow.load(file.getvalue(), threads=threads)


def _onnxruntime(model: torch.nn.Module, x: torch.Tensor, threads: int) -> Callable[[], Any]:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    # The older exporter gives ONNX's own LSTM and GRU, which are the peer's best.
    torch.onnx.export(model, (x,), file := io.BytesIO(), input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = ort.InferenceSession(file.getvalue(), options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, {"x": x.numpy()})


def recurrent() -> Iterator[str]:
    os.environ["AFTERGLOW_CACHE"] = "off"
    afterglow.compile(torch.nn.ReLU().eval(), (torch.ones(2),))  # so that imports are not timed
    for kind in (torch.nn.GRU, torch.nn.LSTM):
        model, x = kind(_WIDTH, _WIDTH, 2).eval(), torch.randn(_STEPS, 1, _WIDTH)
        start = time.perf_counter()
        lengths = ({0: Dim("steps", min=1, max=2000)},)
        fast = afterglow.compile(model, (x,), dynamic_shapes=lengths, fallback=False)
        yield f"{kind.__name__}: captured and compiled in {time.perf_counter() - start:.2f} s"
        torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-5)
        for threads in (1, 2):
            ours, theirs = time_in_turns(
                partial(_loaded(fast, threads), x.numpy()), _onnxruntime(model, x, threads)
            )
            gain = median(b / a for a, b in zip(ours, theirs, strict=True))
            yield (
                f"  on {threads} threads {median(ours) * 1e3:.2f} ms against ONNX Runtime's "
                f"{median(theirs) * 1e3:.2f}: {gain:.2f} times as fast"
            )


class _Cache(torch.nn.Module):
    keys: torch.Tensor

    def __init__(self, positions: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 8, positions, 128))

    def forward(self, key: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        self.keys.index_copy_(2, position, key)
        return self.keys[:, :, position] * 2


def cache_writes() -> Iterator[str]:
    token = (torch.randn(1, 8, 1, 128), torch.tensor([7]))
    models = (afterglow.compile(_Cache(n).eval(), token, fallback=False) for n in (512, 8192))
    small, large = time_in_turns(*(partial(_loaded(model), *token) for model in models))
    ratio = median(b / a for a, b in zip(small, large, strict=True))
    yield f"a token into 8,192 positions: {median(large) * 1e6:.1f} us, {ratio:.2f} of 512's time"
