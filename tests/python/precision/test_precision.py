"""bfloat16, float16, int8 and int4, from float models."""

import itertools
import pickle
import warnings

import pytest
import torch
import torch.nn.functional as F
from support import ALL_TARGETS, Net, reloaded
from torch import nn

import afterglow
from afterglow import _core

pytestmark = pytest.mark.filterwarnings("ignore:.*will not be faster")

#: The error that each may have, and the operands that its products must read.
EXPECTED = {
    "bfloat16": (1e-2, "bf16 by bf16"),
    "float16": (2e-3, "f16 by f16"),
    "int8": (4e-2, "8 by i8"),
    "int8_weights": (2e-2, "f32 by i8"),
    "int4_weights": (0.2, "f32 by u4"),
}


def error(actual, expected):
    return float((actual - expected.detach()).norm() / expected.detach().norm())


def mlp(*sizes):
    layers = [x for a, b in itertools.pairwise(sizes) for x in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1]).eval()


def cnn():
    def forward(m, x):
        x = m.pool(m.stem(x).relu())
        x = x + m.project(m.depthwise(m.expand(x).clamp(0, 6)).relu())
        return m.head(m.grouped(x).mean((2, 3)))

    return Net(
        forward,
        stem=nn.Sequential(nn.Conv2d(3, 24, 3, 2, 1), nn.BatchNorm2d(24)),
        pool=nn.MaxPool2d(3, 1, 1),
        expand=nn.Conv2d(24, 70, 1),
        depthwise=nn.Conv2d(70, 70, 3, padding=1, groups=70),
        project=nn.Conv2d(70, 24, 3, padding=2, dilation=2),
        grouped=nn.Conv2d(24, 40, 3, padding=1, groups=8),
        head=nn.Linear(40, 30),
    )


def batches(*shape, count=4):
    return [(torch.randn(shape),) for _ in range(count)]


def compile(model, x, **options):
    return afterglow.compile(model, (x,), fallback=False, **options)


def products(fast):
    return [
        k.schedule for k in fast.explain().kernels if k.kind.endswith("matmul") or "conv " in k.kind
    ]


@pytest.mark.parametrize("precision", EXPECTED)
@pytest.mark.parametrize("rows", [1, 19])
def test_linear_layers(precision, rows, any_target):
    model, x = mlp(96, 200, 64, 10), torch.randn(rows, 96)
    fast = compile(model, x, precision=precision)
    most, operands = EXPECTED[precision]
    assert 0 < error(fast(x), model(x)) < most
    assert fast.explain().error == pytest.approx(error(fast(x), model(x)), rel=0.05)
    if (precision, any_target) != ("float16", "baseline"):
        assert [operands in schedule for schedule in products(fast)] == [True] * 3
    reference = compile(model, x, precision=precision, backend="interpreter")
    assert error(fast(x), reference(x)) < most / 10


@pytest.mark.parametrize("precision", ["bfloat16", "float16", "int8"])
def test_convolutions(precision, any_target):
    model, x = cnn(), torch.randn(2, 3, 21, 18)
    fast = compile(model, x, precision=precision, calibration=batches(*x.shape))
    assert 0 < error(fast(x), model(x)) < EXPECTED[precision][0]
    assert {layer.precision for layer in fast.explain().layers} == {precision}
    if (precision, any_target) != ("float16", "baseline"):
        assert [EXPECTED[precision][1] in schedule for schedule in products(fast)] == [True] * 5


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_halves_take_winograds_method(precision, any_target):
    model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3)).eval()
    x = torch.randn(1, 64, 34, 34)
    fast = compile(model, x, precision=precision)
    assert sum("winograd" in k.kind for k in fast.explain().kernels) == 2
    assert 0 < error(fast(x), model(x)) < EXPECTED[precision][0]
    reference = compile(model, x, precision=precision, backend="interpreter")
    assert error(fast(x), reference(x)) < EXPECTED[precision][0] / 10
    assert torch.equal(pickle.loads(pickle.dumps(fast))(x), fast(x))


