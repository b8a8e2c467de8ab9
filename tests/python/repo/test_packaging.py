"""What the installed libraries expose, and what happens beside another PyTorch."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import output_of, run_python

import afterglow
import torch_glow
from afterglow import _core
from torch_glow import _build

PACKAGE = Path(_core.__file__).parent


def exported_by(library):
    options = "--dynamic", "--defined-only", "--demangle", "--just-symbols"
    return output_of("nm", *options, PACKAGE / library).splitlines()


def test_the_core_hides_llvm_and_does_not_link_pytorch():
    exported = exported_by("libafterglow_core.so")
    assert exported
    assert all("afterglow::" in name for name in exported)
    needed = output_of("readelf", "--dynamic", PACKAGE / "libafterglow_core.so")
    assert not any(name in needed for name in ("libtorch", "libc10", "libLLVM"))


@pytest.mark.parametrize("library", ["libafterglow.so", "libafterglow_runtime.so"])
def test_a_public_library_exports_just_the_header(library):
    header = (PACKAGE / "include/afterglow/afterglow.h").read_text()
    assert set(exported_by(library)) == set(re.findall(r"(afterglow_\w+)\(", header))
    assert f"soname: [{library}.1]" in output_of("readelf", "--dynamic", PACKAGE / library)
    assert f'#define AFTERGLOW_VERSION "{afterglow.__version__}"' in header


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


@pytest.mark.parametrize("is_broken", [False, True])
def test_an_untested_pytorch_is_named(is_broken):
    output = run_python(
        f"""
        import warnings, torch, torch._dynamo, afterglow
        torch.__version__ = type(torch.__version__)("2.99.0a0+git1")
        if {is_broken}:
            del torch._dynamo.source.ConstantSource
        with warnings.catch_warnings(record=True) as caught:
            try:
                print(afterglow.compile(torch.neg, (torch.ones(1),), fallback=False)(torch.ones(1)))
            except ImportError as error:
                print(error)
        print(*(w.message for w in caught if w.category is afterglow.VersionWarning), sep="\\n")
        """
    )
    outcome, warning = output.splitlines()
    assert re.search(r"2\.99.* lacks .*ConstantSource" if is_broken else r"\[-1\.\]", outcome)
    assert re.search(r"tested with PyTorch 2\.13 to .* this is 2\.99", warning)
