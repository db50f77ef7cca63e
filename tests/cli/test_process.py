"""The command as a process: terminals, pipes and imports."""

import contextlib
import os
import pty
import re
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from langchain_governor.cli import main
from langchain_governor.models.tables import printable
from tests.reports.sample import AWKWARD, event, fill, ledger

COMMAND = [sys.executable, "-m", "langchain_governor.cli"]
ENV = {
    name: value
    for name, value in os.environ.items()
    if name not in ("NO_COLOR", "FORCE_COLOR", "PYTHONUNBUFFERED")
}
STYLE = re.compile(r"\x1b\[[\d;]*m")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    events = [*ledger(300), *(event(labels={"user": text}) for text in AWKWARD)]
    return ["--store", fill(f"sqlite:///{tmp_path_factory.mktemp('store')}/usage.db", events)]


def on_terminal(arguments, stream, file=None, **env):
    """Return what a terminal shows when it is the process's `stream`. The other stream goes to `file`."""
    ours, theirs = pty.openpty()
    streams = {"stdout": file, "stderr": file, stream: theirs}
    with subprocess.Popen(
        [*COMMAND, *arguments], env={**ENV, "TERM": "xterm", "COLUMNS": "60", **env}, **streams
    ) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
            while chunk := os.read(ours, 65_536):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    return shown.decode().replace("\r\n", "\n")


def test_a_terminal_gets_colour_unless_asked_and_labels_stay_text(store):
    arguments = ["report", "--by", "user", *store]
    coloured, bare = on_terminal(arguments, "stdout"), on_terminal(arguments, "stdout", NO_COLOR="1")
    assert coloured != bare == STYLE.sub("", coloured)
    assert bare.replace("\n", "").isprintable()
    assert all(printable(text) in bare for text in AWKWARD)


def test_export_shows_progress_on_a_terminal_and_keeps_it_out_of_the_data(store, tmp_path):
    with (tmp_path / "out.csv").open("wb") as file:
        shown = on_terminal(["export", *store], "stderr", file, NO_COLOR="1")
    assert "100%" in shown
    assert not STYLE.search(shown)
    piped = subprocess.run(
        [*COMMAND, "export", *store], capture_output=True, env={**ENV, "PYTHONIOENCODING": "ascii"}
    )
    assert (piped.stdout, piped.stderr) == ((tmp_path / "out.csv").read_bytes(), b"")
    assert "日本語".encode() in piped.stdout


@pytest.mark.parametrize("command", [["export"], ["report"]], ids=" ".join)
def test_a_closed_pipe_is_quiet(sql_url, command):
    store = ["--store", fill(sql_url, ledger(1_500))]
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *command, *store], stdout=writer, stderr=subprocess.PIPE, env=ENV)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    "command",
    [["report", "--help"], ["report"], ["report", "--html", "-"], ["status"], ["export"]],
    ids=" ".join,
)
def test_reading_the_ledger_does_not_import_langchain(store, command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *command, *store], capture_output=True, check=True
    )
    imported = set(re.findall(r"\| +(\w+)", done.stderr.decode()))
    assert "typer" in imported
    assert not imported & {"langchain", "langchain_core", "langgraph", "genai_prices", "tiktoken", "psycopg"}


def test_the_command_names_the_extra_that_it_lacks(cli, monkeypatch):
    assert entry_points(group="console_scripts")["langchain-governor"].load() is main
    monkeypatch.setitem(sys.modules, "typer", None)
    status, out, err = cli("--help")
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert "pip install 'langchain-governor[cli]'" in err