def test_many_filters_of_halves_stay_narrow():
    model, x = nn.Conv2d(256, 256, 3).eval(), torch.randn(1, 256, 34, 34)
    assert compile(model, x, precision="bfloat16").explain().weight_bytes < 2.1 * 256 * 256 * 9


def attention_schedule(fast):
    (schedule,) = (k.schedule for k in fast.explain().kernels if k.kind == "attention")
    return schedule


@pytest.mark.parametrize("varies", [False, True])
def test_attention_follows_the_layer_that_reads_it(varies, any_target):
    def forward(m, x):
        q, k, v = m.project(x).unflatten(2, (3, 2, 20)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return m.join(heads.transpose(1, 2).flatten(2))

    model = Net(forward, project=nn.Linear(24, 120), join=nn.Linear(40, 24))
    x = torch.randn(1, 37, 24)
    shapes = (({1: torch.export.Dim("n", max=200)},),) if varies else None
    fast = compile(model, x, precision="bfloat16", dynamic_shapes=shapes)
    assert ("bf16 by bf16" in attention_schedule(fast)) == _core.host_target().has_bfloat16_dot
    for length in (1, 2, 37, 130) if varies else (37,):
        x = torch.randn(1, length, 24)
        assert 0 < error(fast(x), model(x)) < EXPECTED["bfloat16"][0]
    kept = compile(model, x, precision="bfloat16", float_layers=["join"])
    assert "bf16" not in attention_schedule(kept)


def test_int8_activations_stay_in_int8_and_are_the_same_everywhere(monkeypatch):
    layers = [nn.Conv2d(32, 32, 3, padding=1) for _ in range(3)]
    model = Net(
        lambda m, x: m.c(m.b(y := m.a(x)).relu() + y), **dict(zip("abc", layers, strict=True))
    )
    x, data = torch.randn(1, 32, 9, 9), batches(1, 32, 9, 9)
    saved = compile(model, x, precision="int8", calibration=data)
    assert [k.result[:2] for k in saved.explain().kernels if "conv" in k.kind][:2] == ["u8", "u8"]
    for target in ALL_TARGETS:
        monkeypatch.setenv("AFTERGLOW_TARGET", target)
        assert torch.equal(pickle.loads(pickle.dumps(saved))(x), saved(x))


@pytest.mark.parametrize("signs", [(1, 1), (-1, -1), (1, -1), (1, 0), (1, 0.02)])
@pytest.mark.parametrize("calibrates", [True, False])
def test_the_largest_levels_do_not_saturate(signs, calibrates, any_target):
    model, x = mlp(66, 20), torch.ones(7, 66)
    x[:, -1] = 0
    model[0].weight.data.copy_(torch.tensor(signs).repeat(33))
    options = {"precision": "int8", "calibration": [(x,)] if calibrates else None}
    actual = compile(model, x, **options)(x)
    torch.testing.assert_close(actual, compile(model, x, backend="interpreter", **options)(x))
    assert error(actual, model(x)) < 0.01


def test_a_capped_relu_keeps_both_of_its_bounds():
    model = nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU6(), nn.Conv2d(8, 8, 1)).eval()
    model[0].weight.data *= torch.logspace(0, 1.5, 8).view(8, 1, 1, 1)
    x = torch.randn(1, 8, 20, 20)
    assert error(compile(model, x, precision="int8", calibration=[(x,)])(x), model(x)) < 0.04


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_models_own_halves_take_the_same_kernels(dtype):
    model, x = mlp(128, 256, 8).to(dtype), torch.randn(5, 128, dtype=dtype)
    fast = compile(model, x)
    assert all("f16 by" in schedule for schedule in products(fast))
    assert fast.explain().weight_bytes < 2.2 * 128 * 280
    assert error(fast(x).float(), model(x).float()) < 1e-2


