"""Tensors that a model writes to, and who gets to see the writes."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from support import Net, assert_same
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import afterglow


class Sum(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(3))
        self.eval()

    def forward(self, state):
        return self.state.add_(state) * 2


def reloaded(fast):
    return pickle.loads(pickle.dumps(fast))


def test_a_buffer_and_an_argument_may_share_a_name():
    x = torch.ones(3)
    program = torch.export.export(Sum(), (x,)).run_decompositions()
    fast = afterglow.compile(program, (x,), fallback=False)
    assert [fast(x)[0].item() for _ in range(3)] == [2, 4, 6]
    assert_same(x, torch.ones(3))


def test_a_new_tensor_may_take_a_buffers_place():
    model = Net(lambda m, x: m.first(x) + m.second(x * 10), first=Sum(), second=Sum())
    x = torch.ones(3)
    fast = afterglow.compile(model, (x,), fallback=False)
    for use in (lambda f: f, copy.copy, copy.deepcopy, reloaded):
        fast(x)
        old = model.second.state
        before = old.clone()
        model.first.state, model.second.state = torch.zeros(3), torch.full((6,), 5.0)[::2]
        assert_same(use(fast)(x), x * 32)
        assert_same(model.second.state, x * (15 if use not in (copy.deepcopy, reloaded) else 5))
        assert_same(old, before)

    model.first.state = torch.zeros(4)
    with pytest.raises(afterglow.InputError, match=r"buffer 'first\.state': expected shape \(3,\)"):
        fast(x)


def test_a_copy_follows_the_copy_of_the_model_and_keeps_neither_alive():
    model, x = Sum(), torch.ones(3)
    fast = afterglow.compile(model, (x,), fallback=False)
    twin, fast_twin = copy.deepcopy((model, fast))
    twin.state = torch.full((3,), 4.0)
    assert_same((fast(x), fast_twin(x), twin.state), (x * 2, x * 10, x * 5))
    gone = weakref.ref(twin)
    del twin
    gc.collect()
    assert gone() is None
    assert_same(fast_twin(x), x * 12)


def test_a_loaded_model_counts_its_writes():
    a, b = torch.ones(3), torch.ones(3)
    loaded = reloaded(afterglow.compile(lambda a, b: b.add_(a) * 2, (a, b), fallback=False))
    versions = a._version, b._version
    loaded(a, b)
    assert (a._version, b._version) == (versions[0], versions[1] + 1)
    with torch.inference_mode():
        assert_same(loaded(a, torch.ones(3)), a * 4)


def in_fake_mode(function, x):
    with FakeTensorMode(allow_non_fake_inputs=True):
        function(x)


@pytest.mark.parametrize(
    "trace",
    [
        lambda f, x: make_fx(f)(x),
        lambda f, x: make_fx(f, pre_dispatch=True)(x),
        lambda f, x: torch.export.export(f, (x,)),
        lambda f, x: torch.func.functionalize(f)(x),
        lambda f, x: torch.func.jacrev(f)(x),
        in_fake_mode,
    ],
)
def test_tracers_are_refused(trace):
    x = torch.ones(3)
    fast = afterglow.compile(torch.neg, (x,), fallback=False)
    for model in (fast, reloaded(fast)):
        with pytest.raises(afterglow.Error, match="cannot see into a compiled model"):
            trace(Net(model), x)
        with torch.device("cpu"):
            assert_same(model(x), -x)
