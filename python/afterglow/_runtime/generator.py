"""The object that `compile_generator` returns, and `load` for its file."""

from __future__ import annotations

import functools
import io
import json
import os
import sys
import types
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO, Any

from afterglow import _core
from afterglow._errors import ContextWarning, FormatError, InputError
from afterglow._reports.explain import Accuracy, Explanation, explain_steps
from afterglow._reports.steps import Step
from afterglow._runtime.ahead import Shippable
from afterglow._runtime.files import PathLike, write_model
from afterglow._runtime.requests import (
    Output,
    as_array,
    converter_for,
    is_tensor,
    request_of,
    results_of,
    settings_of,
)
from afterglow._runtime.tokenizer import Tokenizer


@dataclass(frozen=True)
class Segment:
    """A stretch of speech."""

    #: In seconds.
    start: float
    end: float
    tokens: list[int]
    #: None if the generator has no tokenizer.
    text: str | None


class Cache:
    """The keys and values of one conversation. `Generator.new_cache` makes one."""

    def __init__(self, conversation: _core.Conversation) -> None:
        self._conversation = conversation

    @property
    def tokens(self) -> list[int]:
        """Those that it holds."""
        return self._conversation.tokens

    @property
    def reused(self) -> int:
        """How many tokens of the latest prompt it had already."""
        return self._conversation.reused


