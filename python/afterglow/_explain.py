"""What was compiled into which kernels, and what was not."""

from __future__ import annotations

from dataclasses import dataclass

from tabulate import tabulate

from afterglow import _core
from afterglow._errors import Blocker, list_blockers


@dataclass(frozen=True)
class Kernel:
    """One step of a compiled model."""

    kind: str
    result: str
    operators: tuple[str, ...]
    layers: tuple[str, ...]
    schedule: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """Prints as a summary and a table."""

    backend: str
    target: str = ""
    kernels: tuple[Kernel, ...] = ()
    #: Why work runs in PyTorch. Empty if none does.
    fallbacks: tuple[Blocker, ...] = ()
    compile_seconds: float = 0.0
    weight_bytes: int = 0
    arena_bytes: int = 0
    code_bytes: int = 0

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def __repr__(self) -> str:
        if self.fallbacks:
            return f"The whole model runs in PyTorch, because of:{list_blockers(self.fallbacks)}"
        rows = [
            (k.kind, k.result, _few(k.layers), _few(k.operators), k.schedule) for k in self.kernels
        ]
        headers = ("#", "kernel", "result", "layers", "operators", "schedule")
        return (
            f"Backend {self.backend}, target {self.target}: {len(rows)} kernels, compiled in "
            f"{self.compile_seconds:.2f} s. Nothing runs in PyTorch.\n"
            f"Weights {self.weight_bytes / 1e6:.1f} MB, arena {self.arena_bytes / 1e6:.1f} MB, "
            f"code {self.code_bytes / 1e3:.0f} kB.\n\n"
            + tabulate(rows, headers, showindex=True, disable_numparse=True)
        )


def _few(names: tuple[str, ...], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def explain_report(backend: str, report: _core.Report, seconds: float) -> Explanation:
    kernels = tuple(
        Kernel(
            kind=kernel.kind,
            result=kernel.result,
            operators=tuple(dict.fromkeys(o.op.removeprefix("aten::") for o in kernel.origins)),
            layers=tuple(dict.fromkeys(o.layer for o in kernel.origins if o.layer)),
            schedule=kernel.decisions,
        )
        for kernel in report.kernels
    )
    return Explanation(
        backend=backend,
        target=report.target,
        kernels=kernels,
        compile_seconds=seconds,
        weight_bytes=report.constant_bytes,
        arena_bytes=report.arena_bytes,
        code_bytes=report.code_bytes,
    )
