"""Runs the Python blocks of each page, in order, in one namespace and an empty folder.

The guides have shell commands too, and tests/package follows those.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import scripted_model

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(
    r"^(?P<skip> *<!-- not run: \S.*-->\n)?(?P<indent> *)```python\n(?P<code>(?s:.*?))^ *```$", re.M
)


def program(page):
    """The page with all else blanked, so that a traceback's line numbers are the page's."""
    lines = []
    for block in BLOCK.finditer(page):
        if not block["skip"]:
            lines += [""] * (page.count("\n", 0, block.start("code")) - len(lines))
            lines += [line.removeprefix(block["indent"]) for line in block["code"].splitlines()]
    return "\n".join(lines)


PAGES = {
    page.relative_to(ROOT).as_posix(): code
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if (code := program(page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_the_code_runs(page, tmp_path):
    script, folder = tmp_path / f"{Path(page).stem}_page.py", tmp_path / "empty"
    script.write_text(PAGES[page], encoding="utf-8")
    folder.mkdir()
    ours = ("WAKELINE_", "OTEL_", "OPENAI_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    with scripted_model() as url:
        environment |= {
            "OPENAI_BASE_URL": url,
            "OPENAI_API_KEY": "none",
            "NO_PROXY": "127.0.0.1",
            "WAKELINE_DATA_DIR": str(tmp_path / "data"),
        }
        done = subprocess.run(
            [sys.executable, script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
    assert done.returncode == 0, f"{page} failed; line numbers are the page's\n{done.stderr}"
    assert "wakeline hit" not in done.stderr, done.stderr


def test_blocks_keep_their_lines_and_marked_ones_are_left_out():
    page = (
        "A\n```python\na\n```\n<!-- not run: why -->\n```python\nb\n```\n  ```python\n  c\n  ```\n"
    )
    assert program(page).split("\n") == ["", "", "a", *[""] * 6, "c"]
