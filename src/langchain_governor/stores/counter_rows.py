"""Counters as rows of a SQL store."""

import binascii
import json
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import starmap
from operator import attrgetter

from langchain_governor.limits.counter import Counter, Turn
from langchain_governor.limits.rule import Claim
from langchain_governor.stores.database import Memo, Row, Statement
from langchain_governor.stores.event_table import load_text, store_text
from langchain_governor.stores.rows import digest, marks, microseconds, to_json

# A counter's terms seldom change. Its figures change with every call, and no index covers them.
_TERMS = ("turn", "run", "expires_us", "opened_us", "amount", "granted", "warned")
_FIGURES = ("spent", "held", "enclosing", "log")
COUNTER_COLUMNS = ", ".join(("id", *_TERMS, *_FIGURES))

_UPDATE = "UPDATE governor_counters SET spent = ?, held = ?, enclosing = ?, log = NULLIF(?, '') WHERE id = ?"
_UPSERT = (
    f"INSERT INTO governor_counters (limit_id, labels, {COUNTER_COLUMNS}) "
    f"VALUES (?, ?, ?, {marks(_TERMS)}, ?, ?, ?, NULLIF(?, '')) ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in (*_TERMS, *_FIGURES))
)
_ENTRY = struct.Struct("<dq")
_terms = attrgetter("turn", "run", "expires", "opened", "amount", "granted", "warned")


class StoredCounter(Counter):
    """A counter that knows what its row holds.

    Attributes:
        terms: The row's terms, as a counter has them. Empty if there is no row.
        figures: The row's figures, as text.
    """

    terms: Row = ()
    figures: Row = ()

    def has_new_turn(self) -> bool:
        """Say whether the turn is other than the row's."""
        return self.turn != (self.terms[0] if self.terms else None)


def select_counters(ids: Sequence[str]) -> Statement:
    """Return the statement that reads some counters."""
    return _select_counters(len(ids)), ids


@lru_cache(maxsize=64)
def _select_counters(count: int) -> str:
    return f"SELECT {COUNTER_COLUMNS} FROM governor_counters WHERE id IN ({marks(range(count)) or 'NULL'})"


def _store_log(log: list[tuple[float, int]]) -> str:
    # Packed, since a busy rate's log is read and written with every call, and JSON takes ten times as long.
    return binascii.b2a_base64(b"".join(starmap(_ENTRY.pack, log)), newline=False).decode()


def _load_log(text: str) -> list[tuple[float, int]]:
    return list(_ENTRY.iter_unpack(binascii.a2b_base64(text)))


def load_counter(row: Row) -> StoredCounter:
    """Make a counter of `COUNTER_COLUMNS`."""
    _, turn, run, expires, opened, amount, granted, warned, spent, held, enclosing, log = row
    counter = StoredCounter(
        -math.inf if opened is None else opened / 1e6,
        math.inf if expires is None else expires / 1e6,
        run and load_text(run),
        int(amount),
        int(spent),
        int(held),
        int(enclosing),
        int(granted),
        bool(warned),
        _load_log(log) if log else [],
        Turn(*json.loads(turn)) if turn else None,
    )
    counter.terms, counter.figures = _terms(counter), (spent, held, enclosing, log or "")
    return counter


def _store_terms(counter: Counter) -> Row:
    return (
        to_json(counter.turn) if counter.turn else None,
        counter.run and store_text(counter.run),
        None if counter.expires == math.inf else microseconds(counter.expires),
        None if counter.opened == -math.inf else microseconds(counter.opened),
        str(counter.amount),
        str(counter.granted),
        int(counter.warned),
    )


class Counters(dict[str, StoredCounter]):
    """The counters that one transaction has locked, by id. One that has no row is blank.

    They come from the first of its reads or, if those were left out, from the memo. A counter is out of the
    memo until it is saved, so a change that is not written is not remembered either.
    """

    __slots__ = ("_memo",)

    def __init__(self, ids: Iterable[str], rows: list[list[Row]], memo: Memo) -> None:
        self._memo = memo
        if rows:
            for counter_id in ids:
                memo.pop(counter_id, None)
            for row in rows[0]:
                self[row[0]] = load_counter(row)
        else:
            for counter_id in ids:
                self[counter_id] = memo.pop(counter_id)

    def __missing__(self, counter_id: str) -> StoredCounter:
        counter = self[counter_id] = StoredCounter()
        return counter

    def save(self, claims: Mapping[str, Claim | None]) -> list[Statement]:
        """Return the statements that store some counters, if they changed. Only a claim gives one a row."""
        writes: list[Statement] = []
        for counter_id, claim in claims.items():
            counter = self[counter_id]
            log = _store_log(counter.log) if counter.log else ""
            figures = (f"{counter.spent}", f"{counter.held}", f"{counter.enclosing}", log)
            if (terms := _terms(counter)) != counter.terms:
                if not claim or (not counter.terms and counter == StoredCounter()):
                    continue
                bucket = (digest((claim.rule.identity,)), to_json(claim.labels))
                writes.append((_UPSERT, (*bucket, counter_id, *_store_terms(counter), *figures)))
                counter.terms = terms
            elif figures != counter.figures:
                writes.append((_UPDATE, (*figures, counter_id)))
            counter.figures = figures
            self._memo[counter_id] = counter
        return writes
