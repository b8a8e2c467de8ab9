"""The C++ compiler and runtime. Private: src/python defines it."""

import enum
from collections.abc import Callable, Sequence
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

class Precision(enum.Enum):
    float32 = 0
    bfloat16 = 1
    float16 = 2
    int8 = 3
    int8_weights = 4
    int4_weights = 5

class Probe(enum.Enum):
    """What calls measure. Each needs the readings of those before it."""

    channels = 0
    histograms = 1
    errors = 2

class Calibration:
    def error(self, layer: int, /) -> float | None: ...

class PrecisionOptions:
    def __init__(
        self, precision: Precision, clip: bool, group_size: int, float_layers: Sequence[str], /
    ) -> None: ...

class Options:
    winograd: bool
    #: Whether an Executable has a `portable` graph.
    keeps_graph: bool
    precision: PrecisionOptions
    calibration: Calibration
    probe: Probe

    @staticmethod
    def from_environment(backend: Backend, /) -> Options: ...

class Target:
    name: str
    runs_here: bool
    #: Whether its float32 code is that of another target.
    only_adds_dots: bool
    has_byte_dot: bool
    has_bfloat16_dot: bool

#: Stands for the end of a range that has none.
UNBOUNDED: int

class Size:
    """An integer that may depend on symbols."""

    def __init__(self, value: int, /) -> None: ...
    @staticmethod
    def symbol(name: str, low: int, high: int, /) -> Size: ...
    def __add__(self, other: Size | int, /) -> Size: ...
    def __sub__(self, other: Size | int, /) -> Size: ...
    def __mul__(self, other: Size | int, /) -> Size: ...
    def __floordiv__(self, other: Size | int, /) -> Size: ...
    def is_spelled_as(self, other: Size | int, /) -> bool: ...
    def min(self, other: Size | int, /) -> Size: ...
    def max(self, other: Size | int, /) -> Size: ...
    def at_least(self, other: Size | int, /) -> Condition: ...
    def same(self, other: Size | int, /) -> Condition: ...
    def different(self, other: Size | int, /) -> Condition: ...

class Real:
    """A floating-point formula of sizes."""

    def __init__(self, number: float, /) -> None: ...
    @staticmethod
    def of(integer: Size, /) -> Real: ...
    @staticmethod
    def apply(function: str, operands: list[Real], /) -> Real: ...
    def truncated(self) -> Size: ...

class Condition:
    """It holds for the sizes at which its margin is not negative."""

    margin: Size
    text: str
    #: False may also mean that it could not be proved.
    always_holds: bool
    never_holds: bool
    #: 1 where it holds, and else 0.
    indicator: Size
    def __init__(self, margin: Size, text: str, /) -> None: ...
    def __and__(self, other: Condition, /) -> Condition: ...
    def __or__(self, other: Condition, /) -> Condition: ...

class AllowedSizes:
    name: str
    low: int
    high: int
    holes: list[tuple[int, int]]

class SizeLimits:
    sizes: list[AllowedSizes]
    #: Those that ranges and holes cannot say.
    conditions: list[str]
    @staticmethod
    def of_model(model: Model, /) -> SizeLimits: ...

class Signature:
    """The runtime's check of a call's sizes."""

    #: The symbols that cannot be read off the inputs.
    given_sizes: list[Size]
    def __init__(self, sizes: list[Size], conditions: list[Condition], /) -> None: ...
    def add_input(self, name: str, dtype: DType, shape: list[int | Size], /) -> None: ...
    def check(self, inputs: list[torch.Tensor], given_sizes: list[int], /) -> None:
        """Raises InputError."""
    def limits(self) -> SizeLimits: ...

class Tensor:
    """A tensor of the program being imported. It must not outlive its Importer."""

    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> list[int | Size]: ...
    def copy(self) -> Tensor: ...
    def view_or_copy(self, contents: Tensor, /) -> Tensor:
        """A tensor that holds `contents`, and may or may not share this one's memory."""

class Graph: ...

class Imported:
    def has_equal_halves(self) -> bool:
        """Whether the first half of the results provably equals the second. Uses the graph up."""
    @property
    def write_backs(self) -> list[tuple[int, int]]:
        """Pairs of an input and the output to copy into it."""
    @property
    def results(self) -> list[tuple[bool, int]]:
        """For each result, whether it is an input or else an output, and which."""

