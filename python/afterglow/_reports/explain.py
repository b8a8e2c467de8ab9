"""What was compiled into which kernels, and what was not."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from afterglow import _core
from afterglow._errors import Blocker, list_blockers
from afterglow._reports.grouping import Group, ModuleTree, by_key, heaviest
from afterglow._reports.layout import Block, Column, Table
from afterglow._reports.steps import Step, Work, fallbacks_of, reports_of
from afterglow._reports.tables import Printable, few, written
from afterglow._reports.units import byte_size, counted, equations

#: What a summary has room for.
_MOST_CONDITIONS, _MOST_FALLBACKS, _MOST_KINDS, _MOST_MODULES, _MOST_LAYERS = 3, 4, 6, 8, 4
_LONGEST_CONDITION = 120


@dataclass(frozen=True)
class Kernel:
    """One step of a compiled model."""

    kind: str
    result: str
    operators: tuple[str, ...]
    layers: tuple[str, ...]
    schedule: str
    #: The one of its layers that its time is put down to: that of its product, if it has one.
    module: str = ""
    #: `result`, with long formulas for sizes given roughly: "~height/32" or "f(height, width)".
    brief_result: str = ""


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
    """Prints as a summary. `table()` has every kernel and layer."""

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
    #: If the arena varies, the name and the value of each size that `arena_bytes` assumes.
    arena_sizes: tuple[tuple[str, int], ...] = ()

    def to_dot(self, path: str | os.PathLike[str] | None = None) -> str:
        """The kernels and fallbacks as a graph for Graphviz, which is also written to `path`."""
        lines = ["compound=true", "node [shape=box]", *_draw(self._graph)]
        text = "digraph afterglow {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
        return written(text, path)

    def __contains__(self, text: str) -> bool:
        """Also searches the exact results, which the tables shorten."""
        return super().__contains__(text) or any(text in k.result for k in self.kernels)

    def _summary(self) -> list[Block]:
        lines = [self._headline(), *self._brief_fallbacks(), self._memory(), *self._ranges()]
        brief = [x for x in self.size_conditions if len(x) <= _LONGEST_CONDITION][:_MOST_CONDITIONS]
        lines += [f"Sizes must have {x}." for x in brief]
        if more := len(self.size_conditions) - len(brief):
            lines.append(f"size_conditions has {more} more.")
        return [
            "\n".join([*lines, *self._accuracy()]),
            self._by_kind(),
            self._by_module(),
            worst_layers(self.layers),
            f"table() lists every kernel{' and layer' * bool(self.layers)}." * bool(self.kernels),
        ]

    def _details(self) -> list[Block]:
        columns = (
            Column("#", is_number=True),
            Column("kernel"),
            Column("result", stacks=True),
            Column("layers"),
            Column("operators", stacks=True),
            Column("schedule", stacks=True),
        )
        rows = [
            (str(i), k.kind, _result(k), ", ".join(k.layers), ", ".join(k.operators), k.schedule)
            for i, k in enumerate(self.kernels)
        ]
        fallbacks = f"The rest runs in PyTorch:{list_blockers(self.fallbacks)}"
        return [
            Table(columns, rows),
            fallbacks * bool(self.fallbacks),
            "\n".join(f"Sizes must have {x}." for x in self.size_conditions),
            layer_table(self.layers),
        ]

    def _headline(self) -> str:
        return (
            f"Backend {self.backend}, target {self.target}: "
            f"{counted(len(self.kernels), 'kernel')}, compiled in {self.compile_seconds:.2f} s."
        )

    def _brief_fallbacks(self) -> list[str]:
        """One line of source in many layers is one item."""
        if not self.fallbacks:
            return ["Nothing runs in PyTorch."]
        alike = by_key(self.fallbacks, lambda x: (x.op, x.source, x.reason))
        shown = [
            replace(first, layer=few([x.layer for x in (first, *rest) if x.layer], 1))
            for first, *rest in alike[:_MOST_FALLBACKS]
        ]
        more = [f"  - and {len(alike) - len(shown)} more"] * (len(alike) > len(shown))
        return [f"The rest runs in PyTorch:{list_blockers(shown)}", *more]

    def _memory(self) -> str:
        where = f" at {equations(self.arena_sizes)}" * bool(self.arena_sizes)
        return (
            f"Weights {byte_size(self.weight_bytes)}, code {byte_size(self.code_bytes)}, "
            f"arena {byte_size(self.arena_bytes)}{where}."
        )

    def _ranges(self) -> list[str]:
        return [f"Sizes: {'; '.join(map(str, self.sizes))}."] * bool(self.sizes)

    def _accuracy(self) -> list[str]:
        lowered = sum(layer.precision != "float32" for layer in self.layers)
        error = "" if self.error is None else f", for an output error of {self.error:.1e}"
        share = f" in {lowered} of {len(self.layers)} layers" if self.layers else ""
        precision = [f"Precision {self.precision}{share}{error}."] * (self.precision != "float32")
        return [*precision, *(f"Note: {note}." for note in self.notes)]

    def _by_kind(self) -> Table:
        kinds = (Group(same[0].kind, same) for same in by_key(self.kernels, lambda k: k.kind))
        rows = [
            (x.label, str(len(x.members)), _commonest(o for k in x.members for o in k.operators))
            for x in heaviest(kinds, lambda _: 1, _MOST_KINDS)
        ]
        return Table((Column("kind"), Column("kernels", is_number=True), Column("operators")), rows)

    def _by_module(self) -> Table:
        """In the order that they run."""
        place = {id(kernel): number for number, kernel in enumerate(self.kernels)}
        tree = ModuleTree(self.kernels, lambda k: k.module, lambda k: (k.kind, k.result))
        groups = heaviest(tree.cut(lambda _: 1, _MOST_MODULES), lambda _: 1, _MOST_MODULES)
        spans = [(sorted(place[id(k)] for k in x.members), x.label) for x in groups]
        rows = [
            (label, str(len(numbers)), _result(self.kernels[numbers[-1]]))
            for numbers, label in sorted(spans)
        ]
        columns = (Column("module"), Column("kernels", is_number=True), Column("last result"))
        return Table(columns, rows)


def _result(kernel: Kernel) -> str:
    return kernel.brief_result or kernel.result


def _commonest(names: Iterable[str]) -> str:
    return few([name for name, _ in Counter(names).most_common()], 4)


def layer_table(layers: Sequence[Layer], header: str = "layer") -> Table:
    columns = Column(header), Column("precision"), Column("error", is_number=True), Column("remark")
    rows = [
        (x.name, x.precision, "" if x.error is None else f"{x.error:.1e}", x.remark) for x in layers
    ]
    return Table(columns, rows)


def worst_layers(layers: Sequence[Layer]) -> Table:
    """Those that add most error. A few layers are all shown, in their order."""
    if len(layers) <= _MOST_LAYERS:
        return layer_table(layers)
    ranked = sorted(layers, key=lambda layer: -(layer.error or 0.0))
    return layer_table(ranked[:_MOST_LAYERS], "worst layers")


def kernels_of(work: Work) -> list[Kernel]:
    """A fallback counts as one, of the kind "PyTorch"."""
    if isinstance(work, Blocker):
        operators = (work.op.removeprefix("aten::"),)
        layers = (work.layer,) if work.layer else ()
        return [Kernel("PyTorch", "", operators, layers, work.reason, work.layer)]
    return [
        Kernel(
            kind=kernel.kind,
            result=kernel.result,
            operators=tuple(
                dict.fromkeys(o.op.removeprefix("aten::") for o in kernel.origins if o.op)
            ),
            layers=tuple(dict.fromkeys(o.layer for o in kernel.origins if o.layer)),
            schedule=kernel.decisions,
            module=kernel.layer,
            brief_result=kernel.brief_result,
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
            parts = (kernel.kind, few(kernel.layers or kernel.operators), _result(kernel))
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
        arena_sizes=tuple(dict.fromkeys(x for report in reports for x in report.arena_sizes)),
        **vars(accuracy),
    )


def _inside(path: str, name: str) -> str:
    return ".".join(filter(None, (path, name)))


def kernel_inside(path: str, kernel: Kernel) -> Kernel:
    """The kernel of a submodule, as the whole model names its layers."""
    layers = tuple(_inside(path, layer) for layer in kernel.layers or ("",))
    return replace(kernel, layers=tuple(filter(None, layers)), module=_inside(path, kernel.module))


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
        arena_sizes=tuple(dict.fromkeys(x for part in moved for x in part.arena_sizes)),
    )
