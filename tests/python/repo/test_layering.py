"""Dependencies run one way, as src/CMakeLists.txt declares them."""

import re
from pathlib import Path

SOURCES = Path(__file__).parents[3] / "src"
BRIDGE = "frontend/torchscript"
FOREIGN = {"llvm": "codegen", "torch": BRIDGE, "ATen": BRIDGE, "c10": BRIDGE}
LAYER = r"(?:frontend/)?\w+"


def allowed_layers():
    declared = re.findall(
        rf"afterglow_layer\(({LAYER})(?: USES ([\w/ ]+))?\)",
        (SOURCES / "CMakeLists.txt").read_text(),
    )
    modules = [("python", "bundle frontend/aten serving"), (BRIDGE, "compiler frontend/aten")]
    allowed = {}
    for layer, uses in [*declared, *modules]:
        allowed[layer] = {layer}.union(*(allowed[used] for used in uses.split()))
    return allowed


def test_includes_follow_the_layers():
    allowed = allowed_layers()
    for path in [*SOURCES.rglob("*.h"), *SOURCES.rglob("*.cpp")]:
        layer, text = re.match(LAYER, str(path.relative_to(SOURCES)))[0], path.read_text()
        assert set(re.findall(rf'#include "({LAYER})/', text)) <= {"afterglow", *allowed[layer]}, (
            path
        )
        for library in re.findall(r"#include <(\w+)/", text):
            assert FOREIGN.get(library, layer) == layer, path
