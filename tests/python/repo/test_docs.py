"""The examples in the README and the docs run as they are printed."""

import os
import re
import runpy
import socket
import subprocess
from functools import partial
from pathlib import Path

import pytest
import transformers
from PIL import Image
from support import run_python

from benchmarks import models

ROOT = Path(__file__).parents[3]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
RECIPES = "recipes.md"


def code_of(page):
    assert re.search("assert_(all)?close", EXAMPLES[page])
    for name in re.findall(r'name = "(.+/.+)"', EXAMPLES[page]):
        if not models.download(name, partial(transformers.AutoConfig.from_pretrained, name)):
            pytest.skip(f"{name} cannot be downloaded")
    return EXAMPLES[page]


@pytest.mark.parametrize("page", [page for page in EXAMPLES if page != RECIPES])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of(page), {"__name__": "example"})


def test_recipes(tmp_path):
    """In a process of their own, since they start Ray."""
    Image.effect_mandelbrot((320, 240), (-2, -1, 1, 1), 50).save(tmp_path / "photo.jpg")
    speech = ["espeak-ng", "-s", "150", "-w", tmp_path / "speech.wav", "Good morning to you all."]
    subprocess.run(speech, check=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    strict = (
        "import warnings, afterglow\nwarnings.simplefilter('error', afterglow.FallbackWarning)\n"
    )
    run_python(strict + code_of(RECIPES), cwd=tmp_path, env=os.environ | {"PORT": str(port)})


def test_the_operator_table_is_current():
    page = runpy.run_path(str(ROOT / "scripts/operator_table.py"))["page"]()
    assert page == (ROOT / "docs/operators.md").read_text()
