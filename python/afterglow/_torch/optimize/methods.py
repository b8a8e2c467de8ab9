"""The stand-in for `forward`. It runs compiled code, compiles more, or leaves a call to PyTorch."""

from __future__ import annotations

import contextlib
import contextvars
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from afterglow._errors import (
    Error,
    FallbackWarning,
    InputError,
    InternalError,
    PrecisionWarning,
    UnsupportedError,
)
from afterglow._reports.profile import Profile
from afterglow._reports.tables import few
from afterglow._runtime.binding import spread
from afterglow._torch._compat import core
from afterglow._torch.capture.export import depends_on_data
from afterglow._torch.optimize.calls import Call, Signature
from afterglow._torch.optimize.hosts import Code, Host
from afterglow._torch.optimize.replacement import Replacement
from afterglow._torch.optimize.specialization import CalibrationError, Job, Specialization
from afterglow._torch.tensors import tracer_at_work
from afterglow._torch.transformers.arguments import is_cache, is_pretrained

#: Of one method. A model that needs more has arguments or sizes that cannot vary in compiled code.
_MOST_SPECIALIZATIONS = 8
_LONGEST_CAUSE = 100

#: It is told of each call, and returns whether PyTorch is to run it.
Listener = Callable[[Replacement, Sequence[Any], Mapping[str, Any]], bool]
LISTENER: contextvars.ContextVar[Listener | None] = contextvars.ContextVar("listener", default=None)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = LISTENER.set(listener)
    try:
        yield
    finally:
        LISTENER.reset(token)


