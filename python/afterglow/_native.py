"""Runs a compiled graph on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from afterglow import _core, _dtypes
from afterglow._arguments import Signature, TensorLeaf
from afterglow._errors import Error
from afterglow._fx import ProgramImport


class NativeRunner:
    def __init__(
        self,
        source: ProgramImport,
        backend: _core.Backend,
        signature: Signature,
        out_spec: pytree.TreeSpec,
    ) -> None:
        self._write_backs = source.imported.write_backs
        self.executable = _core.compile(source.imported, backend)
        self._output_types = [
            (shape, _dtypes.to_torch(dtype)) for dtype, shape in self.executable.output_types
        ]
        self._tensors = [
            i for i, leaf in enumerate(signature.leaves) if isinstance(leaf, TensorLeaf)
        ]
        self._out_spec = out_spec

        # Each result is an entry of [*outputs, *inputs, *constants].
        self._constants: list[Any] = []
        self._results: list[int] = []
        outputs, places = len(self._output_types), iter(source.imported.results)
        for result in source.results:
            if isinstance(result, _core.Tensor):
                is_input, position = next(places)
                self._results.append(position + outputs if is_input else position)
            else:
                self._results.append(outputs + len(self._tensors) + len(self._constants))
                self._constants.append(result)

    def __call__(self, leaves: Sequence[Any]) -> Any:
        if torch._C._is_tracing():
            raise Error("torch.jit.trace cannot see into a compiled model; use torch_glow.lower")
        inputs = [leaves[i] for i in self._tensors]
        outputs = self.new_outputs()
        self.executable.run(inputs, outputs, torch.get_num_threads(), False)
        for written, output in self._write_backs:
            inputs[written].copy_(outputs[output])

        values = [*outputs, *inputs, *self._constants]
        if self._out_spec.is_leaf():
            return values[self._results[0]]
        return pytree.tree_unflatten([values[i] for i in self._results], self._out_spec)

    def new_outputs(self) -> list[torch.Tensor]:
        return [
            torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in self._output_types
        ]
