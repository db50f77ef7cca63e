"""SQLite, for the processes of one machine."""

import contextlib
import os
import random
import sqlite3
import stat
import sys
import threading
import time
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import Any

from langchain_governor.errors import ConfigurationError, StoreError
from langchain_governor.stores import forking
from langchain_governor.stores.database import Database, Memo, Row, Statement, UnstorableError, Work

# How long a writer waits for a lock under which nothing is committed, and how long once that has happened.
LOCK_SECONDS = 5.0
_LOCK_SECONDS_WHEN_DOWN = 0.2
# How long it waits while others keep committing.
_BUSY_SECONDS = 30.0
_MOST_IN_MEMO = 1024
_NOT_THE_OWNER = (
    "it is another user's file and is not in use, so reading it would leave -wal and -shm files that its "
    "owner can't write. Run this as the owner, or read a copy"
)

_jitter = (
    random.SystemRandom()
)  # It leaves the application's seeded sequence alone, and differs after a fork.


class SQLite(Database):
    """One file in write-ahead mode. The threads of a process write through one connection, in turn."""

    dialect = "sqlite"
    _HAS_SCHEMA = "SELECT 1 FROM sqlite_master WHERE name = 'governor_schema'"

    def __init__(self, path: str, *, read_only: bool) -> None:
        if path in ("", ":memory:") or "?" in path or "\0" in path:
            raise ConfigurationError(
                "A SQLite store is a file with no options, as in 'sqlite:///usage.db'. "
                "To keep usage in memory, leave the store out."
            )
        # Absolute, so that a later change of directory does not start a second ledger.
        self._path = Path(os.path.abspath(os.path.expanduser(path)))
        super().__init__(f"sqlite:///{self._path}", read_only=read_only)
        self._lock = threading.Lock()
        self._cursor: sqlite3.Cursor | None = None
        self._memo: Memo = {}
        self._memo_progress: object = None
        self._is_down = False
        self._readers: dict[sqlite3.Connection, threading.RLock] = {}
        self._readers_lock = threading.RLock()
        self._paused: list[threading.RLock] = []
        forking.watch(self)

    def close(self) -> None:
        """Close the writing connection."""
        with self._lock:
            self._disconnect()

    def write(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Run one statement, then pause, so that a loop of them lets other processes in."""
        changed = super().write(sql, params)
        time.sleep(0.005)
        return changed

    def before_fork(self) -> None:
        """Close the connection. One that crosses a fork believes in file locks that the child lacks."""
        self._lock.acquire()
        self._disconnect()
        self._readers_lock.acquire()
        self._paused = list(self._readers.values())
        for lock in self._paused:
            lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        """Close the child's copies of the readers, which is safe before it holds any lock of its own."""
        if in_child:
            while self._readers:
                self._readers.popitem()[0].close()
        while self._paused:
            self._paused.pop().release()
        self._readers_lock.release()
        self._lock.release()

    def _transact(
        self,
        locks: Sequence[str] | None,
        reads: Sequence[Statement],
        work: Work,
        is_hold: bool = False,
        ids: Set[str] | None = None,
    ) -> int:
        began = time.monotonic()
        with self._lock:
            self.raise_if_failed_since(began)
            try:
                execute = self._begin(writes=locks is not None, is_hold=is_hold).execute
                memo = {} if locks is None else self._recall(ids)
                is_known = ids is not None and memo.keys() >= ids
                rows = [] if is_known else [execute(*read).fetchall() for read in reads]
                changed = 0
                for write in work(round(time.time() * 1e6) / 1e6, rows, memo):
                    changed = execute(*write).rowcount
                execute("COMMIT")
            except BaseException as error:
                self._disconnect()  # Which rolls back, whatever state the failure left.
                if isinstance(error, OverflowError | sqlite3.DataError | sqlite3.IntegrityError):
                    raise UnstorableError(self._describe(error)) from error
                if isinstance(error, sqlite3.Error):
                    self._is_down = True
                    raise self._failed(self._explain(error)) from error
                raise
            if locks is not None:
                self._is_down = False
            return changed

    def _begin(self, *, writes: bool, is_hold: bool) -> sqlite3.Cursor:
        """Begin a transaction. SQLite's own waiting backs off so far that a busy neighbour can starve it."""
        began = stalled = time.monotonic()
        progress = None
        while True:
            try:
                cursor = self._cursor or self._connect()
                if writes:
                    # A hold does not wait for the disk: a power cut that loses it also ends its call.
                    cursor.execute("PRAGMA synchronous = NORMAL" if is_hold else "PRAGMA synchronous = FULL")
                    cursor.execute("BEGIN IMMEDIATE")
                else:
                    cursor.execute("BEGIN")
                    self._progress()  # A deferred transaction meets a lock only at its first read.
                return cursor
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                now = time.monotonic()
                if self._cursor:
                    self._cursor.connection.rollback()
                    with contextlib.suppress(sqlite3.OperationalError):
                        if progress != (progress := self._progress()):
                            stalled = now
                patience = _LOCK_SECONDS_WHEN_DOWN if self._is_down else LOCK_SECONDS
                if now > min(stalled + patience, began + _BUSY_SECONDS):
                    raise
                time.sleep(_jitter.uniform(0.0005, 0.004))

    def _recall(self, ids: Set[str] | None) -> Memo:
        """Return the memo for a write that has begun. It lasts while no one else commits."""
        progress = self._progress()
        if ids is None or progress != self._memo_progress or len(self._memo) > _MOST_IN_MEMO:
            self._memo, self._memo_progress = {}, progress
        return self._memo

    def _progress(self) -> object:
        """Return something that changes whenever another connection commits."""
        return self._cursor and self._cursor.execute("PRAGMA data_version").fetchall()

    def _connect(self) -> sqlite3.Cursor:
        connection = self._open("ro" if self._read_only else "rwc", timeout=0)
        try:
            if not self._read_only:
                connection.execute("PRAGMA journal_mode = WAL")
        except BaseException:
            connection.close()
            raise
        self._cursor = connection.cursor()
        return self._cursor

    def _open(self, mode: str, timeout: float) -> sqlite3.Connection:
        if self._read_only and self._would_lock_owner_out():
            raise StoreError(self._describe(_NOT_THE_OWNER))
        uri = f"{self._path.as_uri()}?mode={mode}"
        return sqlite3.connect(uri, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True)

    def _would_lock_owner_out(self) -> bool:
        """Even a reader makes those files, with the database's mode. Only root's are given to the owner."""
        if sys.platform == "win32" or not self._path.exists() or Path(f"{self._path}-wal").exists():
            return False
        file, folder = self._path.stat(), self._path.parent.stat()
        group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
        writable = stat.S_IWGRP if group == file.st_gid else stat.S_IWOTH
        return os.geteuid() not in (0, file.st_uid) and not file.st_mode & writable

    def _disconnect(self) -> None:
        cursor, self._cursor = self._cursor, None
        self._memo = {}  # It may tell of what was rolled back, and the next connection counts progress anew.
        if cursor:
            cursor.close()  # Or its statement, and with that the lock, could outlive the connection.
            cursor.connection.close()

    def _rows(self, sql: str, params: Sequence[Any]) -> Iterator[Row]:
        lock = threading.RLock()  # Held while SQLite runs, so that a fork comes between two batches.
        try:
            with self._readers_lock:
                connection = self._open("ro", timeout=LOCK_SECONDS)
                self._readers[connection] = lock
            try:
                with lock:
                    if self._read_only:  # A report may sort on other cores. A worker's are for its calls.
                        connection.execute("PRAGMA threads = 2")
                    cursor = connection.execute(sql, params)
                while True:
                    with lock:
                        batch = cursor.fetchmany(1000)
                    if not batch:
                        return
                    yield from batch
            finally:
                with self._readers_lock:
                    self._readers.pop(connection, None)
                    connection.close()
        except sqlite3.Error as error:
            raise StoreError(self._describe(self._explain(error))) from error

    def _explain(self, error: sqlite3.Error) -> object:
        if not self._path.parent.is_dir():
            return f"the folder {self._path.parent} does not exist"
        if self._read_only and not self._path.exists():
            return "there is no such file. Check the path"
        if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_READONLY:
            return f"{error}. This user must be able to write it, its folder, and its -wal and -shm files"
        return error
