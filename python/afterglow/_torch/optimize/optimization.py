"""`afterglow.optimize`, and `afterglow.optimized` for what it has made of a model."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any, Literal, TypeVar

import torch

from afterglow import _core
from afterglow._errors import Blocker, Error, InputError, UnsupportedError
from afterglow._reports import explain, profile
from afterglow._runtime.ahead import Shippable
from afterglow._runtime.files import PathLike
from afterglow._runtime.generator import Generator
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.tuning import Metric
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.optimize.calls import Call
from afterglow._torch.optimize.freeing import free_parameters
from afterglow._torch.optimize.generating import Generate
from afterglow._torch.optimize.hosts import Host, Settings
from afterglow._torch.optimize.methods import Method, has_forward, listening
from afterglow._torch.optimize.replacement import Replacement
from afterglow._torch.optimize.subjects import Subject, subject_of
from afterglow._torch.transformers.arguments import is_pretrained

Thing = TypeVar("Thing")
Precision = Literal[
    "float32", "bfloat16", "float16", "int8", "int4", "int8_weights", "int4_weights"
]

#: What users of timm and of CLIP's kin call in place of `forward`.
_OTHER_METHODS = ("forward_features", "get_image_features", "get_text_features")


def optimize(
    thing: Thing,
    precision: Precision = "float32",
    calibration: Iterable[Any] | None = None,
    *,
    max_error: float | None = None,
    metric: Metric | None = None,
    float_layers: Sequence[str] = (),
    winograd: bool = True,
    tokenizer: Any = None,
    processor: Any = None,
    tune: bool = False,
) -> Thing:
    """Makes a model run compiled code, in place, and returns it.

    It compiles at the first call, with the sizes varying wherever the model allows. A call in
    training mode or with gradients runs in PyTorch, and changed weights are compiled again. A
    second `optimize` replaces the first.

    Args:
        thing: An `nn.Module`, such as a transformers or timm model, a `SentenceTransformer` or a
            `CrossEncoder`, or else a transformers pipeline.
        precision: As for `compile`, and for `generate` as for `compile_generator`. Outside
            `generate`, "int4" means "int4_weights".
        calibration: Some real inputs: raw ones as `thing` takes them, such as sentences, or the
            module's arguments as tensors, tuples or mappings.
        max_error: It, `metric`, `float_layers`, `winograd` and `tune` are as for `compile`.
        tokenizer: For a bare model. It reads raw calibration data, and is saved with a generator.
        processor: Likewise, for images or speech.
    """
    subject = subject_of(thing, tokenizer, processor)
    options = UserOptions(
        winograd=winograd,
        tune=tune,
        precision="int4_weights" if precision == "int4" else precision,
        float_layers=float_layers,
        can_be_saved=True,
        metric=metric,
    )
    options.choice.check_tuning(calibration, max_error)
    for name, weight in subject.module.named_parameters():
        if not weight.is_cpu:
            raise InputError(
                f"'{name}' is on the device {weight.device}: move the model to the CPU"
            )
    for_generator = {"precision": precision, "float_layers": options.float_layers}
    for_generator |= _savable_preprocessing(subject)
    with contextlib.suppress(_NotOptimizedError):
        optimized(thing).undo()

    optimization = Optimization(subject, Settings(options, max_error, for_generator))
    try:
        optimization._install(calibration)
    except BaseException:
        optimization.undo()
        raise
    return thing


def optimized(thing: Any) -> Optimization:
    """What `optimize` has made of this model or pipeline."""
    found = getattr(vars(subject_of(thing).module).get("forward"), "optimization", None)
    if not isinstance(found, Optimization):
        raise _NotOptimizedError(
            f"this {type(thing).__name__} has not been given to afterglow.optimize"
        )
    return found


class _NotOptimizedError(InputError):
    pass


class _RecordedError(Exception):
    """Ends a call whose arguments are all that was wanted."""


def _savable_preprocessing(subject: Subject) -> dict[str, Any]:
    tokenizer, extractor = subject.tokenizer, subject.feature_extractor
    return {
        "tokenizer": tokenizer if hasattr(tokenizer, "backend_tokenizer") else None,
        "feature_extractor": extractor if hasattr(extractor, "n_samples") else None,
    }


class Optimization(Shippable):
    """Only `optimize` makes one, and `optimized` finds it."""

    def __init__(self, subject: Subject, settings: Settings) -> None:
        self._subject, self._settings = subject, settings
        self._host = host = Host(module := subject.module, "", settings)
        names = ["forward", *(x for x in _OTHER_METHODS if callable(getattr(module, x, None)))]
        self._methods = [Method(host, name) for name in names]
        can_generate = is_pretrained(module) and module.can_generate()  # type: ignore[operator]
        self._generate = Generate(host) if can_generate else None
        self._dropper = subject.padding_dropper() if subject.padding_dropper else None

    @property
    def compilations(self) -> int:
        """How many there have been. It stands still once all kinds of call have been seen."""
        return self._settings.compilations

    @property
    def parts(self) -> dict[str, CompiledModel]:
        """The code for the latest call of each compiled module, by its name. The root's is ""."""
        found = {}
        for method in self._all_methods():
            if (latest := method.current()) is not None:
                own = "" if method.name == "forward" else method.name
                found[f"{method.host.path}.{own}".strip(".")] = latest.model
        return found

    @property
    def generator(self) -> Generator | None:
        """That which `generate` runs, once it has been called."""
        return self._generate.current() if self._generate else None

    def explain(self) -> explain.Explanation:
        """What was compiled into which kernels, and what was not and why."""
        if generator := self.generator:
            return generator.explain()
        obstacles = tuple(
            Blocker(f"{type(x.host.module).__name__}.{x.name}", x.obstacle, x.host.path)
            for x in self._all_methods()
            if x.obstacle
        )
        parts = self.parts if obstacles else self._compiled_parts()
        whole = explain.combined({path: part.explain() for path, part in parts.items()})
        return replace(whole, fallbacks=obstacles + whole.fallbacks)

    def profile(self, /, *args: Any, **kwargs: Any) -> profile.Profile:
        """Times each kernel of one call, such as `encode` or the pipeline's with these arguments.

        Without arguments, it times the calls that were compiled for. It times `forward`, and
        never `generate`.
        """
        calls = (
            self._calls_in(args, kwargs)
            if args or kwargs
            else [(x, latest.example) for x in self._all_methods() if (latest := x.current())]
        )
        parts = [(x.host.path, own) for x, call in calls if (own := x.profile(call))]
        if not parts and self.generator:
            raise UnsupportedError(
                "generate has no profile: save the model and time it with `afterglow bench`, or "
                "optimize the bare model and pass the arguments of forward"
            )
        if not parts:
            raise Error("no compiled code has run: pass the arguments of a call for inference")
        return profile.combined(parts)

    def save(self, destination: PathLike | IO[bytes]) -> None:
        """Writes one file, for `afterglow.load` or the C API: the generator if `generate` has been
        called, and otherwise the code for the latest call's arguments.

        Raises:
            UnsupportedError: If part of the model runs in PyTorch.
        """
        self._whole().save(destination)

    def _snapshot(self) -> _core.Model:
        return self._whole()._snapshot()

    def _whole(self) -> CompiledModel | Generator:
        if generator := self.generator:
            return generator
        for method in self._methods:
            if method.obstacle:
                raise UnsupportedError(
                    f"the model cannot be saved as a whole, because {method.obstacle}. Each of "
                    "`parts` can be saved by itself"
                )
        parts = self._compiled_parts()
        return parts.get(self._host.latest_method) or next(iter(parts.values()))

    def free_weights(self) -> None:
        """Frees PyTorch's copy of the compiled weights, for good. Calls like those so far go on
        working. Training, other arguments, saving the PyTorch model and `undo` then raise."""
        hosts = {x.host for x in self._all_methods() if x.current()}
        hosts |= {self._host} if self.generator else set()
        if not hosts:
            self._compiled_parts()
        self._settings.has_freed_weights = True
        for host in hosts:
            with host.turns.alone(), host.changing_harmlessly(host.current()):
                free_parameters(host.module)
        gc.collect()  # traces have left cycles that hold the old weights

    def undo(self) -> None:
        """Gives the model its own methods back, and drops the compiled code."""
        if self._settings.has_freed_weights:
            raise Error("PyTorch's copy of the weights has been freed: load the model again")
        for stand_in in self._stand_ins():
            stand_in.remove()
        self._host.code = None

    def __repr__(self) -> str:
        name, precision = type(self._subject.module).__name__, self._settings.options.precision
        return f"<afterglow.Optimization of {name}: {precision}, {self.compilations} compilations>"

    def _install(self, calibration: Iterable[Any] | None) -> None:
        for stand_in in self._stand_ins():
            stand_in.install()
        self._methods[0].optimization = self  # type: ignore[attr-defined]
        if not has_forward(self._subject.module):
            self._methods[0].split()
        if calibration is not None:
            self._record(calibration)

    def _record(self, calibration: Iterable[Any]) -> None:
        def record(stand_in: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
            for each in {stand_in, self._generate or stand_in}:
                each.add_sample(args, kwargs)
            raise _RecordedError

        with listening(record), torch.no_grad():
            calls = list(self._subject.calls_for(calibration))
            for call in calls:
                with contextlib.suppress(_RecordedError):
                    call()
        if not calls:
            raise InputError("the calibration data is empty")
        for method in self._methods[1:]:
            method.samples = self._methods[0].samples

    def _calls_in(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[tuple[Method, Call]]:
        calls = []

        def note(method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
            if isinstance(method, Method):
                with contextlib.suppress(UnsupportedError):
                    calls.append((method, method.signature.read(args, kwargs).copy()))
            return False

        with listening(note), torch.no_grad():
            self._subject.call(*args, **kwargs)
        return calls

    def _compiled_parts(self) -> dict[str, CompiledModel]:
        if parts := self.parts:
            return parts
        raise Error("nothing has been compiled yet: call the model once, for inference")

    def _stand_ins(self) -> list[Replacement]:
        return [*self._methods, *filter(None, [self._generate, self._dropper])]

    def _all_methods(self) -> Iterator[Method]:
        pending = self._methods[::-1]
        while pending:
            yield (method := pending.pop())
            pending += method.parts[::-1]
