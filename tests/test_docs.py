"""Runs the Python of the README and the docs: a page in one namespace, in an empty folder.

A block that cannot run has the line `<!-- not run -->` above it.
"""

import re
import runpy
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
MARKER = "<!-- not run -->"


def script_of(page):
    """Return a page's code, each line at the number that it has in the page."""
    script = ""
    for block in BLOCK.finditer(page):
        if not page[: block.start()].rstrip().endswith(MARKER):
            script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n"))
            script += textwrap.dedent(block[2])
    return script


PAGES = [
    path
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if script_of(path.read_text(encoding="utf-8"))
]


def test_blocks_keep_their_line_numbers_and_marked_ones_are_left_out():
    page = f"text\n```python\na\n```\n{MARKER}\n\n```python\nb\n```\n  ```python\n  c\n  ```\n"
    assert script_of(page).split("\n") == ["", "", "a", *[""] * 7, "c", ""]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page.read_text(encoding="utf-8")), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
