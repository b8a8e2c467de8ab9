"""Measures the machine's float32 peak, and its memory bandwidth."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_STEPS = 20_000_000
#: For each thread, and far more than any cache holds.
_MEMORY_BYTES = 512 << 20


class Peak:
    def __init__(self, folder: Path) -> None:
        library = folder / "peak.so"
        flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
        self._multiply_add = ctypes.CDLL(str(library)).multiply_add
        self._multiply_add.argtypes = [ctypes.c_int64]
        self._multiply_add.restype = ctypes.c_int64
        self._read = ctypes.CDLL(str(library)).read_memory
        self._read.argtypes = [ctypes.c_void_p, ctypes.c_int64]

    def flops_per_second(self, threads: int) -> float:
        with ThreadPoolExecutor(threads) as pool:  # ctypes releases the GIL
            start = time.perf_counter()
            flops: int = sum(pool.map(self._multiply_add, [_STEPS] * threads))
            return flops / (time.perf_counter() - start)

    def bytes_per_second(self, threads: int) -> float:
        addresses = [
            ctypes.addressof(ctypes.c_char.from_buffer(_memory(i))) for i in range(threads)
        ]
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            list(pool.map(self._read, addresses, [_MEMORY_BYTES] * threads))
            return threads * _MEMORY_BYTES / (time.perf_counter() - start)


@functools.cache
def _memory(_thread: int) -> mmap.mmap:
    memory = mmap.mmap(-1, _MEMORY_BYTES, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    for start in range(0, _MEMORY_BYTES, mmap.PAGESIZE):
        memory[start] = 1
    return memory
