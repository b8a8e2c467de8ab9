"""Dependencies run one way, as src/CMakeLists.txt declares them."""

import ast
import re
from pathlib import Path

SOURCES = Path(__file__).parents[3] / "src"
BRIDGE = "frontend/torchscript"
FOREIGN = {"llvm": "codegen", "torch": BRIDGE, "ATen": BRIDGE, "c10": BRIDGE}
LAYER = r"(?:frontend/)?\w+"


def allowed_layers():
    declared = re.findall(
        rf"afterglow_layer\(({LAYER})(?: IN \w+)?(?: USES ([\w/ ]+))?\)",
        (SOURCES / "CMakeLists.txt").read_text(),
    )
    modules = [("python", "bundle frontend/onnx"), (BRIDGE, "compiler frontend/onnx")]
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


def private_names(text):
    """Of the functions, types and constants that are static or in an unnamed namespace."""
    private = "".join(re.findall(r"^namespace \{$(.*?)^\}  // namespace$", text, re.M | re.S))
    kind = r"^(?:struct|class|enum class|enum) (\w+)"
    other = r"^(?!using|namespace|template|static_assert)\w[^(=\n]* [&*]?(\w+)(?:\(| =)"
    statics = re.findall(r"^static [^(=\n]* [&*]?(\w+)(?:\(| =)", text, re.M)
    return {*re.findall(kind, private, re.M), *re.findall(other, private, re.M), *statics}


def test_private_names_are_distinct_within_a_layer():
    """A layer is one translation unit, in which a file could call another's overload."""
    owners = {}
    for path in SOURCES.rglob("*.cpp"):
        if (layer := re.match(LAYER, str(path.relative_to(SOURCES)))[0]) != BRIDGE:
            for name in private_names(path.read_text()):
                assert owners.setdefault((layer, name), path) == path, name
    assert ("runtime", "room_for") in owners


PACKAGE = SOURCES.with_name("python") / "afterglow"
#: Each may import those before it.
PYTHON_LAYERS = [
    "_core",
    "_errors",
    "_reports",
    "_runtime",
    "_torch._compat",
    "_torch.tensors",
    "_loading",
    "_quantizing",
    "_inputs",
    "onnx",
    "_torch.ir",
    "_torch.transformers",
    "_torch.weights",
    "_torch.lower",
    "_torch.capture",
    "_torch",
    "_torch.optimize",
    "_torch.verify",
    "_entry_points",
    "_cli",
]
WITH_PYTORCH = {"_cli.named_models", "_cli.networks", "_cli.pretrained", "_cli.pytorch_files"}
#: A pickle names the function that loads it.
EXCEPTIONS = {("_runtime.model", "_loading"), ("_runtime.generator", "_loading")}


def imports_of(path):
    """Pairs of a dotted name, and whether it is imported with the module."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name, node in tree.body) for alias in node.names)


def layer_of(name):
    return max((x for x in PYTHON_LAYERS if f"{name}.".startswith(f"{x}.")), key=len, default=None)


def test_imports_follow_the_layers():
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        if (layer := layer_of(module)) is None:
            assert module in ("__init__", "__main__")
            continue
        may_import_torch = layer.startswith("_torch") or module in WITH_PYTORCH
        for name, is_eager in imports_of(path):
            used = name.startswith("afterglow.") and layer_of(name.removeprefix("afterglow."))
            if used and (module, used) not in EXCEPTIONS:
                assert PYTHON_LAYERS.index(used) <= PYTHON_LAYERS.index(layer), (module, name)
            if not may_import_torch:
                assert name.partition(".")[0] != "torch", module
                assert not (is_eager and used and used.startswith("_torch")), (module, name)


def test_only_compat_reaches_into_pytorch():
    private = re.compile(r"torch(?!\.ops)(\.\w+)*\._[A-Za-z]")
    for path in PACKAGE.rglob("*.py"):
        if path.parent.name != "_compat":
            nodes = ast.walk(ast.parse(path.read_text()))
            names = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)]
            names += [name for name, _ in imports_of(path)]
            assert not list(filter(private.match, names)), path
