"""Each engine as its users would set it up for inference at the lowest latency."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks.models import Inputs, Workload

#: Runs the model once, and returns its output as a tensor or an array.
Run = Callable[[], Any]


def eager(work: Workload, threads: int, folder: Path) -> Run:
    return lambda: work.model(*work.inputs)


def afterglow(work: Workload, threads: int, folder: Path) -> Run:
    import afterglow

    precision: Any = work.precision
    compiled = afterglow.compile(
        work.model,
        work.inputs,
        precision=precision,
        calibration=work.calibration or None,
        fallback=False,
    )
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


def _is_transformer(work: Workload) -> bool:
    return any(isinstance(layer, torch.nn.LayerNorm) for layer in work.model.modules())


def quantize_onnx(path: Path, result: Path, calibration: Sequence[Inputs] | None = None) -> None:
    """As its manual advises: 7 bits where sums could saturate. Dynamic without `calibration`."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(path)
    del model.graph.value_info[:]
    options = {"per_channel": True, "reduce_range": "vnni" not in Path("/proc/cpuinfo").read_text()}
    if calibration is None:
        quantization.quantize_dynamic(
            model,
            result,
            op_types_to_quantize=["MatMul", "Attention"],
            # ONNX cannot infer types through the fused operators.
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            **options,
        )
        return
    feeds = ({model.graph.input[0].name: x.numpy()} for (x,) in calibration)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quantize_static(
        model, result, reader, activation_type=quantization.QuantType.QUInt8, **options
    )


def import_onnxruntime() -> Any:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    return ort


def onnxruntime_session(path: Path, threads: int) -> Any:
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def onnxruntime(work: Workload, threads: int, folder: Path) -> Run:
    import_onnxruntime()
    path = folder / "model.onnx"
    torch.onnx.export(work.model, work.inputs, path, verbose=False)
    if work.precision == "int8":
        exact, path = path, folder / "int8.onnx"
        quantize_onnx(exact, path, None if _is_transformer(work) else work.calibration)
    elif work.precision != "float32":
        raise NotImplementedError(f"ONNX Runtime has no {work.precision} on the CPU")
    session = onnxruntime_session(path, threads)
    feed = {i.name: x.numpy() for i, x in zip(session.get_inputs(), work.inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def import_openvino() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it sends usage data
    import openvino as ov

    return ov


def quantize_openvino(model: Any, calibration: Sequence[Inputs], *, transformer: bool) -> Any:
    os.environ["NNCF_CI"] = "1"  # or it sends usage data
    import nncf

    data = nncf.Dataset([[x.numpy() for x in inputs] for inputs in calibration])
    kind = nncf.ModelType.TRANSFORMER if transformer else None
    return nncf.quantize(model, data, model_type=kind, subset_size=len(calibration))


def openvino_session(model: Any, precision: str, threads: int) -> Callable[[Any], Any]:
    """From inputs to the first output, which the next call overwrites."""
    hint = {"bfloat16": "bf16", "float16": "f16"}.get(precision, "f32")
    options = {
        "INFERENCE_PRECISION_HINT": hint,  # or it picks bfloat16 wherever the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    compiled = import_openvino().Core().compile_model(model, "CPU", options)
    if compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() != hint:
        raise NotImplementedError(f"OpenVINO has no {precision} on this CPU")
    request = compiled.create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def openvino(work: Workload, threads: int, folder: Path) -> Run:
    model = import_openvino().convert_model(torch.export.export(work.model, work.inputs))
    model.reshape({i: list(x.shape) for i, x in enumerate(work.inputs)})
    if work.precision == "int8":
        model = quantize_openvino(model, work.calibration, transformer=_is_transformer(work))
    session = openvino_session(model, work.precision, threads)
    feed = [x.numpy() for x in work.inputs]
    return lambda: session(feed)


PEERS = {f.__name__: f for f in (openvino, onnxruntime, inductor, eager)}
ENGINES = {f.__name__: f for f in (afterglow, lowered, fuser)} | PEERS
