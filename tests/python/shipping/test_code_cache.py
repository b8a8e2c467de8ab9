"""Machine code that is kept on disk."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from support import Net, assert_same, run_python

import afterglow
from afterglow import _core


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AFTERGLOW_CACHE", str(tmp_path / "code"))
    return tmp_path / "code"


def compile_and_check(size=70):
    layer, x = torch.nn.Linear(size, 9).eval(), torch.randn(3, size)
    assert_same(afterglow.compile(layer, (x,), fallback=False)(x), layer(x))


def files_in(folder):
    """A file that is written again is a new one."""
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_another_process_and_other_weights_reuse_the_code(folder):
    run_python("""
        import torch, afterglow
        afterglow.compile(torch.nn.Linear(70, 9).eval(), (torch.randn(3, 70),))
    """)
    before = files_in(folder)
    compile_and_check()
    assert files_in(folder) == before != {}
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder, *folder.iterdir()])


def test_shapes_and_targets_have_their_own_entries(folder, monkeypatch):
    compile_and_check()
    compile_and_check(71)
    monkeypatch.setenv("AFTERGLOW_TARGET", "baseline")
    compile_and_check()
    assert len(files_in(folder)) == 3


def test_kernels_that_read_sizes_from_other_places_share_no_entry(folder):
    """Loading declares the sizes in another order, and the kernels' text stays the same."""
    towers = Net(
        lambda m, q, d: (m.doc(d), m.query(q)),
        query=torch.nn.Linear(16, 8),
        doc=torch.nn.Linear(16, 8),
    )
    example = torch.randn(3, 16), torch.randn(5, 16)
    sizes = (({0: torch.export.Dim("q")}, {0: torch.export.Dim("d")}),)
    fast = afterglow.compile(towers, example, dynamic_shapes=sizes, fallback=False)
    fast.save(folder.parent / "model")
    inputs = torch.randn(40, 16), torch.randn(7, 16)
    for run in (fast, afterglow.load(folder.parent / "model")):
        assert_same(run(*inputs), towers(*inputs))


def test_builds_are_told_apart_by_their_contents():
    library = Path(_core.__file__).with_name("libafterglow_core.so")
    notes = subprocess.check_output(["readelf", "--notes", library], text=True)
    assert re.findall(r"Build ID: (\w+)", notes) == [_core.build_id()]


def test_a_relative_cache_home_is_ignored(tmp_path, monkeypatch):
    monkeypatch.delenv("AFTERGLOW_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    compile_and_check()
    assert files_in(tmp_path / ".cache/afterglow/code")
    assert not (tmp_path / "relative/afterglow").exists()


@pytest.mark.parametrize("threads", [1, 3])
def test_compiling_uses_the_threads_that_it_is_given(tmp_path, threads):
    model = torch.nn.Sequential(*(torch.nn.Linear(n, n + 1) for n in range(20, 26))).eval()
    afterglow.compile(model, (torch.ones(3, 20),), fallback=False).save(tmp_path / "model")
    code = f"""
        import os, threading, afterglow
        counts, done = [], threading.Event()
        def count():
            while not done.wait(0.001):
                counts.append(len(os.listdir("/proc/self/task")))
        threading.Thread(target=count).start()
        before = len(os.listdir("/proc/self/task"))
        afterglow.load("model", threads={threads})
        done.set()
        print(max(counts) - before + 1)
    """
    quiet = {"AFTERGLOW_CACHE": "off", "OPENBLAS_NUM_THREADS": "1"}
    assert int(run_python(code, cwd=tmp_path, env=os.environ | quiet)) == threads


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:200] + bytes([b[200] ^ 1]) + b[201:]]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    compile_and_check()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    compile_and_check()
    assert entry.read_bytes() == whole


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    compile_and_check()
    assert not files_in(folder)


def test_a_folder_that_cannot_be_made_is_no_error(folder, monkeypatch):
    folder.touch()
    monkeypatch.setenv("AFTERGLOW_CACHE", str(folder / "inside"))
    compile_and_check()


def test_the_oldest_entries_go_when_it_is_full(folder, monkeypatch):
    monkeypatch.setenv("AFTERGLOW_CACHE_MB", "1")
    compile_and_check()
    (old,) = folder.iterdir()
    old.write_bytes(bytes(1 << 20))
    (folder / "notes.txt").touch()
    compile_and_check(71)
    assert len(files_in(folder)) == 2
    assert not old.exists()
    monkeypatch.setenv("AFTERGLOW_CACHE_MB", "much")
    with pytest.raises(afterglow.Error, match="AFTERGLOW_CACHE_MB must be a whole number"):
        compile_and_check()
