"""scripts/wheel runs this where there is no PyTorch and no compiler, outside the checkout."""

import importlib.util
import io
import shutil
import sys
from pathlib import Path

import numpy

import afterglow
from afterglow import _core
from afterglow._cli.main import main

DATA = Path(__file__).parents[1] / "python/data"

assert importlib.util.find_spec("torch") is None
assert shutil.which("cc") is None
assert Path(_core.__file__).with_name("libafterglow_runtime.so").stat().st_size < 1_000_000
expected = numpy.load(DATA / "expected_v3.npz")

saved = afterglow.load(DATA / "stateful_v3.afterglow")
saved.save_compiled("stateful.agx")
for model in (saved, afterglow.load_compiled("stateful.agx")):
    numpy.testing.assert_allclose(model(expected["x"]), expected["stateful"], atol=1e-5)
    assert "kernels" in str(model.explain())
    assert "matmul" in model.profile(expected["x"]).table()

for options in ({}, {"precision": "int8"}):
    layer = afterglow.compile(DATA / "layer.onnx", **options)
    tolerance = 0.1 if options else 1e-5
    numpy.testing.assert_allclose(layer(expected["x"]), expected["layer"], atol=tolerance)
assert main(["bench", str(DATA / "layer.onnx"), "--seconds", "0.01"]) == 0

generator = afterglow.load(DATA / "generator_v3.afterglow")
assert (generator.generate(expected["tokens"][:, :3], max_new_tokens=5) == expected["tokens"]).all()
assert generator.tokenizer.decode(generator.tokenizer.encode("w5 w6")) == "w5 w6"
sys.stdin = io.TextIOWrapper(io.BytesIO(b"w5 w6\n"))
assert main(["chat", str(DATA / "generator_v3.afterglow"), "--max-new-tokens", "3"]) == 0
