"""The C++ compiler and runtime. Private: src/python defines it."""

import enum
from typing import Any

import torch

class DType(enum.Enum):
    """Named as in PyTorch."""

    bool = 0
    uint8 = 1
    int8 = 2
    int16 = 3
    int32 = 4
    int64 = 5
    float16 = 6
    bfloat16 = 7
    float32 = 8
    float64 = 9

class Backend(enum.Enum):
    cpu = 0
    interpreter = 1

class Tensor:
    """A tensor of the program being imported. It must not outlive its Importer."""

    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> list[int]: ...
    def view_or_copy(self, contents: Tensor, /) -> Tensor:
        """A tensor that holds `contents`, and may or may not share this one's memory."""

class Imported:
    @property
    def write_backs(self) -> list[tuple[int, int]]:
        """Pairs of an input and the output to copy into it."""
    @property
    def results(self) -> list[tuple[bool, int]]:
        """For each result, whether it is an input or else an output, and which."""

class Importer:
    def __init__(self, default_float: DType, /) -> None: ...
    def input(self, name: str, dtype: DType, shape: list[int], /) -> Tensor: ...
    def weight(self, tensor: torch.Tensor, name: str, /) -> Tensor:
        """Borrows the tensor's memory until `compile` returns."""
    def call(self, name: str, arguments: dict[str, Any], layer: str, source: str, /) -> Any: ...
    def finish(self, results: list[Tensor], /) -> Imported: ...

class Origin:
    op: str
    layer: str

class KernelReport:
    kind: str
    result: str
    decisions: str
    origins: list[Origin]

class Report:
    target: str
    kernels: list[KernelReport]
    distinct_kernels: int
    code_bytes: int
    constant_bytes: int
    arena_bytes: int

class Executable:
    report: Report
    output_types: list[tuple[DType, list[int]]]
    def run(
        self, inputs: list[torch.Tensor], outputs: list[torch.Tensor], threads: int, timed: bool, /
    ) -> list[float]:
        """Fills the outputs. If `timed`, returns each kernel's seconds."""

def compile(imported: Imported, backend: Backend, /) -> Executable:
    """Consumes the imported graph."""

def operator_names() -> list[str]: ...
def runnable_targets() -> list[str]: ...
