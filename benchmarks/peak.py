"""Measures the machine's float32 peak."""

from __future__ import annotations

import ctypes
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_STEPS = 20_000_000


class Peak:
    def __init__(self, folder: Path) -> None:
        library = folder / "peak.so"
        flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
        self._multiply_add = ctypes.CDLL(str(library)).multiply_add
        self._multiply_add.argtypes = [ctypes.c_int64]
        self._multiply_add.restype = ctypes.c_int64

    def flops_per_second(self, threads: int) -> float:
        with ThreadPoolExecutor(threads) as pool:  # ctypes releases the GIL
            start = time.perf_counter()
            flops: int = sum(pool.map(self._multiply_add, [_STEPS] * threads))
            return flops / (time.perf_counter() - start)
