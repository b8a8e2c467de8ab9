"""Writes small ONNX models for the importer's fuzzer to start from."""

import sys
import warnings
from pathlib import Path

import numpy
import onnx
from onnx.backend.test.loader import load_model_tests

sys.path.insert(0, str(Path(__file__).parents[1] / "python/onnx"))
from onnx_programs import PROGRAMS

MOST_BYTES = 6000
warnings.simplefilter("ignore")


def with_varying_sizes(case):
    """The first input's sizes vary, and the small integer ones after it are constants."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for number, (declared, value) in enumerate(
        zip(model.graph.input, case.data_sets[0][0], strict=True)
    ):
        if number == 0:
            for axis, dimension in enumerate(declared.type.tensor_type.shape.dim):
                dimension.dim_param = f"d{axis}"
        elif isinstance(value, numpy.ndarray) and value.dtype == "int64" and value.size < 16:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, declared.name))
    return model


kinds = {
    tuple(
        (x.op_type, len(x.input), *(a.name for a in x.attribute)) for x in case.model.graph.node
    ): case
    for case in load_model_tests(kind="node")
}
models = [program.model for program in PROGRAMS.values()]
models += [model for case in kinds.values() for model in (case.model, with_varying_sizes(case))]
for number, model in enumerate(models):
    if model.ByteSize() <= MOST_BYTES:
        Path(sys.argv[1], f"seed{number}").write_bytes(model.SerializeToString())
