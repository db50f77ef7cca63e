"""The right to make one call."""

import asyncio
import threading
import weakref
from collections import Counter
from contextvars import ContextVar
from typing import Literal

from langchain_governor._io import IO
from langchain_governor.limits.admission import Lowered
from langchain_governor.limits.demand import Demand
from langchain_governor.limits.explain import cut_short
from langchain_governor.limits.settlement import Ticket, charge_of
from langchain_governor.limits.verdict import Refusal
from langchain_governor.models.event import UsageEvent

# The holds of the tools and `spend` blocks that the running code may be inside. Closed ones don't count.
_enclosing: ContextVar[tuple[Hold, ...]] = ContextVar("governor_enclosing", default=())


class Hold:
    """A call that was admitted, and whose worst case is held until it is settled or released.

    Attributes:
        demand: What was asked for.
        ticket: The hold as the store knows it. `None` when no limit applies.
        output_cap: The output that was held for, per reply.
        lowered: Why the call must be sent with that cap: to take only a `share`, or to fit a `budget`.
        open_ended: Whether the cap can't be lowered and all that is left is held. A stream is cut at the cap.
        state: How far it has come.
        tally: Where its charges are added up with those of other calls, by limit name, if anyone asks.
    """

    __slots__ = (
        "_task",
        "_thread",
        "demand",
        "lowered",
        "open_ended",
        "output_cap",
        "state",
        "tally",
        "ticket",
    )

    def __init__(self, demand: Demand, ticket: Ticket | None, io: IO) -> None:
        self.demand = demand
        self.ticket = ticket
        self.state: Literal["open", "released", "settled"] = "open"
        self.tally: Counter[str] | None = None
        if ticket is None:
            self.output_cap = demand.output_cap
            self.lowered: Lowered = None
            self.open_ended = False
            return
        admitted = ticket.admitted
        self.output_cap = admitted.output_cap
        self.lowered = admitted.lowered
        self.open_ended = admitted.open_ended
        self._thread = threading.get_ident()
        task = asyncio.current_task() if io.is_async else None
        self._task = weakref.ref(task) if task else None
        if admitted.enclosing:
            _enclosing.set((*(hold for hold in _enclosing.get() if hold.state == "open"), self))

    def add_to(self, tally: Counter[str], event: UsageEvent) -> None:
        """Add what the call is charged on each limit to a tally."""
        for claim in self.ticket.request.claims if self.ticket else ():
            tally[claim.rule.name] += charge_of(claim, event, self.demand)

    def stop(self) -> Refusal:
        """Describe the budget that set `output_cap`, for a reply that was cut short by it."""
        if self.ticket is None or self.ticket.admitted.bound is None:
            raise RuntimeError("No budget set the output cap of this hold.")
        return cut_short(self.ticket.admitted.bound, self.output_cap)

    def is_callers(self, io: IO) -> bool:
        """Say whether the running code took this hold, so that it can hardly end while that code waits."""
        if self.ticket is None or self.ticket.admitted.enclosing:
            return False
        if io.is_async:
            return self._task is not None and self._task() is asyncio.current_task()
        return self._thread == threading.get_ident()


def is_nested() -> bool:
    """Say whether the running code is inside a tool or `spend` block that holds money."""
    holds = _enclosing.get()
    return bool(holds) and any(hold.state == "open" for hold in holds)
