"""`torch.compile(model, backend="afterglow")`."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
import transformers
from quiet_writes import QUIET_WRITES
from support import Net, assert_same, run_python
from torch import nn

import afterglow
from afterglow._torch import backend as _dynamo
from afterglow._torch.weights import prepared


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()


def strictly(model, **options):
    return torch.compile(model, backend="afterglow", options={"fallback": False}, **options)


def graphs_compiled():
    return torch._dynamo.utils.counters["aot_autograd"]["ok"]


def cnn():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 12, 3, stride=2, groups=2),
        nn.GroupNorm(3, 12),
        nn.SiLU(),
        nn.ConvTranspose2d(12, 6, 2, stride=2),
        nn.AvgPool2d(2, 1),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(24, 5),
    )


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True)
    return nn.Sequential(
        nn.Embedding(20, 16), layer, copy.deepcopy(layer), nn.Flatten(), nn.Linear(96, 5)
    )


def test_the_entry_point_needs_no_import():
    run_python("""
        import sys, torch
        x = torch.randn(5)
        fast = torch.compile(lambda a: a.sin(), backend="afterglow")
        torch.testing.assert_close(fast(x), x.sin())
        assert "afterglow._torch.backend" in sys.modules
    """)


def test_graph_breaks_and_writes_to_inputs_and_buffers():
    def forward(m, x):
        x.mul_(2)
        m.norm.running_mean.add_(1)
        y = m.norm(x)
        return y.exp() if y.sum() > -20 else y.abs()

    model = Net(forward, norm=nn.BatchNorm1d(3))
    twin, fast = copy.deepcopy(model), strictly(model)
    with torch.no_grad():
        for _ in range(4):
            ours = torch.randn(4, 3)
            theirs = ours.clone()
            assert_same(
                (fast(ours), ours, model.state_dict()), (twin(theirs), theirs, twin.state_dict())
            )


def test_dynamic_shapes_compile_once():
    model = cnn().eval()
    fast = strictly(model, dynamic=True)
    with torch.no_grad():
        for batch, size in ((2, 24), (5, 31), (4, 40)):
            x = torch.randn(batch, 3, size, size + 3)
            assert_same(fast(x), model(x))
    assert graphs_compiled() == 1


def test_varying_numbers():
    def function(x, start, gain):
        return x[start:] * gain + start

    fast, x = strictly(function), torch.randn(9)
    for start, gain in ((2, 0.5), (3, 1.5), (0, -2.0), (-2, 4.0), (1, 0.0), (12, 1.0)):
        assert_same(fast(x, start, gain), function(x, start, gain))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m[0].weight.mul_(2),
        lambda m: m[0].weight[1, 1, 1, 1].add_(5),
        lambda m: m[0].weight.data.mul_(2),
        lambda m: setattr(m[-1].weight, "data", torch.randn(5, 24)),
        lambda m: setattr(m[-1], "weight", nn.Parameter(torch.randn(5, 24))),
        lambda m: m[1].running_var.add_(1),
        lambda m: m.load_state_dict(cnn().state_dict()),
    ],
)
def test_changed_weights_are_noticed_and_packed_once(change, monkeypatch):
    model, x = cnn().eval(), torch.randn(1, 3, 12, 12)
    fast, packings, entry = strictly(model), [], prepared._Entry
    monkeypatch.setattr(prepared, "_Entry", lambda *a: packings.append(1) or entry(*a))
    with torch.no_grad():
        for _ in range(2):
            for _ in range(3):
                assert_same(fast(x), model(x))
            change(model)
    assert (len(packings), graphs_compiled()) == (2, 1)


@pytest.mark.parametrize("name", QUIET_WRITES)
def test_a_write_to_one_element_is_noticed(name):
    mode, write = QUIET_WRITES[name]
    with mode():
        layer, x = nn.Linear(200, 200), torch.ones(2, 200)
    fast = strictly(layer)
    for _ in range(3):
        with torch.no_grad():
            assert_same(fast(x), layer(x))
        with mode():
            write(layer.weight)


def test_hidden_updates_of_long_statistics_are_noticed():
    norm, x = nn.BatchNorm1d(20_000, affine=False).eval(), torch.zeros(2, 20_000)
    fast, batch = strictly(norm), x.index_fill(1, torch.tensor(77), 50)
    norm.running_var.zero_()
    with torch.no_grad():
        for _ in range(2):
            assert_same(fast(x), norm(x))
            F.batch_norm(batch, norm.running_mean, norm.running_var, training=True)


def test_weights_stay_packed_while_others_are_trained(monkeypatch):
    with torch.inference_mode():
        uncounted = nn.Linear(200, 200)
    model, x = nn.Sequential(nn.Linear(200, 200), uncounted), torch.ones(2, 200)
    fast, packings, entry = strictly(model), [], prepared._Entry
    monkeypatch.setattr(prepared, "_Entry", lambda *a: packings.append(1) or entry(*a))
    for _ in range(3):
        with torch.no_grad():
            assert_same(fast(x), model(x))
            QUIET_WRITES["fused Adam"][1](nn.Linear(200, 200).weight)
    assert len(packings) == 1


def test_one_graph_serves_many_layers_and_keeps_none_alive():
    call, x = strictly(lambda layer, x: layer(x)), torch.randn(2, 70)
    layers = [nn.Linear(70, 70) for _ in range(3)]
    with torch.inference_mode():
        for layer in layers * 2:
            assert_same(call(layer, x), layer(x))
    assert graphs_compiled() == 1
    last = weakref.ref(layer.weight)
    del layers, layer
    gc.collect()
    assert last() is None


@pytest.mark.parametrize(
    ("make", "batch"),
    [(cnn, lambda: torch.randn(4, 3, 14, 15)), (transformer, lambda: torch.randint(20, (4, 6)))],
)
def test_ten_training_steps_match_eager(make, batch):
    model = make()
    twin = copy.deepcopy(model)
    runs = [
        (run, torch.optim.SGD(m.parameters(), 0.03, 0.5))
        for run, m in ((strictly(model), model), (twin, twin))
    ]
    for _ in range(10):
        x, labels, losses = batch(), torch.randint(5, (4,)), []
        for run, optimizer in runs:
            optimizer.zero_grad()
            losses.append(F.cross_entropy(run(x), labels))
            losses[-1].backward()
            optimizer.step()
        assert_same(*losses)
    assert_same(model.state_dict(), twin.state_dict())
    assert graphs_compiled() == 1


def test_dropout_falls_back_with_eagers_numbers():
    model, x = nn.Sequential(nn.Linear(6, 6), nn.Dropout(), nn.Tanh()), torch.randn(5, 6)

    def outcome(run):
        torch.manual_seed(1)
        y = run(x)
        return y, torch.autograd.grad(y.sum(), model[0].weight), torch.rand(1)

    with pytest.warns(afterglow.FallbackWarning, match="random"):
        actual = outcome(torch.compile(model, backend="afterglow"))
    assert_same(actual, outcome(model))


def test_strict_mode_and_bad_options():
    x = torch.randn(3, 3)
    with pytest.raises(
        RuntimeError, match=r"(?s)UnsupportedError.*linalg_inv.*test_torch_compile.py"
    ):
        strictly(lambda a: torch.linalg.inv(a))(x)
    with pytest.raises(RuntimeError, match=r"unknown options \['speed'\]"):
        torch.compile(lambda a: a + 1, backend="afterglow", options={"speed": 11})(x)


@pytest.mark.parametrize("grad", [False, True])
def test_operators_with_effects_fall_back_alone(grad, monkeypatch):
    def forward(m, a):
        b = m.layer(a)
        return torch.linalg.solve(a, torch.linalg.cholesky(b @ b.T + a) @ torch.linalg.inv(a))

    model, a = Net(forward, layer=nn.Linear(70, 70)), torch.eye(70) + 0.01
    packed, get = [], prepared.PreparedWeights.get
    monkeypatch.setattr(prepared.PreparedWeights, "get", lambda s, w: packed.extend(w) or get(s, w))
    fast = torch.compile(model, backend="afterglow")

    def outcome(run):
        with torch.set_grad_enabled(grad):
            y = run(a)
        return y, torch.autograd.grad(y.mean(), model.layer.weight) if grad else ()

    with pytest.warns(afterglow.FallbackWarning, match="aten::linalg_") as caught:
        assert_same(outcome(fast), outcome(model))
    assert not any("whole graph" in str(warning.message) for warning in caught)
    assert grad or any(weight is model.layer.weight for weight in packed)
    assert not any(weight is a for weight in packed)
    with torch.set_grad_enabled(grad), pytest.raises(torch.linalg.LinAlgError):
        fast(a * 0)


@pytest.mark.filterwarnings("ignore:these operators run in PyTorch")
def test_gradients_through_a_mask_and_a_complex_number():
    def function(x):
        return x[x[:, 0] > 0].sum() + (torch.complex(x, x * 2) * 1j).abs().sum()

    fast = torch.compile(function, backend="afterglow", dynamic=True, fullgraph=True)
    for chosen in (3, 1, 0):
        x = (torch.arange(5.0)[:, None].expand(5, 2) + chosen - 4.5).requires_grad_()
        assert_same(*(torch.autograd.grad(run(x), x) for run in (fast, function)))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_factor_that_keeps_a_size(mode):
    def function(x):
        return F.interpolate(x, scale_factor=1.05, mode=mode)

    x = torch.randn(1, 2, 12, 15)
    assert_same(strictly(function)(x), function(x))


@torch.no_grad()
def test_weights_may_be_swapped():
    layer, x = nn.Linear(200, 200), torch.ones(2, 200)
    fast = strictly(layer)
    fast(x)
    torch.utils.swap_tensors(layer.weight, nn.Parameter(torch.randn(200, 200) / 9))
    assert_same(fast(x), layer(x))


@pytest.mark.filterwarnings("ignore::afterglow.FallbackWarning")
def test_an_empty_operand_that_eager_refuses():
    fast = torch.compile(lambda *a: torch.grid_sampler_2d(*a, 0, 0, False), backend="afterglow")
    with pytest.raises(RuntimeError, match="non-empty"):
        fast(torch.ones(1, 3, 0, 0), torch.ones(1, 0, 0, 2))


def test_keywords_for_inductor_are_accepted():
    x = torch.randn(3)
    fast = torch.compile(lambda a: a + 1, backend="afterglow", name="f", mode="max-autotune")
    assert_same(fast(x), x + 1)


def test_a_graph_that_fails_to_compile_runs_in_pytorch(monkeypatch):
    def function(x):
        return F.interpolate(x, scale_factor=1.1) + 1

    x = torch.randn(1, 1, 4, 4)
    monkeypatch.setattr(_dynamo, "partition", lambda *_: 1 / 0)
    with pytest.warns(afterglow.FallbackWarning, match="whole graph.*ZeroDivisionError"):
        assert_same(torch.compile(function, backend="afterglow")(x), function(x))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        strictly(function)(x)


def padding(x):
    """It hides all of the first sequence, for which PyTorch's fused kernels give NaN."""
    return torch.arange(x.shape[1]) >= torch.arange(len(x))[:, None] * 2


