"""The C++ compiler and runtime. Private: src/python defines it."""

import enum
import os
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
    uint16 = 10
    uint32 = 11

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

class PrecisionOptions:
    def __init__(
        self, precision: Precision, clip: bool, group_size: int, float_layers: Sequence[str], /
    ) -> None: ...

class Trial:
    """One way of compiling that `tune` tries, with what it has measured so far."""

    #: If so, the code stays in float32, and its calls measure.
    measures: bool
    def __init__(self, precision: PrecisionOptions, /) -> None: ...

class WeightPool:
    """The graphs that are compiled with it share their packed weights."""

class Options:
    winograd: bool
    tunes: bool
    #: Whether the result can be saved.
    keeps_graph: bool
    weights: WeightPool

    def set_trial(self, trial: Trial, graph: int, /) -> None: ...
    @staticmethod
    def from_environment(backend: Backend, /) -> Options: ...

class Target:
    name: str
    is_for_arm: bool
    runs_here: bool
    #: Whether its float32 code is that of another target.
    only_adds_dots: bool
    has_byte_dot: bool
    has_bfloat16_dot: bool

#: Stands for the end of a range that has none.
UNBOUNDED: int

class Size:
    """An integer that may depend on symbols."""

    symbols: list[Size]

    def __init__(self, value: int, /) -> None: ...
    @staticmethod
    def symbol(name: str, low: int, high: int, typical: int = 0) -> Size: ...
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
    @property
    def is_complex(self) -> bool:
        """If so, `dtype` is that of its parts."""
    def copy(self) -> Tensor: ...
    def view_or_copy(self, contents: Tensor, /) -> Tensor:
        """A tensor that holds `contents`, and may or may not share this one's memory."""

class DataNumber:
    @staticmethod
    def of(box: Tensor, /) -> DataNumber:
        """The number in a tensor without axes."""

class ComplexType:
    def __init__(self, part: DType, /) -> None: ...

class Mark: ...

class Imported:
    def has_equal_halves(self) -> bool:
        """Whether the first half of the results provably equals the second. Uses the graph up."""
    @property
    def written(self) -> list[int]:
        """The positions of the inputs that it writes to."""
    @property
    def results(self) -> list[tuple[bool, int]]:
        """For each result, whether it is an input or else an output, and which."""

class Importer:
    #: What the calls so far ask of the sizes.
    conditions: list[Condition]
    def __init__(self, default_float: DType, /) -> None: ...
    def input(self, name: str, dtype: DType, shape: list[int | Size], /) -> Tensor: ...
    def state(self, name: str, dtype: DType, shape: list[int | Size], /) -> Tensor:
        """An input that the model keeps from call to call."""
    def changing_weight(self, name: str, dtype: DType, shape: list[int | Size], /) -> Tensor:
        """An input that seldom changes."""
    def weight(self, tensor: torch.Tensor, name: str, /) -> Tensor:
        """Borrows the tensor's memory until the graph is compiled."""
    def deferred_weight(
        self, dtype: DType, shape: list[int], load: Callable[[], torch.Tensor], name: str, /
    ) -> Tensor: ...
    def add_condition(self, condition: Condition, /) -> None: ...
    def mark(self) -> Mark: ...
    def abandon_since(self, mark: Mark, /) -> None: ...
    def call(self, name: str, arguments: dict[str, Any], layer: str, source: str, /) -> Any: ...
    def finish(self, results: list[Tensor], /) -> Imported: ...

class Origin:
    op: str
    layer: str

class KernelReport:
    kind: str
    result: str
    brief_result: str
    layer: str
    decisions: str
    fewest_multiply_adds: int
    origins: list[Origin]
    sources: list[int]

class LayerReport:
    name: str
    precision: Precision
    remark: str
    error: float | None

class Report:
    layers: list[LayerReport]
    target: str
    kernels: list[KernelReport]
    code_bytes: int
    constant_bytes: int
    #: Those of the constants that an earlier graph of its pool has too.
    shared_bytes: int
    arena_bytes: int
    arena_sizes: list[tuple[str, int]]

class Prepared:
    """Weights in the form that kernels read."""

class Compiled:
    report: Report
    needs_preparation: bool
    #: The positions of the inputs that `prepare` takes.
    prepared_from: list[int]
    #: The sizes that cannot be read off the inputs.
    given_sizes: list[Size]
    def prepare(self, weights: list[torch.Tensor], /) -> Prepared: ...

