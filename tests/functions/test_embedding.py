"""The library stays out of its host's way."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "embed_in_your_stack.py"
CLI_AND_WEB = {"click", "typer", "rich", "fastapi", "starlette", "flask", "uvicorn", "websockets", "aiohttp"}
PROVIDERS = {"openai", "anthropic", "langchain_openai", "langchain_anthropic", "langchain_google_genai"}


def modules_after(code, folder):
    (folder / "home").mkdir()
    (folder / "work").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"],
        env=environment | {"HOME": str(folder / "home")},
        cwd=folder / "work",
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return set(done.stdout.splitlines()[-1].split())


def test_importing_the_package_loads_nothing_else(tmp_path):
    modules = modules_after("import langchain_governor", tmp_path)
    assert {name for name in modules if name.startswith("lang")} == {"langchain_governor"}
    assert not modules & (CLI_AND_WEB | PROVIDERS | {"sqlite3", "psycopg", "dulwich"})


def test_defining_and_calling_functions_loads_no_langchain(tmp_path):
    modules = modules_after("from langchain_governor import agentic_function as f; f(lambda: 1)()", tmp_path)
    assert not modules & {"langchain", "langchain_core", "langgraph", "dulwich"}
    assert os.listdir(tmp_path / "work") == []


def test_a_full_run_imports_no_cli_or_web_package_and_leaves_home_empty(tmp_path):
    modules = modules_after(f"import runpy; runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')", tmp_path)
    assert "dulwich" in modules
    assert not modules & (CLI_AND_WEB | PROVIDERS | {"langchain_governor.cli"})
    assert os.listdir(tmp_path / "home") == os.listdir(tmp_path / "work") == []