@pytest.mark.parametrize(
    ("precision", "share"), [("float16", 0.51), ("int8", 0.27), ("int4_weights", 0.15)]
)
def test_weights_shrink(precision, share):
    model, x = mlp(512, 512), torch.randn(1, 512)
    assert compile(model, x, precision=precision).explain().weight_bytes < share * 4 * 512 * 512


def test_sizes_may_vary():
    model = mlp(64, 64, 8)
    data = [(torch.randn(n, 64),) for n in (1, 50, 300)]
    sizes = ({0: torch.export.Dim("n")},)
    for options in ({"calibration": data}, {}):
        fast = compile(model, data[1][0], precision="int8", dynamic_shapes=sizes, **options)
        for n in (1, 7, 40):
            x = torch.randn(n, 64)
            assert error(fast(x), model(x)) < 0.05


def test_float16_overflows_unless_it_clips():
    model, x = mlp(16, 8), torch.full((2, 16), 1e5)
    with pytest.warns(afterglow.PrecisionWarning, match="clip=True"):
        assert not compile(model, x, precision="float16")(x).isfinite().all()
    clipped = compile(model, x, precision="float16", clip=True)
    assert error(clipped(x), model(x.clamp(max=65504))) < 1e-3


def test_convolutions_ask_for_data():
    model, x = cnn(), torch.randn(1, 3, 16, 16)
    with pytest.warns(afterglow.PrecisionWarning, match="5 convolutions .* calibration="):
        layers = compile(model, x, precision="int8").explain().layers
    assert [(layer.name, layer.remark) for layer in layers if layer.precision == "int8"] == [
        ("head", "dynamic")
    ]


@pytest.mark.parametrize("precision", ["int8", "int8_weights", "int4_weights"])
def test_an_input_that_is_always_huge(precision):
    """Training leaves it weights that hardly differ, as in a language model's last layer."""
    model, x = mlp(128, 200), torch.randn(3, 128)
    x[:, 9] = 200
    model[0].weight.data[:, 9] = 0.03 + torch.randn(200) / 4000
    actual, expected = (
        y - y.mean(1, keepdim=True) for y in (compile(model, x, precision=precision)(x), model(x))
    )
    assert error(actual, expected) < EXPECTED[precision][0]


def test_int8_without_vnni_says_when_winograd_is_faster(monkeypatch):
    monkeypatch.setenv("AFTERGLOW_TARGET", "baseline")
    model, x = nn.Conv2d(32, 32, 3).eval(), torch.randn(1, 32, 16, 16)
    with pytest.warns(afterglow.PrecisionWarning, match="no VNNI"):
        compile(model, x, precision="int8", calibration=[(x,)])


def test_it_says_when_a_precision_is_no_faster():
    model, x = mlp(64, 64), torch.randn(100, 64)
    for precision, is_slow in [
        ("float16", True),
        ("bfloat16", not _core.host_target().has_bfloat16_dot),
        ("int8", False),
    ]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            explanation = compile(model, x, precision=precision).explain()
        assert any("not be faster" in str(w.message) for w in caught) == is_slow
        assert ("not be faster" in explanation) == is_slow


@pytest.mark.parametrize("count", [1, 8])
def test_an_outlier_does_not_ruin_the_ranges(count):
    model, data = mlp(64, 64, 16), batches(2048 // count, 64, count=count)
    x = torch.randn_like(data[0][0])
    data[0][0][3, 5] = 1e4
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the outlier's own results are far off
        fast = compile(model, x, precision="int8", calibration=data)
    assert error(fast(x), model(x)) < 0.06


def test_large_values_that_always_come_are_kept():
    model, data = mlp(64, 16), batches(100, 64, count=6)
    for (x,) in data:
        x[0, 7] = 60
    fast = compile(model, x, precision="int8", calibration=data)
    assert error(fast(x)[0], model(x)[0]) < 0.05


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "empty"),
        ([(torch.zeros(4, 8),)] * 3, "constant"),
        ([(torch.ones(4, 8),), (torch.full((4, 8), torch.nan),)], "batch 1: .* NaN"),
        ([(torch.full((4, 8), torch.inf).tril(),)], "batch 0: .* layer '0' .* infinity"),
        ([(torch.eye(4, 9),)], r"batch 0: .* expected shape \(4, 8\)"),
        ([(torch.eye(4, 8), torch.ones(4))], "batch 0: expected 1 argument"),
    ],
)
def test_bad_calibration_data(data, message):
    with pytest.raises(afterglow.InputError, match=message):
        compile(mlp(8, 8), torch.randn(4, 8), precision="int8", calibration=iter(data))


