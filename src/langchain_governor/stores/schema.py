"""The tables, as forward-only migrations. A released migration never changes."""

from collections.abc import Callable

from langchain_governor.stores import event_table

LOCK = "676f7665726e6f72"
CREATE_VERSION = "CREATE TABLE IF NOT EXISTS governor_schema (version INTEGER NOT NULL PRIMARY KEY)"
READ_VERSION = "SELECT MAX(version) FROM governor_schema"


def _first(dialect: str) -> list[str]:
    # SQLite's integers end at $9.2 million in picodollars, so there an amount is its digits.
    amount, clustered = ("TEXT", " WITHOUT ROWID") if dialect == "sqlite" else ("NUMERIC", "")
    return [
        *event_table.ddl(dialect),
        "CREATE TABLE governor_limits (id TEXT NOT NULL PRIMARY KEY, name TEXT NOT NULL, "
        "definition TEXT NOT NULL, defined_us BIGINT NOT NULL)",
        "CREATE TABLE governor_counters (id TEXT NOT NULL PRIMARY KEY, limit_id TEXT NOT NULL, "
        "labels TEXT NOT NULL, run TEXT, expires_us BIGINT, opened_us BIGINT, "
        f"amount {amount} NOT NULL, spent {amount} NOT NULL, held {amount} NOT NULL, "
        f"enclosing {amount} NOT NULL, granted {amount} NOT NULL, warned INTEGER NOT NULL, "
        f"log TEXT, turn TEXT){clustered}",
        "CREATE INDEX governor_counters_run ON governor_counters (run) WHERE run IS NOT NULL",
        "CREATE INDEX governor_counters_end ON governor_counters (expires_us) WHERE expires_us IS NOT NULL",
        "CREATE TABLE governor_holds (id TEXT NOT NULL PRIMARY KEY, expires_us BIGINT NOT NULL, "
        f"call TEXT NOT NULL){clustered}",
    ]


MIGRATIONS: list[Callable[[str], list[str]]] = [_first]
VERSION = len(MIGRATIONS)


def upgrade(version: int, dialect: str) -> list[str]:
    """Return the statements that bring a schema from some version to the present one."""
    statements = []
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        statements += [*migration(dialect), f"INSERT INTO governor_schema (version) VALUES ({number})"]
    return statements
