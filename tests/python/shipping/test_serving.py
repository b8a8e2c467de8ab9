"""Many threads, forks, long lives and little memory."""

import ctypes.util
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

EXAMPLES = Path(__file__).parents[3] / "examples"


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


def test_a_child_that_was_forked_before_the_import_does_not_hang(folder):
    run_python(
        """
        import os, signal, torch
        torch.set_num_threads(2)
        torch.ones(1 << 22).exp()  # starts OpenMP's threads, which the child lacks
        if (child := os.fork()) == 0:
            signal.alarm(60)
            import afterglow, numpy
            afterglow.load("m", threads=2)(numpy.ones((300, 64), "f4"))
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        """,
        cwd=folder,
    )


def test_a_preloaded_openmp_is_the_one_that_is_borrowed(folder):
    """LLVM's is Intel's under another name."""
    preloaded = ctypes.util.find_library("omp") or ctypes.util.find_library("iomp5")
    if preloaded is None:
        pytest.skip("there is no second OpenMP library")
    run_python(
        """
        import os, torch, afterglow
        torch.set_num_threads(2)
        torch.ones(1 << 22).exp()
        before = os.listdir("/proc/self/task")
        afterglow.load("m")(torch.ones(999, 64))
        assert os.listdir("/proc/self/task") == before
        """,
        cwd=folder,
        env={**os.environ, "LD_PRELOAD": preloaded},
    )


def test_the_library_may_be_closed_while_its_workers_are_idle(folder):
    library = Path(afterglow._core.__file__).with_name("libafterglow.so")
    run_python(
        f"""
        import _ctypes, ctypes, time
        for _ in range(3):
            library, model = ctypes.CDLL("{library}"), ctypes.c_void_p()
            assert library.afterglow_load(b"m", 4, ctypes.byref(model)) == 0
            library.afterglow_free(model)
            _ctypes.dlclose(library._handle)
            time.sleep(0.01)
            assert "libafterglow" in open("/proc/self/maps").read()  # the workers wait in its code
        """,
        cwd=folder,
    )


def test_the_memory_of_a_burst_goes_back_to_the_system(folder):
    run_python(
        """
        import threading, numpy, afterglow
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        model, x = afterglow.load("m", threads=1), numpy.ones((100_000, 64), "f4")
        def crowd():
            start = threading.Barrier(12)
            def call():
                start.wait()
                for _ in range(3):
                    model(x[:10_000])
            threads = [threading.Thread(target=call) for _ in range(12)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        before = resident()
        for burst in (lambda: model(x), crowd, crowd):
            burst()
            for _ in range(10):
                model(x[:100])
            assert resident() - before < 40 << 20, resident() - before
        """,
        cwd=folder,
    )


def test_loading_near_a_cap_on_memory_raises_or_works(folder):
    output = run_python(
        """
        import os, resource, numpy, afterglow
        load, x = afterglow.load, numpy.ones((300, 64), "f4")
        for megabytes in [0, 1, 2, 4, 6, 8, 10, 12, 16, 24, 48, 800]:
            if (child := os.fork()) == 0:
                used = int(open("/proc/self/statm").read().split()[0]) * 4096
                resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))
                try:
                    load("m", threads=4)(x)
                except MemoryError:
                    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
                    load("m", threads=4)(x)
                    os._exit(7)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        """,
        cwd=folder,
        env={**os.environ, "AFTERGLOW_CACHE": "off"},
    ).split()
    assert (set(output), output[-1]) == ({"0", "7"}, "0")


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
