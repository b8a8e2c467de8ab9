"""Compiled files on the small runtime. This is a part of benchmarks.limits."""

from __future__ import annotations

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

import afterglow
from afterglow import _core
from benchmarks import models
from benchmarks.worker import ratio_of_times

_PACKAGE = Path(_core.__file__).parent
_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_STARTS, _SHARERS = 15, 8


@contextlib.contextmanager
def _started(kind: str, file: Path) -> Iterator[tuple[int, list[float]]]:
    """A process's id, and its milliseconds until it was ready and until its first result."""
    command = [str(file.with_name("start")), kind, str(file), str(torch.get_num_threads())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        yield process.pid, list(map(float, process.stdout.readline().split()))


def _proportional_bytes(process: int) -> int:
    """A page that several processes share counts for each in part."""
    text = Path(f"/proc/{process}/smaps_rollup").read_text()
    return int(re.findall(r"^Pss:\s*(\d+)", text, re.MULTILINE)[0]) * 1024


def _describe(kind: str, file: Path, usual: object, job: Callable[[Any], object]) -> str:
    times = []
    for _ in range(_STARTS):
        with _started(kind, file) as (_, own):
            times.append(own)
    ready, first = map(median, zip(*times, strict=True))
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(_started(kind, file))[0] for _ in range(_SHARERS)]
        together = sum(map(_proportional_bytes, processes))
    ratio = ratio_of_times(partial(job, afterglow.load_compiled(file)), partial(job, usual), 15)
    return (
        f"{file.stat().st_size / 1e6:.0f} MB, ready in {ready:.1f} ms, first result after "
        f"{first:.0f} ms, {_SHARERS} processes take {together / 1e6:.0f} MB, "
        f"{ratio:.2f} of the time in process"
    )


def _answer(generator: afterglow.Generator) -> object:
    prompt, cache = [list(range(1000, 1032))], generator.new_cache()
    return generator.generate(prompt, cache=cache, min_new_tokens=16, max_new_tokens=16)


def starting() -> Iterator[str]:
    import transformers

    yield f"the runtime: {(_PACKAGE / 'libafterglow_runtime.so.1').stat().st_size / 1e3:.0f} kB"
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"-I{_PACKAGE}/include", f"-L{_PACKAGE}", f"-Wl,-rpath,{_PACKAGE}"]
        source = str(Path(__file__).with_name("start.c"))
        command = ["cc", source, *flags, "-lafterglow_runtime", "-o", f"{folder}/start"]
        subprocess.run(command, check=True)

        work = models.load("resnet50")
        fast = afterglow.compile(work.model, work.inputs, fallback=False)
        fast.save_compiled(file := Path(folder, "model.agx"))
        yield "resnet50: " + _describe("model", file, fast, lambda model: model(*work.inputs))

        model = transformers.AutoModelForCausalLM.from_pretrained(_LANGUAGE_MODEL, dtype="float32")
        tokenizer = transformers.AutoTokenizer.from_pretrained(_LANGUAGE_MODEL)
        for precision in ("float32", "int8", "int4"):
            generator = afterglow.compile_generator(model, precision=precision, tokenizer=tokenizer)
            generator.save_compiled(file)
            yield f"SmolLM2-135M, {precision}: " + _describe("generator", file, generator, _answer)