def compile(
    imported: Imported,
    options: Options,
    input_orders: list[list[int]],
    output_orders: list[list[int]],
    hidden: list[int],
    /,
) -> Compiled:
    """Consumes the graph. An order lists axes from the outermost in memory, and is empty for
    row-major. The `hidden` outputs are not saved."""

class Function:
    name: str
    #: A call runs the first whose conditions its sizes meet.
    variants: list[Compiled]
    #: The slots that its last inputs come from, and those that its last outputs go to.
    state: list[int]
    replaced: list[int]
    description: str
    #: One for each result, or none.
    result_names: list[str]
    #: If not empty, each kind of call is compiled as it comes, for this reason.
    why_only_declared: str
    #: Their names. They end in the state.
    inputs: list[str]
    #: Each is the name of a dtype, and the sizes.
    input_types: list[tuple[str, list[int | str]]]
    result_types: list[tuple[str, list[int | str]]]

    def __init__(
        self,
        name: str,
        variants: list[Compiled],
        state: list[int],
        replaced: list[int],
        description: str,
        /,
    ) -> None: ...
    def may_write_to(self, position: int, /) -> bool: ...
    def limits(self) -> SizeLimits: ...

class Turns:
    """A lock whose wait can be interrupted, and which a forked child finds free."""

    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...

class State:
    def copy(self) -> State: ...
    def reset(self) -> None: ...

class Arithmetic(enum.Enum):
    float32 = 0
    float64 = 1
    bfloat16 = 2
    int16 = 3
    int8 = 4
    int4 = 5

class KernelWork:
    """At the sizes of one call. The counts are for one run."""

    result: str
    runs: int
    multiply_adds: int
    #: The share of them that it performs, which Winograd's method lowers.
    performed: float
    arithmetic: Arithmetic
    bytes: int

class TimedCall:
    #: Of the code that ran.
    report: Report
    seconds: list[float]
    kernels: list[KernelWork]
    sizes: list[tuple[str, int]]

class Caller:
    def __init__(
        self,
        function: Function,
        takes_arrays: bool,
        allocators: Sequence[Callable[..., Any]],
        unwanted: Sequence[Sequence[int]],
        threads: int,
        /,
    ) -> None: ...
    def run(self, *arguments: Any) -> list[Any]:
        """Takes the inputs, the given sizes, and the prepared weights if it needs them."""
    def run_on(self, state: State, /, *arguments: Any) -> list[Any]: ...
    def time(self, state: State | None, /, *arguments: Any) -> tuple[list[Any], TimedCall]: ...
    def time_tasks(self, *arguments: Any) -> list[list[float]]:
        """Runs them one at a time, and returns the seconds of each launch's."""

Write = Callable[[bytes], object]

class Model:
    """What a file holds. Reading one raises FormatError."""

    #: For each function, with its numbers of arguments and results.
    descriptions: list[tuple[str, int, int]]
    winograd: bool

    @staticmethod
    def from_file(descriptor: int, /) -> Model: ...
    @staticmethod
    def from_bytes(contents: bytes, /) -> Model: ...
    def has_attachment(self, name: str, /) -> bool: ...
    def write(self, write: Write, /) -> None: ...

#: A name, a type such as "tensor(float)", and a shape if one is declared.
_Declared = tuple[str, str, list[Any] | None]

class OnnxModel:
    """A parsed ModelProto. Reading one raises FormatError."""

    inputs: list[_Declared]
    outputs: list[_Declared]
    #: By the names that ONNX Runtime's ModelMetadata has.
    metadata: dict[str, Any]

    @staticmethod
    def from_path(path: os.PathLike[str], /) -> OnnxModel: ...
    @staticmethod
    def from_bytes(contents: bytes, /) -> OnnxModel: ...
    def imported(
        self,
        example: dict[str, list[int]],
        sizes: dict[str, int],
        shapes: dict[str, list[int]],
        constants: dict[str, Any],
        /,
    ) -> Model:
        """The arguments are the fields of ImportOptions, in src/frontend/onnx/model.h."""

def is_onnx(start: bytes, /) -> bool: ...
def onnx_operators() -> list[str]: ...

class Module:
    functions: list[Function]
    #: As a model's.
    descriptions: list[tuple[str, int, int]]

    def __init__(self, functions: list[Function], winograd: bool, /) -> None:
        """The caller keeps its state."""
    @staticmethod
    def compile(model: Model, options: Options, threads: int, /) -> Module: ...
    def attachment(self, name: str, /) -> bytes | None: ...
    def new_state(self) -> State:
        """Only for one that `compile` has made."""
    def with_state(self, state: State, /) -> Model: ...
    def with_tensors(self, names: list[str], state: list[torch.Tensor], /) -> Model: ...

