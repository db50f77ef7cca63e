"""Writes data to standard output and messages to standard error. Users' text stays text in every format."""

import csv
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO
from uuid import UUID

from langchain_governor.cli.options import Format
from langchain_governor.errors import ConfigurationError, import_extra
from langchain_governor.models.money import plain
from langchain_governor.models.tables import Rows, printable, text_table

# What a spreadsheet takes for the start of a formula, with the full-width forms that some also do.
_FORMULA_MARKS = tuple("=+-@＝＋－＠")


def say(message: str) -> None:
    """Tell the user something that is not data."""
    print(printable(message), file=sys.stderr)


def _json_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        return plain(value)
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, UUID):
        return str(value)
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


to_json = json.JSONEncoder(default=_json_value).encode


def _csv_value(value: Any) -> Any:
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(_FORMULA_MARKS) else text
    return _json_value(value) if isinstance(value, Decimal | datetime) else value


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], stream: TextIO) -> None:
    """Stream rows whose values are in the order of `columns`."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_csv_value, columns))
    writer.writerows(map(_csv_value, row.values()) for row in rows)


def write_rows(format: Format, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows for a program to read."""
    if format is Format.csv:
        write_csv(columns, rows, sys.stdout)
    else:
        print("[", ",".join(f"\n  {to_json(row)}" for row in rows), "\n]", sep="")


def write_table(rows: Rows, *, left: int = 1, styles: Mapping[int, str] | None = None) -> None:
    """Write a table under its headings. It is never cut to the terminal's width, since every digit counts.

    Args:
        rows: The headings, then the rows.
        left: How many columns align to the left.
        styles: A Rich style for some rows, by their place in `rows`.
    """
    text = text_table(rows, left=left)
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        print(text)
        return
    console = import_extra("rich.console", "cli").Console()
    styles = {0: "bold cyan", **(styles or {})}
    for number, line in enumerate(text.split("\n")):
        console.out(line, style=styles.get(number), highlight=False)


def with_progress[T](items: Iterable[T], total: int) -> Iterable[T]:
    """Show on standard error how far the items have been read."""
    console = import_extra("rich.console", "cli").Console(
        stderr=True, color_system=None if os.environ.get("NO_COLOR") else "auto"
    )
    bar = import_extra("rich.progress", "cli").Progress(console=console, redirect_stdout=False)
    with bar:
        yield from bar.track(items, total=total, description="Exporting")


@contextmanager
def destination(path: Path | None) -> Iterator[TextIO]:
    """Open a file to write, or standard output for `None` or `-`."""
    if path is None or str(path) == "-":
        yield sys.stdout
        return
    # SQLite keeps the newest charges beside the database, in files that tab completion offers.
    if (database := Path(re.sub(r"-(wal|shm|journal)\Z", "", str(path)))).is_file():
        with database.open("rb") as existing:
            if existing.read(16) == b"SQLite format 3\0":
                raise ConfigurationError(
                    f"{path} is a database's file, and would be overwritten. Name another."
                )
    with path.open("w", encoding="utf-8", newline="") as stream:
        yield stream
