"""What the package exports, what importing it loads, and which private names of others it touches."""

import ast
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from types import FunctionType

import pytest

import langchain_governor

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "src" / "langchain_governor"
STANDARD_LIBRARY = {"_asdict", "_exit", "_fields", "_getframe", "_getframemodulename", "_make", "_replace"}


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["", ".functions", ".testing"], ids=["root", "functions", "testing"])
def test_the_api_reference_has_every_public_name(name):
    module = importlib.import_module(f"langchain_governor{name}")
    listed = re.findall(r"^::: (\S+)$", page("api.md"), re.MULTILINE)
    documented = {path.rpartition(".")[2] for path in listed}
    assert [name for name in module.__all__ if name not in documented or not getattr(module, name)] == []


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse((SOURCE / "__init__.py").read_text(encoding="utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    seen = {alias.asname: node.module for node in imports for alias in node.names}
    assert seen == {name: f"langchain_governor.{path}" for name, path in langchain_governor._MODULES.items()}


def test_importing_the_package_loads_nothing_else():
    code = (
        "import importlib, sys; old = {*sys.modules}; import langchain_governor; print(*{*sys.modules} - old)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["langchain_governor"]


def test_the_compatibility_page_lists_the_private_names_that_are_touched():
    text = page("compatibility.md").partition("## Private upstream names")[2]
    rows = re.findall(r"^\| (`_.+?) \|.+?\| (.+?) \|", text, re.MULTILINE)
    listed = {
        name: re.findall(r"`(.+?)`", files) for names, files in rows for name in re.findall(r"\w+", names)
    }
    for name, files in listed.items():
        for file in files:
            assert name in (SOURCE / "_upstream" / file).read_text(encoding="utf-8"), f"{file} has no {name}"

    used, ours = set(), set()
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.Attribute(attr=name, ctx=ast.Load()) if re.match(r"_[^_]", name):
                    used.add(name)
                case ast.Constant(value=str(name)) if name.startswith("__pregel"):
                    used.add(name)
                case (
                    ast.Attribute(attr=name, ctx=ast.Store())
                    | ast.Name(id=name, ctx=ast.Store())
                    | ast.FunctionDef(name=name)
                    | ast.AsyncFunctionDef(name=name)
                ):
                    ours.add(name)
    assert used - ours - STANDARD_LIBRARY - set(listed) == set()


def test_every_signature_can_be_read():
    """`help` and `inspect.signature` evaluate annotations, which may name a typing-only import."""
    unreadable = set()
    for found in pkgutil.walk_packages(langchain_governor.__path__, "langchain_governor."):
        if found.name.endswith("__main__"):
            continue
        members = vars(importlib.import_module(found.name)).values()
        classes = [each for each in members if inspect.isclass(each) and each.__module__ == found.name]
        for member in (*members, *(value for cls in classes for value in vars(cls).values())):
            function = member.__func__ if type(member) in (classmethod, staticmethod) else member
            try:
                if type(function) is FunctionType or any(function is cls for cls in classes):
                    inspect.get_annotations(function)
            except NameError:
                unreadable.add(function.__module__)
    assert sorted(unreadable) == []
