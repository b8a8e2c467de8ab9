"""`afterglow.compile`: its options, its checks and its messages."""

import copy
import gc
import os
import threading

import pytest
import torch
from support import Net, assert_same, check, run_python
from torch import nn

import afterglow


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.eval()

    def forward(self, image, gain):
        return self.conv(image).relu() * gain


@pytest.fixture(params=["cpu", "interpreter"])
def backend(request):
    return request.param


@pytest.fixture
def example(backend):
    model, inputs = Scaled(), (torch.randn(2, 3, 6, 5), torch.randn(1))
    return model, inputs, afterglow.compile(model, inputs, backend=backend, fallback=False)


def test_inputs_may_have_any_strides(example):
    model, (image, gain), fast = example
    for other in [
        image.contiguous(memory_format=torch.channels_last),
        torch.randn(2, 3, 5, 6).mT,
        torch.randn(2, 4, 7, 11)[:, 1:, 1:, 1::2],
        torch.randn(1, 3, 1, 5).expand(2, 3, 6, 5),
        torch.randn(181)[1:].view(2, 3, 6, 5),
        torch.randn(2, 3, 6, 5, dtype=torch.complex64).conj().imag,
        image.clone().requires_grad_(),
    ]:
        assert_same(fast(other, gain), model(other, gain))


def shrunk(tensor):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(8)
    return tensor


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.double(), "expected dtype torch.float32, got torch.float64"),
        (lambda x: x.cfloat(), "expected dtype torch.float32, got torch.complex64"),
        (lambda x: x[:1], r"expected shape \(2, 3, 6, 5\), got \(1, 3, 6, 5\)"),
        (lambda x: x[0], r"expected shape \(2, 3, 6, 5\), got \(3, 6, 5\)"),
        (lambda x: x.to("meta"), "expected device cpu, got meta"),
        (lambda x: x.to_sparse(), "expected a strided tensor, got torch.sparse_coo"),
        (lambda x: x.to_mkldnn(), "expected a strided tensor"),
        (lambda x: x.numpy(), "expected a tensor, got a value of type ndarray"),
        (lambda x: None, "expected a tensor, got None"),
        (lambda x: torch._subclasses.FakeTensorMode().from_tensor(x), "expected a plain tensor"),
        (lambda x: torch._efficientzerotensor(x.shape), "expected a "),
        (shrunk, "expected a storage of 720 bytes for its strides, got 8 bytes"),
    ],
)
def test_a_mismatch_names_the_argument_and_both_sides(example, spoil, message):
    model, (image, gain), fast = example
    with pytest.raises(afterglow.InputError, match=f"argument 'image': {message}"):
        fast(spoil(image), gain)
    assert_same(fast(image, gain), model(image, gain))


def test_arguments_are_counted_and_may_be_named(example):
    model, (image, gain), fast = example
    assert_same(fast(gain=gain, image=image), model(image, gain))
    with pytest.raises(
        afterglow.InputError, match=r"expected 2 arguments.*got 1; 'gain' is missing"
    ):
        fast(image)
    with pytest.raises(afterglow.InputError, match=r"expected 2 arguments \(image, gain\), got 3"):
        fast(image, gain, gain)
    with pytest.raises(afterglow.InputError, match="'bias' was not in the example"):
        fast(image, bias=gain)


def test_nested_and_fixed_arguments_and_results():
    def model(pair, *, options):
        return {"sum": pair[0] + pair[1] * options["gain"], "rest": (None, 3, pair[0])}

    pair = (torch.randn(3), torch.randn(3))
    fast = afterglow.compile(model, (pair,), {"options": {"gain": 2}}, fallback=False)
    result = fast(pair, options={"gain": 2})
    assert_same(result, model(pair, options={"gain": 2}))
    assert result["rest"][2] is pair[0]
    with pytest.raises(afterglow.InputError, match=r"options\['gain'\]': expected 2, .* got 3"):
        fast(pair, options={"gain": 3})
    with pytest.raises(afterglow.InputError, match="argument 'pair': its structure"):
        fast(pair[:1], options={"gain": 2})


