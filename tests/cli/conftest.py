import io
from typing import NamedTuple

import pytest

from langchain_governor.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LANGCHAIN_GOVERNOR_STORE", raising=False)

    def run(*arguments, typed=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        return Result(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run
