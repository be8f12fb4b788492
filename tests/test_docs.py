"""The manual's examples run, and its links resolve.

A page's `python` blocks run in order and share a namespace. `py` marks one that needs a screen or
a file of the reader's own.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_page(page):
    return page.read_text(encoding="utf-8")


def find_anchors(page):
    titles = re.findall(r"^#+ (.*)", read_page(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = read_page(page), {}
    for block in re.finditer(r"^```(python|py)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        line_padding = "\n" * text.count("\n", 0, block.start(2))  # keeps line numbers
        code = compile(line_padding + block[2], str(page), "exec")
        if block[1] == "python":
            exec(code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in find_anchors(target), anchor


def test_docs_name_every_demo_and_package():
    demos = {path.stem for path in (ROOT / "demos").glob("*.py")} - {"show"}
    getting_started = read_page(ROOT / "docs/getting-started.md")
    assert [name for name in demos if f"`{name}`" not in getting_started] == []
    packages = [path.parent.name for path in (ROOT / "ti_render").glob("*/__init__.py")]
    architecture = read_page(ROOT / "docs/architecture.md")
    assert [name for name in packages if f"`{name}/`" not in architecture] == []


def test_readme_links_every_page():
    assert [page for page in PAGES[1:] if f"(docs/{page.name})" not in read_page(PAGES[0])] == []