class Generator(Shippable):
    """Generates as the transformers model that it was compiled from. Any number of threads may use
    it at once.

    It returns PyTorch's tensors if it is given such, and else NumPy's arrays.
    """

    #: For `inputs.to(model.device)`.
    device = "cpu"

    def __init__(self, module: _core.Module, threads: int = 0, seconds: float = 0.0) -> None:
        self._native = _core.Generator(module)
        self._threads = threads
        self._seconds = seconds
        try:
            fields = json.loads(module.attachment("generator") or "")
            self._input_name = str(fields["input_name"])
            self.precision = str(fields["precision"])
            self._special_tokens = dict(fields["special_tokens"])
            #: Of the samples that `transcribe` takes. None without a feature extractor.
            self.sampling_rate: int | None = fields["sampling_rate"] and int(
                fields["sampling_rate"]
            )
            #: The model's settings, which a call's arguments override.
            self.generation_config: Mapping[str, Any] = types.MappingProxyType(
                json.loads(fields["config"])
            )
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise FormatError(f"the generator's description is not valid: {error}") from None

    @property
    def vocabulary_size(self) -> int:
        return self._native.vocabulary

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt may have."""
        return self._native.context

    @functools.cached_property
    def tokenizer(self) -> Tokenizer | None:
        """The one that it was compiled with. It needs the `tokenizers` package."""
        texts = map(self._native.module.attachment, ("tokenizer", "chat_template"))
        definition, template = (None if x is None else x.decode(errors="replace") for x in texts)
        return None if definition is None else Tokenizer(definition, template, self._special_tokens)

    def new_cache(self) -> Cache:
        """For `generate(cache=...)`, to keep several conversations at once."""
        return Cache(self._native.new_conversation())

    def generate(
        self,
        inputs: Any = None,
        generation_config: Any = None,
        *,
        streamer: Any = None,
        cache: Cache | None = None,
        **arguments: Any,
    ) -> Any:
        """Takes the arguments of transformers' `generate`, and returns its results.

        Args:
            inputs: Token ids as [batch, length], or what the encoder takes.
            generation_config: A GenerationConfig or a mapping, whose settings override the model's.
            streamer: Its `put` gets the prompts and then each step's tokens. Its `end` is called
                last, also after an error.
            cache: As far as a single prompt begins like its tokens, those are not computed again.
                By default the generator's own, which holds the last sequence.
            arguments: `attention_mask`, `decoder_input_ids`, settings, and `seed`. Without a seed,
                tensors are sampled with PyTorch's random numbers, as in transformers.

        Raises:
            InputError: Naming an argument that is not supported or not valid.
            OutOfRangeError: For a token id outside the vocabulary.
        """
        try:
            inputs = self._inputs(inputs, arguments)
            cache = arguments.pop("past_key_values", None) if cache is None else cache
            if not isinstance(cache, Cache | None):
                raise InputError(
                    f"cache: expected one from new_cache(), got {type(cache).__name__}"
                )
            convert = converter_for(inputs)
            response = self._native.generate(
                request_of(inputs, arguments, self._input_name),
                settings_of(_overrides(generation_config) | arguments),
                None if cache is None else cache._conversation,
                None if streamer is None else lambda tokens: streamer.put(convert(tokens)),
                _pytorch_noise if is_tensor(inputs) else None,
                self._threads,
            )
        finally:
            if streamer is not None:  # or whoever reads it would wait for ever
                streamer.end()
        if response.has_filled_context:
            message = f"generation stopped, as the context of {self.context_length} tokens is full"
            warnings.warn(message, ContextWarning, stacklevel=2)
        return results_of(response, convert)

    def __call__(
        self, inputs: Any = None, /, attention_mask: Any = None, **arguments: Any
    ) -> Output:
        """The `logits` of every token. Those that the mask hides have 0, and take no position."""
        inputs = self._inputs(inputs, arguments)
        arguments["attention_mask"] = attention_mask
        request = request_of(inputs, arguments, self._input_name)
        for name in arguments.keys() - {"use_cache", "return_dict"}:
            raise InputError(f"a generator's call does not support the argument '{name}'")
        return Output(logits=converter_for(inputs)(self._native.score(request, self._threads)))

    def transcribe(
        self,
        samples: Any,
        *,
        on_segment: Callable[[Segment], object] | None = None,
        **arguments: Any,
    ) -> list[Segment]:
        """Takes one channel from -1 to 1 at `sampling_rate`, with `generate`'s settings.

        `on_segment` gets each segment as soon as it is found.
        """
        if isinstance(samples, str | os.PathLike):
            raise InputError("samples: expected an array; `afterglow transcribe` reads files")
        if (rate := arguments.pop("sampling_rate", None)) not in (None, self.sampling_rate):
            raise InputError(f"sampling_rate: resample from {rate} to {self.sampling_rate} first")
        segments = []

        def take(found: _core.Segment) -> None:
            first_time = self.generation_config["no_timestamps_token_id"]
            words = [token for token in found.tokens if token < first_time]
            text = None if self.tokenizer is None else self.tokenizer.decode(words, True)
            segments.append(Segment(found.start, found.end, found.tokens, text))
            if on_segment is not None:
                on_segment(segments[-1])

        self._native.transcribe(
            as_array(samples, "samples"), settings_of(arguments), take, self._threads
        )
        return segments

    def _inputs(self, inputs: Any, arguments: dict[str, Any]) -> Any:
        if isinstance(inputs, Mapping):
            raise InputError(f"expected {self._input_name}, got a mapping: pass it as **inputs")
        named = arguments.pop(self._input_name, None)
        if inputs is not None and named is not None:
            raise InputError(f"{self._input_name} is given twice")
        return named if inputs is None else inputs

    def explain(self, function: str = "decode") -> Explanation:
        """The kernels of "decode", "prefill", "encode" or "features"."""
        functions = {own.name: own for own in self._native.module.functions}
        if function not in functions:
            raise InputError(f"the generator has no function {function!r}, but {list(functions)}")
        report = functions[function].variants[0].report
        backend = "interpreter" if report.target == "interpreter" else "cpu"
        return explain_steps(backend, [Step(report)], self._seconds, Accuracy(self.precision))

    def save(self, destination: PathLike | IO[bytes]) -> None:
        """Writes one file, for `afterglow.load` or the C API on any CPU. It is as for a model."""
        write_model(self._snapshot(), destination)

    def _snapshot(self) -> _core.Model:
        return self._native.module.with_tensors([], [])

    def __reduce__(self) -> tuple[Any, ...]:
        from afterglow._loading import from_pickle

        buffer = io.BytesIO()
        self.save(buffer)
        return from_pickle, (buffer.getvalue(), "cpu", self._threads)

    def __repr__(self) -> str:
        return f"<afterglow.Generator: {self.precision}, context of {self.context_length} tokens>"


def _overrides(config: Any) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    if not hasattr(config, "to_dict"):
        raise InputError(
            f"generation_config: expected a GenerationConfig, got {type(config).__name__}"
        )
    # As in transformers, an entry that a user has added to it has no effect.
    usual = type(config)().to_dict().keys() - {"transformers_version", "_from_model_config"} | {
        "language",
        "task",
        "return_timestamps",
    }
    return {k: v for k, v in config.to_dict().items() if k in usual and v is not None}


def _pytorch_noise(numbers: Any) -> None:
    sys.modules["torch"].from_numpy(numbers).exponential_()