class Method(Replacement):
    def __init__(self, host: Host, name: str) -> None:
        self.signature = Signature(getattr(host.module, name))
        super().__init__(host.module, name)
        self.host = host
        #: To calibrate on.
        self.samples: list[Call] = []
        #: Why the module is left to PyTorch, and the stand-ins of its submodules.
        self.obstacle: str | None = None
        self.parts: list[Method] = []
        self._is_split_for_hook = False
        #: That which has served the latest compiled call.
        self.latest: Specialization | None = None
        self._is_pretrained = is_pretrained(host.module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or tracer_at_work():
            return self.original(*args, **kwargs)
        if self._is_pretrained and len(args) == 1:  # it takes no mapping, so this is a tokenizer's
            args, kwargs = spread(args[0], kwargs)  # type: ignore[assignment]
        # Not in training, where each step would have the changed weights hashed.
        may_rejoin = self._is_split_for_hook and not self.host.module.training
        if may_rejoin and not self.host.current().watch.hooked:
            self._rejoin()
        listener = LISTENER.get()
        if (
            (listener and listener(self, args, kwargs))
            or self.obstacle
            or core.is_in_forward_mode_ad()
        ):
            return self._in_pytorch(args, kwargs)
        try:
            call = self.signature.read(args, kwargs)
        except UnsupportedError as error:
            # A cache changes with each call, which is the generator's job. Nor does a call that
            # PyTorch has to run anyway say anything about the model.
            if any(map(is_cache, (*args, *kwargs.values()))) or not self.host.code_for_call([]):
                return self._in_pytorch(args, kwargs)
            return self._give_up(args, kwargs, None, error)

        code = self.host.code_for_call(call.tensors)
        if code is not None and code.watch.hooked:
            outputs = self._give_up(args, kwargs, None, f"{code.watch.hooked} has a hook")
            self._is_split_for_hook = self.obstacle is not None
            return outputs
        if code is not None and (served := self._serve(code, call)):
            return served[0]
        if code is None or not self._is_worth_compiling(code, call):
            return self._in_pytorch(args, kwargs)
        with self.host.turns.alone():
            outcome = self._compile_and_serve(code, call)
        if isinstance(outcome, tuple):
            self._warn_about_latest()
            return outcome[0]
        return self._give_up(args, kwargs, (code, call), outcome)

    def remove(self) -> None:
        self._rejoin()
        super().remove()

    def split(self) -> None:
        """Gives each submodule that has weights a stand-in."""
        host = self.host
        for path, module in _callable_children(host.module, host.path):
            if not isinstance(vars(module).get("forward"), Replacement):
                self.parts.append(Method(Host(module, path, host.settings), "forward"))
                self.parts[-1].install()

        def record(part: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
            if part in self.parts:
                part.add_sample(args, kwargs)
            return True

        with listening(record), torch.no_grad():
            for sample in self.samples:
                self.signature.call(sample.copy().arguments)

    def add_sample(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        with contextlib.suppress(UnsupportedError):
            self.samples.append(self.signature.read(args, kwargs).copy())

    def current(self) -> Specialization | None:
        """That for the latest compiled call, compiled again if the module has changed since."""
        if self.latest is None or self.obstacle is not None:
            return None
        code, example = self.host.current(), self.latest.example
        if not any(x is self.latest for x in code.specializations[self.name]):
            if self.host.module.training or code.watch.is_training:
                raise Error("the model has changed since it was compiled: call eval() first")
            with self.host.turns.alone():
                if not isinstance(outcome := self._compile_and_serve(code, example.copy()), tuple):
                    raise UnsupportedError(f"the changed model cannot be compiled: {outcome}")
        return self.latest

    def profile(self, call: Call) -> Profile | None:
        """None if no compiled code serves the call."""
        for specialization in self.host.code.specializations[self.name] if self.host.code else ():
            if specialization.example.key == call.key:
                with contextlib.suppress(InputError):
                    return specialization.model.profile(*call.tensors)
        return None

    def _is_worth_compiling(self, code: Code, call: Call) -> bool:
        is_possible = not self.host.settings.has_freed_weights and not self.host.turns.is_reading
        return (
            is_possible and code.calls > code.patience and (self.name, call.key) not in code.refused
        )

    def _in_pytorch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with self.host.turns.shared():
            return self.original(*args, **kwargs)

    def _serve(
        self, code: Code, call: Call, known: Sequence[Specialization] = ()
    ) -> tuple[Any] | None:
        key = call.key
        for specialization in known or code.specializations[self.name]:
            if specialization.example.key == key:
                try:
                    outputs = specialization.run(call)
                except InputError:
                    continue
                self.latest, self.host.latest_method = specialization, self.name
                return (outputs,)
        return None

    def _compile_and_serve(self, code: Code, call: Call) -> tuple[Any] | Error | str:
        """Or else it returns the obstacle."""
        if served := self._serve(code, call):  # another thread has just compiled it
            return served
        if self.obstacle is not None:
            return self.obstacle
        host, settings = self.host, self.host.settings
        # Inside a model those are mostly sizes, and each new one would be compiled again.
        if host.path and call.has_integers() and any(_callable_children(host.module, "")):
            return "it takes integers that may change from call to call"
        if len(code.specializations[self.name]) >= _MOST_SPECIALIZATIONS:
            return f"it has been compiled for {_MOST_SPECIALIZATIONS} other sizes or arguments"
        options = replace(settings.options, pool=code.pool)
        job = Job(host.module, self.signature, options, settings.max_error, self.samples)
        try:
            with host.changing_harmlessly(code):
                for specialization in job.specializations(call):
                    settings.compilations += 1
                    if served := self._serve(code, call, [specialization]):
                        code.specializations[self.name].append(specialization)
                        return served
        except (InternalError, CalibrationError, IndexError):
            raise
        except Error as error:
            return error.with_traceback(None)
        return "compiled code refuses its inputs"

    def _give_up(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        tried: tuple[Code, Call] | None,
        obstacle: Error | str,
    ) -> Any:
        """If PyTorch raises too, the call was at fault and not the model, so nothing is kept."""
        host, cause = self.host, _short(obstacle)
        with host.turns.briefly():
            is_new = host.code is None or not host.code.specializations[self.name]
            splits = is_new and self.obstacle is None and not host.settings.has_freed_weights
            if splits:
                self.obstacle = cause
                self.split()
        try:
            outputs = self._in_pytorch(args, kwargs)
        except BaseException:
            if splits:
                self._rejoin()
            raise
        if tried and not splits:
            tried[0].refused.append((self.name, tried[1].key))
        if not host.path or not splits:
            how = "submodule by submodule" if self.parts else ""
            outcome = f"is compiled {how}" if how else "runs this call in PyTorch"
            message = f"{type(host.module).__name__} {outcome}, because {cause}"
            host.settings.warn_once("fallback", message, FallbackWarning)
        return outputs

    def _rejoin(self) -> None:
        with self.host.turns.briefly():
            while self.parts:
                self.parts.pop().remove()
            self.obstacle, self._is_split_for_hook = None, False

    def _warn_about_latest(self) -> None:
        assert self.latest is not None
        settings, fallbacks = self.host.settings, self.latest.model.explain().fallbacks
        for message in self.latest.warnings:
            settings.warn_once(message.lstrip("0123456789")[:24], message, PrecisionWarning)
        if fallbacks and not self.host.path:
            operators = few(list(dict.fromkeys(x.op for x in fallbacks)), 3)
            message = (
                f"{operators} will run in PyTorch; afterglow.optimized(model).explain() says why"
            )
            settings.warn_once("fallback", message, FallbackWarning)


def _short(obstacle: Error | str) -> str:
    if isinstance(obstacle, Error) and depends_on_data(obstacle):
        return "its Python branches on the values of tensors"
    return textwrap.shorten(str(obstacle), _LONGEST_CAUSE, placeholder="...")


def has_forward(module: torch.nn.Module) -> bool:
    return "forward" in vars(module) or type(module).forward is not torch.nn.Module.forward


def _callable_children(module: torch.nn.Module, path: str) -> Iterator[tuple[str, torch.nn.Module]]:
    """It looks through lists and dicts of modules."""
    for name, child in module.named_children():
        own = f"{path}.{name}".removeprefix(".")
        if not has_forward(child):
            yield from _callable_children(child, own)
        elif any(True for _ in child.parameters()):
            yield own, child