def test_an_example_passed_twice_stays_two_inputs():
    x, y = torch.randn(4), torch.randn(4)
    assert_same(afterglow.compile(Net(torch.sub), (x, x), fallback=False)(x, y), x - y)


def test_an_exported_program():
    model, inputs = Scaled(), (torch.randn(2, 3, 6, 5), torch.randn(1))
    program = torch.export.export(model, inputs)
    assert_same(afterglow.compile(program, inputs, fallback=False)(*inputs), model(*inputs))
    with pytest.raises(afterglow.Error, match="does not fit the exported program"):
        afterglow.compile(program, (inputs[0][:1], inputs[1]))


def test_weights_are_captured_at_compile_time(example):
    model, inputs, fast = example
    expected = model(*inputs)
    with torch.no_grad():
        model.conv.weight.zero_()
        model.conv.bias.zero_()
    gc.collect()
    assert_same(fast(*inputs), expected)


def test_results_are_not_overwritten_by_later_calls(example):
    model, (image, gain), fast = example
    first = fast(image, gain)
    fast(-image, gain)
    assert_same(first, model(image, gain))


def test_training_mode_is_named_when_it_blocks():
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    with pytest.raises(afterglow.UnsupportedError, match=r"training mode: call model.eval\(\)"):
        afterglow.compile(model, (torch.randn(2, 3),), fallback=False)


def test_training_mode_elsewhere_is_a_warning_and_buffers_stay_the_models():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), torch.randn(4, 3)
    twin = copy.deepcopy(model)
    with pytest.warns(UserWarning, match="training mode"):
        fast = afterglow.compile(model, (x,), fallback=False)
    for _ in range(2):
        assert_same((fast(x), model.state_dict()), (twin(x), twin.state_dict()))


@pytest.mark.parametrize("convert", [torch.jit._script.script, None])
def test_torchscript(convert):
    model, inputs = Scaled(), (torch.randn(2, 3, 6, 5), torch.randn(1))
    module = convert(model) if convert else torch.jit._trace.trace(model, inputs)
    fast = afterglow.compile(module, inputs, fallback=False)
    assert_same(fast(-inputs[0], gain=inputs[1]), model(-inputs[0], inputs[1]))


def two_blockers(x):
    spectrum = torch.linalg.svdvals(x).exp()
    return torch.linalg.inv(x) + spectrum


def test_strict_mode_lists_every_blocker_with_its_line():
    with pytest.raises(afterglow.UnsupportedError) as caught:
        afterglow.compile(Net(two_blockers), (torch.randn(3, 3),), fallback=False)
    assert [b.op for b in caught.value.blockers] == ["aten::linalg_svdvals", "aten::linalg_inv"]
    assert all(
        f"{b.source}: " in str(caught.value) and ".py:" in b.source for b in caught.value.blockers
    )


def test_falling_back_is_loud_and_right():
    x = torch.randn(3, 3)
    with pytest.warns(afterglow.FallbackWarning, match="linalg_inv"):
        fast = afterglow.compile(Net(two_blockers), (x,))
    assert_same(fast(x), two_blockers(x))
    assert "runs in PyTorch" in str(fast.explain())
    assert len(fast.explain().fallbacks) == 2


