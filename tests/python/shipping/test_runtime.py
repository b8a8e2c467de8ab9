"""The library without LLVM, alone and in bundles, from C."""

import os
import re
import sys
from pathlib import Path

import pytest
import torch
from stateful import Stateful, compile_stateful, rows
from support import assert_same, output_of

import afterglow

HERE = Path(__file__).parent
PACKAGE = Path(afterglow._core.__file__).parent
CC = ("cc", "-Wall", "-Wextra", "-Werror", HERE / "stateful.c")


@pytest.fixture(scope="module")
def stateful():
    return compile_stateful()


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def expected():
    model, one = Stateful(), torch.tensor(1.0)
    return torch.cat([x for n in (1, 3, 2, 40) for x in (model(rows(n)), model.above(one))])


def check(*command):
    assert_same(torch.tensor(list(map(float, output_of(*command).split()))), expected())


def needed_by(file):
    names = set(re.findall(r"NEEDED.*\[([\w+]+)", output_of("readelf", "-d", file)))
    return names - {"libc", "libm", "libpthread", "ld"}


def link_with(library):
    folder = output_of(Path(sys.executable).with_name("afterglow"), "--pkg-config-dir").strip()
    environment = os.environ | {"PKG_CONFIG_PATH": folder}
    output_of(*CC, *output_of("pkg-config", "--cflags", "--libs", library, env=environment).split())


def test_the_runtime_is_small_and_needs_only_libc():
    library = PACKAGE / "libafterglow_runtime.so.1"
    assert library.stat().st_size < 1_000_000
    assert not needed_by(library)
    undefined = output_of("nm", "-u", PACKAGE / "libafterglow_runtime.a")
    assert not re.findall(r"w (\w*(?:pthread|sched)\w*)", undefined), "null in a static program"


@pytest.mark.parametrize("library", ["afterglow", "afterglow_runtime"])
def test_both_libraries_run_a_compiled_file(library, stateful):
    link_with(library)
    assert needed_by("a.out") == {f"lib{library}"}
    stateful.save_compiled("m.agx", targets=["baseline", afterglow._core.host_target().name])
    check("./a.out", "m.agx")
    check("./a.out", HERE.parent / "data/stateful_v1.agx")


def test_the_cpu_decides_among_a_files_targets(stateful):
    link_with("afterglow_runtime")
    stateful.save_compiled("m.agx", targets=["avx2", "avx512"])
    check("qemu-x86_64", "-cpu", "Haswell", "./a.out", "m.agx")
    refusal = output_of("qemu-x86_64", "-cpu", "Haswell,-fma", "./a.out", "m.agx")
    assert re.match("error 8: .*'avx512' needs fma, avx512f.*; 'avx2' needs fma$", refusal)


def test_the_runtime_says_what_it_cannot_load():
    source = """#include <afterglow/afterglow.h>
        #include <stdio.h>
        int main(void) {
          afterglow_model* model;
          const int status = afterglow_load("m.afterglow", 0, &model);
          printf("%s %d %s", afterglow_version(), status, afterglow_last_error());
        }"""
    library = PACKAGE / "libafterglow_runtime.a"
    output_of("cc", f"-I{PACKAGE}/include", "-xc", "-", "-xnone", library, "-lm", input=source)
    assert re.match(f"{afterglow.__version__} 6 .*has no compiler", output_of("./a.out"))


@pytest.mark.parametrize("flags", [[], ["-static"], ["-Wl,--no-as-needed", "-lstdc++"]], ids=str)
def test_a_bundle_has_sizes_state_and_functions(stateful, flags):
    stateful.bundle(".", targets=["baseline", "avx2"])
    output_of(*CC, "-DBUNDLE", "-I.", "libmodel.a", "-lm", "-pthread", *flags)
    check("./a.out", "model.weights")
    if not flags:
        assert needed_by("a.out") <= {"libgcc_s"}
        check("qemu-x86_64", "-cpu", "Nehalem", "./a.out", "model.weights")


def test_a_shared_bundle_checks_its_weights(stateful):
    _, _, weights = stateful.bundle(".", shared=True)
    output_of(*CC, "-DBUNDLE", "-I.", "-L.", "-lmodel", "-Wl,-rpath,$ORIGIN")
    check("./a.out", weights)
    assert not needed_by("libmodel.so")
    exported = output_of("nm", "-D", "--defined-only", "-j", "libmodel.so").split()
    assert [name for name in exported if not name.startswith("afterglow_")] == ["model_load"]
    whole = weights.read_bytes()
    for contents, message in [(whole[:-1], "cut short"), (whole[::-1], "fail their checksum")]:
        weights.write_bytes(contents)
        assert re.match(f"error 2: .*{message}", output_of("./a.out", weights))


def test_bundles_of_both_kinds_in_one_cpp_program():
    x = torch.ones(2)
    afterglow.compile(torch.neg, (x,)).bundle(".", "fixed")
    afterglow.compile(torch.neg, (x,)).bundle(".", "asked", runtime=True)
    afterglow.compile(lambda x: x.nonzero(), (x,)).bundle(".", "found")
    source = """#include "fixed.h"
        #include "asked.h"
        #include "found.h"
        #include <stdexcept>
        int main() try {
          afterglow_model* model;
          if (!fixed_target() || asked_load("asked.weights", nullptr, &model)) return 1;
          if (found_load("found.weights", nullptr, &model) || !found_load("", 0, &model)) return 2;
          throw std::runtime_error("of the program's own libstdc++");
        } catch (const std::exception&) {}"""
    libraries = [f"lib{name}.a" for name in ("fixed", "asked", "found")]
    output_of("c++", "-static-libstdc++", "-xc++", "-", "-xnone", *libraries, input=source)
    output_of("./a.out")


def test_a_runtime_must_fit_the_bundle(stateful):
    for options, message in [
        ({"runtime": False}, "needs the runtime, because the model has dynamic shapes"),
        ({"name": "afterglow"}, "has its own afterglow_load"),
        ({"targets": "neon"}, "has none for aarch64"),
        ({"targets": "neon", "runtime": PACKAGE / "libafterglow_runtime.a"}, "built for neon"),
        ({"runtime": PACKAGE / "libafterglow_runtime.so"}, "no static library"),
    ]:
        with pytest.raises(afterglow.Error, match=message):
            stateful.bundle(".", **options)
    assert not list(Path().iterdir())


@pytest.mark.skipif(
    "AFTERGLOW_ARM_RUNTIME" not in os.environ, reason="scripts/test-aarch64 sets it"
)
def test_code_from_x86_runs_on_the_runtime_for_aarch64(stateful):
    runtime, cc = os.environ["AFTERGLOW_ARM_RUNTIME"], ("aarch64-linux-gnu-gcc", *CC[1:], "-static")
    stateful.bundle(".", targets=["neon", "armv8"], runtime=runtime)
    output_of(*cc, "-DBUNDLE", "-I.", "libmodel.a", "-lm", "-o", "bundled")
    output_of(*cc, f"-I{PACKAGE}/include", runtime, "-lm")
    stateful.save_compiled("m.agx", targets=["avx2", "neon", "armv8"])
    for cpu in ("max", "cortex-a53"):
        check("qemu-aarch64", "-cpu", cpu, "./bundled", "model.weights")
        for file in ("m.agx", HERE.parent / "data/stateful_v1.agx"):
            check("qemu-aarch64", "-cpu", cpu, "./a.out", file)
