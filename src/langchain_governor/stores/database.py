"""What SQLite and PostgreSQL have in common: transactions, streamed reads, and a checked schema."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, ClassVar, Literal

from langchain_governor.errors import ConfigurationError, StoreError, import_extra
from langchain_governor.stores import schema

Row = tuple[Any, ...]
Statement = tuple[str, Sequence[Any]]
# What earlier transactions noted of the rows that they left, by id. It is emptied if those may have changed.
Memo = dict[str, Any]
# Gets the database's time, the rows of each read and the memo, and returns the statements to write.
Work = Callable[[float, list[list[Row]], Memo], Sequence[Statement]]


class UnstorableError(StoreError):
    """The database is sound, but a value does not fit it."""


class Database(ABC):
    """A database that connects on first use. Placeholders are `?`, and every failure is a `StoreError`.

    Attributes:
        dialect: Which SQL it speaks.
        failed_at: When it last failed, by `time.monotonic`.
    """

    dialect: ClassVar[Literal["sqlite", "postgresql"]]
    _HAS_SCHEMA: ClassVar[str]

    def __init__(self, shown: str, *, read_only: bool) -> None:
        self.failed_at = -math.inf
        self._shown = shown
        self._read_only = read_only
        self._checked = False
        self._failure = ""

    def __repr__(self) -> str:
        return self._shown

    def transact(
        self,
        locks: Sequence[str] | None,
        reads: Sequence[Statement],
        work: Work,
        *,
        is_hold: bool = False,
        ids: Set[str] | None = None,
    ) -> int:
        """Lock, read, and write what a function makes of the rows, in one transaction.

        Args:
            locks: Hex digests. No two transactions that share one run at once. `None` if nothing is written.
            reads: Statements that see everything committed before the locks were granted.
            work: Decides what to write. It may be run again, if nothing was committed.
            is_hold: Whether what is written need not outlast the machine that the caller runs on.
            ids: The rows that the reads are for. If the memo has them all, the reads are left out. Giving
                them is a promise that `work` keeps the memo true. Any other write empties it.

        Returns:
            How many rows the last write changed.
        """
        if not self._checked:
            self._check_schema()
        return self._transact(locks, reads, work, is_hold, ids)

    def fetch(self, *reads: Statement) -> tuple[float, list[list[Row]]]:
        """Return the database's time and the rows of some small reads. It makes no other process wait."""
        if not self._checked:
            self._check_schema()
        return self._fetch(*reads)

    def write(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Run one statement in a transaction of its own, and return how many rows it changed."""
        return self.transact((), (), lambda now, rows, memo: [(sql, params)])

    def rows(self, sql: str, params: Sequence[Any] = ()) -> Iterator[Row]:
        """Stream a query's rows on a connection of its own, which makes no writer wait."""
        if not self._checked:
            self._check_schema()
        return self._rows(sql, params)

    def raise_if_failed_since(self, began: float) -> None:
        """Fail at once if the attempt that a caller queued behind has failed, so that no queue builds up."""
        if self.failed_at > began:
            raise StoreError(self._failure)

    @abstractmethod
    def close(self) -> None:
        """Give back connections. Later use opens them again."""

    @abstractmethod
    def _transact(
        self,
        locks: Sequence[str] | None,
        reads: Sequence[Statement],
        work: Work,
        is_hold: bool = False,
        ids: Set[str] | None = None,
    ) -> int: ...

    @abstractmethod
    def _rows(self, sql: str, params: Sequence[Any]) -> Iterator[Row]: ...

    def _describe(self, cause: object) -> str:
        reason = " ".join(str(cause).split()).rstrip(".")
        return f"The usage store {self} can't be used: {reason}."

    def _failed(self, cause: object) -> StoreError:
        self._failure = self._describe(cause)
        self.failed_at = time.monotonic()
        self._checked = False  # It may come back restored, empty or upgraded.
        return StoreError(self._failure)

    def _fetch(self, *reads: Statement) -> tuple[float, list[list[Row]]]:
        found = []

        def keep(now: float, rows: list[list[Row]], memo: Memo) -> list[Statement]:
            found.append((now, rows))
            return []

        self._transact(None, reads, keep)
        return found[-1]

    def _check_schema(self) -> None:
        version = 0
        if self._fetch((self._HAS_SCHEMA, ()))[1][0]:
            version = self._version(self._fetch((schema.READ_VERSION, ()))[1][0])
        if version < schema.VERSION:
            if self._read_only:
                age = f"has the older schema {version}" if version else "has no usage tables"
                raise StoreError(
                    f"The usage store {self} {age}. Check its URL. A recorder creates and upgrades the "
                    "tables on its first use; reading never does."
                )
            self._transact(
                [schema.LOCK],
                [(schema.CREATE_VERSION, ()), (schema.READ_VERSION, ())],
                lambda now, rows, memo: [
                    (sql, ()) for sql in schema.upgrade(self._version(rows[1]), self.dialect)
                ],
            )
        self._checked = True

    def _version(self, rows: list[Row]) -> int:
        version: int = rows[0][0] or 0
        if version > schema.VERSION:
            raise StoreError(
                f"The usage store {self} has schema version {version}, and this release of "
                f"langchain-governor knows only up to {schema.VERSION}. Upgrade langchain-governor."
            )
        return version


def open_database(url: str, *, read_only: bool) -> Database:
    """Return the database that a store's URL names, without connecting to it.

    Raises:
        ConfigurationError: The URL is not a store's. The message never repeats it, as it may hold a password.
    """
    scheme, _, rest = url.strip().partition("://") if isinstance(url, str) else ("", "", "")
    scheme = scheme.lower().partition("+")[0]  # SQLAlchemy's URLs name a driver there.
    if scheme == "sqlite" and rest.startswith("/"):
        from langchain_governor.stores.sqlite import SQLite

        return SQLite(rest[1:], read_only=read_only)
    if scheme in ("postgresql", "postgres"):
        for module in ("psycopg", "psycopg_pool"):
            import_extra(module, "postgres")
        from langchain_governor.stores.postgres import PostgreSQL

        return PostgreSQL(f"postgresql://{rest}", read_only=read_only)
    raise ConfigurationError(
        "A store is a URL: 'sqlite:///usage.db' (with four slashes before an absolute path) or "
        "'postgresql://user@host/database'."
    )
