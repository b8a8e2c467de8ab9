"""Machine code that is kept on disk."""

import pytest
import torch
from support import assert_same, run_python

import afterglow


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
