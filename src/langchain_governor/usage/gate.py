"""Waiting for admission: when a blocked call asks again, and when it gives up."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import replace

from langchain_governor._io import IO
from langchain_governor.limits.admission import TURN_SECONDS, Blocked, Request
from langchain_governor.limits.explain import refusal_of
from langchain_governor.limits.settlement import Ticket
from langchain_governor.limits.verdict import Refusal
from langchain_governor.usage.books import Books
from langchain_governor.usage.waiting import Lines, Waiter

# How long a call waits for a hold that its own caller took. Such a hold ends only if it was handed on.
OWN_HOLD_SECONDS = 10.0

_LONGEST_SLEEP = 1.0
_FIRST_POLL = 0.005
_LONGEST_POLL = 0.1


async def wait_for_room(
    books: Books, request: Request, blocked: Blocked, refresh: Callable[[], None], io: IO
) -> Ticket | Refusal:
    """Keep asking for a call that was blocked, in its turn, until it is admitted or must be refused.

    Before each try, `refresh` brings its claims up to date with the limits.
    """
    if blocked.reason != "busy":
        return refusal_of(blocked)
    began = time.monotonic()
    lines = books.lines
    own = [hold.ticket for hold in list(books.open) if hold.ticket and hold.is_callers(io)]
    request.urgent = request.nested or bool(own)
    request.since = min(request.since, blocked.standing.now)
    # A blocking call on an event loop's thread can't stand behind that loop's tasks: they aren't running.
    queues = request.since > -math.inf and (io.is_async or not _loop_is_running())
    waiter = Waiter(io, urgent=request.urgent or not queues)
    if not waiter.urgent and (late := _after_line(blocked, lines)).wait > blocked.timeout:
        return refusal_of(late)
    poll = _FIRST_POLL
    try:
        while True:
            standing = blocked.standing
            is_rate = bool(standing.claim.rule.span)
            stuck = not is_rate and standing.needed > standing.limit - standing.spent - _held(own, blocked)
            patience = blocked.timeout if is_rate or request.demand.can_wait else 0.0
            deadline = began + (min(patience, OWN_HOLD_SECONDS) if stuck and own else patience)
            left = deadline - time.monotonic()
            if not is_rate and await books.reap_if_due(io):
                pass  # Holds of dead workers were in the way.
            elif blocked.wait > max(left, 0) or (left <= 0 and not request.behind):
                return refusal_of(blocked, own_holds=stuck and bool(own))
            elif waiter.line != standing.claim.key:
                # No sleep for one who leads: room may have been made before it could be woken.
                lines.move(waiter, standing.claim)
            elif left > 0 and lines.leads(waiter):
                poll = min(poll * 1.5, _LONGEST_POLL)
                await waiter.sleep(min(left, _pause(blocked, poll if books.is_shared else None)))
            while not lines.leads(waiter) and (left := deadline - time.monotonic()) > 0:
                await waiter.sleep(min(left, _LONGEST_SLEEP))
            refresh()

            # The last try ignores the line, so that a stalled leader can't cause a refusal.
            in_time = time.monotonic() < deadline
            request.behind = lines.ahead(request.claims, waiter) if queues and in_time else ()
            request.takes_turn = books.is_shared and in_time
            verdict = await books.admit(request, None, io)
            if isinstance(verdict, Ticket):
                return verdict
            if verdict.reason != "busy":
                return refusal_of(verdict)
            blocked = verdict
    finally:
        lines.move(waiter, None)


def _after_line(blocked: Blocked, lines: Lines) -> Blocked:
    """Add to a wait for a rate the spans that this process's earlier calls will fill."""
    standing = blocked.standing
    claim = standing.claim
    if not (claim.rule.span and claim.lost):
        return blocked
    spans, rest = divmod(lines.wanted.get(claim.key, 0) + claim.lost - 1, claim.amount)
    wait = max(blocked.wait, spans * claim.rule.span + (blocked.wait if rest + 1 >= standing.needed else 0))
    return replace(blocked, wait=wait, standing=standing._replace(resets_at=standing.now + wait))


def _pause(blocked: Blocked, poll: float | None) -> float:
    """Return how long the leader of a line sleeps. Other processes can't wake it, so then it polls."""
    if poll is None:
        return min(blocked.wait or _LONGEST_SLEEP, _LONGEST_SLEEP)
    return min(blocked.wait or poll, TURN_SECONDS / 4)


def _held(tickets: list[Ticket], blocked: Blocked) -> int:
    key = blocked.standing.claim.key
    return sum(
        held
        for ticket in tickets
        for claim, (held, _) in zip(ticket.request.claims, ticket.admitted.taken, strict=True)
        if claim.key == key
    )


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
