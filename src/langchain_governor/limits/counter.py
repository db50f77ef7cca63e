"""The state of one bucket of one limit. Every store keeps these, and none computes with them."""

import math
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import NamedTuple

from langchain_governor.limits.rule import Claim

# A rate's log is exact up to this many entries. Beyond, admissions within one such part of the span share
# an entry with the time of the last, which bounds the log and can only delay a call, by that part at most.
_LOG_PARTS = 30


class Turn(NamedTuple):
    """The place of the call that has waited longest, which other processes leave room for."""

    since: float
    until: float
    need: int


@dataclass(slots=True)
class Counter:
    """What one bucket has spent and holds.

    Attributes:
        opened: When it began to count. A hold settles only into the counter that it was taken from.
        expires: When it can no longer bind.
        run: The run whose end is its end, if there is one.
        amount: The limit on the last call, for a reader that does not have the limit's function.
        spent: What was charged. For a rate, the sum of `log`.
        held: The worst case of the calls in flight.
        enclosing: The part of `held` that is for tools and `spend` blocks, inside which calls may be made.
        granted: What was added to the limit for this window.
        warned: Whether this window's warning was given.
        log: For a rate, the time and amount of what was admitted in the last span, oldest first.
        turn: Who is next.
    """

    opened: float = -math.inf
    expires: float = math.inf
    run: str | None = None
    amount: int = 0
    spent: int = 0
    held: int = 0
    enclosing: int = 0
    granted: int = 0
    warned: bool = False
    log: list[tuple[float, int]] = field(default_factory=list)
    turn: Turn | None = None

    def copy(self) -> Counter:
        """Return a counter that is equal, and shares nothing."""
        counter = Counter(*_fields(self))
        counter.log = list(self.log)
        return counter

    def advance(self, claim: Claim, now: float) -> None:
        """Bring the counter up to now: begin a new window, or forget what has left a rate's span."""
        rule = claim.rule
        self.amount = claim.amount
        self.run = claim.run or self.run
        if rule.span:
            log = self.log
            while log and log[0][0] + rule.span <= now:
                self.spent -= log.pop(0)[1]
            self._outlast(now, rule.span)
            return
        start, end = rule.bounds(now)
        if self.opened <= start and (self.opened < start or start == -math.inf):
            self.opened = now
            self.spent = self.held = self.enclosing = self.granted = 0
            self.warned = False
        # If the clock went back, the later window goes on counting.
        self.expires = end if self.opened < end else rule.bounds(self.opened)[1]

    def add_to_log(self, amount: int, now: float, span: float) -> float:
        """Count an amount against a rate, and return the time under which it is counted."""
        log = self.log
        self.spent += amount
        if log:
            last, earlier = log[-1]
            part = span / _LOG_PARTS
            if now <= last or (len(log) >= _LOG_PARTS and now // part == last // part):
                now, amount = max(now, last), amount + earlier
                log.pop()
        log.append((now, amount))
        self._outlast(now, span)
        return now

    def take_from_log(self, amount: int, at: float) -> None:
        """Give back part of what `add_to_log` counted at a time that is still in the span."""
        for index, (time, counted) in enumerate(self.log):
            if time >= at:
                amount = min(amount, counted)
                self.log[index] = (time, counted - amount)
                self.spent -= amount
                return

    def time_until(self, room: int, limit: int, now: float, span: float) -> float:
        """Return how long it is until a rate has some room."""
        excess = self.spent + room - limit
        wait = 0.0
        for time, counted in self.log:
            if excess <= 0:
                break
            excess -= counted
            wait = time + span - now
        return wait

    def _outlast(self, now: float, span: float) -> None:
        # In whole minutes, so that a store seldom has to update its index.
        last = max(now, self.log[-1][0]) if self.log else now
        self.expires = (last + span) // 60 * 60 + 60


_fields = attrgetter(*(each.name for each in fields(Counter)))
