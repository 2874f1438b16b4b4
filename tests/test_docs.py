"""The Python blocks of the manual, and the examples, run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lipopt

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(<!-- integration -->\s*)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block's need for the heavy packages, and its code, padded so that tracebacks give the page's lines."""
    text = page.read_text(encoding="utf-8")
    return [(bool(found[1]), "\n" * text.count("\n", 0, found.start(2)) + found[2]) for found in BLOCK.finditer(text)]


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "__main__"}
    for integration, code in blocks(page):
        if not integration:
            exec(compile(code, page, "exec"), namespace)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/[!_]*.py")), ids=lambda script: script.name)
def test_an_example_runs(script, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(lipopt.__file__).parents[1]), "MPLBACKEND": "Agg"}
    command = [sys.executable, "-W", "error::RuntimeWarning", script, "--quick"]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
