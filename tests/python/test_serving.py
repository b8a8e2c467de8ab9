"""Many threads, forks, long lives and little memory."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import run_python
from torch import nn

import afterglow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    model = nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 10)).eval()
    sizes = ({0: torch.export.Dim("batch")},)
    afterglow.compile(model, (torch.randn(2, 64),), dynamic_shapes=sizes, fallback=False).save(
        folder / "m"
    )
    return folder


@pytest.mark.parametrize("is_loaded", [False, True])
def test_32_threads_race_from_the_first_call(is_loaded, folder):
    sizes = ({0: torch.export.Dim("batch")},)
    model = (
        afterglow.load(folder / "m")
        if is_loaded
        else afterglow.compile(
            nn.Linear(64, 512).eval(), (torch.ones(2, 64),), dynamic_shapes=sizes
        )
    )
    inputs, start = [torch.randn(1 + 7 * i, 64) for i in range(32)], threading.Barrier(32)

    def serve(x):
        start.wait()
        return [model(x) for _ in range(10)]

    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(serve, inputs))
    for x, outputs in zip(inputs, results, strict=True):
        assert all(torch.equal(output, model(x)) for output in outputs)


@pytest.mark.parametrize("imports", ["numpy", "torch"])
def test_a_fork_after_use_does_not_hang(imports, folder):
    run_python(
        f"""
        import {imports}, numpy, os, signal, afterglow
        model, x = afterglow.load("m", threads=2), numpy.ones((300, 64), "f4")
        before = model(x)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(any((f(x) != before).any() for f in (model, afterglow.load("m"))))
        assert os.waitpid(child, 0)[1] == 0
        """,
        cwd=folder,
    )


def test_calls_leave_nothing_behind(folder):
    run_python(
        """
        import ctypes, sys, numpy, afterglow
        class Heap(ctypes.Structure):
            _fields_ = [(name, ctypes.c_size_t) for name in "abcdefghij"]
        ctypes.pythonapi.mallinfo2.restype = Heap
        def held():
            heap = ctypes.pythonapi.mallinfo2()
            return heap.e + heap.h + 16 * sys.getallocatedblocks()  # mapped, in use, and Python's
        model, x = afterglow.load("m"), numpy.ones((1, 64), "f4")
        for _ in range(1000):
            model(x)
        before = held()
        for _ in range(100_000):
            model(x)
        assert held() - before < 100_000, held() - before
        """,
        cwd=folder,
    )


def test_a_failed_allocation_raises(folder):
    run_python(
        """
        import resource, numpy, afterglow
        model, x = afterglow.load("m", threads=1), numpy.zeros((2_000_000, 64), "f4")
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
        try:
            model(x)  # its output fits, and its 4 GB of hidden values do not
        except MemoryError:
            assert model(x[:5]).shape == (5, 10)
        else:
            raise AssertionError
        """,
        cwd=folder,
    )


def test_a_process_keeps_to_its_share_of_threads(folder):
    code = """
        import os, numpy, afterglow
        before = len(os.listdir("/proc/self/task"))
        afterglow.load("m", threads={})(numpy.ones((999, 64), "f4"))
        print(len(os.listdir("/proc/self/task")) - before + 1)
        """
    for given, share, expected in [(None, "1", 1), (None, "3", 3), (1, "3", 1)]:
        environment = {**os.environ, "OMP_NUM_THREADS": share}
        assert int(run_python(code.format(given), cwd=folder, env=environment)) == expected


def test_the_ray_example(folder):
    command = [
        sys.executable,
        EXAMPLES / "ray_batches.py",
        folder / "m",
        "--width",
        "64",
        "--rows",
        "600",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "600 rows match a local call" in done.stdout