class Importer:
    #: What the calls so far ask of the sizes.
    conditions: list[Condition]
    condition_count: int
    def __init__(self, default_float: DType, /) -> None: ...
    def input(self, name: str, dtype: DType, shape: list[int | Size], /) -> Tensor: ...
    def changing_weight(self, name: str, dtype: DType, shape: list[int | Size], /) -> Tensor:
        """An input that seldom changes."""
    def weight(self, tensor: torch.Tensor, name: str, /) -> Tensor:
        """Borrows the tensor's memory until the Executable is made."""
    def weight_copy(self, tensor: torch.Tensor, /) -> Tensor: ...
    def deferred_weight(
        self, dtype: DType, shape: list[int], load: Callable[[], torch.Tensor], /
    ) -> Tensor: ...
    def add_condition(self, condition: Condition, /) -> None: ...
    def remove_conditions_from(self, first: int, /) -> None: ...
    def call_graph(self, graph: Graph, inputs: list[Tensor], /) -> list[Tensor]: ...
    def call(self, name: str, arguments: dict[str, Any], layer: str, source: str, /) -> Any: ...
    def finish(self, results: list[Tensor], /) -> Imported: ...

class Origin:
    op: str
    layer: str

class KernelReport:
    kind: str
    result: str
    decisions: str
    fewest_multiply_adds: int
    origins: list[Origin]
    sources: list[int]

class LayerReport:
    name: str
    precision: Precision
    remark: str
    weights: int
    fewest_multiply_adds: int

class Report:
    layers: list[LayerReport]
    target: str
    kernels: list[KernelReport]
    code_bytes: int
    constant_bytes: int
    arena_bytes: int

class Prepared:
    """Weights in the form that kernels read."""

class Executable:
    report: Report
    #: Computes the same on any target.
    portable: Graph | None
    needs_preparation: bool
    #: The positions of the inputs that `prepare` takes.
    prepared_from: list[int]
    #: The sizes that cannot be read off the inputs.
    given_sizes: list[Size]

    def __init__(
        self,
        imported: Imported,
        options: Options,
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

Write = Callable[[bytes], object]

class Model:
    """What a file holds. Reading one raises FormatError."""

    description: str
    argument_count: int
    result_count: int

    @staticmethod
    def from_imported(imported: Imported, winograd: bool, /) -> Model:
        """Consumes the graph, whose last inputs are the state."""
    @staticmethod
    def from_file(descriptor: int, /) -> Model: ...
    @staticmethod
    def from_bytes(contents: bytes, /) -> Model: ...
    def completed(self, state: list[torch.Tensor], description: str, /) -> Model: ...
    def write(self, write: Write, /) -> None: ...

class Session:
    """A compiled Model. Its arguments are all tensors, or all NumPy's arrays."""

    report: Report
    #: Pairs of a name, and a dtype followed by the sizes.
    inputs: list[tuple[str, list[Any]]]

    def __init__(self, model: Model, options: Options, threads: int, /) -> None: ...
    def writes_to(self, argument: int, /) -> bool: ...
    def snapshot(self) -> Model: ...
    def run(
        self, arguments: list[Any], are_tensors: bool, allocate: Callable[..., Any], /
    ) -> list[Any]:
        """`allocate` takes a shape and a DType."""
    def time(
        self, arguments: list[Any], are_tensors: bool, allocate: Callable[..., Any], /
    ) -> tuple[list[Any], list[float], list[int]]: ...

class Fingerprints:
    """Where some tensors are, and what they hold."""

    def __init__(self, tensors: list[torch.Tensor], have_counters: list[bool], /) -> None: ...
    def match(self, tensors: list[torch.Tensor], /) -> bool: ...

class Bundle:
    header: str
    source: str
    objects: list[bytes]
    is_for_arm: bool

def make_bundle(
    model: Model, name: str, targets: list[str], options: Options, write_weights: Write, /
) -> Bundle: ...
def note_uncounted_write() -> None: ...
def is_defined(name: str, /) -> bool: ...
def measure_peak(target: str, threads: int, /) -> float:
    """In multiply-adds a second."""

def operator_names() -> list[str]: ...
def names_layer(pattern: str, layer: str, /) -> bool: ...
def targets() -> list[Target]: ...
def host_target() -> Target:
    """The one that the environment asks for, or else this CPU's best."""

def build_id() -> str:
    """The linker's hash of the library."""

def thread_count(threads: int, /) -> int:
    """What a call would use. 0 asks for the default."""
