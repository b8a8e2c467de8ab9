"""Has the system's C compiler turn a bundle's parts into a library."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from afterglow import _core
from afterglow._errors import Error


def _run(*command: str | Path) -> str:
    """In the caller's working directory, to which a compiler and its flags may be relative."""
    if shutil.which(command[0]) is None:
        raise Error(f"making a bundle needs '{command[0]}': install it, or name another compiler")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Error(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout.strip()


def _foreign_machine(target: _core.Target) -> str | None:
    machine = "aarch64" if target.is_for_arm else "x86_64"
    return None if machine == platform.machine() else machine


def _link(bundle: _core.Bundle, folder: Path, name: str, shared: bool, cc: list[str]) -> str:
    """Returns the library's file name."""
    source, objects = folder / f"{name}.c", [folder / f"{name}.o"]
    source.write_text(bundle.source, encoding="utf-8")
    for number, code in enumerate(bundle.objects):
        objects.append(folder / f"{name}_{number}.o")
        objects[-1].write_bytes(code)
    _run(*cc, "-std=gnu11", "-O2", "-fPIC", "-c", source, "-o", objects[0])
    if shared:
        library = f"lib{name}.so"
        flags = ["-shared", f"-Wl,-soname,{library}", "-pthread"]
        _run(*cc, *flags, *objects, "-lm", "-o", folder / library)
    else:
        library = f"lib{name}.a"
        _run(_run(*cc, "-print-prog-name=ar"), "rcsD", folder / library, *objects)
    return library


def build_bundle(
    model: _core.Model,
    function: int,
    folder: Path,
    name: str,
    targets: list[_core.Target],
    shared: bool,
    compiler: str | None,
) -> list[Path]:
    """Nothing in `folder` changes until all three files have been made."""
    machine = _foreign_machine(targets[0])
    usual = f"{machine}-linux-gnu-gcc" if machine else os.environ.get("CC") or "cc"
    cc = shlex.split(compiler or usual)
    options = _core.Options.from_environment(_core.Backend.cpu)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".afterglow-", dir=folder.resolve()) as temporary:
        work = Path(temporary)
        with (work / "weights").open("wb") as weights:
            bundle = _core.make_bundle(model, function, name, targets, options, weights.write)
        (work / "weights").rename(work / f"{name}.weights")
        (work / f"{name}.h").write_text(bundle.header, encoding="utf-8")
        files = [_link(bundle, work, name, shared, cc), f"{name}.h", f"{name}.weights"]
        return [(work / file).replace(folder / file) for file in files]
