"""The object that `compile` and `load` return."""

from __future__ import annotations

import copy
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from afterglow import _core
from afterglow._errors import FormatError, InputError, UnsupportedError
from afterglow._reports.explain import Explanation
from afterglow._reports.profile import Profile, profile_calls
from afterglow._reports.steps import Timing
from afterglow._runtime.ahead import Shippable
from afterglow._runtime.calls import Code
from afterglow._runtime.description import read_descriptions
from afterglow._runtime.files import PathLike, write_model
from afterglow._runtime.interface import TensorInfo
from afterglow._runtime.state import State


@dataclass(frozen=True)
class Function:
    #: From a call's positional and keyword arguments to those of the code.
    flatten: Callable[[Sequence[Any], Mapping[str, Any]], list[Any]]
    code: Code
    unflatten: Callable[[list[Any]], Any]
    explanation: Explanation
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


class CompiledModel(Shippable):
    """Called like the model that it was compiled from. Any number of threads may call it at once.

    It holds its own copy of the weights, and records nothing for autograd. Only Afterglow's
    functions make one. Of several functions, it calls the first, and has each as an attribute.
    """

    def __init__(
        self,
        functions: Mapping[str, Function],
        state: State,
        module: _core.Module | UnsupportedError,
        threads: int = 0,
    ) -> None:
        """In place of a module, it takes the reason that there is none to save."""
        self._functions = functions
        self._name, self._function = next(iter(functions.items()))
        self._state = state
        self._module = module
        self._threads = threads

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self._function
        code, arguments = function.code, function.flatten(args, kwargs)
        results = self._state._call(code, arguments) if code.slots else code.run(arguments)
        return function.unflatten(results)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The tensors among its arguments, in the order of the C API and the command line. In
        Python, pass by name those that `example_kwargs` had."""
        return self._function.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The tensors among its results. A number that varies counts as one without axes."""
        return self._function.outputs

    @property
    def functions(self) -> tuple[str, ...]:
        """Their names. A model that `compile` has made has only "forward"."""
        return tuple(self._functions)

    def function(self, name: str) -> CompiledModel:
        """The same model with the same state, for which a call is one of this function."""
        if name not in self._functions:
            raise InputError(f"the model has no function {name!r}, but {list(self._functions)}")
        return self._with(_name=name, _function=self._functions[name])

    def __getattr__(self, name: str) -> CompiledModel:
        if name not in vars(self).get("_functions", ()):
            raise AttributeError(f"'CompiledModel' object has no attribute {name!r}")
        return self.function(name)

    @property
    def state(self) -> State:
        """What its calls read and write. After `compile`, that is the model's own buffers."""
        return self._state

    def new_state(self) -> State:
        """With the values that the model was compiled or loaded with."""
        state = self._state.copy()
        state.reset()
        return state

    def with_state(self, state: State) -> CompiledModel:
        """The same model, for which calls read and write `state`. Nothing is copied."""
        if not isinstance(state, State):
            raise TypeError(f"expected a state from new_state(), got {type(state).__name__}")
        if state._family is not self._state._family:
            raise InputError("the state belongs to another model")
        return self._with(_state=state)

    def _with(self, **changes: Any) -> CompiledModel:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **changes)
        return twin

    def _snapshot(self) -> _core.Model:
        if isinstance(self._module, UnsupportedError):
            raise UnsupportedError(str(self._module), self._module.blockers)
        return self._state._stored_with(self._module)

    def _function_number(self) -> int:
        return self.functions.index(self._name)

    def explain(self) -> Explanation:
        """What was compiled into which kernels, and what was not and why."""
        return self._function.explanation

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Calls the model several times, on a copy of its state, and times each kernel."""
        arguments, state = self._function.flatten(args, kwargs), self._state.copy()

        def call() -> list[Timing]:
            timings: list[Timing] = []
            state._call(self._function.code, arguments, timings)
            return timings

        return profile_calls(call, self.explain().target, self._threads)

    def save(self, destination: PathLike | IO[bytes]) -> None:
        """Writes the functions, weights and state, for `afterglow.load` or the C API on any CPU.

        Args:
            destination: A binary file, or a path, which is replaced once the new file is whole.

        Raises:
            UnsupportedError: If part of the model runs in PyTorch, with a list of those parts, or
                if it is beyond the format's limits. Nothing has been written then.
        """
        model = self._snapshot()
        try:
            read_descriptions(model)
        except FormatError as error:
            raise UnsupportedError(f"the model cannot be saved: {error}") from None
        write_model(model, destination)

    def __copy__(self) -> CompiledModel:
        return self._with()

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledModel:
        return self._with(_state=copy.deepcopy(self._state, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        from afterglow._loading import from_pickle

        buffer = io.BytesIO()
        self.save(buffer)
        return from_pickle, (buffer.getvalue(), self.explain().backend, self._threads, self._name)

    def __repr__(self) -> str:
        summary = self.explain()
        rest = f", {len(summary.fallbacks)} operators in PyTorch" if summary.fallbacks else ""
        return (
            f"<afterglow.CompiledModel: {len(summary.kernels)} kernels for {summary.target}{rest}>"
        )