def test_explain_shows_kernels_under_the_models_names():
    model = nn.Sequential(nn.Conv2d(16, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    explanation = check(model.eval(), torch.randn(1, 16, 5, 5), backends=["cpu"]).explain()
    assert [(k.kind, k.layers) for k in explanation.kernels] == [
        ("conv 3x3", ("0", "1", "2")),
        ("max_pool", ("3",)),
    ]
    assert not explanation.fallbacks
    assert "conv2d, batch_norm, relu" in str(explanation)


def test_the_environment_forces_a_target(target):
    assert check(Net(torch.tanh), torch.randn(50), backends=["cpu"]).explain().target == target


def test_bad_options_name_the_choices(monkeypatch):
    x = torch.randn(2)
    with pytest.raises(ValueError, match="'gpu'; expected 'cpu' or 'interpreter'"):
        afterglow.compile(Net(torch.neg), (x,), backend="gpu")
    with pytest.raises(TypeError, match="or a mapping of them by name, got set"):
        afterglow.compile(Net(torch.neg), {x})
    with pytest.raises(TypeError, match="got int"):
        afterglow.compile(3, (x,))
    with pytest.raises(afterglow.Error, match="could not capture"):
        afterglow.compile(nn.Linear(3, 3).eval(), (x,))
    monkeypatch.setenv("AFTERGLOW_TARGET", "avx9")
    with pytest.raises(afterglow.Error, match=r"'avx9'; the targets are .*avx2, baseline"):
        afterglow.compile(Net(torch.neg), (x,))


def test_every_stage_can_be_dumped(monkeypatch, tmp_path):
    monkeypatch.setenv("AFTERGLOW_DUMP", str(tmp_path))
    check(Net(torch.tanh), torch.randn(50), backends=["cpu"])
    stages = {path.stem.split("-", 2)[2] for path in tmp_path.iterdir()}
    assert {"imported", "packed", "loops", "assembly"} <= stages


def test_faults_at_run_time_raise_as_in_eager(backend):
    ids = torch.tensor([1, 2])
    lookup = afterglow.compile(nn.Embedding(5, 3).eval(), (ids,), backend=backend, fallback=False)
    for bad in (5, -1, 2**40):
        with pytest.raises(IndexError, match="index out of range"):
            lookup(torch.tensor([0, bad]))
    divide = afterglow.compile(Net(torch.floor_divide), (ids, ids), backend=backend, fallback=False)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        divide(ids, torch.tensor([1, 0]))


def test_a_written_input_may_overlap_another():
    def function(a, b):
        a.add_(1)
        return b * 2, b.mul_(3) + a

    fast = check(Net(function), torch.randn(4), torch.randn(4))
    ours, theirs = torch.arange(6.0), torch.arange(6.0)
    assert_same((fast(ours[:4], ours[2:]), ours), (function(theirs[:4], theirs[2:]), theirs))


def test_whether_a_reshape_is_a_view_follows_the_callers_strides():
    def function(x):
        return x.reshape(-1).add_(1) * 2

    fast = check(Net(function), torch.randn(3, 3))
    ours, theirs = torch.eye(3).t(), torch.eye(3).t()
    assert_same((fast(ours), ours), (function(theirs), theirs))


def test_threads_may_call_at_once(example):
    model, (image, gain), fast = example
    results = {}

    def call(i):
        results[i] = [fast(image + i, gain) for _ in range(20)]

    threads = [threading.Thread(target=call, args=(i,)) for i in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(results, {i: [model(image + i, gain)] * 20 for i in range(6)})


def test_the_gil_is_released_while_running():
    # With switching as good as off, the other thread runs only if a call lets go of the GIL.
    assert "released" in run_python("""
        import sys, threading, torch, afterglow
        x = torch.randn(600, 600)
        fast = afterglow.compile(lambda a: a @ a, (x,), fallback=False)
        run = fast._function.code._code._caller.run
        go, ran = threading.Event(), []
        run(x)
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: go.wait() and ran.append(1)).start()
        go.set()
        for _ in range(200):
            run(x)
        print("released" if ran else "held")
    """)


def test_compiling_needs_no_compiler_and_changes_no_global_state():
    run_python(
        """
        import sys, torch
        state = lambda: (torch.get_num_threads(), torch.is_grad_enabled(), dir(torch.jit))
        before = state()
        import afterglow
        x = torch.randn(9)
        torch.testing.assert_close(afterglow.compile(torch.tanh, (x,), fallback=False)(x), x.tanh())
        assert before == state()
        assert "torch_glow" not in sys.modules
        """,
        env={**os.environ, "PATH": "", "CXX": "/nonexistent"},
    )
