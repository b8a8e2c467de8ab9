"""Models on the meta device."""

import weakref

import pytest
import torch
from safetensors.torch import save_file
from support import Net, assert_same
from torch import nn

import afterglow
import torch_glow


def build():
    def forward(m, ids):
        x = m.embedding(ids)
        return m.head(m.b(m.norm(m.a(x)).relu()) + torch.arange(96, device=x.device))

    model = Net(
        forward,
        embedding=nn.Embedding(200, 96),
        a=nn.Linear(96, 96),
        norm=nn.BatchNorm1d(96),
        b=nn.Linear(96, 96),
        head=nn.Linear(96, 200),
    )
    model.head.weight = model.embedding.weight
    return model


@pytest.fixture
def models():
    with torch.device("meta"):
        empty = build()
    return build(), empty, torch.randint(200, (5,))


def test_from_a_safetensors_file(models, tmp_path):
    real, empty, ids = models
    save_file(
        {k: v for k, v in real.state_dict().items() if k != "embedding.weight"},
        tmp_path / "w.safetensors",
    )
    for weights in (tmp_path / "w.safetensors", str(tmp_path)):
        fast = afterglow.compile(empty, (ids,), weights=weights, fallback=False)
        torch.testing.assert_close(fast(ids), real(ids), rtol=1e-4, atol=1e-3)
    assert all(parameter.is_meta for parameter in empty.parameters())


def test_large_weights_come_one_at_a_time():
    real = nn.Sequential(*(nn.Linear(128, 128) for _ in range(6))).eval()
    with torch.device("meta"):
        empty = nn.Sequential(*(nn.Linear(128, 128) for _ in range(6))).eval()
    alive, most = [], 0

    def load(name):
        nonlocal most
        array = real.state_dict()[name].numpy().copy()
        alive.append(weakref.ref(array))
        most = max(most, sum(ref() is not None and ref().ndim == 2 for ref in alive))
        return torch.from_numpy(array)

    x = torch.randn(2, 128)
    assert_same(afterglow.compile(empty, (x,), weights=load, fallback=False)(x), real(x))
    assert (len(alive), most) == (12, 1)


def test_missing_and_wrong_weights_are_named(models):
    real, empty, ids = models
    with pytest.raises(RuntimeError, match=r"'embedding\.weight' is on the meta device"):
        afterglow.compile(empty, (ids,))
    with pytest.raises(RuntimeError, match=r"'embedding\.weight' is on the meta device"):
        torch_glow.lower(empty, (ids,), "CPU")
    for change, message in [(None, "is missing"), (torch.ones(3), r"expected .*\[96, 96\]")]:
        with pytest.raises(RuntimeError, match=rf"'b\.weight'.* {message}"):
            afterglow.compile(empty, (ids,), weights={**real.state_dict(), "b.weight": change}.get)
    with pytest.raises(ValueError, match="meta device"):
        afterglow.compile(real, (ids,), weights=real.state_dict())
