"""What the ledger needs of a back end."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from langchain_governor.limits.admission import Blocked, Request
from langchain_governor.limits.counter import Counter
from langchain_governor.limits.rule import Claim, Rule
from langchain_governor.limits.settlement import Ticket
from langchain_governor.limits.verdict import LimitStatus, LimitWarning
from langchain_governor.models.event import UsageEvent
from langchain_governor.stores.event_source import EventSource


class Store(Protocol):
    """Keeps counters, holds and events. Each method is one atomic step, and may raise `StoreError`."""

    # The limits in force. A SQL store writes their definitions with its next use.
    rules: Sequence[Rule]

    @property
    def events(self) -> EventSource:
        """The read side."""

    def admit(self, request: Request, replacing: Ticket | None) -> Ticket | Blocked:
        """Give up an earlier hold, if there is one, and decide on a call."""

    def settle(self, ticket: Ticket | None, event: UsageEvent | None) -> list[LimitWarning]:
        """Record an event and charge it in place of a hold. With no event, only give up the hold."""

    def read(self, claims: Sequence[Claim]) -> list[Counter]:
        """Return up-to-date copies of counters."""

    def statuses(self) -> list[LimitStatus]:
        """Return each bucket in use, fullest first."""

    def change(self, claim: Claim, change: Callable[[Counter, float], None]) -> None:
        """Apply a function to one counter and the store's time."""

    def forget_runs(self, runs: Collection[str]) -> set[str]:
        """Drop the counters of runs that are over. Return the runs that still have a hold."""
