"""Each engine as its users would set it up for float32 inference at the lowest latency."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.models import Workload

#: Runs the model once, and returns its output as a tensor or an array.
Run = Callable[[], Any]


def eager(work: Workload, threads: int, folder: Path) -> Run:
    return lambda: work.model(*work.inputs)


def afterglow(work: Workload, threads: int, folder: Path) -> Run:
    import afterglow

    compiled = afterglow.compile(work.model, work.inputs, fallback=False)
    return lambda: compiled(*work.inputs)


def lowered(work: Workload, threads: int, folder: Path) -> Run:
    import torch_glow

    module = torch_glow.lower(work.model, work.inputs, "CPU")
    return lambda: module(*work.inputs)


def fuser(work: Workload, threads: int, folder: Path) -> Run:
    import torch_glow

    torch_glow.enableFusionPass()
    torch_glow.setGlowBackend("CPU")
    module = torch.jit._trace.trace(work.model, work.inputs, check_trace=False)
    return lambda: module(*work.inputs)


def inductor(work: Workload, threads: int, folder: Path) -> Run:
    from torch._inductor import config

    config.freezing = True
    compiled = torch.compile(work.model, fullgraph=True, dynamic=False)
    return lambda: compiled(*work.inputs)


def onnxruntime(work: Workload, threads: int, folder: Path) -> Run:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    path = folder / "model.onnx"
    torch.onnx.export(work.model, work.inputs, path, verbose=False)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {i.name: x.numpy() for i, x in zip(session.get_inputs(), work.inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def openvino(work: Workload, threads: int, folder: Path) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it sends usage data
    import openvino as ov

    model = ov.convert_model(torch.export.export(work.model, work.inputs))
    model.reshape({i: list(x.shape) for i, x in enumerate(work.inputs)})
    options = {
        "INFERENCE_PRECISION_HINT": "f32",  # or it picks bfloat16 wherever the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = ov.Core().compile_model(model, "CPU", options).create_infer_request()
    feed = [x.numpy() for x in work.inputs]
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


PEERS = {f.__name__: f for f in (openvino, onnxruntime, inductor, eager)}
ENGINES = {f.__name__: f for f in (afterglow, lowered, fuser)} | PEERS
