"""ONNX Runtime and OpenVINO in place of the transformers model in a library's object."""

from __future__ import annotations

import functools
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks import engines
from benchmarks.text_jobs import Job, outermost_module

#: From the tokenizer's arrays, in the order of `Source.names`, to the model's first output.
Session = Callable[[list[Any]], Any]


class Source(torch.nn.Module):
    """A job's transformers model as the converters want it, and the files that they make of it."""

    def __init__(self, job: Job, thing: Any, folder: Path) -> None:
        import transformers

        super().__init__()
        modules = outermost_module(thing).modules()
        self.model: Any = next(m for m in modules if isinstance(m, transformers.PreTrainedModel))
        self.eval()
        self._job, self._tokenizer = job, thing.tokenizer
        self._folder = folder / Path(job.repository).name
        # With padding, or the trace may leave out the mask.
        example = self._tokenizer(job.calibration()[:3], padding=True, return_tensors="pt")
        typed = hasattr(self.model.config, "type_vocab_size")
        self.names = [name for name in example if typed or name != "token_type_ids"]
        self.example = tuple(example[name] for name in self.names)

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]

    def calibration(self) -> list[tuple[torch.Tensor, ...]]:
        encoded = (self._tokenizer([text], return_tensors="pt") for text in self._job.calibration())
        return [tuple(item[name] for name in self.names) for item in encoded]

    def file(self, name: str, write: Callable[[Path], object]) -> Path:
        """Kept from run to run, in a folder of its own that appears once it is whole."""
        kept = self._folder / Path(name).stem
        if not kept.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                (draft := Path(scratch, kept.name)).mkdir()
                write(draft / name)
                draft.rename(kept)
        return kept / name

    def replace_forward(self, session: Session) -> None:
        from transformers.utils import ModelOutput

        field = "last_hidden_state" if self.model.base_model is self.model else "logits"
        names = self.names

        @functools.wraps(self.model.forward)  # the libraries read its signature
        def forward(**inputs: Any) -> Any:
            output = session([inputs[name].numpy() for name in names])
            return ModelOutput({field: torch.from_numpy(output)})

        self.model.forward = forward


def _exported(source: Source) -> Path:
    """The optimizer knows attention only as the TorchScript exporter writes the eager kind."""

    def export(path: Path) -> None:
        source.model.set_attn_implementation("eager")
        axes = {name: {0: "batch", 1: "length"} for name in source.names}
        torch.onnx.export(
            source, source.example, path, input_names=source.names, dynamic_axes=axes, dynamo=False
        )

    return source.file("exported.onnx", export)


def _fuse_onnx(config: Any, exported: Path, path: Path) -> None:
    from onnxruntime.transformers import optimizer

    heads, layers = config.num_attention_heads, config.num_hidden_layers
    model = optimizer.optimize_model(str(exported), "bert", heads, config.hidden_size)
    found = Counter(node.op_type for node in model.nodes())
    wanted = Counter(Attention=layers, SkipLayerNormalization=2 * layers, BiasGelu=layers)
    if missing := wanted - found:
        raise RuntimeError(f"ONNX Runtime's optimizer did not fuse {dict(missing)}")
    model.save_model_to_file(str(path))


def onnxruntime(source: Source, precision: str, threads: int, *, fused: bool = True) -> Session:
    engines.import_onnxruntime()
    path = _exported(source)
    if fused:
        path = source.file("fused.onnx", functools.partial(_fuse_onnx, source.model.config, path))
    if precision == "int8":
        path = source.file(f"{path.stem}-int8.onnx", functools.partial(engines.quantize_onnx, path))
    session, names = engines.onnxruntime_session(path, threads), source.names
    # The optimizer may narrow the inputs.
    kinds = {i.name: i.type.removeprefix("tensor(").removesuffix(")") for i in session.get_inputs()}

    def run(arrays: list[Any]) -> Any:
        feed = {n: x.astype(kinds[n], copy=False) for n, x in zip(names, arrays, strict=True)}
        return session.run(None, feed)[0]

    return run


def openvino(source: Source, precision: str, threads: int) -> Session:
    """By way of ONNX: the result is as fast as from TorchScript, and faster than from export."""
    ov = engines.import_openvino()

    def convert(path: Path) -> None:
        model = ov.convert_model(_exported(source))
        ov.save_model(model, path, compress_to_fp16=False)

    def quantize(path: Path) -> None:
        model = ov.Core().read_model(exact)
        model = engines.quantize_openvino(model, source.calibration(), transformer=True)
        ov.save_model(model, path, compress_to_fp16=False)

    exact = source.file("openvino.xml", convert)
    path = source.file("openvino-int8.xml", quantize) if precision == "int8" else exact
    session = engines.openvino_session(path, precision, threads)
    return lambda arrays: session(arrays).copy()  # the libraries keep results across batches


PEERS: dict[str, Callable[[Source, str, int], Session]] = {
    "onnxruntime": onnxruntime,
    "onnxruntime-unfused": functools.partial(onnxruntime, fused=False),
    "openvino": openvino,
}
