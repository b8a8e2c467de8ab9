"""What the installed libraries expose, and what happens beside another PyTorch."""

import os
import subprocess
from pathlib import Path

from support import run_python

import torch_glow
from afterglow import _core
from torch_glow import _build

CORE = Path(_core.__file__).with_name("libafterglow.so")


def test_the_core_hides_llvm_and_does_not_link_pytorch():
    def inspect(*command):
        return subprocess.run([*command, CORE], capture_output=True, text=True, check=True).stdout

    exported = inspect(
        "nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols"
    ).splitlines()
    assert exported
    assert all("afterglow::" in name or name.startswith("afterglow_") for name in exported)
    assert not any(
        name in inspect("readelf", "--dynamic") for name in ("libtorch", "libc10", "libLLVM")
    )


def test_a_bridge_for_another_pytorch_is_never_loaded(tmp_path):
    output = run_python(
        """
        import torch
        torch.version.git_version = "another build"
        import afterglow
        try:
            import torch_glow
        except ImportError as error:
            print(error)
        print(afterglow.compile(torch.neg, (torch.ones(1),), fallback=False)(torch.ones(1)))
        """,
        env={**os.environ, "PATH": "", "CXX": "", "XDG_CACHE_HOME": str(tmp_path)},
    )
    assert "there is no C++ compiler" in output
    assert "-c 'import torch_glow'" in output
    assert "tensor([-1.])" in output


def test_a_cpp_program_runs_a_lowered_module(tmp_path):
    here, bridge, libtorch = (
        Path(__file__).parent,
        torch_glow.library_path(),
        _build._LIBTORCH.parent,
    )
    subprocess.run(
        [
            "c++",
            *_build.compile_flags(here),
            "-O0",
            here.parent / "glow/load_lowered.cpp",
            "-o",
            tmp_path / "main",
            "-Wl,--no-as-needed",
            bridge,
            f"-L{libtorch}",
            "-ltorch_cpu",
            "-lc10",
            f"-Wl,-rpath,{bridge.parent}:{libtorch}",
        ],
        check=True,
    )
    assert (
        subprocess.check_output([tmp_path / "main", here.parent / "data/lowered_v0.pt"]) == b"10\n"
    )
