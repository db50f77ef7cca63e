"""PostgreSQL, for any number of machines.

No setting or lock outlives a transaction, so it works through PgBouncer in transaction mode.
A transaction is two round trips: lock and read, then write and commit.
"""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence, Set
from functools import cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import PoolClosed

from langchain_governor.errors import ConfigurationError, StoreError
from langchain_governor.stores import forking
from langchain_governor.stores.database import Database, Row, Statement, UnstorableError, Work
from langchain_governor.stores.postgres_pool import Pool
from langchain_governor.stores.postgres_wire import Connection, NoAnswerError, marked, rows_of

NOW = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)"

_BEGIN: Statement = ("BEGIN ISOLATION LEVEL READ COMMITTED", ())
# A worker that freezes with a lock is cut off before those who wait for the lock give up.
_TIMEOUTS = (
    "set_config('idle_in_transaction_session_timeout', '4s', true), set_config('lock_timeout', '5s', true)"
)
_DEFAULTS = {"connect_timeout": 3, "fallback_application_name": "langchain-governor", "keepalives_idle": 30}

# Pools that came through a fork. Their sockets are the parent's, so they are never used, closed or collected.
_inherited: list[object] = []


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
        self._pool: Pool | None = None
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

    def _transact(
        self,
        locks: Sequence[str] | None,
        reads: Sequence[Statement],
        work: Work,
        is_hold: bool = False,
        ids: Set[str] | None = None,
    ) -> int:
        began = time.monotonic()
        may_retry = True
        while True:
            pool = self._pool or self._open_pool(began)
            connection = None
            try:
                connection = pool.take()
                try:
                    now, rows = _read(connection, locks, reads)
                    may_retry = False
                    writes = work(now, rows, {})  # No memo: only a read can tell who else has written.
                    return 0 if locks is None else _write(connection, writes)
                except BaseException:
                    connection.close()  # Which rolls back, whatever state the failure left.
                    raise
                finally:
                    pool.give_back(connection)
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

    def _open_pool(self, began: float) -> Pool:
        with self._lock:
            if self._pool is None:
                self.raise_if_failed_since(began)
                try:
                    # The pool would try in the background, and report a time-out in place of the cause.
                    Connection.connect(**self._options).close()
                except psycopg.Error as error:
                    raise self._failed(_reason(error)) from None
                self._pool = Pool(self._options)
            return self._pool

    def _discard(self, pool: Pool | None) -> None:
        if pool is not None:
            if self._pool is pool:
                self._pool = None
            pool.close()

    def _rows(self, sql: str, params: Sequence[Any]) -> Iterator[Row]:
        size = 1000 if psycopg.capabilities.has_stream_chunked() else 1
        try:
            with contextlib.closing(psycopg.connect(**self._options)) as connection:
                yield from connection.cursor().stream(marked(sql), params, size=size)
        except psycopg.Error as error:
            raise StoreError(self._describe(_reason(error))) from None


def _read(
    connection: Connection, locks: Sequence[str] | None, reads: Sequence[Statement]
) -> tuple[float, list[list[Row]]]:
    # Advisory locks cover counters that have no row yet. Their one order rules out deadlock.
    keys = sorted({int(lock[:15], 16) for lock in locks or ()})
    opening = [(f"SELECT {NOW}", keys)] if locks is None else [_BEGIN, (_locking(len(keys), NOW), keys)]
    first, *results = connection.exchange([*opening, *reads])[len(opening) - 1 :]
    return int(first.get_value(0, first.nfields - 1) or 0) / 1e6, [*map(rows_of, results)]


@cache
def _locking(count: int, now: str) -> str:
    # One statement costs less than four. Its columns are worked out in order, so the time comes last.
    return f"SELECT {_TIMEOUTS}, {'pg_advisory_xact_lock(?), ' * count}{now}"


def _write(connection: Connection, writes: Sequence[Statement]) -> int:
    results = connection.exchange([*writes, ("COMMIT", ())])
    return (results[-2].command_tuples or 0) if writes else 0


def _is_cut_off(error: psycopg.Error) -> bool:
    """Say whether a connection was found closed: by the network, a shutdown, a pooler or an idle time-out."""
    if not isinstance(error, psycopg.OperationalError) or isinstance(error, NoAnswerError):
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
