"""What the installed libraries expose, and what happens beside another PyTorch."""

import os
import subprocess
from pathlib import Path

from support import run_python

from afterglow import _core

CORE = Path(_core.__file__).with_name("libafterglow.so")


def test_the_core_hides_llvm_and_does_not_link_pytorch():
    def inspect(*command):
        return subprocess.run([*command, CORE], capture_output=True, text=True, check=True).stdout

    exported = inspect(
        "nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols"
    ).splitlines()
    assert exported
    assert all("afterglow::" in name for name in exported)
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
