"""What each command does."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import statistics
import time
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy
from tabulate import tabulate

from afterglow import _core
from afterglow._cli.inputs import Array, UsageError
from afterglow._cli.sources import Source
from afterglow._runtime.files import replacing


@dataclass(frozen=True)
class Outcome:
    text: str
    #: The same for --json.
    facts: dict[str, Any]
    ok: bool = True


def _facts_of(report: Any) -> dict[str, Any]:
    return {k: v for k, v in dataclasses.asdict(report).items() if not k.startswith("_")}


def compile_model(source: Source, options: argparse.Namespace) -> Outcome:
    path = options.output or options.model.with_suffix(".afterglow")
    if path.exists() and path.samefile(options.model):
        raise UsageError(f"{path} is the model itself: name another file with --output")
    source.model.save(path)
    size, explanation = path.stat().st_size, source.model.explain()
    facts = {
        "output": str(path),
        "bytes": size,
        "precision": explanation.precision,
        "error": explanation.error,
    }
    return Outcome(f"Wrote {path}: {size / 1e6:.1f} MB, {explanation.precision}.", facts)


def _named_arrays(value: Any, name: str) -> Iterator[tuple[str, Array]]:
    if isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named_arrays(
                item, f"{name}_{key}" if name or type(key) is int else str(key)
            )
    elif value is not None:
        is_bfloat16 = str(getattr(value, "dtype", "")) == "torch.bfloat16"
        name = name if name[:1].isalpha() else f"output{name}"
        yield name, numpy.asarray(value.float() if is_bfloat16 else value)


def _told_apart(named: list[tuple[str, Array]]) -> dict[str, Array]:
    """Numbers the repeats of a name, such as that of both `["a_b"]` and `["a"]["b"]`."""
    given = {name for name, _ in named}
    arrays: dict[str, Array] = {}
    for name, array in named:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        free = (x for x in numbered if x not in given and x not in arrays)
        arrays[next(free) if name in arrays else name] = array
    return arrays


def _write_npz(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """`numpy.savez` takes names as keywords, and some for its own parameters."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                numpy.save(member, array)


def run(source: Source, options: argparse.Namespace) -> Outcome:
    args, kwargs = source.arguments()
    arrays = _told_apart(list(_named_arrays(source.model(*args, **kwargs), "")))
    rows = [{"name": k, "dtype": v.dtype.name, "shape": list(v.shape)} for k, v in arrays.items()]
    path = options.output
    if path is None:
        text = "\n".join(f"{k}: {v.dtype} {list(v.shape)}\n{v}" for k, v in arrays.items())
        return Outcome(
            text, {"outputs": [row | {"values": arrays[str(row["name"])]} for row in rows]}
        )
    is_single = path.name.lower().endswith(".npy")
    if is_single and len(arrays) != 1:
        raise UsageError(f"the model has {len(arrays)} outputs, which need an .npz file")
    with replacing(path) as file:
        if is_single:
            numpy.save(file, next(iter(arrays.values())))
        else:
            _write_npz(file, arrays)
    return Outcome(
        f"Wrote {path}.\n\n{tabulate(rows, 'keys')}", {"output": str(path), "outputs": rows}
    )


def bench(source: Source, options: argparse.Namespace) -> Outcome:
    model, (args, kwargs) = source.model, source.arguments()

    def durations(seconds: float) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            model(*args, **kwargs)
            times.append((time.perf_counter() - start) * 1e3)
        return times

    durations(options.seconds / 10)  # to warm the caches
    times = durations(options.seconds)
    facts: dict[str, Any] = {
        "median_ms": statistics.median(times),
        "min_ms": min(times),
        "p90_ms": statistics.quantiles(times, n=10, method="inclusive")[-1],
        "calls": len(times),
        "threads": _core.thread_count(options.threads or 0),
        "target": model.explain().target,
    }
    text = (
        "{median_ms:.3f} ms a call, the median of {calls} on {threads} threads with {target}. "
        "The quickest took {min_ms:.3f} ms, and 90% at most {p90_ms:.3f} ms."
    ).format(**facts)
    if not options.profile:
        return Outcome(text, facts)
    profile = model.profile(*args, **kwargs)
    return Outcome(f"{text}\n\n{profile}", facts | {"profile": _facts_of(profile)})


def explain(source: Source, options: argparse.Namespace) -> Outcome:
    explanation = source.model.explain()
    if options.dot:
        explanation.to_dot(options.dot)
    return Outcome(str(explanation), _facts_of(explanation))


def verify(source: Source, options: argparse.Namespace) -> Outcome:
    report = source.verify()
    return Outcome(str(report), {"ok": report.ok, **_facts_of(report)}, report.ok)


def bundle(source: Source, options: argparse.Namespace) -> Outcome:
    files = source.model.bundle(
        options.output,
        options.name,
        targets=options.targets,
        shared=options.shared,
        compiler=options.cc,
    )
    return Outcome("\n".join(f"Wrote {file}." for file in files), {"files": list(map(str, files))})
