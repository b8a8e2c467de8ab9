"""The stand-in for the `generate` of a transformers model."""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from afterglow._errors import FallbackWarning, InputError, UnsupportedError
from afterglow._runtime.binding import spread
from afterglow._runtime.generator import Generator
from afterglow._torch.generation import compile_generator
from afterglow._torch.optimize.hosts import Code, Host
from afterglow._torch.optimize.methods import LISTENER
from afterglow._torch.optimize.replacement import Replacement
from afterglow._torch.tensors import tracer_at_work
from afterglow._torch.transformers.results import as_transformers_returns, check_supported


class Generate(Replacement):
    """What the generator cannot do is left to transformers, with a warning."""

    def __init__(self, host: Host) -> None:
        super().__init__(host.module, "generate")
        self.host = host
        #: To calibrate on.
        self.samples: list[Any] = []
        #: Why the model cannot have a generator.
        self.obstacle: str | None = None
        self._has_had_generator = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or tracer_at_work():
            return self.original(*args, **kwargs)
        if len(args) == 1:
            args, kwargs = spread(args[0], kwargs)  # type: ignore[assignment]
        listener = LISTENER.get()
        code = None if listener and listener(self, args, kwargs) else self.host.code_for_call(None)
        if code is None or (code.generator is None and code.calls <= code.patience):
            return self.original(*args, **kwargs)
        try:
            check_supported(self.host.module, self.original, args, kwargs)
            if code.watch.hooked or code.watch.is_root_hooked:
                raise UnsupportedError(f"{code.watch.hooked or 'the model'} has a hook")
            return self._generate(self._generator(code), args, kwargs)
        except (InputError, UnsupportedError) as error:
            cause = str(error)
        with self.host.turns.shared():
            outputs = self.original(*args, **kwargs)
        message = f"generate runs in transformers: {cause}"
        self.host.settings.warn_once("generate", message, FallbackWarning)
        return outputs

    def current(self) -> Generator | None:
        """Once there has been one. It is compiled again if the module has changed since."""
        return self._generator(self.host.current()) if self._has_had_generator else None

    def add_sample(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        name = str(self.host.module.main_input_name)
        inputs = args[0] if args else kwargs.get(name, kwargs.get("inputs"))
        is_text = name == "input_ids"
        self.samples.append(
            {name: inputs, "attention_mask": kwargs.get("attention_mask") if is_text else None}
        )

    def _generator(self, code: Code) -> Generator:
        """Raises UnsupportedError."""
        if code.generator is None and self.obstacle is None:
            if self.host.settings.has_freed_weights or self.host.turns.is_reading:
                raise UnsupportedError("the model cannot be traced now")
            with self.host.turns.alone():
                if code.generator is None and self.obstacle is None:
                    self._compile(code)
        if code.generator is None:
            raise UnsupportedError(str(self.obstacle))
        return code.generator

    def _compile(self, code: Code) -> None:
        settings = self.host.settings
        takes_samples = settings.for_generator["precision"] in ("int8", "int4")
        try:
            with self.host.changing_harmlessly(code), torch.inference_mode(False), torch.no_grad():
                code.generator = compile_generator(
                    self.host.module,
                    calibration=self.samples if takes_samples and self.samples else None,
                    **settings.for_generator,
                )
            settings.compilations += 1
            self._has_had_generator = True
        except UnsupportedError as error:
            self.obstacle = str(error).partition("\n")[0]

    def _generate(
        self, generator: Generator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        streamer = kwargs.get("streamer")
        # A request that is refused must not end the stream, which transformers then fills.
        quiet = (
            None if streamer is None else types.SimpleNamespace(put=streamer.put, end=lambda: None)
        )
        is_refused = False
        try:
            outputs = generator.generate(*args, **{**kwargs, "streamer": quiet})
        except InputError:
            is_refused = True
            raise
        finally:
            if streamer is not None and not is_refused:
                streamer.end()
        return as_transformers_returns(self.host.module, outputs)
