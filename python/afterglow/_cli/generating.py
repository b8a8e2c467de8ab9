"""`chat` and `transcribe`."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import io
import sys
from typing import Any

import afterglow
from afterglow._cli.audio import read_audio
from afterglow._cli.commands import Outcome
from afterglow._cli.kinds import kind_of
from afterglow._cli.sources import open_generator
from afterglow._errors import Error, InputError, UsageError
from afterglow._runtime.tokenizer import Tokenizer

_CLEAR = "/clear"


def _tokenizer_of(generator: afterglow.Generator) -> Tokenizer:
    if generator.tokenizer is None:
        raise Error("the model was compiled without a tokenizer")
    return generator.tokenizer


def _given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


class _Printer:
    """A streamer."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._tokens: list[int] = []
        self.text = ""

    def put(self, tokens: Any) -> None:
        if tokens.ndim == 1:
            self._tokens += tokens.tolist()
            # A character may take several tokens.
            text = self._tokenizer.decode(self._tokens, True).rstrip("\N{REPLACEMENT CHARACTER}")
            print(text[len(self.text) :], end="", flush=True)
            self.text = text

    def end(self) -> None:
        if self._tokens:
            print(flush=True)


def chat(options: argparse.Namespace) -> Outcome:
    generator = open_generator(options)
    tokenizer = _tokenizer_of(generator)
    if generator.sampling_rate:
        raise UsageError("the model takes speech: use `afterglow transcribe`")
    if options.system and not tokenizer.chat_template:
        raise UsageError("--system needs a model with a chat template")
    settings = _given(options, "max_new_tokens", "top_p", "seed")
    settings["num_beams"] = 1
    if options.temperature is not None:
        settings |= {"do_sample": options.temperature > 0, "temperature": options.temperature}
    first = [{"role": "system", "content": options.system}] if options.system else []
    messages, is_terminal = list(first), sys.stdin.isatty()
    if is_terminal:
        import readline  # noqa: F401 (it gives `input` its editing keys)

        print(f"Ctrl-C stops a reply, {_CLEAR} starts again, and Ctrl-D leaves.")
    elif isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", newline=None)
    while True:
        try:
            line = input("> " if is_terminal else "").strip()
        except EOFError:
            return Outcome("", {"messages": messages})
        if line == _CLEAR:
            messages = list(first)
        if line in ("", _CLEAR):
            continue
        asked, printer = [*messages, {"role": "user", "content": line}], _Printer(tokenizer)
        try:
            # A model without a template takes each line by itself.
            ids = (
                tokenizer.apply_chat_template(asked, add_generation_prompt=True)
                if tokenizer.chat_template
                else tokenizer.encode(line)
            )
            with (
                contextlib.suppress(KeyboardInterrupt) if is_terminal else contextlib.nullcontext()
            ):
                generator.generate(
                    [ids], attention_mask=[[1] * len(ids)], streamer=printer, **settings
                )
        except InputError as error:
            if not is_terminal:
                raise
            print(f"afterglow: error: {error}; {_CLEAR} starts again", file=sys.stderr)
            continue
        messages = [*asked, {"role": "assistant", "content": printer.text}]


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(seconds, 60)
    return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:05.2f}"


def transcribe(options: argparse.Namespace) -> Outcome:
    kind_of(options.audio)  # a wrong name should not wait for the compiler
    generator = open_generator(options)
    if generator.sampling_rate is None:
        raise Error("the model takes no speech, or was compiled without its feature extractor")
    _tokenizer_of(generator)

    def show(segment: afterglow.Segment) -> None:
        times = f"[{_clock(segment.start)} - {_clock(segment.end)}] " if options.timestamps else ""
        if not options.json and (text := (segment.text or "").strip()):
            print(times + text, flush=True)

    settings = _given(options, "language", "task", "num_beams") | {
        "return_timestamps": options.timestamps
    }
    segments = generator.transcribe(
        read_audio(options.audio, generator.sampling_rate), on_segment=show, **settings
    )
    text = "".join(segment.text or "" for segment in segments).strip()
    return Outcome("", {"text": text, "segments": list(map(dataclasses.asdict, segments))})
