"""Several statements to PostgreSQL in one round trip, with a deadline, through psycopg's libpq layer."""

import selectors
import time
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.pq.abc import PGresult

from langchain_governor.stores.database import Row, Statement

ANSWER_SECONDS = 6.0

_MOST_PREPARED = 64
_MOST_PARAMETERS = 64
_INTEGER_TYPES = (20, 21, 23)
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class NoAnswerError(psycopg.OperationalError):
    """The server, or a pooler in front of it, has gone silent. libpq would wait without end."""


class Connection(psycopg.Connection[Row]):
    """A connection that prepares its statements, unless a pooler may hand each to another session."""

    _prepared_names: dict[str, str] | None = None
    _is_direct = False

    def exchange(self, statements: Sequence[Statement]) -> list[PGresult]:
        """Run statements as one message, and return their results. After an error, close the connection."""
        if self._prepared_names is None:
            # A pooler makes up the process id that it greets a client with.
            (answer,) = self._send("SELECT pg_backend_pid()")
            self._is_direct = rows_of(answer) == [(self.pgconn.backend_pid,)]
            self._prepared_names = {}
        escape = pq.Escaping(self.pgconn).escape_literal
        names = self._prepared_names
        parts, wanted = [], []
        for sql, params in statements:
            values = [
                "NULL"
                if value is None
                else str(value)
                if type(value) is int
                else escape(str(value).encode()).decode()
                for value in params
            ]
            name = names.get(sql)
            if (
                not name
                and self._is_direct
                and 0 < len(params) <= _MOST_PARAMETERS
                and len(names) < _MOST_PREPARED
            ):
                name = names[sql] = f"governor_{len(names)}"
                parts.append(f"PREPARE {name} AS {_fill(sql, [f'${n + 1}' for n in range(len(params))])}")
            wanted.append(len(parts))
            parts.append(f"EXECUTE {name}({','.join(values)})" if name else _fill(sql, values))
        results = self._send(";".join(parts))
        return [results[index] for index in wanted]

    def _send(self, sql: str) -> list[PGresult]:
        pgconn = self.pgconn
        deadline = time.monotonic() + ANSWER_SECONDS
        pgconn.send_query(sql.encode())
        while pgconn.flush():
            self._await(selectors.EVENT_READ | selectors.EVENT_WRITE, deadline)
        results: list[PGresult] = []
        while True:
            while pgconn.is_busy():
                self._await(selectors.EVENT_READ, deadline)
            if (result := pgconn.get_result()) is None:
                return results
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise _error(result)
            results.append(result)

    def _await(self, events: int, deadline: float) -> None:
        with _Selector() as selector:
            selector.register(self.pgconn.socket, events)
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


def _fill(sql: str, values: list[str]) -> str:
    return marked(sql) % tuple(values)


def _error(result: PGresult) -> psycopg.Error:
    # The primary message alone, since the details quote the statement and its labels.
    state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08006").decode()
    message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    try:
        kind = psycopg.errors.lookup(state)
    except KeyError:
        kind = psycopg.DatabaseError
    return kind(message.decode(errors="replace"))
