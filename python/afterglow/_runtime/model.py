"""The object that `compile` and `load` return."""

from __future__ import annotations

import abc
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self

from afterglow import _core
from afterglow._errors import FormatError, UnsupportedError
from afterglow._reports.explain import Explanation
from afterglow._reports.profile import Profile, profile_plan
from afterglow._runtime.bundles import build_bundle
from afterglow._runtime.description import read_description
from afterglow._runtime.files import PathLike, replacing
from afterglow._runtime.plan import Plan


class CompiledModel(abc.ABC):
    """Called like the model that it was compiled from. Any number of threads may call it at once.

    It holds its own copy of the weights, and records nothing for autograd. Only `afterglow.compile`
    and `afterglow.load` make one.
    """

    _plan: Plan
    _explanation: Explanation
    _threads = 0

    @abc.abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def _flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The arguments of the plan."""

    @abc.abstractmethod
    def _snapshot(self) -> _core.Model:
        """Raises UnsupportedError if the model cannot be saved."""

    def explain(self) -> Explanation:
        """What was compiled into which kernels, and what was not and why."""
        return self._explanation

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Calls the model several times with these arguments, and times each kernel."""
        arguments = self._flatten(args, kwargs)
        return profile_plan(self._plan, arguments, self._explanation.target, self._threads)

    def save(self, destination: PathLike | IO[bytes]) -> None:
        """Writes the graph and the weights, for `afterglow.load` or the C API on any CPU.

        Args:
            destination: A binary file, or a path, which is replaced once the new file is whole.

        Raises:
            UnsupportedError: If part of the model runs in PyTorch, with a list of those parts, or
                if it is beyond the format's limits. Nothing has been written then.
        """
        model = self._snapshot()
        try:
            read_description(model)
        except FormatError as error:
            raise UnsupportedError(f"the model cannot be saved: {error}") from None
        if isinstance(destination, str | os.PathLike):
            with replacing(destination) as file:
                model.write(file.write)
        elif isinstance(destination, io.RawIOBase):  # which may take only part of a write
            buffered = io.BufferedWriter(destination)
            try:
                model.write(buffered.write)
            finally:
                buffered.detach()
        elif hasattr(destination, "write"):
            model.write(destination.write)
        else:
            raise TypeError(f"expected a path or a binary file, got {type(destination).__name__}")

    def bundle(
        self,
        folder: PathLike,
        name: str = "model",
        *,
        targets: Sequence[str] | str | None = None,
        shared: bool = False,
        compiler: str | None = None,
    ) -> list[Path]:
        """Compiles ahead of time into a library that needs only libc, libm and pthreads.

        Args:
            folder: Where to write the library, a C header and the weights.
            name: Of those files, and the start of every name in the header.
            targets: The CPUs to serve, of which a call picks the best. By default, this one.
            shared: Whether to make a shared library, and not a static one.
            compiler: The C compiler's command. By default `$CC`, or else the usual one.

        Returns:
            The three files.
        """
        return build_bundle(self._snapshot(), Path(folder), name, targets, shared, compiler)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        from afterglow._loading import from_pickle

        buffer = io.BytesIO()
        self.save(buffer)
        return from_pickle, (buffer.getvalue(), self._explanation.backend, self._threads)

    def __repr__(self) -> str:
        summary = self._explanation
        rest = f", {len(summary.fallbacks)} operators in PyTorch" if summary.fallbacks else ""
        return (
            f"<afterglow.CompiledModel: {len(summary.kernels)} kernels for {summary.target}{rest}>"
        )
