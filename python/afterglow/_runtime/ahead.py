"""What a model and a generator can both be compiled to ahead of time."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from pathlib import Path

from afterglow import _core
from afterglow._runtime.bundles import Order, build_bundle
from afterglow._runtime.files import PathLike, replacing
from afterglow._runtime.threads import check_threads


class Shippable(abc.ABC):
    @abc.abstractmethod
    def _snapshot(self) -> _core.Model:
        """Raises UnsupportedError if it cannot be saved."""

    def _function_number(self) -> int:
        return 0

    def save_compiled(
        self,
        path: PathLike,
        *,
        targets: Sequence[str] | str | None = None,
        threads: int | None = None,
    ) -> None:
        """Writes machine code and packed weights, for `load_compiled` or the small runtime.

        Args:
            path: By custom it ends in `.agx`. It is replaced once the new file is whole.
            targets: The CPUs to serve, of which loading picks the best. By default, this one.
            threads: How many the work is cut up for, by default 8. It runs on any number.

        Raises:
            UnsupportedError: As `save` does.
        """
        if Path(path).suffix.lower() == ".afterglow":
            raise ValueError("an .afterglow file holds no code: end a compiled one's name in .agx")
        model, chosen = self._snapshot(), _targets(targets, threads)
        options = _core.Options.from_environment(_core.Backend.cpu)
        with replacing(path) as file:
            _core.write_compiled(model, chosen, options, file.write)

    def bundle(
        self,
        folder: PathLike,
        name: str = "model",
        *,
        targets: Sequence[str] | str | None = None,
        threads: int | None = None,
        shared: bool = False,
        compiler: str | None = None,
        runtime: bool | PathLike | None = None,
    ) -> list[Path]:
        """Compiles ahead of time into a library, which needs only libc, libm and pthreads.

        Args:
            folder: Where to write the library, a C header and the weights.
            name: Of those files, and the start of the model's names in the header.
            targets: It and `threads` are as for `save_compiled`.
            shared: Whether to make a shared library, and not a static one.
            compiler: The C compiler's command. By default `$CC`, or else the usual one.
            runtime: Whether the library holds the small runtime, and so offers `NAME_load` and the
                C API in place of `NAME_run`. By default it does if the model needs that: for
                varying sizes, state or generation. For another architecture, give the path of a
                `libafterglow_runtime.a` that was built for it.

        Returns:
            The three files.
        """
        model, chosen = self._snapshot(), _targets(targets, threads)
        order = Order(model, self._function_number(), name, chosen, shared, compiler, runtime)
        return build_bundle(order, Path(folder))


def _targets(names: Sequence[str] | str | None, threads: int | None) -> list[_core.Target]:
    check_threads(threads)
    names = _core.host_target().name if names is None else names
    return _core.targets_named([names] if isinstance(names, str) else list(names), threads or 0)