def test_a_layer_that_calibration_never_reached_stays_in_float():
    model = Net(lambda m, x: m.a(x) + m.b((x - 10).relu()), a=nn.Linear(8, 8), b=nn.Linear(8, 8))
    fast = compile(model, torch.randn(4, 8), precision="int8", calibration=batches(4, 8))
    assert [layer.precision for layer in fast.explain().layers] == ["int8", "float32"]


@pytest.fixture
def sensitive():
    """Its second layer has one huge weight in each row, on an input that is always 0."""
    model = mlp(64, 64, 64, 64)
    with torch.no_grad():
        model[0].bias[0] = -100
        model[2].weight[:, 0] = 20
    return model


def test_layers_stay_in_float_by_name_or_by_budget(sensitive):
    x, options = torch.randn(32, 64), {"precision": "int8", "calibration": batches(32, 64)}
    explanation = compile(sensitive, x, **options).explain()
    assert explanation.error > 0.05
    assert max(explanation.layers, key=lambda layer: layer.error).name == "2"
    for choice in ({"float_layers": ["2"]}, {"float_layers": "[2-3]"}, {"max_error": 0.02}):
        fast = compile(sensitive, x, **options, **choice)
        assert [layer.precision for layer in fast.explain().layers] == ["int8", "float32", "int8"]
        assert error(fast(x), sensitive(x)) < 0.02
    with pytest.warns(afterglow.PrecisionWarning, match="every layer"):
        assert error(compile(sensitive, x, **options, max_error=1e-6)(x), sensitive(x)) < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int3"}, "unknown precision"),
        ({"precision": "int8", "float_layers": ["9"]}, "'9' names no .* they are: 0"),
        ({"calibration": [(torch.ones(1, 8),)]}, "need a lower precision"),
        ({"precision": "int8", "clip": True}, "float16"),
        ({"precision": "int4_weights", "group_size": 7}, "even"),
        ({"precision": "int8", "max_error": -1}, "at least 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        compile(mlp(8, 8), torch.randn(1, 8), **options)


def test_calibration_crosses_fallbacks_and_leaves_state_alone():
    def forward(m, x):
        m.calls += 1
        return m.b(torch.special.i1e(m.a(x)))

    model, x = Net(forward, a=nn.Linear(32, 32), b=nn.Linear(32, 32)), torch.randn(16, 32)
    model.register_buffer("calls", torch.zeros(()))
    with pytest.warns(afterglow.FallbackWarning):
        fast = afterglow.compile(model, (x,), precision="int8", calibration=batches(16, 32))
    assert model.calls == 0
    assert [layer.precision for layer in fast.explain().layers] == ["int8"] * 2
    assert error(fast(x), model(x)) < 0.04


def test_verify_reports_each_layer(sensitive):
    x, options = torch.randn(32, 64), {"precision": "int8", "calibration": batches(32, 64)}
    report = afterglow.verify(sensitive, (x,), float_layers=["2"], **options)
    assert report.ok
    assert [layer.precision for layer in report.layers] == ["int8", "float32", "int8"]
    assert "int8" in report
    assert afterglow.verify(sensitive, (x,), tolerance=0.02, **options).mismatch.layer == "2"


def test_torch_compile_quantizes_weights_again_when_they_change():
    model, x = mlp(128, 128), torch.randn(1, 128)
    fast = torch.compile(
        model, backend="afterglow", options={"precision": "int8_weights", "fallback": False}
    )
    with torch.no_grad():
        for _ in range(2):
            assert 1e-4 < error(fast(x), model(x)) < 1e-2
            model[0].weight.normal_()


def remarks(model):
    return {layer.name: (layer.precision, layer.remark) for layer in model.explain().layers}


@torch.no_grad()
def test_a_depthwise_layer_has_a_step_for_each_channel():
    model = nn.Sequential(
        nn.Conv2d(8, 32, 1),
        nn.ReLU(),
        nn.Conv2d(32, 32, 5, padding=2, groups=32),
        nn.Conv2d(32, 16, 1),
    ).eval()
    sizes = torch.logspace(-2, 1.5, 32)
    model[0].weight.mul_(sizes.view(-1, 1, 1, 1))
    model[0].bias.mul_(sizes)[:4] = -50  # dead
    model[2].weight.div_(sizes.view(-1, 1, 1, 1))
    x = torch.randn(2, 8, 14, 14)
    fast = compile(model, x, precision="int8", calibration=batches(2, 8, 14, 14, count=8))
    assert remarks(fast)["2"] == ("int8", "")
    assert error(fast(x), model(x)) < 0.03


@pytest.mark.parametrize("channels", [16, 512])
def test_a_depthwise_layer_keeps_its_bits_in_a_file(channels):
    model = nn.Conv2d(channels, channels, 3, padding=1, groups=channels).eval()
    x = torch.randn(1, channels, 8, 8)
    fast = compile(model, x, precision="int8", calibration=batches(*x.shape, count=4))
    assert remarks(fast).popitem()[1][0] == "int8"
    assert torch.equal(reloaded(fast)(x), fast(x))


@torch.no_grad()
def test_int8_rounds_the_operands_of_self_attention():
    def attend(m, x):
        heads = m.qkv(x).view(2, 40, 3, 2, 32).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)

    model = nn.Sequential(Net(attend, qkv=nn.Linear(64, 192)), nn.Linear(64, 64)).eval()
    x = torch.randn(2, 40, 64)
    fast = compile(model, x, precision="int8")
    is_narrow = any(kernel.result.startswith("bf16") for kernel in fast.explain().kernels)
    assert is_narrow == _core.host_target().has_bfloat16_dot
    assert error(fast(x), model(x)) < 0.02
    # Other CPUs store the rounded operands as float32, so only the result shows the rounding.
    rounded, kept = (compile(model, x, precision="int8", float_layers=[n]) for n in ("0.qkv", "0"))
    assert remarks(rounded) == remarks(kept)
    assert not torch.equal(rounded(x), kept(x))


