"""Dependencies run one way, as src/CMakeLists.txt declares them."""

import re
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "src"
FOREIGN = {"llvm": "codegen", "torch": "torchscript", "ATen": "torchscript", "c10": "torchscript"}


def allowed_layers():
    declared = re.findall(
        r"afterglow_layer\((\w+)(?: USES ([\w ]+))?\)", (SOURCES / "CMakeLists.txt").read_text()
    )
    allowed = {}
    for layer, uses in [*declared, ("python", "bundle serving"), ("torchscript", "compiler")]:
        allowed[layer] = {layer}.union(*(allowed[used] for used in uses.split()))
    return allowed


def test_includes_follow_the_layers():
    allowed = allowed_layers()
    assert set(allowed) == {folder.name for folder in SOURCES.iterdir() if folder.is_dir()}
    for path in [*SOURCES.rglob("*.h"), *SOURCES.rglob("*.cpp")]:
        layer, text = path.relative_to(SOURCES).parts[0], path.read_text()
        assert set(re.findall(r'#include "(\w+)/', text)) <= {"afterglow", *allowed[layer]}, path
        for library in re.findall(r"#include <(\w+)/", text):
            assert FOREIGN.get(library, layer) == layer, path
