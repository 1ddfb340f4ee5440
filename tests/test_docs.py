"""The Python examples in the README and the docs run, each page from top to bottom."""

import re
import runpy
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


def test_the_api_reference_is_current():
    """If not, run ``python docs/make_api.py``."""
    expected = runpy.run_path(ROOT / "docs" / "make_api.py")["reference"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == expected


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([\w/.-]+\.md)#?([\w-]*)\)", page.read_text("utf-8")):
            titles = re.findall(r"^#+ (.*)", (page.parent / name).read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles]
            assert anchor in ["", *anchors], page.name