@torch.no_grad()
def test_a_convolution_that_needs_more_bits_keeps_them():
    """Huge values that one layer ignores, and a SiLU before a depthwise one."""
    layers = {name: nn.Conv2d(16, 16, 1) for name in ("coarse", "fine")}
    model = Net(
        lambda m, x: m.gated(F.silu(m.fine(m.coarse(x)))),
        gated=nn.Conv2d(16, 16, 3, groups=16),
        **layers,
    )
    model.coarse.weight[:, 0] = 0
    data = batches(1, 16, 20, 20, count=6)
    for (x,) in data:
        x[:, 0] *= 1000
    fast = compile(model, x, precision="int8", calibration=data)
    kept = ("float32", "8 bits lose too much")
    assert remarks(fast) == {"coarse": kept, "fine": ("int8", ""), "gated": kept}
    assert error(fast(x), model(x)) < 0.02


@torch.no_grad()
def test_rounding_a_convolutions_weights_leaves_its_mean():
    model = nn.Conv2d(64, 8, 1, bias=False)
    model.weight.fill_(0.003)[:, 0] = 1  # all but the first round to 0
    data = [(torch.rand(1, 64, 16, 16),) for _ in range(8)]
    (x,) = data[0]
    fast = compile(model.eval(), x, precision="int8", calibration=data)
    assert remarks(fast).popitem()[1][0] == "int8"
    assert abs(float((fast(x) - model(x)).mean())) < 0.005
