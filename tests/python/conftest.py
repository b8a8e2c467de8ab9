import os
from collections import Counter

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import ALL_TARGETS, TARGETS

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
    parser.addoption(
        "--sweep", action="store_true", help="run every case, where a slice is the default"
    )
    parser.addoption("--samples", type=int, help="the most samples of each operator")
    dtypes = "float32,float64,float16,bfloat16,int64,int32,int16,int8,uint8,bool"
    parser.addoption("--dtypes", default=dtypes, help="of the operator samples")
    parser.addoption("--rewrite", action="store_true", help="the lists of cases that pass")


def pytest_terminal_summary(terminalreporter, config):
    reports = terminalreporter.getreports("passed") if config.getoption("--sweep") else []
    outcomes = Counter(
        value for r in reports for key, value in r.user_properties if key == "native"
    )
    for dtype in sorted({dtype for dtype, _ in outcomes}):
        native, total = outcomes[dtype, True], outcomes[dtype, True] + outcomes[dtype, False]
        terminalreporter.write_line(f"{dtype}: {native} of {total} entries are wholly native")


@pytest.fixture(autouse=True, scope="session")
def _one_code_cache(tmp_path_factory):
    """On, as users have it, and shared by all tests and workers, so that a weak key would show."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AFTERGLOW_CACHE", str(folder / "code"))
        yield


@pytest.fixture(autouse=True)
def _same_start_for_every_test():
    torch.manual_seed(0)


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    monkeypatch.setenv("AFTERGLOW_TARGET", request.param)
    return request.param


@pytest.fixture(params=ALL_TARGETS)
def any_target(request, monkeypatch):
    monkeypatch.setenv("AFTERGLOW_TARGET", request.param)
    return request.param
