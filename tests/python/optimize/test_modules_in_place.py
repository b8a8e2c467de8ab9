"""`optimize` on plain modules: arguments, sizes, changes to the model, parts, and undoing."""

import copy
import dataclasses
import functools
import inspect
import io
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from optimize_support import compiled, layers_in_pytorch
from support import Net, assert_same, mapped
from torch import nn

import afterglow
from afterglow import FallbackWarning


def mlp(width=8):
    return nn.Sequential(nn.Linear(width, 16), nn.Dropout(), nn.GELU(), nn.Linear(16, 4)).eval()


def pair(model, **options):
    """The optimized model, its twin in PyTorch, and the optimization."""
    twin = copy.deepcopy(model)
    assert afterglow.optimize(model, **options) is model
    return model, twin, afterglow.optimized(model)


def test_the_model_stays_what_it_was():
    model, twin, _ = pair(mlp())
    compiled(model, torch.randn(2, 8))
    assert type(model) is nn.Sequential
    assert repr(model) == repr(twin)
    assert inspect.signature(model.forward) == inspect.signature(twin.forward)
    assert_same(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("first", [0, 1, 3])
def test_batch_and_image_size_vary_whatever_the_first_call(first):
    layers = nn.Conv2d(1, 8, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model, twin, optimization = pair(nn.Sequential(*layers).eval())
    for shape in [(first, 1, 16, 16), (1, 1, 9, 30), (5, 1, 40, 11), (0, 1, 8, 8)]:
        x = torch.randn(shape)
        assert_same(compiled(model, x), twin(x))
    assert optimization.compilations == 1
    assert optimization.parts[""].inputs[0].shape == ("batch", 1, "height", "width")


def test_a_size_that_the_model_fixes_is_compiled_again_up_to_a_limit():
    def by_rows(self, x):
        return torch.stack([self.layer(row) for row in x])

    model, twin, optimization = pair(Net(by_rows, layer=nn.Linear(4, 4)))
    for rows in range(1, 9):
        x = torch.randn(rows, 4)
        assert_same(compiled(model, x), twin(x))
    assert optimization.compilations == 8
    with torch.no_grad(), pytest.warns(FallbackWarning, match="8 other sizes or arguments"):
        assert_same(model(x := torch.randn(9, 4)), twin(x))


class Options(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(128, 128)

    def forward(self, x, bias=None, *more, scale=1.0, **named):
        y = self.layer(x) * scale + sum(more) + sum(named.values())
        return y if bias is None else y + bias


def test_each_set_of_arguments_compiles_once_on_the_same_weights():
    model, twin, optimization = pair(Options().eval())
    x, bias = torch.randn(2, 128), torch.randn(128)
    calls = [
        (1, (x,), {}),
        (1, (), {"x": x, "bias": None}),
        (1, (x, None), {"scale": 1.0}),
        (2, (x, bias), {}),
        (2, (), {"bias": bias, "x": x}),
        (3, (x, None, bias, x), {}),
        (4, (x,), {"scale": float("nan"), "extra": x}),
        (4, (x,), {"extra": x, "scale": float("nan")}),
    ]
    for count, args, kwargs in calls:
        assert_same(compiled(model, *args, **kwargs), twin(*args, **kwargs))
        assert optimization.compilations == count
    compiled(model, x, bias)
    report = optimization.parts[""]._function.code.steps[0].work
    assert report.shared_bytes >= 128 * 128 * 4


def test_a_decorator_may_have_other_defaults():
    class Doubled(Options):
        @functools.wraps(Options.forward)
        def forward(self, *args, **kwargs):
            return super().forward(*args, **{"scale": 2.0} | kwargs)

    model, twin, _ = pair(Doubled().eval())
    x = torch.randn(2, 128)
    for kwargs in ({}, {"scale": 1.0}):
        assert_same(compiled(model, x, **kwargs), twin(x, **kwargs))


def test_one_tensor_for_two_arguments():
    def forward(self, a, b):
        return self.layer(a) if a is b else self.layer(a) + b

    model, twin, _ = pair(Net(forward, layer=nn.Linear(4, 4)))
    x, y = torch.randn(2, 3, 4)
    for args in ((x, x), (x, y), (y, y)):
        assert_same(compiled(model, *args), twin(*args))


@dataclasses.dataclass
class Result:
    scores: torch.Tensor
    rows: int
    dtype: torch.dtype
    given: torch.Tensor


def test_outputs_have_the_models_own_types():
    def forward(self, x):
        return Result(self.layer(x), x.shape[0], x.dtype, x), "done"

    model, twin, _ = pair(Net(forward, layer=mlp()))
    for rows in (2, 5):
        result, word = compiled(model, x := torch.randn(rows, 8))
        assert (type(result), result.rows, result.dtype, word) == (Result, rows, x.dtype, "done")
        assert result.given is x
        assert_same(result.scores, twin(x)[0].scores)


def test_a_mapping_among_the_arguments_is_filled():
    def forward(self, features):
        features["y"] = self.layer(features.pop("x"))
        return features

    model, twin, _ = pair(Net(forward, layer=mlp()))
    x = torch.randn(2, 8)
    features = {"x": x, "kind": "text"}
    with torch.no_grad():
        assert model(features) is features
    assert features.keys() == {"kind", "y"}
    assert_same(features["y"], twin({"x": x})["y"])
    assert not layers_in_pytorch(lambda: model({"x": x, "kind": "text"}))


def test_a_bad_call_raises_pytorchs_error_and_changes_nothing():
    model, twin, optimization = pair(mlp())
    for _ in range(2):  # before and after the first compilation
        with torch.no_grad(), pytest.raises(RuntimeError, match="cannot be multiplied"):
            model(torch.randn(2, 7))
        assert_same(compiled(model, x := torch.randn(2, 8)), twin(x))
    assert list(optimization.parts) == [""]


def test_training_and_gradients_are_eagers():
    model, twin, optimization = pair(mlp())
    x = torch.randn(4, 8)
    compiled(model, x)
    for mode in (True, False):
        for each in (model, twin):
            torch.manual_seed(1)
            each.train(mode)(x).sum().backward()
        assert all(map(torch.equal, *([p.grad for p in m.parameters()] for m in (model, twin))))
    model[1].train()  # as for Monte Carlo dropout
    assert layers_in_pytorch(lambda: model(x))
    assert_same(compiled(model.eval(), x), twin(x))
    assert model.requires_grad_(False)(x.clone().requires_grad_()).requires_grad
    assert optimization.compilations == 1


@pytest.mark.parametrize(("train", "remedy"), [(True, r"eval\(\)"), (False, r"no_grad\(\)")])
def test_a_model_that_never_runs_compiled_says_why_once(train, remedy):
    model = afterglow.optimize(mlp().train(train))
    with pytest.warns(UserWarning, match=remedy) as caught:
        model(torch.randn(2, 8)), model(torch.randn(2, 8))
    assert len(caught) == 1


class Knobs:
    def __init__(self):
        self.gain = 1.0


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5000, 16), nn.Sequential(nn.Linear(16, 4))
        self.register_buffer("shift", torch.zeros(4))
        self.scale, self.picks = 1.0, [0, 1]
        self._finish, self._flips = torch.tanh, []
        self.knobs, self.flags, self.steps = Knobs(), set(), numpy.zeros(2)

    def forward(self, ids):
        y = self.head(self.table(ids)) * self.scale + self.shift
        y = self._finish(y).flip(self._flips) * self.knobs.gain + len(self.flags) + self.steps[0]
        return torch.stack([y[..., i] for i in self.picks])


def step(model):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.5, fused=True)
    with torch.enable_grad():
        model(torch.tensor([[7, 8]])).sum().backward()
    optimizer.step()


CHANGES = {
    "in place": lambda m: m.head[0].weight.mul_(2),
    "one row through data": lambda m: m.table.weight.data[7].fill_(1),
    "data assigned": lambda m: setattr(m.head[0].bias, "data", torch.ones(4)),
    "parameter replaced": lambda m: setattr(m.head[0], "bias", nn.Parameter(torch.ones(4))),
    "state dict": lambda m: m.load_state_dict({k: x + 1 for k, x in m.state_dict().items()}),
    "optimizer": step,
    "buffer": lambda m: setattr(m, "shift", torch.ones(4)),
    "module added": lambda m: m.head.append(nn.Tanh().eval()),
    "attribute": lambda m: setattr(m, "scale", 3.0),
    "list": lambda m: m.picks.reverse(),
    "private list": lambda m: m._flips.append(1),
    "private function": lambda m: setattr(m, "_finish", torch.sin),
    "object": lambda m: setattr(m.knobs, "gain", 2.0),
    "set": lambda m: m.flags.add("raised"),
    "array": lambda m: m.steps.fill(1),
    "dtype": lambda m: m.double(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_never_gives_stale_answers(change):
    model, twin, optimization = pair(Scaled().eval())
    ids = torch.tensor([[7, 8, 9]])
    before = compiled(model, ids)
    with torch.no_grad():
        CHANGES[change](model), CHANGES[change](twin)
    assert not torch.equal(twin(ids), before)
    optimization.save(file := io.BytesIO())
    assert_same(afterglow.load(file.getvalue())(ids), twin(ids))
    assert_same(mapped(optimization)(ids), twin(ids))
    assert_same(compiled(model, ids), twin(ids))
    assert optimization.compilations == 2


def test_a_model_that_keeps_changing_is_not_compiled_for_each_call():
    model, twin, optimization = pair(mlp())
    x = torch.randn(2, 8)
    with torch.no_grad():
        for _ in range(20):
            model[0].bias.add_(0.1), twin[0].bias.add_(0.1)
            assert_same(model(x), twin(x))
        assert optimization.compilations == 2
        for _ in range(3):
            model(x)
    assert_same(compiled(model, x), twin(x))


def test_hooks_are_called():
    model, twin, optimization = pair(mlp())
    x = torch.randn(2, 8)
    model.register_forward_hook(lambda _, __, y: y + 1)
    assert_same(compiled(model, x), twin(x) + 1)
    seen = []
    with (
        model[0].register_forward_hook(lambda _, __, y: seen.append(y)),
        torch.no_grad(),
        pytest.warns(FallbackWarning, match="'0' has a hook"),
    ):
        model(x)
    assert_same(seen, [twin[0](x)])
    compiled(model, x)
    assert optimization.compilations == 1


def test_a_model_is_whole_again_once_its_hook_is_gone():
    model, twin, optimization = pair(mlp())
    x = torch.randn(2, 8)
    with model[3].register_forward_hook(lambda _, __, y: y + 1):
        with torch.no_grad(), pytest.warns(FallbackWarning, match="'3' has a hook"):
            model(x)
        assert_same(compiled(model, x), twin(x) + 1)
    assert_same(compiled(model, x), twin(x))
    assert list(optimization.parts) == [""]


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.heads = mlp(), nn.ModuleList([mlp(4), mlp(4)])

    def forward(self, x):
        y = self.body(x)
        return self.heads[0](y) if x.sum() > 0 else self.heads[1](y)


class Counting(Branching):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.heads[self.calls % 2](self.body(x))


class Switching(Branching):
    mode = "left"

    def forward(self, x):
        self.mode = "right" if self.mode == "left" else "left"
        return self.heads[self.mode == "left"](self.body(x))


class Summing(Branching):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        y = self.body(x)
        return self.heads[0](y) + self.heads[1](y) + self.total.add_(1)


@pytest.mark.parametrize("kind", [Branching, Counting, Switching, Summing])
def test_what_cannot_be_captured_is_compiled_in_parts(kind):
    model, twin, optimization = pair(kind().eval())
    with torch.no_grad(), pytest.warns(FallbackWarning, match="submodule by submodule") as caught:
        results = [(model(x), twin(x)) for x in (torch.rand(2, 8), -torch.rand(3, 8))]
    assert [len(str(x.message)) < 160 for x in caught] == [True]
    assert_same(*zip(*results, strict=True))
    assert not layers_in_pytorch(lambda: model(torch.randn(7, 8)))
    assert list(optimization.parts) == ["body", "heads.0", "heads.1"]
    assert optimization.explain().fallbacks[0].op == f"{kind.__name__}.forward"
    assert "body.0" in optimization.profile(torch.randn(7, 8)).kernels[0].kernel.layers
    with pytest.raises(afterglow.UnsupportedError, match="as a whole"):
        optimization.save(io.BytesIO())
    optimization.undo()
    assert not any("forward" in vars(module) for module in model.modules())


def test_parts_are_calibrated_on_what_reaches_them():
    batches = [torch.randn(4, 8) for _ in range(6)]
    model, twin, optimization = pair(Branching().eval(), precision="int8", calibration=batches)
    with torch.no_grad(), pytest.warns(FallbackWarning):
        torch.testing.assert_close(model(batches[0]), twin(batches[0]), rtol=0, atol=0.02)
    layers = optimization.explain().layers
    assert {x.precision for x in layers} == {"int8"}
    assert any(x.remark != "dynamic" for x in layers)


def test_many_threads_from_the_first_call():
    model, twin, optimization = pair(mlp())
    inputs = [torch.randn(1 + i % 5, 8) for i in range(40)]

    def call(number):
        with torch.set_grad_enabled(number % 4 == 3), warnings.catch_warnings(action="ignore"):
            return model(inputs[number])

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(call, range(40))), list(map(twin, inputs)))
    assert optimization.compilations == 1


def test_tracers_and_copies_get_the_plain_model():
    model, twin, _ = pair(mlp())
    compiled(model, x := torch.randn(2, 8))
    y = torch.randn(2, 8)
    with torch.no_grad():
        others = [
            copy.deepcopy(model),
            pickle.loads(pickle.dumps(model)),
            torch.export.export(model, (x,)).module(),
            torch.jit._trace.trace(model, x),
            torch.compile(model, backend="eager", fullgraph=True),
            torch.vmap(model),
            afterglow.compile(model, x, fallback=False),
        ]
        assert_same([other(y) for other in others], [twin(y)] * len(others))
        model[0].weight.zero_()
        assert_same(others[0](y), twin(y))


def test_autocast_is_followed():
    model, twin, _ = pair(mlp())
    compiled(model, x := torch.randn(2, 8))
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(model, x), twin(x), rtol=0.02, atol=0.02)


