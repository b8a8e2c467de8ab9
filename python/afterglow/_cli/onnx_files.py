"""An .onnx file. It needs no PyTorch."""

from __future__ import annotations

import argparse
import functools
from dataclasses import replace
from pathlib import Path

import afterglow
from afterglow._cli.inputs import read_inputs
from afterglow._cli.tuning import check_tuning, tuning_of
from afterglow._errors import UsageError
from afterglow._inputs.call import Call
from afterglow._runtime.tuning import PrecisionChoice
from afterglow.onnx._compile import Request, compile_onnx
from afterglow.onnx._made_up import by_name, made_up_feed
from afterglow.onnx._verify import against_reference


class OnnxFile:
    def __init__(self, path: Path, options: argparse.Namespace) -> None:
        check_tuning(options)
        self._options = options
        self._request = Request(path, winograd=options.winograd, threads=options.threads)

    @functools.cached_property
    def _plain(self) -> afterglow.CompiledModel:
        """In float32, and with all the sizes that the file allows."""
        return compile_onnx(self._request)

    @functools.cached_property
    def model(self) -> afterglow.CompiledModel:
        options, request = self._options, self._request
        # What is written has to be one graph.
        is_written = options.command in ("compile", "bundle") and not options.fixes_shapes
        asks_for_shapes = is_written and (options.sizes or options.inputs)
        if options.fixes_shapes or asks_for_shapes:
            shapes = {name: x.shape for name, x in self.call().tensors.items()}
            request = replace(
                request, sizes=options.sizes if asks_for_shapes and options.sizes else shapes
            )
        if options.precision != "float32":
            tuning = tuning_of(options)
            request = replace(
                request,
                choice=PrecisionChoice(tuning["precision"], tuning["float_layers"]),
                calibration=[self._read([path]).kwargs for path in options.calibration] or None,
                max_error=options.max_error,
            )
        return self._plain if request is self._request else compile_onnx(request)

    def call(self) -> Call:
        if self._options.inputs:
            return self._read(self._options.inputs)
        if self._options.command == "run" and self._plain.inputs:
            raise UsageError("give the inputs with --inputs")
        return made_up_feed(self._plain, self._options.sizes)

    def verify(self, call: Call) -> afterglow.Verification:
        return against_reference(self.model, self._request, call.tensors, self._options.tolerance)

    def _read(self, paths: list[Path]) -> Call:
        return by_name(read_inputs(paths, {x.name: x.dtype for x in self._plain.inputs}))
