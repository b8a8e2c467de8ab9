"""Models without Python: bundles, also for AArch64, and the C++ example."""

import ctypes
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Net, output_of
from torch import nn

import afterglow

EXAMPLES = Path(__file__).parents[3] / "examples"
X = torch.randn(2, 3, 18, 15, generator=torch.Generator().manual_seed(0))
pytestmark = pytest.mark.filterwarnings("ignore::afterglow.PrecisionWarning")


def compile(**options):
    """Has most kinds of kernel."""

    def forward(m, x):
        x = m.convolutions(x).flatten(2).transpose(1, 2)
        x = m.block(x).sort(1).values.cumsum(1) / 9
        return m.head(x[:, ::5].sin() + x[:, :1].half()).softmax(-1)

    torch.manual_seed(0)
    convolutions = nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.SiLU(),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 32, 3, groups=32),
    )
    block = nn.TransformerEncoderLayer(32, 2, 70, activation="gelu", batch_first=True)
    model = Net(forward, convolutions=convolutions, block=block, head=nn.Linear(32, 11))
    if options.get("precision") == "int8":
        options["calibration"] = [(X,)]
    return afterglow.compile(model, (X,), fallback=False, **options)


@pytest.fixture(scope="module")
def fast():
    return compile()


def link(folder, cc="cc", *flags):
    output_of(
        cc,
        "-Wall",
        "-Wextra",
        "-Werror",
        *flags,
        f"-I{folder}",
        EXAMPLES / "bundle/main.c",
        folder / "libmodel.a",
        "-lm",
        "-pthread",
        "-o",
        folder / "main",
    )


def run(folder, *emulator):
    done = subprocess.run(
        [*emulator, folder / "main", folder / "model.weights"],
        input=X.numpy().tobytes(),
        capture_output=True,
    )
    return np.frombuffer(done.stdout, np.float32), done.stderr.decode().splitlines()[-1]


def test_a_bundle_picks_the_best_of_its_targets(fast, tmp_path):
    fast.bundle(tmp_path, targets=["baseline", "avx512", "avx2"])
    link(tmp_path)
    for cpu, target in [("Nehalem", "baseline"), ("Haswell", "avx2")]:
        result, chosen = run(tmp_path, "qemu-x86_64", "-cpu", cpu)
        assert chosen == target
        np.testing.assert_allclose(result, fast(X).flatten(), atol=1e-4)
    np.testing.assert_allclose(run(tmp_path)[0], fast(X).flatten(), atol=1e-4)
    needed = re.findall(r"NEEDED.*\[(\w+)", output_of("readelf", "-d", tmp_path / "main"))
    assert set(needed) <= {"libc", "libm", "libpthread"}


def test_a_bundle_asks_for_features_and_not_for_a_vendor(tmp_path):
    fast = afterglow.compile(lambda x: x.half().float(), (X,), fallback=False)
    fast.bundle(tmp_path, targets=["baseline", "avx2", "avx2_vnni"], compiler="clang")
    link(tmp_path)
    lacking = ["f16c", "movbe", "abm", "fma", "xsave"]
    for cpu, target in {"Dhyana": "avx2", **{f"Haswell,-{x}": "baseline" for x in lacking}}.items():
        result, chosen = run(tmp_path, "qemu-x86_64", "-cpu", cpu)
        assert chosen == target, cpu
        np.testing.assert_array_equal(result, X.half().float().flatten())


def call_shared(library, x, y, threads=None):
    """Runs the bundle `model` from `x` into `y`."""
    weights = library.with_name("model.weights").read_bytes()
    room = ctypes.create_string_buffer(1 << 22)
    sizes = ctypes.c_size_t(len(weights)), ctypes.c_size_t(len(room))
    tensors = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, y))
    run = ctypes.CDLL(str(library)).model_run
    assert run(weights, sizes[0], room, sizes[1], threads, *tensors) == 0
    return y


