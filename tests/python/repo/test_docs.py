"""The examples in the README and the docs run as they are printed."""

import re
import runpy
from functools import partial
from pathlib import Path

import pytest
import transformers

from benchmarks import models

ROOT = Path(__file__).parents[3]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert_close" in EXAMPLES[page]
    for name in re.findall(r'name = "(.+/.+)"', EXAMPLES[page]):
        if not models.download(name, partial(transformers.AutoConfig.from_pretrained, name)):
            pytest.skip(f"{name} cannot be downloaded")
    exec(EXAMPLES[page], {"__name__": "example"})


def test_the_operator_table_is_current():
    page = runpy.run_path(str(ROOT / "scripts/operator_table.py"))["page"]()
    assert page == (ROOT / "docs/operators.md").read_text()
