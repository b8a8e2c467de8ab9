"""Quantized operators must give PyTorch's levels exactly."""

import pytest
import torch
import torch.nn.functional as F
from glow_support import both_backends, check_routes
from support import Net
from torch import nn
from torch.ao import quantization

import torch_glow

ops = torch.ops.quantized
pytestmark = pytest.mark.filterwarnings("ignore:.*(quantiz|reduce_range)")

rounds_ties_uniformly = pytest.mark.xfail(
    torch.__version__ < "2.16",
    reason="older kernels round a tie one way in vector loops and another way in their tails",
)


def q(x, scale=0.037, zero_point=61, dtype=torch.quint8):
    return torch.quantize_per_tensor(x, scale, zero_point, dtype)


def norm_parameters(x):
    ramp = torch.arange(0.5, 1.5, 0.3)
    return (x, ramp, ramp - 1, ramp / 3, ramp, 1e-5, 0.05, 70)


ELEMENTWISE = {
    "aten::quantize_per_tensor": lambda x: q(x, 0.01, -3, torch.qint8),
    "quantized::add": lambda x: ops.add(q(x), q(x.flip(0), 0.021, 100), 0.05, 90),
    "quantized::add_relu": lambda x: ops.add_relu(q(x), q(x.flip(0), 0.021, 100), 0.05, 90),
    "quantized::mul": lambda x: ops.mul(q(x), q(x.flip(0), 0.021, 100), 0.03, 90),
    "quantized::mul_scalar": lambda x: ops.mul_scalar(q(x), -1.7),
    "quantized::cat": lambda x: ops.cat([q(x), q(x, 0.021, 100)], 1, 0.03, 80),
    "quantized::leaky_relu": lambda x: ops.leaky_relu(q(x), 0.2, False, 0.02, 50),
    "quantized::layer_norm": lambda x: ops.layer_norm(
        q(x), [6], torch.ones(6), torch.ones(6), 1e-5, 0.03, 90
    ),
    "quantized::batch_norm2d": lambda x: ops.batch_norm2d(*norm_parameters(q(x))),
    "quantized::batch_norm3d_relu": lambda x: ops.batch_norm3d_relu(
        *norm_parameters(q(x[..., None]))
    ),
    "aten::relu": lambda x: F.relu(q(x)),
    "aten::max_pool2d": lambda x: F.max_pool2d(q(x), 3, 2, 1),
    "aten::avg_pool2d": lambda x: F.avg_pool2d(q(x), 2, 1, 1),
    "aten::avg_pool3d": lambda x: F.avg_pool3d(q(x[None]), (2, 3, 3)),
    "aten::adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(q(x), (2, 3)),
    "aten::permute": lambda x: q(x).permute(3, 0, 1, 2).reshape(6, -1)[1:],
}


def check_exact(model, *inputs, **options):
    check_routes(model, *inputs, atol=0, rtol=0, **options)


@rounds_ties_uniformly
@both_backends
@pytest.mark.parametrize("kind", ELEMENTWISE)
def test_without_weights(kind, backend):
    check_exact(
        lambda x: ELEMENTWISE[kind](x).dequantize(),
        torch.randn(3, 4, 5, 6),
        backend=backend,
        fused=[kind],
    )


@both_backends
def test_quantized_tensors_cross_the_boundary(backend):
    # At this scale each sum is a multiple of a third, and so no tie.
    check_exact(lambda a: ops.add(a, a, 0.111, 5).relu(), q(torch.randn(4, 5)), backend=backend)


def converted(layers, x, engine_config, fuse=None):
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    model.qconfig = engine_config
    if fuse:
        quantization.fuse_modules(model, fuse, inplace=True)
    quantization.prepare(model, inplace=True)(x)
    return quantization.convert(model)


