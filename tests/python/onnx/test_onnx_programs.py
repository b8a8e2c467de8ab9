"""Each program gives ONNX Runtime's answers at several sizes, however it is run."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from onnx_programs import CHAINS, CONTROL_FLOW, PROGRAMS, QUANTIZED
from onnx_support import assert_close, expected_of, floats, parsed
from support import mapped, reloaded

import afterglow


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    program = PROGRAMS[name]
    model, feeds = program.model, list(program.feeds())
    compiled = afterglow.compile(model)
    # A saved model cannot compile again, so it shows that one graph serves all sizes.
    saved = reloaded(compiled), mapped(compiled)
    for route in (compiled, *saved, afterglow.compile(model, backend="interpreter")):
        with ThreadPoolExecutor(3) as pool:
            results = pool.map(route, feeds)
        for feed, actual in zip(feeds, results, strict=True):
            assert_close(actual, expected_of(model, feed))


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_layers_multiply_integers(name, any_target):
    program = QUANTIZED[name]
    compiled, feed = afterglow.compile(program.model), next(program.feeds())
    operands = "by u4" if "4 bits" in name else "by i8"
    assert any(operands in kernel.schedule for kernel in compiled.explain().kernels)
    assert_close(compiled(**feed), expected_of(program.model, feed))


def test_a_counted_loop_has_sizes_that_follow_from_the_inputs():
    compiled = afterglow.compile(CONTROL_FLOW["a loop over time, as Keras exports it"].model)
    assert compiled.outputs[1].shape == ("n", "b", 4)
    assert any("n" in k.result for k in compiled.explain().kernels if "matmul" in k.kind)


def test_strided_layers_keep_their_sizes_short():
    compiled = afterglow.compile(CHAINS["padding to a multiple of the stride"].model)
    assert compiled.outputs[0].shape == (1, 2, "-((-n)/256)")


def test_a_waveform_is_planned_for_as_one():
    text = "g (float[1, 1, n] x) => (float[1, 4, ?] y) { y = Conv<strides = [160]>(x, w) }"
    assert "at n = 16000" in str(afterglow.compile(parsed(text, w=floats(4, 1, 400))).explain())


def test_a_loop_that_is_counted_first_draws_the_same_numbers_again():
    compiled = afterglow.compile(
        parsed("""g (float x) => (float[?] all) <bool go = {1}, float limit = {1.5}> {
            all = Loop("", go) <body = step (int64 i, bool c) => (bool again, float drawn) {
                drawn = RandomNormalLike(x)  again = Less(drawn, limit)
            }>
        }""")
    )
    for drawn in (compiled(floats()) for _ in range(8)):
        assert drawn[-1] >= 1.5 > drawn[:-1].max(initial=0)
