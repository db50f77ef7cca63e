"""Several statements to PostgreSQL in one round trip, with a deadline, through psycopg's libpq layer."""

import selectors
import time
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.pq.abc import PGresult

from langchain_governor.stores.database import Row, Statement

ANSWER_SECONDS = 6.0

_MOST_PREPARED = 100
_MOST_PARAMETERS = 64
# A host that vanishes halfway through a pipeline is not idle to the server, and would keep its locks.
_PROBE_CLIENT = (
    "SELECT set_config('tcp_keepalives_idle', '10', false), "
    "set_config('tcp_keepalives_interval', '3', false), set_config('tcp_keepalives_count', '3', false)"
)
_FAILED = pq.ExecStatus.FATAL_ERROR
_INTEGER_TYPES = (20, 21, 23)
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class NoAnswerError(psycopg.OperationalError):
    """The server, or a pooler in front of it, has gone silent. libpq would wait without end."""


class Connection(psycopg.Connection[Row]):
    """A connection that prepares its statements, unless a pooler may hand each to another session."""

    _prepared_names: dict[str, bytes] | None = None
    _is_direct = False

    def exchange(self, statements: Sequence[Statement]) -> list[PGresult]:
        """Run statements as one pipeline, and return their results. After an error, close the connection."""
        pgconn = self.pgconn
        if self._prepared_names is None:
            pgconn.enter_pipeline_mode()
            self._prepared_names = {}
            # A pooler makes up the process id that it greets a client with.
            (answer,) = self.exchange([("SELECT pg_backend_pid()", ())])
            self._is_direct = rows_of(answer) == [(pgconn.backend_pid,)]
            if self._is_direct:
                self.exchange([(_PROBE_CLIENT, ())])
        names = self._prepared_names
        wanted = []
        for sql, params in statements:
            name = names.get(sql)
            if (
                not name
                and self._is_direct
                and len(params) <= _MOST_PARAMETERS
                and len(names) < _MOST_PREPARED
            ):
                name = names[sql] = b"governor_%d" % len(names)
                pgconn.send_prepare(name, _numbered(sql))
                wanted.append(False)
            values = [None if value is None else f"{value}".encode() for value in params] if params else None
            if name:
                pgconn.send_query_prepared(name, values)
            else:
                pgconn.send_query_params(_numbered(sql), values)
            wanted.append(True)
        return [*compress(self._results(len(wanted)), wanted)]

    def _results(self, count: int) -> list[PGresult]:
        """Send the commands that are queued, and return the result of each."""
        pgconn = self.pgconn
        deadline = time.monotonic() + ANSWER_SECONDS
        pgconn.pipeline_sync()
        while pgconn.flush():
            self._await(self._watch(selectors.EVENT_READ | selectors.EVENT_WRITE), deadline)
        results = []
        for _ in range(count + 1):  # The last marks the end of the pipeline.
            while pgconn.is_busy():
                self._await(self._readable, deadline)
            result = pgconn.get_result()
            if result is None:
                raise psycopg.OperationalError("the connection was lost")
            if result.status == _FAILED:
                raise _error(result)
            results.append(result)
            pgconn.get_result()  # The `None` after each, which never waits.
        return results[:-1]

    @cached_property
    def _readable(self) -> selectors.BaseSelector:
        return self._watch(selectors.EVENT_READ)

    def _watch(self, events: int) -> selectors.BaseSelector:
        selector = _Selector()  # Of a kind that holds no descriptor, and so needs no closing.
        selector.register(self.pgconn.socket, events)
        return selector

    def _await(self, selector: selectors.BaseSelector, deadline: float) -> None:
        if not selector.select(deadline - time.monotonic()):
            raise NoAnswerError(f"it gave no answer in {ANSWER_SECONDS:g} seconds")
        self.pgconn.consume_input()


def rows_of(result: PGresult) -> list[Row]:
    """Return a result's rows, with integers as `int` and all else as text."""
    columns: list[Any] = [
        int if result.ftype(n) in _INTEGER_TYPES else bytes.decode for n in range(result.nfields)
    ]
    get = result.get_value
    return [
        tuple([None if (value := get(row, n)) is None else load(value) for n, load in enumerate(columns)])
        for row in range(result.ntuples)
    ]


def marked(sql: str) -> str:
    """Return a statement with `%s` for each `?`."""
    return sql.replace("%", "%%").replace("?", "%s")


@lru_cache(maxsize=_MOST_PREPARED)
def _numbered(sql: str) -> bytes:
    """Return a statement with `$1`, `$2` and so on for its `?`s."""
    return (marked(sql) % tuple(f"${n + 1}" for n in range(sql.count("?")))).encode()


def _error(result: PGresult) -> psycopg.Error:
    # The primary message alone, since the details quote the statement and its labels.
    state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08006").decode()
    message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    try:
        kind = psycopg.errors.lookup(state)
    except KeyError:
        kind = psycopg.DatabaseError
    return kind(message.decode(errors="replace"))
