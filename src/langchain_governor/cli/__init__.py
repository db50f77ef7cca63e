"""The `langchain-governor` command."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from langchain_governor.errors import GovernorError, import_extra
from langchain_governor.models.tables import printable

PROGRAM = "langchain-governor"


def _run(arguments: Sequence[str]) -> int:
    typer = import_extra("typer", "cli")
    from langchain_governor.cli.app import build

    command = build()
    try:
        with command.make_context(PROGRAM, list(arguments) or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit as done:
        return int(done.exit_code)
    except typer.TyperException as error:
        return _fail(error.format_message(), status=2)
    return 0


def _fail(message: str, status: int = 1) -> int:
    print(f"{PROGRAM}: {printable(' '.join(message.split()))}", file=sys.stderr)
    return status


def _discard_output() -> None:
    """Stop Python from complaining, as it exits, of output that it could not write."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A mistake is one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8 whatever the locale. A terminal keeps its own encoding.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # Its pool warns of what the error then says.
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        _discard_output()
        return 0
    except KeyboardInterrupt:
        return 130
    except GovernorError as error:
        return _fail(str(error))
    except OSError as error:
        _discard_output()
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    return status
