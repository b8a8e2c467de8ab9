"""`afterglow.load` and `load_compiled`. Nothing here imports PyTorch."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal

from afterglow import _core
from afterglow._errors import InputError
from afterglow._reports.explain import explain_steps
from afterglow._reports.steps import Timing
from afterglow._runtime import trees
from afterglow._runtime.binding import Binding, describe, mismatch
from afterglow._runtime.calls import ArrayKind, ModuleCode
from afterglow._runtime.description import Description, read_descriptions
from afterglow._runtime.files import PathLike
from afterglow._runtime.interface import list_tensors, result_leaves
from afterglow._runtime.model import CompiledModel, Function
from afterglow._runtime.reading import naming, read_source
from afterglow._runtime.state import NativeState
from afterglow._runtime.threads import check_threads

#: NumPy's letters for the dtypes that a model can have. Their names are slow to get.
_SUPPORTED_CODES = "?bBhHiIlqefd"


def load(
    source: PathLike | IO[bytes] | bytes,
    *,
    backend: Literal["cpu", "interpreter"] = "cpu",
    threads: int | None = None,
    tune: bool = False,
) -> Any:
    """Compiles a saved model for this CPU. The file holds no code, so it need not be trusted.

    The result is a `CompiledModel`, or for a generator's file a `Generator`. It takes NumPy
    arrays and returns such, or takes and returns PyTorch's tensors. A function without arguments
    returns tensors if PyTorch has been imported.

    Args:
        source: A path, a binary file or the bytes of one. It may also hold an ONNX model.
        backend: As for `compile`.
        threads: How many a call uses. By default `torch.get_num_threads()` if PyTorch has been
            imported, or else `OMP_NUM_THREADS`, or else the CPUs that the process may use.
        tune: As for `compile`.

    Raises:
        FormatError: If the file is damaged, too new, or no Afterglow model.
    """
    check_backend(backend)
    check_threads(threads)
    with naming(source):
        return compile_stored(read_source(source), backend, threads or 0, tune)


def load_compiled(path: PathLike, *, threads: int | None = None) -> Any:
    """Maps a file from `save_compiled`. It holds machine code, so trust it as you would a program.

    The result is as for `load`, but cannot be saved, pickled or bundled. Nothing is compiled, and
    processes that load one file share its weights.

    Args:
        path: The file must not change while the model lives. It may be replaced or removed.
        threads: As for `load`.

    Raises:
        FormatError: If the file is damaged, too new, or no compiled model.
        UnsupportedError: If this CPU runs none of its targets.
    """
    check_threads(threads)
    start = time.perf_counter()
    with naming(path):
        module = _core.load_compiled(os.fsencode(Path(path).resolve(strict=True)), threads or 0)
        if module.attachment("generator") is not None:
            return _generator_of(module, threads or 0, time.perf_counter() - start)
        descriptions = read_descriptions(module)
        return model_of(module, descriptions, "cpu", threads or 0, time.perf_counter() - start)


def check_backend(backend: str) -> None:
    if backend not in _core.Backend.__members__:
        raise ValueError(f"unknown backend {backend!r}; expected 'cpu' or 'interpreter'")


def from_pickle(contents: bytes, backend: str, threads: int, function: str = "") -> Any:
    """Stored pickles name this function, so it has to stay where it is."""
    model = compile_stored(_core.Model.from_bytes(contents), backend, threads)
    return model.function(function) if function else model


def options_for(backend: str, tune: bool) -> _core.Options:
    options = _core.Options.from_environment(_core.Backend[backend])
    options.tunes = options.tunes or bool(tune)
    return options


def compile_stored(
    model: _core.Model, backend: str, threads: int, tune: bool = False, start: float | None = None
) -> Any:
    """The time that `explain` shows counts from `start`, or else from now."""
    start = start or time.perf_counter()
    is_generator = model.has_attachment("generator")
    descriptions = [] if is_generator else read_descriptions(model)
    module = _core.Module.compile(model, options_for(backend, tune), threads)
    seconds = time.perf_counter() - start
    if is_generator:
        return _generator_of(module, threads, seconds)
    return model_of(module, descriptions, backend, threads, seconds)


def _generator_of(module: _core.Module, threads: int, seconds: float) -> Any:
    from afterglow._runtime.generator import Generator  # which needs NumPy

    return Generator(module, threads, seconds)


def model_of(
    module: _core.Module,
    descriptions: Sequence[Description],
    backend: str,
    threads: int,
    seconds: float,
) -> CompiledModel:
    functions = {}
    for function, described in zip(module.functions, descriptions, strict=True):
        code = LoadedCode(function, described, threads)
        accuracy = described.accuracy
        if reason := function.why_only_declared:
            note = f"each new kind of call compiles its kernels, which profile lists ({reason})"
            accuracy = replace(accuracy, notes=(note,))
        explanation = explain_steps(backend, code.steps, seconds, accuracy, function.limits())
        results = result_leaves(described.results)
        if names := function.result_names:
            results = [(leaf, name) for (leaf, _), name in zip(results, names, strict=True)]
        functions[function.name] = Function(
            code.flatten,
            code,
            code.unflatten,
            explanation,
            list_tensors(code.leaves, function.input_types, explanation.sizes),
            list_tensors(results, function.result_types, explanation.sizes),
        )
    return CompiledModel(functions, NativeState(module.new_state(), module), module, threads)


class LoadedCode:
    """A function on whichever kind of array it is given."""

    def __init__(self, function: _core.Function, description: Description, threads: int) -> None:
        self.description = description
        self._names = function.inputs
        self._dtypes = [dtype for dtype, _ in function.input_types]
        self._for_arrays = ModuleCode(function, _ARRAYS, threads)
        self._for_tensors = functools.cache(
            lambda: ModuleCode(function, _with_pytorch().TENSORS, threads)
        )
        arguments = description.arguments.items()
        self.leaves = [leaf for name, tree in arguments for leaf in trees.leaves(tree, name)]
        self._is_input = [leaf in trees.LEAVES for leaf, _ in self.leaves]
        self._bind = Binding(
            {
                k: None if trees.is_leaf(x) else functools.partial(trees.split, x)
                for k, x in arguments
            },
            description.order,
            list(itertools.starmap(trees.check_for, self.leaves)),
            description.defaults,
        )
        self.steps = self._for_arrays.steps
        self.slots, self.replaced = function.state, function.replaced

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return list(itertools.compress(self._bind(args, kwargs), self._is_input))

    def unflatten(self, results: list[Any]) -> Any:
        return trees.unflatten(self.description.results, iter(results))

    def run(
        self,
        arguments: Sequence[Any],
        state: _core.State | None = None,
        timings: list[Timing] | None = None,
    ) -> list[Any]:
        torch = sys.modules.get("torch")
        if torch is None or (arguments and not isinstance(arguments[0], torch.Tensor)):
            arrays = list(map(_as_array, self._names, self._dtypes, arguments))
            return self._for_arrays.run(arrays, state, timings)
        tensors = _with_pytorch()
        tensors.refuse_tracers()
        readable = list(map(tensors.readable, self._names, arguments))
        return self._for_tensors().run(readable, state, timings)


@functools.cache
def _with_pytorch() -> Any:
    """An import statement in each call would take as long as a small model."""
    from afterglow._torch import tensors

    return tensors


def _as_array(name: str, dtype: str, value: Any) -> Any:
    import numpy

    if not isinstance(value, numpy.ndarray | numpy.generic):
        mismatch(name, "a NumPy array, or else tensors for all arguments", describe(value))
    if value.dtype.char not in _SUPPORTED_CODES and value.dtype.name != "bfloat16":
        mismatch(name, f"dtype {dtype}", value.dtype.name)
    return numpy.asarray(value)


def _allocator(dtype: _core.DType) -> Callable[..., Any]:
    def allocate(shape: tuple[int, ...], _row_major: tuple[int, ...]) -> Any:
        if dtype is _core.DType.bfloat16 and "ml_dtypes" not in sys.modules:
            raise InputError(
                "the model returns bfloat16, which NumPy lacks: import ml_dtypes, or pass "
                "PyTorch's tensors"
            )
        import numpy

        return numpy.empty(shape, dtype.name)

    return allocate


_ARRAYS = ArrayKind(True, list(map(_allocator, _core.DType)), lambda _: None)
