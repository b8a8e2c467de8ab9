"""`InferenceSession`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from afterglow._errors import InputError
from afterglow._loading import compile_stored
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.reading import naming, read_onnx
from afterglow._runtime.threads import check_threads
from afterglow.onnx._options import RunOptions, SessionOptions

_PROVIDER = "CPUExecutionProvider"
#: NumPy's names, where they are not ONNX's.
_DTYPES = {"float": "float32", "double": "float64"}


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the file declares it."""

    name: str
    #: Such as "tensor(float)".
    type: str
    #: A size that varies is its name, or None.
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Compiles an ONNX model, and runs it as ONNX Runtime's class of this name does.

    Any number of threads may call `run` at once.

    Args:
        path_or_bytes: A path, the bytes of a file, or a ModelProto.
        sess_options: Its `intra_op_num_threads` says how many threads a call uses.
        providers: There is only the CPU's. Others give a warning.
        provider_options: Has no effect, and nor have further keywords.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: Any,
    ) -> None:
        self.set_providers(providers)
        self._source, self._options = path_or_bytes, sess_options or SessionOptions()
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        threads = self._options.intra_op_num_threads
        check_threads(threads if threads > 0 else None)
        with naming(path_or_bytes):
            proto = read_onnx(path_or_bytes)
            named = {size for _, _, shape in proto.inputs for size in shape or ()}
            sizes = {k: x for k, x in getattr(self._options, "_sizes", {}).items() if k in named}
            self._model: CompiledModel = compile_stored(
                proto.imported({}, sizes, {}, {}), "cpu", max(threads, 0)
            )
        self._inputs, self._outputs = (
            [
                NodeArg(name, kind, [sizes.get(x, x) for x in shape or ()])
                for name, kind, shape in side
            ]
            for side in (proto.inputs, proto.outputs)
        )
        self._positions = {output.name: i for i, output in enumerate(self._outputs)}
        self._metadata = ModelMetadata(**proto.metadata)

    @property
    def model(self) -> CompiledModel:
        """For `explain`, `profile` and `save`. ONNX Runtime has no such attribute."""
        return self._model

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs as NumPy's arrays, or without names all of them."""
        if len(input_feed) != len(self._inputs):
            self._check_names(input_feed)
        try:
            arguments = [_as_argument(x, input_feed[x.name]) for x in self._inputs]
        except KeyError:
            self._check_names(input_feed)
            raise
        results = self._model(*arguments)
        outputs = list(results) if len(self._outputs) > 1 else [results]
        if not arguments:  # with PyTorch imported, such a call returns its tensors
            outputs = [x.numpy() if hasattr(x, "numpy") else x for x in outputs]
        if not output_names:
            return outputs
        try:
            return [outputs[self._positions[name]] for name in output_names]
        except KeyError as error:
            raise InputError(f"the model has no output {error}, but {[*self._positions]}") from None

    def _check_names(self, feed: Mapping[str, Any]) -> None:
        names = [x.name for x in self._inputs]
        if missing := [name for name in names if name not in feed]:
            raise InputError(f"the inputs {missing} are missing from the feed, which has {[*feed]}")
        if unknown := [k for k, x in feed.items() if k not in names and x is not None]:
            raise InputError(f"the model has no input {unknown[0]!r}, but {names}")

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none, because weights are packed as the model is compiled."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        listed = [providers] if isinstance(providers, str) else providers or ()
        for name in (x if isinstance(x, str) else x[0] for x in listed):
            if name != _PROVIDER:
                warnings.warn(
                    f"{name} is not available, so the model runs on the CPU", stacklevel=2
                )

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def __reduce__(self) -> tuple[Any, ...]:
        return InferenceSession, (self._source, self._options)


def _as_argument(declared: NodeArg, value: Any) -> Any:
    """Python's own numbers and lists take the declared type."""
    if not isinstance(value, list | tuple | int | float) or hasattr(value, "dtype"):
        return value
    import numpy

    name = declared.type.removeprefix("tensor(").removesuffix(")")
    return numpy.array(value, _DTYPES.get(name, name))