def causal(x):
    return torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)


@pytest.mark.parametrize(
    ("options", "masks"),
    [
        ({}, lambda x: (None, None)),
        ({"norm_first": True, "activation": "gelu"}, lambda x: (None, padding(x))),
        ({"layer_norm_eps": 0.1}, lambda x: (causal(x), padding(x))),
    ],
)
@torch.no_grad()
def test_encoders_in_evaluation(options, masks):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **options)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) / 5)
    fast = strictly(model)
    for x in (torch.randn(3, 5, 16), torch.randn(4, 7, 16)):
        assert_same(fast(x, *masks(x), is_causal=False), model(x, *masks(x), is_causal=False))


@pytest.mark.parametrize(
    "options", [{}, {"need_weights": False}, {"average_attn_weights": False}], ids=str
)
@torch.no_grad()
def test_multi_head_attention_in_evaluation(options):
    layer, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(3, 5, 16)
    layer.in_proj_bias.normal_()

    def function(x, mask):
        own = (layer.in_proj_weight, layer.in_proj_bias, *layer.out_proj.parameters())
        fused = torch._native_multi_head_attention(
            x, x + 1, x * 2, 16, 2, *own, mask, mask_type=1, **options
        )
        return fused, layer(x, x, x, **options)

    assert_same(strictly(function, fullgraph=True)(x, padding(x)), function(x, padding(x)))


def test_generate_gives_eagers_tokens_with_few_compilations():
    config = transformers.GPT2Config(
        n_layer=2, n_embd=32, n_head=2, vocab_size=300, initializer_range=0.3
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    prompt = torch.randint(300, (1, 5))

    def generate(count):
        return model.generate(prompt, max_new_tokens=count, do_sample=False, pad_token_id=0)

    expected = generate(40)
    model.forward = strictly(model.forward)
    generate(6)
    early = graphs_compiled()
    assert torch.equal(generate(40), expected)
    assert graphs_compiled() == early
