"""The Python examples in the README and the docs run, each page from top to bottom."""

import re
import shutil

import pytest
from support.data import ROOT

PAGES = {
    path.name: blocks
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(PAGES[page]), names)
    assert any(getattr(value, "__module__", "").startswith("covey") for value in names.values())
