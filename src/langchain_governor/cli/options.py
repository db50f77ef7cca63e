"""The options that several commands share, and what they open."""

from __future__ import annotations

import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from langchain_governor.errors import ConfigurationError, UnknownKeyError, suggest

if TYPE_CHECKING:
    from langchain_governor.usage.stored import StoredUsage

STORE_VARIABLE = "LANGCHAIN_GOVERNOR_STORE"
FORMAT_HELP = "table (the default), json or csv."


class Format(StrEnum):
    """How rows are written."""

    table = "table"
    json = "json"
    csv = "csv"


Store = Annotated[
    str | None,
    Option(
        metavar="URL", help=f"The store's URL, or a SQLite file. By default, the variable {STORE_VARIABLE}."
    ),
]
Config = Annotated[Path | None, Option(metavar="FILE", help="A configuration file that names the store.")]
Since = Annotated[
    str | None,
    Option(metavar="WHEN", help="From this time: 7d, 12h, yesterday, 2027-01-31 or 2027-01-31T09:00."),
]
Until = Annotated[str | None, Option(metavar="WHEN", help="Up to this time, which is left out.")]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="LABEL=VALUE", help="Only this value of a label, or with no value its absence. Repeatable."
    ),
]
Formatted = Annotated[Format, Option("--format", metavar="FORMAT", show_default=False, help=FORMAT_HELP)]


def open_store(store: str | None, config: Path | None) -> StoredUsage:
    """Open the store that the options name."""
    from langchain_governor.usage.stored import StoredUsage

    if store is not None and config is not None:
        raise ConfigurationError("--store and --config both name the store. Give one.")
    if config is not None:
        from langchain_governor.config.load import load_config

        if (store := load_config(config).store_url()) is None:
            raise ConfigurationError(
                f'{config} keeps usage in memory. Add store = "sqlite:///usage.db" to it.'
            )
    elif store is None and not (store := os.environ.get(STORE_VARIABLE)):
        raise ConfigurationError("Name the store with --store sqlite:///usage.db or --config governor.toml.")
    # A path is quoted in errors, so what could be a connection string with a password is not taken for one.
    is_path = os.path.isfile(store) or not set(store) & set(":=@")
    return StoredUsage(f"sqlite:///{store}" if is_path else store)


def wanted_labels(where: list[str] | None) -> dict[str, list[str | None]]:
    """Read `--where`. A label that is given twice may have either value."""
    labels: dict[str, list[str | None]] = {}
    for condition in where or ():
        name, equals, value = condition.partition("=")
        if not (name.strip() and equals):
            raise ConfigurationError(f"--where {condition!r} is not LABEL=VALUE, such as --where user=u-17.")
        if name[-1].isspace():  # Typed as `user = u-17`. Otherwise a space is part of the value.
            value = value.lstrip()
        labels.setdefault(name.strip(), []).append(value or None)
    return labels


def filters_of(
    usage: StoredUsage, where: list[str] | None, since: str | None, until: str | None
) -> dict[str, object]:
    """Return the reader's filters. An age is fixed now, so that every query covers the same time."""
    from langchain_governor.usage.filters import parse_time

    labels = wanted_labels(where)
    times = {
        name: parse_time(name, text)
        for name, text in (("since", since), ("until", until))
        if text is not None
    }
    require_labels(usage, labels)
    return {**labels, **times}


def require_labels(usage: StoredUsage, names: Iterable[str]) -> None:
    """Refuse a label that no event has. Here, unlike in code that runs before any call, it is a mistake."""
    from langchain_governor.usage.reader import ALWAYS_KNOWN

    for name in names:
        if name not in ALWAYS_KNOWN and not usage.has_label(name):
            known = ALWAYS_KNOWN.union(usage.label_names())
            raise UnknownKeyError(f"No event has the label {name!r}. {suggest(name, known)}")
