"""Generators beside llama.cpp, OpenVINO GenAI and CTranslate2. See --help."""

from __future__ import annotations

import argparse
import contextlib
import difflib
import functools
import importlib.util
import itertools
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from statistics import median
from typing import Any

from tabulate import tabulate

from benchmarks import generators, peer_files
from benchmarks.peak import Peak
from benchmarks.remote import EngineError, Remote, median_ratio, rotations

_TEXT_MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")]
_SPEECH_MODELS = ["openai/whisper-tiny", "openai/whisper-base"]
_PEER_OF = {"int8": "Q8_0", "int4": "Q4_0"}
_PROMPT, _SHORT, _LONG, _NEW_TOKENS, _SEQUENCES = 512, 16, 2048, 48, 8
_SPOKEN = (
    "The morning train left the station a little after seven. Most of the passengers were reading "
    "the news or looking out of the window at the fields. A young woman near the door opened her "
    "bag, took out a letter, and read it twice. When the train reached the city, she walked across "
    "the bridge to the old library, where her brother was waiting with two cups of coffee."
)
Job = Callable[[Remote], float]


def _take_turns(
    engines: Mapping[str, Remote],
    jobs: Mapping[str, Job],
    rounds: int,
    each_round: Callable[[], object],
) -> dict[tuple[str, str], list[float]]:
    """By job and engine. The order of the engines rotates."""
    results = defaultdict(list)
    for order in itertools.islice(rotations(engines), rounds):
        each_round()
        for title, job in jobs.items():
            for name in order:
                results[title, name].append(job(engines[name]))
    return results