def test_float16_on_the_baseline_needs_no_libgcc(tmp_path):
    halves = torch.arange(1 << 16).to(torch.int16).view(torch.float16)
    exact = halves.float()
    ties = (exact[1:] + exact[:-1]) / 2
    edges = torch.tensor([65519.9, 65520, 1e9, 1e-30])
    floats = torch.cat([exact, ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2), edges])
    for x, dtype in [(halves, torch.float32), (floats, torch.float16)]:
        fast = afterglow.compile(lambda x, dtype=dtype: x.to(dtype), (x,), fallback=False)
        compiler = "cc -nodefaultlibs -Wl,-z,defs,--no-as-needed -lc"
        folder = tmp_path / str(dtype)
        library, _, _ = fast.bundle(folder, targets="baseline", shared=True, compiler=compiler)
        result = call_shared(library, x, torch.empty_like(x, dtype=dtype))
        torch.testing.assert_close(result, x.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_a_bundles_threads_flush_denormals_if_the_caller_does(tmp_path):
    x = torch.full((1 << 16,), 1e-30)
    fast = afterglow.compile(lambda x: x * 1e-10, (x,), fallback=False)
    library, _, _ = fast.bundle(tmp_path, shared=True)
    work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    hook = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, work, ctypes.c_void_p)

    class Threads(ctypes.Structure):
        _fields_ = (("count", ctypes.c_int), ("run", hook), ("pool", ctypes.c_void_p))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # a thread inherits the mode when it starts
        threads = Threads(2, hook(lambda _, __, work, call: pool.submit(work, call).result()))
        torch.set_flush_denormal(True)
        try:
            y = call_shared(library, x, torch.ones_like(x), ctypes.byref(threads))
        finally:
            torch.set_flush_denormal(False)
        assert not y.any()
        assert pool.submit(lambda: sys.float_info.min / 2).result() > 0


