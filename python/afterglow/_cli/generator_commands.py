"""What `compile`, `bundle`, `bench` and `explain` do for a model that generates."""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Any

import numpy

import afterglow
from afterglow import _core
from afterglow._cli.commands import (
    Outcome,
    explained,
    output_of,
    repeated,
    with_inputs,
    write,
    write_bundle,
)
from afterglow._cli.sources import GeneratorSource
from afterglow._errors import Error, UsageError
from afterglow._inputs.call import Call
from afterglow._inputs.sizes import LENGTH, check_names

_NEW_TOKENS = 32


def perform(source: GeneratorSource, options: argparse.Namespace) -> Outcome:
    actions = {"compile": _compile, "bench": _bench, "explain": _explain, "bundle": _bundle}
    if (action := actions.get(options.command)) is None:
        raise UsageError(f"{options.model} is a generator: use `chat` or `transcribe`")
    if options.inputs or options.max_error is not None or not options.winograd:
        raise UsageError("--inputs, --max-error and --no-winograd are not for a generator")
    return action(source, options)


def _compile(source: GeneratorSource, options: argparse.Namespace) -> Outcome:
    path, generator = output_of(options), source.open()
    write(generator, path, options)
    size = path.stat().st_size
    facts = {"output": str(path), "bytes": size, "precision": generator.precision}
    note = "" if generator.tokenizer else ", without a tokenizer"
    return Outcome(f"Wrote {path}: {size / 1e6:.1f} MB, {generator.precision}{note}.", facts)


def _bundle(source: GeneratorSource, options: argparse.Namespace) -> Outcome:
    return write_bundle(source.open(), options)


def _functions_of(generator: afterglow.Generator) -> dict[str, _core.Function]:
    return {function.name: function for function in generator._native.module.functions}


def _explain(source: GeneratorSource, options: argparse.Namespace) -> Outcome:
    generator = source.open()
    outcome = explained(generator.explain(), options)
    facts = {
        "input": generator._input_name,
        "vocabulary_size": generator.vocabulary_size,
        "context_length": generator.context_length,
        "functions": list(_functions_of(generator)),
    }
    text = (
        "A generator that takes {input}, with a vocabulary of {vocabulary_size} tokens and a "
        "context of {context_length}.\nEach new token runs this:\n\n"
    ).format(**facts)
    return Outcome(text + outcome.text, outcome.facts | {"generator": facts})


def _bench(source: GeneratorSource, options: argparse.Namespace) -> Outcome:
    if options.profile:
        raise UsageError("--profile is not for a generator")
    generator, random = source.open(), numpy.random.default_rng(0)
    is_text, context = generator._input_name == "input_ids", generator.context_length
    sizes = {"new_tokens": min(_NEW_TOKENS, context // 2)}
    sizes |= {"length": min(LENGTH, context // 2)} if is_text else {}
    check_names(options.sizes, sizes)
    sizes |= options.sizes
    count = sizes["new_tokens"]
    if count < 2:
        raise UsageError("--size new_tokens must be at least 2")

    def prompt() -> Any:
        """Each is new, so that none of it is found in the cache."""
        if is_text:
            return random.integers(generator.vocabulary_size, size=(1, sizes["length"]))
        _, shape = _functions_of(generator)["encode"].input_types[0]
        return random.standard_normal([x if isinstance(x, int) else 1 for x in shape], "float32")

    def once() -> tuple[float, float]:
        return _timed(generator, prompt(), count)

    once()  # to warm the caches
    runs = repeated(once, options.seconds, 1)
    first, later = map(statistics.median, zip(*runs, strict=True))
    facts = {
        "first_token_ms": first * 1e3,
        "prompt_tokens_per_second": sizes["length"] / first if is_text else None,
        "decode_tokens_per_second": 1 / later,
        "new_tokens": count,
        "calls": len(runs),
        "threads": _core.thread_count(options.threads or 0),
        "target": generator.explain().target,
    }
    text = (
        "The first token takes {first_token_ms:.1f} ms"
        + ", which is {prompt_tokens_per_second:.0f} tokens of the prompt a second" * is_text
        + ".\nDecoding makes {decode_tokens_per_second:.1f} tokens a second, over {new_tokens}.\n"
        "Both are medians of {calls} on {threads} threads with {target}."
    ).format(**facts)
    call = Call((), {}, {generator._input_name: prompt()}, is_made_up=True)
    return with_inputs(Outcome(text, facts), call)


class _Stopwatch:
    """A streamer."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: Any) -> None:
        if tokens.ndim == 1:  # and so not the prompt
            self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def _timed(generator: afterglow.Generator, prompt: Any, count: int) -> tuple[float, float]:
    """The seconds until the first token, and for each later one."""
    settings: dict[str, Any] = {"max_new_tokens": count, "min_new_tokens": count, "num_beams": 1}
    mask = numpy.ones_like(prompt) if prompt.dtype.kind == "i" else None
    watch, start = _Stopwatch(), time.perf_counter()
    generator.generate(prompt, attention_mask=mask, streamer=watch, do_sample=False, **settings)
    if len(times := watch.times) < 2:
        raise Error("the model stops before its second token: choose a smaller --size length")
    return times[0] - start, (times[-1] - times[0]) / (len(times) - 1)
