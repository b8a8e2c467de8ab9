"""The interface of `onnx.backend`, as a module and as a class. It needs the onnx package."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import onnx
from onnx.backend import base

from afterglow._errors import InputError, UnsupportedError
from afterglow._runtime.reading import read_onnx
from afterglow.onnx._session import InferenceSession

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._outputs = base.namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are a list in the model's order, a mapping by name, or the only one."""
        if not isinstance(inputs, Mapping):
            names = [x.name for x in self._session.get_inputs()]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise InputError(f"the model takes {len(names)} inputs {names}, got {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        return self._outputs(*self._session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            read_onnx(model).imported({}, {}, {}, {})
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Raises UnsupportedError, with all that keeps the model from being compiled."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device} is not the CPU")
        return BackendRep(InferenceSession(model))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[Any, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """In the opset `opset_version`, or else in the newest."""
        names = [name for name in node.input if name]
        values = [inputs[name] for name in names] if isinstance(inputs, Mapping) else inputs
        # As constants they may also be shapes and axes, which the outputs' types follow from.
        arrays = dict(zip(names, map(numpy.asarray, values), strict=True))
        constants = [onnx.numpy_helper.from_array(x, name) for name, x in arrays.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], "node", [], outputs, constants)
        version = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        opsets = [onnx.helper.make_opsetid(node.domain, version)]
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=opsets), device).run([])


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
