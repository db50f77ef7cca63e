"""PostgreSQL, for any number of machines.

Nothing outlives a transaction (no prepared statement, session setting or session lock), so it works through
PgBouncer in transaction mode. A transaction is two round trips: lock and read, then write and commit.
"""

import contextlib
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolClosed

from langchain_governor.errors import ConfigurationError, StoreError
from langchain_governor.stores import forking
from langchain_governor.stores.database import Database, Row, Statement, UnstorableError, Work

CONNECTIONS = 8
ANSWER_SECONDS = 6.0
NOW = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)"

# A worker that freezes with a lock is cut off before those who wait for the lock give up.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    "SET LOCAL idle_in_transaction_session_timeout = '4s'; SET LOCAL lock_timeout = '5s'"
)
_DEFAULTS = {"connect_timeout": 3, "fallback_application_name": "langchain-governor", "keepalives_idle": 30}

# Pools that came through a fork. Their sockets are the parent's, so they are never used, closed or collected.
_inherited: list[object] = []


class _NoAnswerError(psycopg.OperationalError):
    """The server, or a pooler in front of it, has gone silent."""


class _Connection(psycopg.Connection[Row]):
    """A connection that gives up on a silent server, which libpq would wait for without end."""

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._within_deadline(gen), *args, **kwargs)

    def _within_deadline(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        deadline = time.monotonic() + ANSWER_SECONDS
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted  # psycopg comes back several times a second, ready or not.
                if not ready and time.monotonic() > deadline:
                    raise _NoAnswerError(f"it gave no answer in {ANSWER_SECONDS:g} seconds")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value


class PostgreSQL(Database):
    """A small pool of connections, made again after any failure so that recovery waits for no back-off."""

    dialect = "postgresql"
    _HAS_SCHEMA = "SELECT 1 WHERE to_regclass('governor_schema') IS NOT NULL"

    def __init__(self, url: str, *, read_only: bool) -> None:
        given = _parse(url)
        place = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        user = f"{given['user']}@" if "user" in given else ""
        super().__init__(f"postgresql://{user}{place}/{given.get('dbname', '')}", read_only=read_only)
        self._options: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8", "autocommit": True}
        self._options |= {"prepare_threshold": None, "cursor_factory": psycopg.ClientCursor}
        self._lock = threading.Lock()
        self._pool: ConnectionPool[_Connection] | None = None
        forking.watch(self)

    def close(self) -> None:
        """Close the pool."""
        self._discard(self._pool)

    def before_fork(self) -> None:
        """Do nothing: the child keeps no connection."""

    def after_fork(self, in_child: bool) -> None:
        """Leave the pool to the parent."""
        if in_child:
            _inherited.append(self._pool)
            self._pool, self._lock = None, threading.Lock()

    def _transact(self, locks: Sequence[str] | None, reads: Sequence[Statement], work: Work) -> int:
        began = time.monotonic()
        may_retry = True
        while True:
            pool = self._pool or self._open_pool(began)
            connection = None
            try:
                connection = pool.getconn()
                try:
                    cursor = psycopg.ClientCursor(connection)
                    now, rows = _read(cursor, locks, reads)
                    may_retry = False
                    writes = work(now, rows)
                    return 0 if locks is None else _write(cursor, writes)
                except BaseException:
                    connection.close()  # Which rolls back, whatever state the failure left.
                    raise
                finally:
                    pool.putconn(connection)
            except (psycopg.DataError, psycopg.IntegrityError) as error:
                raise UnstorableError(self._describe(_reason(error))) from None
            except psycopg.Error as error:
                # A pooled connection may have died long ago, with a restart that is over.
                is_stale = isinstance(error, PoolClosed) or (connection is not None and _is_cut_off(error))
                failure = None if may_retry and is_stale else self._failed(_reason(error))
                self._discard(pool)
                if failure:
                    raise failure from None
                may_retry = False

    def _open_pool(self, began: float) -> ConnectionPool[_Connection]:
        with self._lock:
            if self._pool is None:
                self.raise_if_failed_since(began)
                try:
                    # The pool would try in the background, and report a time-out in place of the cause.
                    _Connection.connect(**self._options).close()
                except psycopg.Error as error:
                    raise self._failed(_reason(error)) from None
                self._pool = ConnectionPool(
                    connection_class=_Connection,
                    kwargs=self._options,
                    min_size=1,
                    max_size=CONNECTIONS,
                    num_workers=1,
                    timeout=ANSWER_SECONDS,
                    name="langchain-governor",
                    open=True,
                )
            return self._pool

    def _discard(self, pool: ConnectionPool[_Connection] | None) -> None:
        if pool is not None:
            if self._pool is pool:
                self._pool = None
            pool.close()

    def _rows(self, sql: str, params: Sequence[Any]) -> Iterator[Row]:
        size = 1000 if psycopg.capabilities.has_stream_chunked() else 1
        try:
            with contextlib.closing(psycopg.connect(**self._options)) as connection:
                yield from connection.cursor().stream(_marked(sql), params, size=size)
        except psycopg.Error as error:
            raise StoreError(self._describe(_reason(error))) from None


def _read(
    cursor: psycopg.ClientCursor[Row], locks: Sequence[str] | None, reads: Sequence[Statement]
) -> tuple[float, list[list[Row]]]:
    parts = [] if locks is None else [_BEGIN]
    if locks:
        # Advisory locks cover counters that have no row yet. Their one order rules out deadlock.
        keys = sorted({int(lock[:15], 16) for lock in locks})
        parts.append("SELECT " + ", ".join(f"pg_advisory_xact_lock({key})" for key in keys))
    parts += [f"SELECT {NOW}", *(cursor.mogrify(_marked(sql), params) for sql, params in reads)]
    cursor.execute(";".join(parts))
    for _ in range(len(parts) - len(reads) - 1 + (0 if locks is None else _BEGIN.count(";"))):
        cursor.nextset()
    now = cursor.fetchall()[0][0] / 1e6
    rows = []
    while cursor.nextset():
        rows.append(cursor.fetchall() if cursor.pgresult and cursor.pgresult.ntuples else [])
    return now, rows


def _write(cursor: psycopg.ClientCursor[Row], writes: Sequence[Statement]) -> int:
    cursor.execute(";".join([*(cursor.mogrify(_marked(sql), params) for sql, params in writes), "COMMIT"]))
    for _ in writes[1:]:
        cursor.nextset()
    return max(cursor.rowcount, 0)


@lru_cache(maxsize=256)
def _marked(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")


def _is_cut_off(error: psycopg.Error) -> bool:
    """Say whether a connection was found closed: by the network, a shutdown, a pooler or an idle time-out."""
    if not isinstance(error, psycopg.OperationalError) or isinstance(error, _NoAnswerError):
        return False
    return error.sqlstate is None or error.sqlstate.startswith(("08", "57P"))


def _reason(error: psycopg.Error) -> object:
    return error.diag.message_primary or error  # Without the statement, which holds labels.


def _parse(url: str) -> dict[str, Any]:
    """Read a URL. libpq would quote part of a password that breaks one, so its own errors are dropped."""
    given: dict[str, Any] | None = None
    if not set(url.removeprefix("postgresql://").rpartition("@")[0]) & set("@/"):
        with contextlib.suppress(psycopg.Error, ValueError):
            given = conninfo_to_dict(url)
    if given is None or not all(port.isdigit() for port in given.get("port", "").split(",") if port):
        raise ConfigurationError(
            "The store's URL is not valid. Write postgresql://user:password@host:5432/database, with only "
            "libpq's options after it. In a name or a password, write @ as %40, / as %2F and % as %25."
        )
    return given