def test_undo_and_a_second_optimize():
    model, twin, _ = pair(mlp())
    x = torch.randn(2, 8)
    compiled(afterglow.optimize(model, "int8"), x)
    assert afterglow.optimized(model).explain().precision == "int8"
    afterglow.optimized(model).undo()
    assert vars(model).keys() == vars(twin).keys()
    assert torch.equal(model(x), twin(x))
    with pytest.raises(afterglow.InputError, match="has not been given to afterglow"):
        afterglow.optimized(model)


def test_freed_weights_are_gone_and_never_read():
    model, twin, optimization = pair(mlp())
    with pytest.raises(afterglow.Error, match="nothing has been compiled yet"):
        optimization.free_weights()
    compiled(model, torch.randn(2, 8))
    storage = torch.multiprocessing.reductions.StorageWeakRef(model[0].weight.untyped_storage())
    optimization.free_weights()
    assert storage.expired()
    x = torch.randn(5, 8)
    assert_same(compiled(model.to("cpu"), x), twin(x))
    optimization.save(file := io.BytesIO())
    assert_same(afterglow.load(file.getvalue())(x), twin(x))
    uses = (
        lambda: model(x[None]),
        lambda: model[0](x),
        lambda: torch.save(model.state_dict(), io.BytesIO()),
        lambda: model.load_state_dict(twin.state_dict()),
        optimization.undo,
    )
    for use in uses:
        with pytest.raises(RuntimeError, match="freed"):
            use()


@pytest.mark.parametrize(
    ("thing", "options", "message"),
    [
        (len, {}, "expected an nn.Module"),
        (nn.Linear(2, 2, device="meta"), {}, "'weight' is on the device meta"),
        (mlp(), {"precision": "int3"}, "unknown precision"),
        (mlp(), {"calibration": [torch.ones(2, 8)]}, "need a lower precision"),
        (mlp(), {"precision": "int8", "calibration": []}, "is empty"),
        (mlp(), {"precision": "int8", "calibration": "text"}, "not a str"),
        (mlp(), {"precision": "int8", "calibration": ["text"]}, "need tokenizer="),
    ],
)
def test_bad_arguments_leave_the_model_alone(thing, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        afterglow.optimize(thing, **options)
    assert "forward" not in getattr(thing, "__dict__", ())
