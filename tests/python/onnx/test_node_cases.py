"""ONNX's own node tests. A case passes or is refused, and `passing.txt` lists those that pass.

By default this takes a slice. With --sweep it takes all, and --rewrite then updates the list.
"""

import contextlib
import functools
import runpy
import warnings
from pathlib import Path

import numpy
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import afterglow
from afterglow.onnx import backend

ROOT = Path(__file__).parents[3]
LIST = Path(__file__).with_name("passing.txt")
STRIDE = 3
#: They expect 1.9e-7, which is the rounding error of NumPy's float32 transform, where the answer is
#: 0, and allow 1e-7. So they are held to the transform in float64, and not counted.
INEXACT = ("test_dft_inverse", "test_dft_inverse_opset19")


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def as_arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def passes(case):
    """False if it is refused. Raises if it is wrong."""
    with contextlib.suppress(afterglow.UnsupportedError):
        prepared = backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            actual = prepared.run(as_arrays(inputs))
            Runner.assert_similar_outputs(as_arrays(outputs), actual, case.rtol, case.atol)
        return True
    return False


def test_cases(request):
    is_sweep = request.config.getoption("--sweep")
    names = sorted(cases().keys() - INEXACT)[:: 1 if is_sweep else STRIDE]
    passing, wrong = [], {}
    for name in names:
        try:
            passing += [name] * passes(cases()[name])
        except (AssertionError, afterglow.Error) as error:
            wrong[name] = error
    assert not wrong
    if is_sweep and request.config.getoption("--rewrite"):
        LIST.write_text("".join(f"{name}\n" for name in passing))
    assert passing == sorted(set(LIST.read_text().split()).intersection(names))


def test_the_list_has_85_percent_of_the_cases():
    assert len(cases().keys() & LIST.read_text().split()) >= 0.85 * len(cases())


def test_the_table_in_the_docs_is_current():
    page = runpy.run_path(str(ROOT / "scripts/onnx_table.py"))["page"](cases().values())
    assert page == (ROOT / "docs/onnx-operators.md").read_text()


@pytest.mark.parametrize("name", INEXACT)
def test_inverse_transforms(name):
    case = cases()[name]
    inputs, _ = case.data_sets[0]
    exact = numpy.fft.ifft(inputs[0].astype("float64").view("complex128"), axis=1).view("float64")
    numpy.testing.assert_allclose(backend.run(case.model, inputs)[0], exact, case.rtol, case.atol)
