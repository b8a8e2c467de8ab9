import pytest
import torch
from hypothesis import HealthCheck, settings

from afterglow import _core
from torch_glow import _compat
from torch_glow._bridge import native

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="run all of PyTorch's operator samples")


@pytest.fixture(autouse=True)
def _same_start_for_every_test():
    torch.manual_seed(0)
    before = native.current_settings()
    yield
    native.set_settings(before)
    _compat.select_legacy_executor()


@pytest.fixture(params=["avx512", "avx2", "baseline"])
def target(request, monkeypatch):
    if request.param not in _core.runnable_targets():
        pytest.skip(f"this CPU cannot run {request.param}")
    monkeypatch.setenv("AFTERGLOW_TARGET", request.param)
    return request.param