class _Text:
    """One language model, compiled and converted."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        import torch
        import transformers

        import afterglow
        from benchmarks import samples

        self._options, self._name = options, name
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        calibration, self._ids = (
            tokenizer(" ".join(samples.paragraphs(i)), verbose=False).input_ids for i in (0, 1)
        )
        self._pieces = [
            self._ids[i : i + _PROMPT] for i in range(0, options.pieces * _PROMPT, _PROMPT)
        ]
        with torch.no_grad():
            self._exact = [
                model(torch.tensor([ids])).logits[0].log_softmax(-1) for ids in self._pieces
            ]
        pieces = [calibration[i : i + _PROMPT] for i in range(0, 4 * _PROMPT, _PROMPT)]
        self.files: dict[str, Path] = {}
        self.compile_seconds: dict[str, float] = {}
        for title in (
            f"{precision}{suffix}" for precision in _PEER_OF for suffix in ("", ", calibrated")
        ):
            self.files[title] = (
                options.folder / f"{Path(name).name}-{title.replace(', ', '-')}.afterglow"
            )
            with _without_code_cache():
                start = time.perf_counter()
                generator = afterglow.compile_generator(
                    model,
                    precision="int8" if title.startswith("int8") else "int4",
                    tokenizer=tokenizer,
                    calibration=pieces if title[4:] else None,
                )
            self.compile_seconds[title] = time.perf_counter() - start
            generator.save(self.files[title])
        for kind in (*_PEER_OF.values(), "Q4_K_M"):
            self.files[kind] = peer_files.gguf(name, kind, options.folder)

    def _start(self, title: str, flash: bool = True) -> Remote:
        file, threads = self.files[title], self._options.threads
        if file.suffix == ".gguf":
            return Remote(generators.LlamaCpp, file, threads, flash)
        return Remote(generators.Afterglow, file, threads)

    def quality(self) -> str:
        import torch

        rows = []
        for title, file in self.files.items():
            with contextlib.closing(self._start(title)) as engine:
                found = (
                    torch.from_numpy(engine.call("logits", ids)).log_softmax(-1)
                    for ids in self._pieces
                )
                divergences = [
                    (p.exp() * (p - q)).sum(-1).mean()
                    for p, q in zip(self._exact, found, strict=True)
                ]
            rows.append(
                [
                    title,
                    file.stat().st_size / 1e6,
                    float(torch.stack(divergences).mean()),
                    self.compile_seconds.get(title),
                ]
            )
        return tabulate(
            rows,
            ["", "file, MB", "KL from float32", "compiling, s"],
            "github",
            floatfmt=("", ".1f", ".4f", ".1f"),
        )

    def footprint(self) -> str:
        rows = []
        for title in _PEER_OF:
            self._start(title).close()  # which fills the code cache
            starts = []
            for _ in range(self._options.rounds):
                with contextlib.closing(self._start(title)) as engine:
                    starts.append((*engine.call("start"), engine.resident_bytes()))
            importing, loading, before, after = map(median, zip(*starts, strict=True))
            size = self.files[title].stat().st_size
            rows.append(
                [title, importing, loading, after / 1e6, after / size, (after - before) / size]
            )
        seconds = ["import, s", "load to first token, s"]
        sizes = ["resident, MB", "times the file", "without what the import left"]
        return tabulate(rows, ["", *seconds, *sizes], "github", floatfmt=".2f")

    def _engines(self) -> dict[str, Remote]:
        engines = {title: self._start(title) for title in _PEER_OF}
        for kind in (*_PEER_OF.values(), "Q4_K_M"):
            engines |= {
                f"llama.cpp {kind}{note}": self._start(kind, not note)
                for note in ("", ", no flash attention")
            }
        for kind in _PEER_OF.values() if importlib.util.find_spec("openvino_genai") else ():
            try:
                engines[f"OpenVINO GenAI {kind}"] = Remote(
                    generators.OpenVino, self.files[kind], self._options.threads
                )
            except EngineError as error:
                print(
                    f"OpenVINO GenAI fails on {kind}: {str(error).strip().splitlines()[-1]}",
                    file=sys.stderr,
                )
        return engines

    def speed(self, peak: Peak) -> str:
        options, ids, engines = self._options, self._ids, self._engines()
        bandwidths: list[float] = []

        def measure_memory() -> None:
            bandwidths.append(peak.bytes_per_second(options.threads))

        def decode(length: int, *more: int) -> Job:
            return lambda engine: engine.call("decode", ids[:length], _NEW_TOKENS, *more)

        try:
            jobs = {
                f"prompt of {_PROMPT}": lambda engine: engine.call("prompt", ids[:_PROMPT]),
                "decoding": decode(_SHORT),
            }
            rates = _take_turns(engines, jobs, options.rounds, measure_memory)
            # Apart from the others, so that each engine computes the long prompt once.
            after = {f"decoding after {_LONG}": decode(_LONG)}
            rates |= _take_turns(engines, after, options.rounds, measure_memory)
            ours = {title: engines[title] for title in _PEER_OF}
            crowds = _take_turns(
                ours,
                {"one": decode(_SHORT), "many": decode(_SHORT, _SEQUENCES)},
                options.rounds,
                measure_memory,
            )
        finally:
            for engine in engines.values():
                engine.close()

        titles = [*jobs, *after]
        rows = [
            [name, *(f"{median(rates[title, name]):.0f}" for title in titles)] for name in engines
        ]
        notes = [f"Memory gives {median(bandwidths) / 1e9:.1f} GB/s."]
        for precision, kind in _PEER_OF.items():
            peers = [name for name in engines if name.startswith(f"llama.cpp {kind}")]
            ratios = (
                min(median_ratio(rates[title, precision], rates[title, peer]) for peer in peers)
                for title in titles
            )
            rows.append(
                [
                    f"**{precision} over the better {kind}**",
                    *(f"**{ratio:.2f}**" for ratio in ratios),
                ]
            )
            share = (
                median(rates["decoding", precision])
                * self.files[precision].stat().st_size
                / median(bandwidths)
            )
            many = median_ratio(crowds["many", precision], crowds["one", precision])
            notes.append(
                f"{precision} decodes at {share:.0%} of that limit, and {_SEQUENCES} sequences at "
                f"{many:.2f} times the tokens a second of one."
            )
        return tabulate(rows, ["tokens a second", *titles], "github") + "\n\n" + "\n".join(notes)


@contextlib.contextmanager
def _without_code_cache() -> Iterator[None]:
    before = os.environ.get("AFTERGLOW_CACHE", "")
    os.environ["AFTERGLOW_CACHE"] = "off"
    try:
        yield
    finally:
        os.environ["AFTERGLOW_CACHE"] = before


def _seconds_to_transcribe(features: Any, beams: int, engine: Remote) -> float:
    return float(engine.call("transcribe", features, beams)[0])


def _speech(name: str, options: argparse.Namespace) -> str:
    import transformers

    import afterglow
    from afterglow._cli.audio import read_audio

    recording, file = options.folder / "speech.wav", options.folder / f"{Path(name).name}.afterglow"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", recording, _SPOKEN], check=True)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype="float32")
    processor = transformers.AutoProcessor.from_pretrained(name)
    features = processor(
        read_audio(recording, 16000), sampling_rate=16000, return_tensors="pt"
    ).input_features
    afterglow.compile_generator(model, precision="int8", processor=processor).save(file)
    engines = {
        "Afterglow": Remote(generators.Afterglow, file, options.threads),
        "CTranslate2": Remote(
            generators.CTranslate2,
            peer_files.ctranslate2_folder(name, options.folder),
            options.threads,
        ),
    }

    def text_of(ids: Any) -> str:
        return str(processor.decode(ids, skip_special_tokens=True)).strip()

    rows, notes = [], []
    try:
        for beams in (1, 5):
            exact = text_of(model.generate(features, language="en", num_beams=beams)[0])
            for title, engine in engines.items():
                heard = text_of(engine.call("transcribe", features.numpy(), beams)[1])
                notes.append(
                    f"{title}, {beams} beams: "
                    + ("float32's transcript" if heard == exact else _differences(exact, heard))
                )
            job = functools.partial(_seconds_to_transcribe, features.numpy(), beams)
            seconds = list(_take_turns(engines, {"": job}, options.rounds, lambda: None).values())
            rows.append([beams, *map(median, seconds), median_ratio(seconds[1], seconds[0])])
    finally:
        for engine in engines.values():
            engine.close()
    return (
        tabulate(rows, ["beams", *(f"{x}, s" for x in engines), "lead"], "github", floatfmt=".2f")
        + "\n\n"
        + "\n".join(notes)
    )


def _differences(exact: str, heard: str) -> str:
    a, b = exact.split(), heard.split()
    edits = (x for x in difflib.SequenceMatcher(None, a, b).get_opcodes() if x[0] != "equal")
    return "; ".join(f"'{' '.join(b[k:m])}' for '{' '.join(a[i:j])}'" for _, i, j, k, m in edits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", default=[*_TEXT_MODELS, *_SPEECH_MODELS], metavar="NAME"
    )
    parser.add_argument(
        "--parts", nargs="+", default=["quality", "footprint", "speed"], help="of a language model"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--pieces", type=int, default=4, help=f"of {_PROMPT} tokens, for the KL divergence"
    )
    parser.add_argument(
        "--folder", type=Path, default=Path("build/generation"), help="keeps the converted models"
    )
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        print(f"## {name}\n", flush=True)
        if "whisper" in name.lower():
            print(_speech(name, options), end="\n\n", flush=True)
            continue
        text = _Text(name, options)
        parts: dict[str, Callable[[], str]] = {
            "quality": text.quality,
            "footprint": text.footprint,
            "speed": functools.partial(text.speed, Peak(options.folder.resolve())),
        }
        for part in options.parts:
            print(parts[part](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