def test_a_compiler_may_be_relative(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tools").mkdir()
    Path("tools/cc").symlink_to(shutil.which("cc"))
    files = afterglow.compile(torch.neg, (X,)).bundle("out", compiler="tools/cc")
    assert sorted(files) == sorted(Path("out").iterdir())
    assert sorted(map(str, Path().iterdir())) == ["out", "tools"]


def test_the_wrong_cpu_or_weights_give_an_error(tmp_path):
    def bundle(folder):
        afterglow.compile(nn.Linear(15, 4).eval(), (X,)).bundle(folder, targets="avx2")

    bundle(tmp_path)
    link(tmp_path)
    assert run(tmp_path, "qemu-x86_64", "-cpu", "Nehalem")[1] == "error 1"
    bundle(tmp_path / "other")
    (tmp_path / "other/model.weights").replace(tmp_path / "model.weights")
    assert run(tmp_path, "qemu-x86_64", "-cpu", "Haswell")[1] == "error 2"


@pytest.mark.parametrize(
    ("target", "precision", "instruction", "tolerance"),
    [
        ("neon", "float32", r"fmla\s+v\d+\.4s", 1e-4),
        ("neon", "int8", r"sdot\s+v\d+\.4s", 5e-3),
        ("neon", "float16", r"fcvtl", 1e-3),
        ("armv8", "int8", r"(mla|smlal)\s+v\d+\.4s", 5e-3),
    ],
)
def test_aarch64_matches_the_interpreter(target, precision, instruction, tolerance, tmp_path):
    reference = compile(precision=precision, backend="interpreter")
    reference.bundle(tmp_path, targets=target)
    link(tmp_path, "aarch64-linux-gnu-gcc", "-static")
    assert re.search(
        instruction, output_of("aarch64-linux-gnu-objdump", "-d", tmp_path / "libmodel.a")
    )
    np.testing.assert_allclose(
        run(tmp_path, "qemu-aarch64")[0], reference(X).flatten(), atol=tolerance
    )
    old_cpu = run(tmp_path, "qemu-aarch64", "-cpu", "cortex-a53")[1]
    assert old_cpu == ("armv8" if target == "armv8" else "error 1")


@pytest.mark.parametrize("target", [t.name for t in afterglow._core.targets() if not t.runs_here])
def test_constants_are_multiplied_here_for_any_target(target, tmp_path):
    """Winograd's filters are such a product too."""
    model = Net(
        lambda m, x: m.wide(x) + m.wide.weight[:, :, 0, 0].matmul(m.table.weight).sum(),
        wide=nn.Conv2d(64, 128, 3),
        table=nn.Embedding(64, 100),
    )
    x = torch.randn(1, 64, 20, 20)
    files = afterglow.compile(model, (x,), fallback=False).bundle(tmp_path, targets=target)
    assert all(file.stat().st_size > 0 for file in files)


def test_integers_on_aarch64_are_those_of_x86(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(3, 20, 3, padding=1),
        nn.Conv2d(20, 33, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(33, 8, 1),
    )
    fast = afterglow.compile(model.eval(), (X,), precision="int8", calibration=[(X,)])
    fast.bundle(tmp_path, targets="neon")
    link(tmp_path, "aarch64-linux-gnu-gcc", "-static")
    np.testing.assert_array_equal(run(tmp_path, "qemu-aarch64")[0], fast(X).flatten())


def test_two_bundles_in_one_program_with_a_thread_hook(tmp_path):
    table = torch.arange(12.0).view(4, 3)
    afterglow.compile(lambda i: table.index_select(0, i), (torch.tensor([1]),)).bundle(
        tmp_path, "rows"
    )
    afterglow.compile(torch.neg, (torch.ones(3),)).bundle(tmp_path, "negate")
    output_of(
        "cc",
        f"-I{tmp_path}",
        Path(__file__).with_name("two_bundles.c"),
        tmp_path / "librows.a",
        tmp_path / "libnegate.a",
        "-pthread",
        "-o",
        tmp_path / "main",
    )
    assert (
        subprocess.check_output([tmp_path / "main"], cwd=tmp_path)
        == b"0 0 -6 -7 -8 hooked 2, errors 4 3\n"
    )


def test_a_shared_library(tmp_path):
    library, _, _ = afterglow.compile(torch.sin, (X,)).bundle(tmp_path, "wave", shared=True)
    assert output_of("nm", "-D", "--defined-only", "-j", library).split() == [
        "wave_run",
        "wave_target",
    ]
    target = ctypes.CDLL(str(library)).wave_target
    target.restype = ctypes.c_char_p
    assert target().decode() == afterglow._core.host_target().name


def test_what_a_bundle_cannot_be(fast, tmp_path):
    for model, options, message in [
        (
            afterglow.compile(lambda x: x.neg_(), (X.clone(),)),
            {"runtime": False},
            "writes to its inputs",
        ),
        (fast, {"name": "my-model"}, "C identifier"),
        (fast, {"targets": ["avx2", "neon"]}, "different architectures"),
        (fast, {"targets": ["sparc"]}, "unknown target"),
        (afterglow.compile(torch.neg, (X,)), {"compiler": "no-such-cc"}, "needs 'no-such-cc'"),
    ]:
        with pytest.raises(afterglow.Error, match=message):
            model.bundle(tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_the_cpp_example_builds_against_the_install(tmp_path):
    sizes = ({0: torch.export.Dim("n")},)
    afterglow.compile(lambda x: (x * 2, x.sum()), (torch.ones(2, 5),), dynamic_shapes=sizes).save(
        tmp_path / "m"
    )
    tools = Path(sys.executable).parent
    package = output_of(tools / "afterglow", "--cmake-dir").strip()
    output_of(tools / "cmake", "-S", EXAMPLES / "cpp", "-B", tmp_path, f"-Dafterglow_DIR={package}")
    output_of(tools / "cmake", "--build", tmp_path)
    assert output_of(tmp_path / "run_model", tmp_path / "m") == "30\n15\n"


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize("sign", [1, -1])
def test_loops_and_branches(sign, tmp_path):
    def forward(m, x):
        y = m.gru(x.reshape(-1, 1, X.shape[-1]))[0]
        y = torch.cond(x.abs().sum() * sign > 0, torch.sin, torch.cos, (y,))
        return torch.while_loop(lambda y: y.abs().sum() > 1, lambda y: (y / 2,), (y,))[0]

    model = Net(forward, gru=nn.GRU(X.shape[-1], 8))
    afterglow.compile(model, (X,), fallback=False).bundle(tmp_path)
    link(tmp_path)
    np.testing.assert_allclose(run(tmp_path)[0], model(X).detach().flatten(), rtol=1e-4, atol=1e-7)
