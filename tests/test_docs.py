"""Runs every Python block of the README and the docs, and every example, against the loopback provider.

A page's blocks run in order, in one namespace, in an empty folder that holds a copy of `examples/`. They may
`await` at the top level. A block whose fence says `title="name"` is saved there under that name instead.
"""

import ast
import inspect
import re
import runpy
import shutil
import sys
import textwrap
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FENCE = re.compile(r"^( *)```(?P<language>\w*)(?P<info>.*)\n(?P<code>(?:.*\n)*?)\1```$", re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if "```python" in page.read_text(encoding="utf-8")
]


@pytest.fixture
def folder(provider_env, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, folder, runner, monkeypatch):
    text = page.read_text(encoding="utf-8")
    module = types.ModuleType("docs_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in FENCE.finditer(text):
        source = textwrap.dedent(block["code"])
        if title := re.search(r'title="(.+?)"', block["info"]):
            (folder / title[1]).write_text(source, encoding="utf-8")
        elif block["language"] == "python":
            above = "\n" * text.count("\n", 0, block.start("code"))  # Tracebacks then give the page's lines.
            code = compile(above + source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(pending := eval(code, vars(module))):
                runner.run(pending)


@pytest.mark.parametrize("example", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_example_runs_and_prints(example, folder, monkeypatch, capsys):
    path = str(folder / "examples" / example)
    monkeypatch.setattr(sys, "argv", [path])
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        assert not stop.code
    assert capsys.readouterr().out