class Request:
    """It borrows NumPy's arrays."""

    def __init__(self, inputs: Any, attention_mask: Any, decoder_input_ids: Any, /) -> None: ...

class Segment:
    start: float
    end: float
    tokens: list[int]

class Response:
    #: With their prompts, and each as long as it came out.
    sequences: list[list[int]]
    padding: int
    has_filled_context: bool
    sequence_scores: list[float]
    beam_indices: list[list[int]]
    scores: list[Any]
    logits: list[Any]
    #: Of speech, for each row.
    segments: list[list[Segment]]
    wants_record: bool
    wants_segments: bool
    has_timestamps: bool

class Conversation:
    tokens: list[int]
    reused: int

class Generator:
    module: Module
    vocabulary: int
    context: int

    def __init__(self, module: Module, /) -> None: ...
    def new_conversation(self) -> Conversation: ...
    def generate(
        self,
        request: Request,
        settings: str,
        conversation: Conversation | None,
        on_tokens: Callable[[Any], object] | None,
        noise: Callable[[Any], object] | None,
        threads: int,
        /,
    ) -> Response:
        """`settings` is JSON. `noise` fills an array from the exponential distribution."""
    def score(self, request: Request, threads: int, /) -> Any: ...
    def transcribe(
        self, samples: Any, settings: str, on_segment: Callable[[Segment], object], threads: int, /
    ) -> list[Segment]: ...

def build_generator(
    step: Imported,
    encoder: list[Imported],
    features: list[Imported],
    attachments: dict[str, str],
    options: Options,
    bits: int | None,
    calibration: list[Request],
    /,
) -> Module:
    """Consumes the graphs."""

class Tuned:
    model: Any
    layers: list[LayerReport]
    trial: Trial
    error: float | None
    notes: list[str]
    #: How many of the first notes deserve a warning.
    warnings: int

def tune(
    precision: PrecisionOptions,
    compile: Callable[[Trial], Any],
    batches: int,
    calibration_batches: int,
    max_error: float | None,
    metric: Callable[[Any, Any], float] | None,
    winograd: bool,
    show_progress: Callable[[str], None],
    /,
) -> Tuned:
    """What `compile` returns has `layers`, and `run`, from a batch's number to a pair: tensors by
    key, and what `metric` gets."""

def compile_trial(model: Model, trial: Trial, options: Options, threads: int, /) -> Module: ...
def with_descriptions(module: Module, descriptions: list[str], /) -> Module: ...
def speed_warnings(
    layers: list[LayerReport], precision: Precision, winograd: bool, /
) -> list[str]: ...

MOST_SAMPLES: int

class Fingerprints:
    """Where some tensors are, and what they hold."""

    def __init__(
        self, tensors: list[torch.Tensor], have_counters: list[bool], samples: int, /
    ) -> None: ...
    def match(self, tensors: list[torch.Tensor], /) -> bool: ...

class Contents:
    """Which objects some dicts and lists hold. The caller keeps all of them alive."""

    def __init__(self, containers: list[Any], /) -> None: ...
    def changed(self) -> list[int]:
        """The positions of the containers that now hold others."""

class Bundle:
    header: str
    source: str
    objects: list[bytes]

def targets_named(names: list[str], threads: int, /) -> list[Target]:
    """The fastest first, planned for so many threads, or with 0 for a usual number."""

def make_bundle(
    model: Model,
    function: int,
    name: str,
    targets: list[Target],
    options: Options,
    is_loadable: bool,
    write_weights: Write,
    /,
) -> Bundle: ...
def write_compiled(
    model: Model, targets: list[Target], options: Options, write: Write, /
) -> None: ...
def load_compiled(path: bytes, threads: int, /) -> Module: ...
def note_uncounted_write() -> None: ...
def is_defined(name: str, /) -> bool: ...
def measure_peak(target: str, threads: int, arithmetic: Arithmetic, /) -> float:
    """In multiply-adds a second."""

def measure_bandwidth(target: str, threads: int, /) -> float:
    """In bytes read from main memory a second."""

def operator_names() -> list[str]: ...
def targets() -> list[Target]: ...
def host_target() -> Target:
    """The one that the environment asks for, or else this CPU's best."""

def build_id() -> str:
    """The linker's hash of the library."""

def thread_count(threads: int, /) -> int:
    """What a call would use. 0 asks for the default."""