@both_backends
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("kind", "layers", "shape"),
    [
        ("quantized::linear", lambda: [nn.Linear(9, 7)], (2, 3, 9)),
        ("quantized::conv2d", lambda: [nn.Conv2d(4, 6, 3, 2, 1, groups=2)], (2, 4, 7, 7)),
        (
            "quantized::conv2d_relu",
            lambda: [nn.Conv2d(3, 5, 3, bias=False), nn.ReLU()],
            (1, 3, 6, 6),
        ),
        ("quantized::conv3d_relu", lambda: [nn.Conv3d(2, 4, 2), nn.ReLU()], (1, 2, 4, 4, 4)),
        ("quantized::batch_norm3d_relu", lambda: [nn.BatchNorm3d(4), nn.ReLU()], (5, 4, 2, 3, 4)),
    ],
)
def test_converted_layers(kind, layers, shape, per_channel, backend):
    config = (
        quantization.default_per_channel_qconfig if per_channel else quantization.default_qconfig
    )
    x = torch.randn(shape)
    model = converted(layers(), x, config, [["1", "2"]] if kind.endswith("relu") else None)
    check_exact(model, x, backend=backend, fused=[kind])


@both_backends
def test_weights_that_are_packed_in_the_graph(backend):
    def conv(x, w, b):
        packed = ops.conv2d_prepack(q(w, 0.05, 0, torch.qint8), b, [1, 1], [1, 1], [1, 1], 1)
        return ops.conv2d(q(x), packed, 0.2, 90).dequantize()

    def linear(x, w, b):
        return ops.linear(
            q(x), ops.linear_prepack(q(w, 0.05, 0, torch.qint8), b), 0.2, 90
        ).dequantize()

    inputs = torch.randn(1, 3, 5, 5), torch.randn(4, 3, 3, 3), torch.randn(4)
    check_exact(conv, *inputs, backend=backend, fused=["glow::unpacked_quantized_conv2d"])
    inputs = torch.randn(5, 6), torch.randn(4, 6), torch.randn(4)
    check_exact(linear, *inputs, backend=backend, fused=["glow::unpacked_quantized_linear"])


@rounds_ties_uniformly
@pytest.mark.parametrize("engine", ["x86", "fbgemm"])
def test_ties_round_as_in_pytorch(engine, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", engine)

    def halve_and_pool(x, w):
        packed = ops.conv2d_prepack(q(w, 1.0, 0, torch.qint8), None, [1, 1], [0, 0], [1, 1], 1)
        y = ops.conv2d(q(x, 0.25, 3), packed, 0.5, 5)
        return y.dequantize(), F.avg_pool2d(y.relu(), 2).dequantize()

    check_exact(
        halve_and_pool, torch.rand(1, 3, 8, 8) * 20, torch.eye(3).view(3, 3, 1, 1), backend="CPU"
    )


@both_backends
def test_dynamic_linear(backend):
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(20, 7)).eval(), {nn.Linear})
    check_routes(model, torch.randn(6, 20), backend=backend, fused=["quantized::linear_dynamic"])


@both_backends
@pytest.mark.parametrize("bits", ["byte", "4bit"])
def test_rowwise_embedding_bags(bits, backend):
    kind = f"embedding_bag_{bits}_rowwise_offsets"

    def bags(table, indices, offsets, weights):
        return getattr(ops, kind)(
            table, indices, offsets, per_sample_weights=weights, include_last_offset=True
        )

    table = getattr(ops, f"embedding_bag_{bits}_prepack")(torch.randn(9, 8))
    inputs = table, torch.tensor([8, 0, 3, 3, 1]), torch.tensor([0, 2, 2, 5]), torch.randn(5)
    check_routes(Net(bags), *inputs, backend=backend, fused=[f"quantized::{kind}"])


def test_layers_reach_the_int8_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("AFTERGLOW_DUMP", str(tmp_path))
    x = torch.randn(1, 16, 6, 6)
    model = converted(
        [nn.Conv2d(16, 8, 3, padding=1), nn.Linear(6, 5)], x, quantization.default_qconfig, None
    )
    torch_glow.lower(model, x, "CPU")(x)
    assert sum(" = dot " in path.read_text() for path in tmp_path.glob("*loops*")) == 2
