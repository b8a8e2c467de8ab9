"""The C++ compiler and runtime. Private: src/python defines it."""

import enum
from collections.abc import Callable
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

class Size:
    """An integer that may depend on symbols."""

    def __init__(self, value: int, /) -> None: ...
    def __add__(self, other: Size | int, /) -> Size: ...
    def __mul__(self, other: Size | int, /) -> Size: ...
    def __floordiv__(self, other: Size | int, /) -> Size: ...
    def min(self, other: Size | int, /) -> Size: ...
    def max(self, other: Size | int, /) -> Size: ...

class Tensor:
    """A tensor of the program being imported. It must not outlive its Importer."""

    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> list[int | Size]: ...
    def copy(self) -> Tensor: ...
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
    def size(self, name: str, low: int, high: int, /) -> Size: ...
    def input(self, name: str, dtype: DType, shape: list[int | Size], /) -> Tensor: ...
    def changing_weight(self, name: str, dtype: DType, shape: list[int | Size], /) -> Tensor:
        """An input that seldom changes."""
    def weight(self, tensor: torch.Tensor, name: str, /) -> Tensor:
        """Borrows the tensor's memory until the Executable is made."""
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
    sources: list[int]

class Report:
    target: str
    kernels: list[KernelReport]
    code_bytes: int
    constant_bytes: int
    arena_bytes: int

class Prepared:
    """Weights in the form that kernels read."""

class Executable:
    report: Report
    needs_preparation: bool
    #: The positions of the inputs that `prepare` takes.
    prepared_from: list[int]
    #: The sizes that cannot be read off the inputs.
    given_sizes: list[Size]

    def __init__(
        self,
        imported: Imported,
        backend: Backend,
        winograd: bool,
        input_orders: list[list[int]],
        output_orders: list[list[int]],
        allocators: list[Callable[..., torch.Tensor]],
        /,
    ) -> None:
        """Consumes the imported graph, whose tensors have their axes in the given orders."""
    def prepare(self, weights: list[torch.Tensor], /) -> Prepared: ...
    def run(self, *arguments: torch.Tensor | int | Prepared) -> list[torch.Tensor]:
        """Takes the inputs, the given sizes, and the prepared weights if it needs them."""
    def time(
        self, *arguments: torch.Tensor | int | Prepared
    ) -> tuple[list[torch.Tensor], list[float], list[int]]:
        """Also returns each kernel's seconds and multiply-adds."""

def digest(tensors: list[torch.Tensor], /) -> int:
    """Of where the tensors are, and of a sample of their bytes."""

def is_defined(name: str, /) -> bool: ...
def measure_peak(target: str, /) -> float:
    """In multiply-adds a second."""

def operator_names() -> list[str]: ...
def runnable_targets() -> list[str]: ...
