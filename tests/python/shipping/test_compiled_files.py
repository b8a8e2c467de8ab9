"""`save_compiled` and `load_compiled`."""

import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from stateful import Stateful, compile_stateful, rows
from support import assert_same, mapped, reloaded, run_python
from torch import nn

import afterglow

DATA = Path(__file__).parents[1] / "data"


def check_stateful(fast):
    eager = Stateful()
    for count in (1, 3, 2, 40):
        assert_same(fast(rows(count)), eager(rows(count)))
        for limit in map(torch.tensor, (1.0, 99.0)):
            assert_same(fast.above(limit), eager.above(limit))


@pytest.fixture(scope="module")
def stateful():
    return compile_stateful()


def test_functions_share_a_state_for_each_sequence(stateful, any_target):
    fast = mapped(stateful)
    assert fast.explain().target == any_target
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_stateful, [fast.with_state(fast.new_state()) for _ in range(3)]))
    check_stateful(copy.deepcopy(fast))
    with pytest.raises(afterglow.InputError, match="n from 1 to 1000"):
        fast(rows(1001))


def test_a_file_of_version_1_still_runs():
    """It has the targets baseline and armv8. Never make it again."""
    check_stateful(afterglow.load_compiled(DATA / "stateful_v1.agx"))


@pytest.mark.filterwarnings("ignore::afterglow.PrecisionWarning")
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8", "int4_weights"])
def test_the_bits_and_reports_are_those_of_the_model(precision):
    layers = nn.Conv2d(32, 32, 3), nn.GELU(), nn.Flatten(), nn.Linear(32 * 64, 40)
    x = torch.randn(7, 32, 10, 10)
    options = {"precision": precision, "calibration": [(x,)] if precision == "int8" else None}
    sizes = ({0: torch.export.Dim("batch")},)
    fast = afterglow.compile(
        nn.Sequential(*layers).eval(), (x,), dynamic_shapes=sizes, fallback=False, **options
    )
    for loaded in (mapped(fast), mapped(reloaded(fast))):
        for batch in (0, 1, 7):
            np.testing.assert_array_equal(loaded(x[:batch].numpy()), fast(x[:batch]))
    assert loaded.explain().precision == precision
    assert loaded.explain().sizes == fast.explain().sizes
    assert "matmul" in str(loaded.profile(x))


def test_arguments_that_overlap_are_right_or_refused():
    def before(x, y):
        return x.add_(y * 2)

    def after(x, y):
        return x.add_(1) * y

    examples = torch.ones(4), torch.ones(4)
    ours, theirs = torch.arange(4.0), torch.arange(4.0)
    assert_same(mapped(afterglow.compile(before, examples))(ours, ours), before(theirs, theirs))
    with pytest.raises(afterglow.InputError, match="memory of its own"):
        mapped(afterglow.compile(after, examples))(ours, ours)
    assert_same(ours, theirs)


def test_the_weights_stay_in_the_files_shared_pages(tmp_path):
    fast = afterglow.compile(nn.Linear(2048, 4096).eval(), (torch.ones(1, 2048),))
    fast.save_compiled(tmp_path / "m.agx")
    output = run_python(
        """
        import numpy, afterglow
        def private():
            return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) << 10
        before = private()
        model = afterglow.load_compiled("m.agx")
        model(numpy.ones((1, 2048), "f4"))
        print(private() - before < 8 << 20, open("/proc/self/maps").read())
        """,
        cwd=tmp_path,
    )
    assert output.startswith("True")
    assert re.search(r" r--s .*/m\.agx", output)


def test_a_file_may_be_replaced_under_a_running_model(tmp_path):
    x, layers = torch.ones(1, 64), [nn.Linear(64, 64).eval() for _ in range(2)]
    loaded = []
    for layer in layers:
        afterglow.compile(layer, (x,)).save_compiled(tmp_path / "m.agx")
        loaded.append(afterglow.load_compiled(tmp_path / "m.agx"))
    assert_same([model(x) for model in loaded], [layer(x) for layer in layers])


def test_each_loader_takes_only_its_own_kind(stateful, tmp_path):
    stateful.save(saved := tmp_path / "m.afterglow")
    stateful.save_compiled(code := tmp_path / "m.agx")
    with pytest.raises(ValueError, match="holds no code"):
        stateful.save_compiled(saved)
    with pytest.raises(afterglow.FormatError, match=r"m\.afterglow: this is a saved model"):
        afterglow.load_compiled(saved)
    for load in (afterglow.load, afterglow.compile, afterglow.quantize):
        with pytest.raises(afterglow.FormatError, match="load_compiled"):
            load(code)
    with pytest.raises(FileNotFoundError):
        afterglow.load_compiled(tmp_path / "missing.agx")
    with pytest.raises(IsADirectoryError):
        afterglow.load_compiled(tmp_path)
    with pytest.raises(afterglow.UnsupportedError, match="holds no graph"):
        pickle.dumps(afterglow.load_compiled(code))

    stateful.save_compiled(code, targets="armv8")
    with pytest.raises(afterglow.UnsupportedError, match="'armv8' needs AArch64"):
        afterglow.load_compiled(code)


def test_the_command_line(stateful, command):
    stateful.save("m.afterglow")
    np.save("x.npy", rows(5))
    assert command("compile m.afterglow --targets baseline armv8")["output"] == "m.agx"
    values = command("run m.agx -i x.npy")["outputs"][0]["values"]
    assert_same(torch.tensor(values), Stateful()(rows(5)))
    assert command("explain m.agx")["target"] == "baseline"
    assert "only be run" in command("verify m.agx", 2)["error"]
    assert "ends in .agx" in command("compile m.afterglow -o n --targets avx2", 2)["error"]
    Path("m.agx").replace("m.afterglow")
    assert "holds machine code" in command("run m.afterglow -i x.npy", 1)["error"]
