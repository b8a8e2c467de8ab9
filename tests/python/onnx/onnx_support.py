"""Small ONNX models in the standard's text form, and what ONNX Runtime makes of them."""

import re
from dataclasses import dataclass, field

import numpy
import onnx
import onnxruntime

import afterglow

onnxruntime.disable_telemetry_events()


def parsed(text, opset=18, **weights):
    """The text is a graph, and may be followed by functions."""
    opsets = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>\n{text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def floats(*shape):
    return numpy.random.default_rng(shape).normal(size=shape).astype("float32")


def integers(low, high, *shape, dtype="int64"):
    return numpy.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def expected_of(model, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")  # or sums may saturate
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feed)


def assert_close(actual, expected, tolerance=2e-5):
    """Relative to each tensor's largest value."""
    actual = list(actual) if isinstance(actual, tuple | list) else [actual]
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        limit = tolerance * numpy.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 0
        numpy.testing.assert_allclose(ours, theirs, rtol=0, atol=limit)


def kinds_of(compiled):
    return [kernel.kind for kernel in compiled.explain().kernels]


def check(model, *feeds, **options):
    compiled = afterglow.compile(model, **options)
    for feed in feeds:
        assert_close(compiled(**feed), expected_of(model, feed))
    return compiled


@dataclass(frozen=True)
class Program:
    text: str
    opset: int = 18
    weights: dict = field(default_factory=dict)
    #: Functions from the named sizes to the inputs that cannot be any random numbers.
    inputs: dict = field(default_factory=dict)
    #: The values that the named sizes take, in the order in which they first appear.
    sizes: tuple = ((2, 5, 3), (1, 1, 1), (3, 8, 7))

    @property
    def model(self):
        return parsed(self.text, self.opset, **self.weights)

    def feeds(self):
        declared = self.model.graph.input
        names = dict.fromkeys(re.findall(r'dim_param: "(\w+)"', "".join(map(str, declared))))
        for values in self.sizes:
            sizes = dict(zip(names, values, strict=False))
            yield {x.name: self._input(x, sizes) for x in declared}

    def _input(self, declared, sizes):
        kind = declared.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [sizes.get(x.dim_param, x.dim_value) for x in kind.shape.dim]
        if declared.name in self.inputs:
            return numpy.asarray(self.inputs[declared.name](**sizes), dtype)
        random = numpy.random.default_rng([*shape, *declared.name.encode()])
        values = random.normal(size=shape) if dtype.kind == "f" else random.integers(9, size=shape)
        return numpy.asarray(values, dtype)
