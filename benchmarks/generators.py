"""The engines that generate, behind one interface. Each runs in a `Remote`, without PyTorch."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import Any

import numpy

from benchmarks.remote import resident_bytes

Ids = list[int]
#: The most tokens in any job.
CONTEXT = 2304


class _Clock:
    """A streamer."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


class Afterglow:
    def __init__(self, file: Path, threads: int, _folder: Path) -> None:
        start = time.perf_counter()
        import afterglow

        imported, resident = time.perf_counter(), resident_bytes()
        self._generator = afterglow.load(file, threads=threads)
        if self._generator.sampling_rate is None:
            self._generator.generate([[1]], max_new_tokens=1)
        self._start = imported - start, time.perf_counter() - imported, resident

    def start(self) -> tuple[float, float, int]:
        """The seconds to import, then those to a token, and the resident bytes after the import."""
        return self._start

    def prompt(self, ids: Ids) -> float:
        start = time.perf_counter()
        self._generator.generate([ids], max_new_tokens=1, cache=self._generator.new_cache())
        return len(ids) / (time.perf_counter() - start)

    def decode(self, ids: Ids, count: int, sequences: int = 1) -> float:
        clock = _Clock()
        rows = [[*ids[:-1], ids[-1] + i] for i in range(sequences)]
        self._generator.generate(
            rows, min_new_tokens=count + 1, max_new_tokens=count + 1, streamer=clock
        )
        return sequences * count / (clock.times[-1] - clock.times[1])

    def logits(self, ids: Ids) -> Any:
        return self._generator([ids]).logits[0]

    def transcribe(self, features: Any, beams: int) -> tuple[float, Ids]:
        start = time.perf_counter()
        ids = self._generator.generate(features, language="en", num_beams=beams)[0].tolist()
        return time.perf_counter() - start, ids


class LlamaCpp:
    def __init__(self, file: Path, threads: int, flash: bool, _folder: Path) -> None:
        import llama_cpp

        self._library = llama_cpp
        self._options = {
            "n_threads": threads,
            "n_threads_batch": threads,
            "flash_attn": flash,
            "verbose": False,
        }
        self._file = str(file)
        self._model = llama_cpp.Llama(self._file, n_ctx=CONTEXT, **self._options)

    def prompt(self, ids: Ids) -> float:
        self._model.reset()
        start = time.perf_counter()
        self._model.eval(ids)
        return len(ids) / (time.perf_counter() - start)

    def decode(self, ids: Ids, count: int) -> float:
        model = self._model
        is_cached = model.input_ids[: len(ids)].tolist() == ids and model.n_tokens >= len(ids)
        model.n_tokens = len(ids) - 1 if is_cached else 0
        model.eval(ids[model.n_tokens :])
        start = time.perf_counter()
        for _ in range(count):
            logits = self._library.llama_get_logits_ith(model.ctx, -1)
            model.eval([int(numpy.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax())])
        return count / (time.perf_counter() - start)

    def logits(self, ids: Ids) -> Any:
        model = self._library.Llama(self._file, n_ctx=len(ids), logits_all=True, **self._options)
        model.eval(ids)
        return model.scores[: len(ids)]


class OpenVino:
    """It reads the GGUF file, as its exporter needs an older transformers."""

    def __init__(self, file: Path, threads: int, _folder: Path) -> None:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it sends usage data
        import openvino
        import openvino_genai

        self._tensor = openvino.Tensor
        scheduler = openvino_genai.SchedulerConfig()
        scheduler.enable_prefix_caching = False
        self._pipeline = openvino_genai.LLMPipeline(
            str(file), "CPU", INFERENCE_NUM_THREADS=threads, scheduler_config=scheduler
        )

    def _metrics(self, ids: Ids, count: int) -> Any:
        given = self._tensor(numpy.array([ids], numpy.int64))
        return self._pipeline.generate(given, max_new_tokens=count, ignore_eos=True).perf_metrics

    def prompt(self, ids: Ids) -> float:
        return float(len(ids) * 1e3 / self._metrics(ids, 1).get_ttft().mean)

    def decode(self, ids: Ids, count: int) -> float:
        return float(1e3 / self._metrics(ids, count + 1).get_tpot().mean)


class CTranslate2:
    def __init__(self, folder: Path, threads: int, _folder: Path) -> None:
        import ctranslate2

        self._view = ctranslate2.StorageView.from_array
        self._model = ctranslate2.models.Whisper(
            str(folder), compute_type="int8", intra_threads=threads
        )

    def transcribe(self, features: Any, beams: int) -> tuple[float, Ids]:
        prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        start = time.perf_counter()
        (result,) = self._model.generate(self._view(features), [prompt], beam_size=beams)
        return time.perf_counter() - start, result.sequences_ids[0]
