"""Each program gives ONNX Runtime's answers at several sizes, however it is run."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from onnx_programs import CONTROL_FLOW, PROGRAMS, QUANTIZED
from onnx_support import assert_close, expected_of
from support import reloaded

import afterglow


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    program = PROGRAMS[name]
    model, feeds = program.model, list(program.feeds())
    compiled = afterglow.compile(model)
    # A saved model cannot compile again, so it shows that one graph serves all sizes.
    for route in (compiled, reloaded(compiled), afterglow.compile(model, backend="interpreter")):
        with ThreadPoolExecutor(3) as pool:
            results = pool.map(route, feeds)
        for feed, actual in zip(feeds, results, strict=True):
            assert_close(actual, expected_of(model, feed), program.tolerance)


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_layers_multiply_integers(name, any_target):
    program = QUANTIZED[name]
    compiled, feed = afterglow.compile(program.model), next(program.feeds())
    operands = "by u4" if "4 bits" in name else "by i8"
    assert any(operands in kernel.schedule for kernel in compiled.explain().kernels)
    assert_close(compiled(**feed), expected_of(program.model, feed), program.tolerance)


def test_a_counted_loop_has_sizes_that_follow_from_the_inputs():
    compiled = afterglow.compile(CONTROL_FLOW["a loop over time, as Keras exports it"].model)
    assert compiled.outputs[1].shape == ("n", "b", 4)
