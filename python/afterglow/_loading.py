"""`afterglow.load`. Nothing here imports PyTorch."""

from __future__ import annotations

import functools
import io
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal

from afterglow import _core
from afterglow._errors import FormatError, InputError
from afterglow._reports.explain import explain_plan
from afterglow._runtime import trees
from afterglow._runtime.binding import by_name, describe, mismatch
from afterglow._runtime.description import read_description
from afterglow._runtime.files import PathLike
from afterglow._runtime.model import CompiledModel
from afterglow._runtime.plan import Plan, Step

#: NumPy's letters for the dtypes that a model can have. Their names are slow to get.
_SUPPORTED_CODES = "?bBhilqefd"


def load(
    source: PathLike | IO[bytes] | bytes,
    *,
    backend: Literal["cpu", "interpreter"] = "cpu",
    threads: int | None = None,
) -> CompiledModel:
    """Compiles a saved model for this CPU. The file holds no code, so it need not be trusted.

    The result takes NumPy arrays and returns such, or takes and returns PyTorch's tensors.

    Args:
        source: A path, a binary file or the bytes of one.
        backend: As for `compile`.
        threads: How many a call uses. By default `torch.get_num_threads()` if PyTorch has been
            imported, or else `OMP_NUM_THREADS`, or else the CPUs that the process may use.

    Raises:
        FormatError: If the file is damaged, too new, or no Afterglow model.
    """
    if backend not in _core.Backend.__members__:
        raise ValueError(f"unknown backend {backend!r}; expected 'cpu' or 'interpreter'")
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    try:
        return LoadedModel(_read(source), backend, threads or 0)
    except FormatError as error:
        where = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
        raise FormatError(f"{where}{error}") from None


def from_pickle(contents: bytes, backend: str, threads: int) -> CompiledModel:
    """Stored pickles name this function, so it has to stay where it is."""
    return LoadedModel(_core.Model.from_bytes(contents), backend, threads)


def _read(source: object) -> _core.Model:
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            if Path(source).is_file():
                return _core.Model.from_file(file.fileno())
            source = file.read()
    elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        source = source.read()
    if not isinstance(source, bytes | bytearray | memoryview):
        raise TypeError(f"expected a path, a binary file or bytes, got {type(source).__name__}")
    return _core.Model.from_bytes(bytes(source))


def _new_tensor(shape: tuple[int, ...], dtype: _core.DType) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu")


def _new_array(shape: tuple[int, ...], dtype: _core.DType) -> Any:
    if dtype is _core.DType.bfloat16:
        raise InputError("the model returns bfloat16, which NumPy lacks: pass PyTorch's tensors")
    import numpy

    return numpy.empty(shape, dtype.name)


class _Runner:
    """A session on whichever kind of array it is given."""

    def __init__(self, session: _core.Session) -> None:
        self._session = session
        self._names = [name for name, _ in session.inputs]
        self._dtypes = [dtype for _, (dtype, *_) in session.inputs]
        self._written = [i for i in range(len(self._names)) if session.writes_to(i)]
        self.report = session.report

    def run(self, *arguments: Any) -> list[Any]:
        results = self._session.run(*self._prepare(arguments))
        if self._written:
            self._count_writes(arguments)
        return results

    def time(self, *arguments: Any) -> tuple[list[Any], list[float], list[int]]:
        timed = self._session.time(*self._prepare(arguments))
        self._count_writes(arguments)
        return timed

    def _count_writes(self, arguments: Sequence[Any]) -> None:
        """Autograd, and whatever keeps packed weights, go by a tensor's version."""
        torch = sys.modules.get("torch")
        for position in self._written:
            if torch and isinstance(arguments[position], torch.Tensor):
                torch.autograd.graph.increment_version(arguments[position])

    def _prepare(self, arguments: Sequence[Any]) -> tuple[list[Any], bool, Callable[..., Any]]:
        torch = sys.modules.get("torch")
        if torch is None or not all(isinstance(x, torch.Tensor) for x in arguments[:1]):
            return list(map(_as_array, self._names, self._dtypes, arguments)), False, _new_array
        readable, refuse_tracers = _with_pytorch()
        refuse_tracers()
        return list(map(readable, self._names, arguments)), True, _new_tensor


@functools.cache
def _with_pytorch() -> tuple[Callable[[str, object], Any], Callable[[], None]]:
    """An import statement in each call would take as long as a small model."""
    from afterglow._torch.arguments import readable
    from afterglow._torch.tracers import refuse_tracers

    return readable, refuse_tracers


def _as_array(name: str, dtype: _core.DType, value: Any) -> Any:
    import numpy

    if not isinstance(value, numpy.ndarray | numpy.generic):
        mismatch(name, "a NumPy array, or else tensors for all arguments", describe(value))
    if value.dtype.char not in _SUPPORTED_CODES:
        mismatch(name, f"dtype {dtype.name}", value.dtype.name)
    return numpy.asarray(value)


class LoadedModel(CompiledModel):
    def __init__(self, model: _core.Model, backend: str, threads: int) -> None:
        start = time.perf_counter()
        description = read_description(model)
        self._arguments, self._order = description.arguments, description.order
        self._results, accuracy = description.results, description.accuracy
        options = _core.Options.from_environment(_core.Backend[backend])
        self._threads = threads
        self._session = _core.Session(model, options, threads)
        runner = _Runner(self._session)
        self._plan = Plan(
            lambda held, *arguments: held.step0(*arguments),
            {"step0": runner.run},
            [Step(runner, ())],
        )
        self._explanation = explain_plan(
            backend,
            self._plan,
            time.perf_counter() - start,
            accuracy,
            _core.SizeLimits.of_model(model),
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return trees.unflatten(self._results, iter(self._plan.run(*self._flatten(args, kwargs))))

    def _flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        given = by_name(self._arguments, self._order, args, kwargs)
        return [x for k, tree in self._arguments.items() for x in trees.flatten(tree, given[k], k)]

    def _snapshot(self) -> _core.Model:
        return self._session.snapshot()

    def __deepcopy__(self, memo: dict[int, Any]) -> LoadedModel:
        return LoadedModel(self._snapshot(), self._explanation.backend, self._threads)
