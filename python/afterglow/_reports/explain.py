"""What was compiled into which kernels, and what was not."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from afterglow import _core
from afterglow._errors import Blocker, list_blockers
from afterglow._reports.steps import Step, Work, fallbacks_of, reports_of
from afterglow._reports.tables import Printable, Table, few

_MOST_CONDITIONS = 8


@dataclass(frozen=True)
class Kernel:
    """One step of a compiled model."""

    kind: str
    result: str
    operators: tuple[str, ...]
    layers: tuple[str, ...]
    schedule: str


@dataclass(frozen=True)
class Layer:
    """A convolution or linear layer of a model whose precision was lowered."""

    name: str
    precision: str
    #: What this layer alone adds: the root mean square of its error, over that of its result.
    error: float | None
    #: Why it is not in the precision that was asked for, or how it is.
    remark: str


@dataclass(frozen=True)
class SizeRange:
    """The values that a varying size may have."""

    name: str
    low: int
    #: None if there is no limit.
    high: int | None
    #: The first and the last value of each run inside the range that is refused.
    holes: tuple[tuple[int, int], ...] = ()

    def __str__(self) -> str:
        ends = f"from {self.low} " + ("up" if self.high is None else f"to {self.high}")
        runs = [str(first) if first == last else f"{first} to {last}" for first, last in self.holes]
        span = "any integer" if self.low == -_core.UNBOUNDED and self.high is None else ends
        return f"{self.name} {span}" + (f", except {' and '.join(runs)}" if runs else "")


@dataclass(frozen=True)
class Accuracy:
    precision: str = "float32"
    layers: tuple[Layer, ...] = ()
    error: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Cluster:
    """One step, as `to_dot` draws it."""

    kernels: tuple[Kernel, ...]
    #: From a kernel to one that reads its result.
    edges: tuple[tuple[int, int], ...]
    #: How many steps back each one is whose results it uses.
    sources: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Explanation(Printable):
    """Prints as a summary and a table."""

    backend: str
    target: str = ""
    kernels: tuple[Kernel, ...] = ()
    #: The operators that run in PyTorch, and why.
    fallbacks: tuple[Blocker, ...] = ()
    compile_seconds: float = 0.0
    weight_bytes: int = 0
    arena_bytes: int = 0
    code_bytes: int = 0
    _graph: tuple[_Cluster, ...] = field(default=(), compare=False)
    precision: str = "float32"
    #: Empty in float32.
    layers: tuple[Layer, ...] = ()
    #: Of the outputs against float32, measured like a layer's.
    error: float | None = None
    #: What one should know about this precision on this model and CPU.
    notes: tuple[str, ...] = ()
    #: Those that vary.
    sizes: tuple[SizeRange, ...] = ()
    #: What else a call's sizes must meet, such as being even or in some proportion.
    size_conditions: tuple[str, ...] = ()

    def to_dot(self, path: str | os.PathLike[str] | None = None) -> str:
        """The kernels and fallbacks as a graph for Graphviz, which is also written to `path`."""
        lines = ["compound=true", "node [shape=box]", *_draw(self._graph)]
        text = "digraph afterglow {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text

    def _summary(self) -> str:
        rest = "Nothing runs in PyTorch."
        if self.fallbacks:
            rest = f"The rest runs in PyTorch:{list_blockers(self.fallbacks)}"
        lines = [
            f"Backend {self.backend}, target {self.target}: {len(self.kernels)} kernels, compiled "
            f"in {self.compile_seconds:.2f} s. {rest}",
            f"Weights {self.weight_bytes / 1e6:.1f} MB, arena {self.arena_bytes / 1e6:.1f} MB, "
            f"code {self.code_bytes / 1e3:.0f} kB.",
        ]
        if self.sizes:
            lines.append(f"Sizes: {'; '.join(map(str, self.sizes))}.")
        lines += [f"Sizes must have {x}." for x in self.size_conditions[:_MOST_CONDITIONS]]
        if (more := len(self.size_conditions) - _MOST_CONDITIONS) > 0:
            lines.append(f"size_conditions has {more} more.")
        if self.precision != "float32":
            lowered = sum(layer.precision != "float32" for layer in self.layers)
            error = "" if self.error is None else f", for an output error of {self.error:.1e}"
            share = f" in {lowered} of {len(self.layers)} layers" if self.layers else ""
            lines.append(f"Precision {self.precision}{share}{error}.")
        return "\n".join([*lines, *(f"Note: {note}." for note in self.notes)])

    def _tables(self) -> list[Table]:
        rows = [
            (number, k.kind, k.result, few(k.layers), few(k.operators), k.schedule)
            for number, k in enumerate(self.kernels)
        ]
        headers = ("#", "kernel", "result", "layers", "operators", "schedule")
        return [(headers, rows), layer_table(self.layers)]


def layer_table(layers: Sequence[Layer]) -> Table:
    return ("layer", "precision", "error", ""), [
        (x.name, x.precision, "" if x.error is None else f"{x.error:.1e}", x.remark) for x in layers
    ]


def kernels_of(work: Work) -> list[Kernel]:
    """A fallback counts as one, of the kind "PyTorch"."""
    if isinstance(work, Blocker):
        layers = (work.layer,) if work.layer else ()
        return [Kernel("PyTorch", "", (work.op.removeprefix("aten::"),), layers, work.reason)]
    return [
        Kernel(
            kind=kernel.kind,
            result=kernel.result,
            operators=tuple(
                dict.fromkeys(o.op.removeprefix("aten::") for o in kernel.origins if o.op)
            ),
            layers=tuple(dict.fromkeys(o.layer for o in kernel.origins if o.layer)),
            schedule=kernel.decisions,
        )
        for kernel in work.kernels
    ]


def _cluster_of(number: int, step: Step) -> _Cluster:
    reports = [] if isinstance(step.work, Blocker) else step.work.kernels
    edges = tuple((source, k) for k, report in enumerate(reports) for source in report.sources)
    return _Cluster(tuple(kernels_of(step.work)), edges, tuple(number - j for j in step.sources))


def _draw(clusters: Sequence[_Cluster]) -> list[str]:
    """The edges between steps join the borders of their clusters."""
    lines = []
    for i, cluster in enumerate(clusters):
        lines.append(f"subgraph cluster{i} {{")
        for k, kernel in enumerate(cluster.kernels):
            parts = (kernel.kind, few(kernel.layers or kernel.operators), kernel.result)
            label = json.dumps("\n".join(filter(None, parts)), ensure_ascii=False)
            lines.append(f"  k{i}_{k} [label={label}]")
        lines += [f"  k{i}_{source} -> k{i}_{k}" for source, k in cluster.edges]
        lines.append("}")
        lines += [
            f"k{j}_{len(clusters[j].kernels) - 1} -> k{i}_0 [ltail=cluster{j}, lhead=cluster{i}]"
            for j in (i - back for back in cluster.sources)
            if cluster.kernels and clusters[j].kernels
        ]
    return lines


def _range_of(allowed: _core.AllowedSizes) -> SizeRange:
    high = allowed.high if allowed.high < _core.UNBOUNDED else None
    return SizeRange(allowed.name, allowed.low, high, tuple(allowed.holes))


def explain_steps(
    backend: str,
    steps: Sequence[Step],
    seconds: float,
    accuracy: Accuracy,
    limits: _core.SizeLimits | None = None,
) -> Explanation:
    clusters = tuple(_cluster_of(number, step) for number, step in enumerate(steps))
    reports = reports_of(steps)
    return Explanation(
        backend=backend,
        target=reports[0].target if reports else "none",
        kernels=tuple(k for cluster in clusters for k in cluster.kernels if k.kind != "PyTorch"),
        fallbacks=fallbacks_of(steps),
        compile_seconds=seconds,
        weight_bytes=sum(report.constant_bytes for report in reports),
        arena_bytes=sum(report.arena_bytes for report in reports),
        code_bytes=sum(report.code_bytes for report in reports),
        _graph=clusters,
        sizes=tuple(map(_range_of, limits.sizes if limits else ())),
        size_conditions=tuple(limits.conditions if limits else ()),
        **vars(accuracy),
    )


def _inside(path: str, name: str) -> str:
    return ".".join(filter(None, (path, name)))


def kernel_inside(path: str, kernel: Kernel) -> Kernel:
    """The kernel of a submodule, as the whole model names its layers."""
    layers = tuple(_inside(path, layer) for layer in kernel.layers or ("",))
    return replace(kernel, layers=tuple(filter(None, layers)))


def _explanation_inside(path: str, part: Explanation) -> Explanation:
    def moved(kernels: Sequence[Kernel]) -> tuple[Kernel, ...]:
        return tuple(kernel_inside(path, kernel) for kernel in kernels)

    return replace(
        part,
        kernels=moved(part.kernels),
        fallbacks=tuple(replace(x, layer=_inside(path, x.layer)) for x in part.fallbacks),
        layers=tuple(replace(x, name=_inside(path, x.name)) for x in part.layers),
        _graph=tuple(replace(x, kernels=moved(x.kernels)) for x in part._graph),
    )


def combined(parts: Mapping[str, Explanation]) -> Explanation:
    """Of a model whose submodules were compiled apart, by their paths. The root's is "". The error
    is that of the worst part."""
    moved = [_explanation_inside(path, part) for path, part in parts.items()]

    def distinct(values: Iterable[str], default: str) -> str:
        return ", ".join(dict.fromkeys(x for x in values if x != default)) or default

    return Explanation(
        backend=distinct((part.backend for part in moved), "none"),
        target=distinct((part.target for part in moved), "none"),
        kernels=tuple(x for part in moved for x in part.kernels),
        fallbacks=tuple(x for part in moved for x in part.fallbacks),
        compile_seconds=sum(part.compile_seconds for part in moved),
        weight_bytes=sum(part.weight_bytes for part in moved),
        arena_bytes=sum(part.arena_bytes for part in moved),
        code_bytes=sum(part.code_bytes for part in moved),
        _graph=tuple(x for part in moved for x in part._graph),
        precision=distinct((part.precision for part in moved), "float32"),
        layers=tuple(x for part in moved for x in part.layers),
        error=max((part.error for part in moved if part.error is not None), default=None),
        notes=tuple(dict.fromkeys(x for part in moved for x in part.notes)),
        sizes=tuple(dict.fromkeys(x for part in moved for x in part.sizes)),
        size_conditions=tuple(dict.fromkeys(x for part in moved for x in part.size_conditions)),
    )
