"""Models that were quantized elsewhere reach the int8 kernels."""

import pytest
import torch
from support import Net, check
from torch import nn
from torch.ao.quantization.fx import _decomposed  # noqa: F401 - it defines the operators

import afterglow

ops = torch.ops.quantized_decomposed


def int8_products(fast):
    return sum("8 by i8" in kernel.schedule for kernel in fast.explain().kernels)


def round_trip(x, scale, zero, dtype):
    limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype
    return ops.dequantize_per_tensor(
        ops.quantize_per_tensor(x, scale, zero, *limits), scale, zero, *limits
    )


@pytest.mark.parametrize(("dtype", "zero"), [(torch.uint8, 117), (torch.int8, -9)])
@pytest.mark.parametrize("weight_zero", [0, 5])
def test_quantize_and_dequantize_around_a_convolution(dtype, zero, weight_zero, any_target):
    levels = torch.randint(-128, 128, (20, 17, 3, 3), dtype=torch.int8)
    scales, zeros = torch.rand(20) / 500 + 1e-4, torch.full((20,), weight_zero)

    def model(x):
        weight = ops.dequantize_per_channel(levels, scales, zeros, 0, -128, 127, torch.int8)
        return nn.functional.conv2d(round_trip(x, 0.02, zero, dtype), weight, padding=1)

    assert (
        int8_products(check(model, torch.randn(2, 17, 7, 6), backends=("interpreter", "cpu"))) >= 1
    )


@pytest.mark.parametrize("choose", ["choose_qparams", "choose_qparams_symmetric"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
@pytest.mark.parametrize("shift", [0, 9, -9])
def test_dynamic_quantization(choose, dtype, shift):
    levels, scales = torch.randint(-128, 128, (70, 66), dtype=torch.int8), torch.rand(70) / 500
    limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max

    def model(x):
        scale, zero = getattr(ops, choose).tensor(x, *limits, 2**-12, dtype)
        weight = ops.dequantize_per_channel(levels, scales, None, 0, -128, 127, torch.int8)
        return nn.functional.linear(round_trip(x, scale, zero, dtype), weight), scale, zero

    x = torch.randn(2, 5, 66) + shift
    assert int8_products(check(model, x, backends=("interpreter", "cpu"))) == 1


def test_integer_sums_do_not_saturate(any_target):
    a = torch.tensor([[127], [-128]], dtype=torch.int8).repeat(16, 1024)
    b = torch.tensor([[-128, 127]], dtype=torch.int8).repeat(1024, 16)
    fast = afterglow.compile(lambda x: torch._int_mm(x, b), (a,), fallback=False)
    assert int8_products(fast) == 1
    assert torch.equal(fast(a).long(), a.long() @ b.long())


def test_a_zero_point_far_outside_the_levels_does_not_overflow():
    levels = torch.full((128, 64), 100, dtype=torch.int8)
    check(
        lambda x: (x.int() - 1_000_000).float() @ (levels.float() * 0.5),
        torch.ones(2, 128, dtype=torch.uint8),
    )


def test_pt2e():
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    model = nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 16, 3, padding=1),
        nn.Flatten(),
        nn.Linear(576, 10),
    ).eval()
    x = torch.randn(2, 3, 8, 8)
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    observed = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    observed(x)
    quantized = convert_pt2e(observed)
    fast = afterglow.compile(torch.export.export(quantized, (x,)), (x,), fallback=False)
    assert int8_products(fast) == 3
    torch.testing.assert_close(fast(x), quantized(x), rtol=0, atol=2e-3)


@pytest.mark.parametrize(
    "config", ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"]
)
def test_torchao(config):
    from torchao import quantization

    model, x = (
        Net(lambda m, x: m.b(m.a(x).relu()), a=nn.Linear(128, 96), b=nn.Linear(96, 64)),
        torch.randn(20, 128),
    )
    quantization.quantize_(model, getattr(quantization, config)(set_inductor_config=False))
    fast = afterglow.compile(model, (x,), fallback=False)
    assert sum("by i8" in kernel.schedule for kernel in fast.explain().kernels) == 2
    with torch.no_grad():
        torch.testing.assert_close(fast(x), model(x), rtol=0, atol=2e-3)
