"""Has the system's C compiler turn a bundle's parts into a library."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from afterglow import _core
from afterglow._errors import Error, UnsupportedError
from afterglow._runtime.files import PathLike


@dataclass(frozen=True)
class Order:
    """The arguments of `bundle`."""

    model: _core.Model
    function: int
    name: str
    targets: list[_core.Target]
    shared: bool
    compiler: str | None
    runtime: bool | PathLike | None

    @property
    def foreign_machine(self) -> str | None:
        machine = "aarch64" if self.targets[0].is_for_arm else "x86_64"
        return None if machine == platform.machine() else machine


def _run(*command: str | Path) -> str:
    """In the caller's working directory, to which a compiler and its flags may be relative."""
    if shutil.which(command[0]) is None:
        raise Error(f"making a bundle needs '{command[0]}': install it, or name another compiler")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Error(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout.strip()


def _find_runtime(order: Order, reason: str) -> Path:
    if not isinstance(order.runtime, bool | None):
        given = Path(order.runtime).resolve(strict=True)
        if not given.read_bytes().startswith(b"!<arch>\n"):
            raise Error(f"{order.runtime} is no static library: give libafterglow_runtime.a")
        return given
    if machine := order.foreign_machine:
        raise UnsupportedError(
            f"{reason}, and this installation has none for {machine}: build libafterglow_runtime.a "
            "for it, as docs/c-api.md shows, and give its path as the runtime"
        )
    own = Path(_core.__file__).with_name("libafterglow_runtime.a")
    if not own.exists():
        raise Error(
            f"{reason}, but this build of Afterglow has none, as it is the demo's or found no "
            "libstdc++.a: install it again"
        )
    return own


def _compile(order: Order, weights: Path) -> tuple[_core.Bundle, Path | None]:
    """Also returns the runtime, if the bundle is to hold one."""

    def make(is_loadable: bool) -> _core.Bundle:
        options = _core.Options.from_environment(_core.Backend.cpu)
        with weights.open("wb") as file:
            what = order.model, order.function, order.name, order.targets
            return _core.make_bundle(*what, options, is_loadable, file.write)

    reason = "the bundle is to hold the runtime"
    if not order.runtime:
        try:
            return make(is_loadable=False), None
        except UnsupportedError as error:
            if order.runtime is not None:
                raise
            reason = str(error)
    runtime = _find_runtime(order, reason)
    return make(is_loadable=True), runtime


def _link(order: Order, bundle: _core.Bundle, runtime: Path | None, folder: Path) -> str:
    """Returns the library's file name."""
    name, machine = order.name, order.foreign_machine
    usual = f"{machine}-linux-gnu-gcc" if machine else os.environ.get("CC") or "cc"
    cc = shlex.split(order.compiler or usual)
    source, objects = folder / f"{name}.c", [folder / f"{name}.o"]
    source.write_text(bundle.source, encoding="utf-8")
    for number, code in enumerate(bundle.objects):
        objects.append(folder / f"{name}_{number}.o")
        objects[-1].write_bytes(code)
    _run(*cc, "-std=gnu11", "-O2", "-fPIC", "-c", source, "-o", objects[0])
    shared, static = f"lib{name}.so", f"lib{name}.a"
    if order.shared or runtime:  # linking also shows a runtime of the wrong architecture
        flags = ["-shared", f"-Wl,-soname,{shared}", "-pthread"]
        # Idle workers wait inside the runtime, so dlclose must leave it mapped.
        extra = (
            [str(runtime), "-static-libgcc", "-Wl,-z,nodelete,--no-undefined"] if runtime else []
        )
        try:
            _run(*cc, *flags, *objects, *extra, "-lm", "-o", folder / shared)
        except Error as error:
            if isinstance(order.runtime, bool | None):
                raise
            raise Error(f"is {runtime} built for {order.targets[0].name}? {error}") from None
    if order.shared:
        return shared
    if runtime:
        shutil.copyfile(runtime, folder / static)
    _run(_run(*cc, "-print-prog-name=ar"), "qcsD", folder / static, *objects)
    return static


def build_bundle(order: Order, folder: Path) -> list[Path]:
    """Nothing in `folder` changes until all three files have been made."""
    name = order.name
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".afterglow-", dir=folder.resolve()) as temporary:
        work = Path(temporary)
        bundle, runtime = _compile(order, work / "weights")
        (work / "weights").rename(work / f"{name}.weights")
        (work / f"{name}.h").write_text(bundle.header, encoding="utf-8")
        files = [_link(order, bundle, runtime, work), f"{name}.h", f"{name}.weights"]
        return [(work / file).replace(folder / file) for file in files]
