"""What each command does."""

from __future__ import annotations

import argparse
import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from afterglow import _core
from afterglow._cli.errors import warn
from afterglow._cli.names import default_output, is_named_as_code
from afterglow._cli.outputs import named_results, write_arrays
from afterglow._cli.saved_files import SavedFile
from afterglow._cli.sources import Source
from afterglow._errors import Error, UsageError
from afterglow._inputs.call import Call
from afterglow._inputs.conversion import as_array, dtype_of
from afterglow._reports.explain import Explanation
from afterglow._runtime.ahead import Shippable
from afterglow._runtime.generator import Generator
from afterglow._runtime.model import CompiledModel

Result = TypeVar("Result")


@dataclass(frozen=True)
class Outcome:
    text: str
    #: The same for --json.
    facts: dict[str, Any]
    ok: bool = True


def _facts_of(report: Any) -> dict[str, Any]:
    return {k: v for k, v in dataclasses.asdict(report).items() if not k.startswith("_")}


def _shown(report: Any, options: argparse.Namespace) -> str:
    """A summary points to the method that has the whole table, which here is a flag."""
    summary, pointer, rest = str(report).rpartition("\ntable() lists")
    if options.table:
        return f"{summary if pointer else rest}\n{report.table()}"
    return summary + pointer.replace("table()", "--table") + rest


def rows_of(tensors: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"name": k, "dtype": dtype_of(x), "shape": list(x.shape)} for k, x in tensors.items()]


def with_inputs(outcome: Outcome, call: Call) -> Outcome:
    """It also tells which shapes were used."""
    rows = rows_of(call.tensors)
    shapes = ", ".join("{name}: {dtype}{shape}".format(**row) for row in rows)
    line = f"{'Made-up inputs' if call.is_made_up else 'Inputs'}: {shapes}.\n" if rows else ""
    facts = outcome.facts | {"inputs": rows, "inputs_are_made_up": call.is_made_up}
    return Outcome(line + outcome.text, facts, outcome.ok)


def output_of(options: argparse.Namespace) -> Path:
    """Where `compile` writes. It is checked before the work, and not after it."""
    is_code = options.targets or options.for_threads
    suffix = ".agx" if is_code else ".afterglow"
    path: Path = options.output or default_output(options.model, suffix)
    if is_code and not is_named_as_code(path):
        raise UsageError("--targets and --for-threads are for an output whose name ends in .agx")
    if path.exists() and Path(options.model).exists() and path.samefile(options.model):
        raise UsageError(f"{path} is the model itself: name another file with --output")
    if not path.parent.is_dir():
        raise Error(f"there is no folder {path.parent}")
    if path.is_dir():
        raise Error(f"{path} is a directory: name a file with --output")
    return path


def write(model: CompiledModel | Generator, path: Path, options: argparse.Namespace) -> None:
    if is_named_as_code(path):
        model.save_compiled(path, targets=options.targets, threads=options.for_threads)
    else:
        model.save(path)


def write_bundle(model: Shippable, options: argparse.Namespace) -> Outcome:
    files = model.bundle(
        options.output,
        options.name,
        targets=options.targets,
        threads=options.for_threads,
        shared=options.shared,
        compiler=options.cc,
        runtime=options.runtime or None,
    )
    return Outcome("\n".join(f"Wrote {file}." for file in files), {"files": list(map(str, files))})


def repeated(action: Callable[[], Result], seconds: float, least: int) -> list[Result]:
    results: list[Result] = []
    deadline = time.perf_counter() + seconds
    while len(results) < least or time.perf_counter() < deadline:
        results.append(action())
    return results


def compile_model(source: Source, options: argparse.Namespace) -> Outcome:
    path = output_of(options)
    if options.sizes and isinstance(source, SavedFile):
        warn("--size does not fix a saved model's sizes")
    write(source.model, path, options)
    size, explanation = path.stat().st_size, source.model.explain()
    facts = {
        "output": str(path),
        "bytes": size,
        "precision": explanation.precision,
        "error": explanation.error,
    }
    return Outcome(f"Wrote {path}: {size / 1e6:.1f} MB, {explanation.precision}.", facts)


def run(source: Source, options: argparse.Namespace) -> Outcome:
    call = source.call()
    results = named_results(source.model(*call.args, **call.kwargs))
    arrays = {name: as_array(value) for name, value in results.items()}
    rows, path = rows_of(arrays), options.output
    if path is None:
        text = "\n".join(f"{k}: {v.dtype} {list(v.shape)}\n{v}" for k, v in arrays.items())
        return Outcome(text, {"outputs": [row | {"values": arrays[row["name"]]} for row in rows]})
    from tabulate import tabulate  # the other commands work without it

    write_arrays(path, arrays)
    kind = "" if path.suffix.lower() in (".npy", ".npz") else ", in NumPy's .npz format"
    return Outcome(
        f"Wrote {path}{kind}.\n\n{tabulate(rows, 'keys')}", {"output": str(path), "outputs": rows}
    )


def bench(source: Source, options: argparse.Namespace) -> Outcome:
    call, model = source.call(), source.model
    args, kwargs = call.args, call.kwargs

    def milliseconds() -> float:
        start = time.perf_counter()
        model(*args, **kwargs)
        return (time.perf_counter() - start) * 1e3

    repeated(milliseconds, options.seconds / 10, 3)  # to warm the caches
    times = repeated(milliseconds, options.seconds, 3)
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
    if options.profile:
        profile = model.profile(*args, **kwargs)
        text, facts["profile"] = f"{text}\n\n{_shown(profile, options)}", _facts_of(profile)
    return with_inputs(Outcome(text, facts), call)


def explained(explanation: Explanation, options: argparse.Namespace) -> Outcome:
    if options.dot:
        explanation.to_dot(options.dot)
    return Outcome(_shown(explanation, options), _facts_of(explanation))


def explain(source: Source, options: argparse.Namespace) -> Outcome:
    model = source.model
    outcome = explained(model.explain(), options)
    sides = {"inputs": model.inputs, "outputs": model.outputs}
    lines = []
    for side, tensors in sides.items():  # the summary has the ranges
        lines += [f"{side.capitalize()}:", *(f"  {replace(x, ranges=())}" for x in tensors)]
    facts = {side: list(map(dataclasses.asdict, tensors)) for side, tensors in sides.items()}
    return Outcome("\n".join([*lines, "", outcome.text]), outcome.facts | facts)


def verify(source: Source, options: argparse.Namespace) -> Outcome:
    call = source.call()
    report = source.verify(call)
    return with_inputs(
        Outcome(str(report), {"ok": report.ok, **_facts_of(report)}, report.ok), call
    )


def bundle(source: Source, options: argparse.Namespace) -> Outcome:
    inputs = source.model.inputs
    if (options.sizes or options.inputs) and options.fixes_shapes and any(x.ranges for x in inputs):
        raise UsageError(
            "a saved model's sizes cannot be fixed: bundle it as it is, or else from its name or "
            ".pt2 file"
        )
    written = write_bundle(source.model, options)
    rows = [{"name": x.name, "dtype": x.dtype, "shape": x.shape} for x in inputs]
    lines = [written.text, *(f"It takes {x}." for x in inputs)]
    return Outcome("\n".join(lines), written.facts | {"inputs": rows})
