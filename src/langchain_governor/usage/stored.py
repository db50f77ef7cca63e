"""A store that already exists, opened to look at."""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING, Self

from langchain_governor.stores.database import open_database
from langchain_governor.stores.event_queries import EventQueries
from langchain_governor.stores.event_source import EventSource, Selection
from langchain_governor.usage.filters import When, parse_time
from langchain_governor.usage.reader import UsageReader

if TYPE_CHECKING:
    from langchain_governor.limits.verdict import LimitStatus


class StoredUsage(UsageReader):
    """Reads a SQLite or PostgreSQL store that others write to, from a notebook, a script or the command line.

    It never creates or migrates a store, so a mistyped path is a `StoreError` and not an empty answer.
    Only `prune` writes.

    Args:
        store: The URL that the recorder was given.
    """

    def __init__(self, store: str) -> None:
        self._url = store
        self._database = open_database(store, read_only=True)
        self._queries = EventQueries(self._database)

    def _source(self) -> EventSource:
        return self._queries

    def _statuses(self) -> list[LimitStatus]:
        from langchain_governor.stores.status import stored_statuses

        return stored_statuses(self._database)

    def limits(self) -> list[LimitStatus]:
        """Return where each bucket of each limit stands, fullest first."""
        return self._statuses()

    def prune(self, before: When) -> int:
        """Delete the events older than a time, and return how many. No budget gets anything back."""
        cutoff = parse_time("before", before)
        if (
            self._queries.span(Selection(until=cutoff)) is None
        ):  # A read first, which fails if there is no store.
            return 0
        with closing(open_database(self._url, read_only=False)) as database:
            return EventQueries(database).prune(cutoff)

    def close(self) -> None:
        """Give up the connections."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"StoredUsage({str(self._database)!r})"
