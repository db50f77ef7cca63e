"""Degrades a call to a fallback, a cheaper model or a larger one. The router and `LLM` both use it."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache
from uuid import UUID

from langchain_core.language_models import BaseChatModel

from langchain_governor._io import IO
from langchain_governor._upstream.context_errors import is_too_long
from langchain_governor._upstream.failures import Attempt, attempt, is_outage, is_unusable
from langchain_governor.engine import scope
from langchain_governor.engine.failover_checks import Ask, lacks_price, low_budget, overflow
from langchain_governor.engine.labels import agent_uuids
from langchain_governor.engine.routing import Links, Route
from langchain_governor.errors import ConfigurationError, MissingExtraError
from langchain_governor.models.routing import AgentRoutingDecision

_log = logging.getLogger("langchain_governor")

Passed = tuple[tuple[str, str], ...]
type Send[T] = Callable[[BaseChatModel], Awaitable[T]]


@lru_cache(maxsize=1024)
def _decision(
    key: str, reason: str, passed_over: Passed, runtime: UUID | None, parent: UUID | None, version: str | None
) -> AgentRoutingDecision:
    """Most calls repeat an earlier decision, and their events share it."""
    return AgentRoutingDecision(
        key=key,
        reason=reason,
        passed_over=passed_over,
        runtime_uuid=runtime,
        parent_uuid=parent,
        profile_version=version,
    )


async def send_to[T](route: Route, reason: str, send: Send[T], io: IO, passed_over: Passed = ()) -> T:
    """Make one attempt, whose event will carry the routing decision."""
    model = await route.ready(io)
    agent, parent = agent_uuids()
    decision = _decision(route.key, reason, passed_over, agent or route.uuid, parent, route.version)
    with scope.routing.set(decision):
        return await send(model)


class _NextRoute(Exception):
    """The attempt failed in a way that another model may not."""


class Failover[T]:
    """One call's walk through a route's links, depth first. No model is sent the request twice."""

    def __init__(self, ask: Ask, send: Send[T], io: IO) -> None:
        self._ask = ask
        self._send = send
        self._io = io
        self._waiting: list[tuple[Route, str]] = []
        self._passed: list[tuple[str, str]] = []
        self._finished: set[str] = set()
        self._economised: set[str] = set()
        self._cooling: tuple[Route, str] | None = None
        self._too_small: tuple[Route, str, Exception] | None = None
        self._error: Exception | None = None
        self._unusable: Exception | None = None

    async def run(self, first: Route, reason: str) -> T:
        """Send the call to the first model that can and should serve it."""
        self._first = first
        self._waiting.append((first, reason))
        while self._waiting:
            route, reason = self._waiting.pop()
            links = route.links
            assert links is not None
            if route.key in self._finished:
                continue
            if route is not first and not await self._is_built(route):
                self._finished.add(route.key)
                self._queue_fallbacks(route, links, "it cannot be built")
                continue
            if (links.profile.larger or route is not first) and await self._outgrown(route, links, reason):
                continue
            if links.profile.cheaper and await self._economise(route, links, links.profile.cheaper):
                continue
            self._finished.add(route.key)
            admission = links.health.admit(links.cooldown, time.monotonic())
            if admission == "closed":
                self._cooling = route, reason
                self._pass(route, links, "cooling down after repeated outages", fallbacks=True)
                continue
            try:
                return await self._attempt(route, links, reason, probe=admission == "probe")
            except _NextRoute:
                continue
        return await self._last_resort()

    async def _last_resort(self) -> T:
        """Go to a model that was passed over, when failing without a try would be worse."""
        chosen = None
        if self._cooling and self._error is None:
            chosen = self._cooling
        elif self._too_small and self._ask.may_shrink:
            chosen = self._too_small[:2]
        elif self._too_small:
            self._too_small[2].__cause__ = self._error
            self._error = self._too_small[2]
        if chosen:
            route, reason = chosen
            assert route.links is not None
            self._passed = [entry for entry in self._passed if entry[0] != route.key]
            with suppress(_NextRoute):
                return await self._attempt(
                    route, route.links, f"{reason}; no other model is left", probe=True
                )
        error = self._error or self._unusable
        assert error is not None
        error.add_note("Tried in turn: " + "; ".join(f"{key!r}, {why}" for key, why in self._passed))
        raise error

    async def _attempt(self, route: Route, links: Links, reason: str, *, probe: bool = False) -> T:
        watch = Attempt()
        try:
            with attempt.set(watch):
                result = await send_to(route, reason, self._send, self._io, tuple(self._passed))
        except Exception as error:
            outage = watch.failed and is_outage(error)
            if outage:
                links.health.failed(links.cooldown, time.monotonic())
            elif probe:
                links.health.probe_unused()
            if watch.failed and route is not self._first and is_unusable(error):
                _log.warning(
                    "The profile %r cannot stand in for another: %s.", route.key, type(error).__name__
                )
                self._pass(route, links, f"unusable ({type(error).__name__})", fallbacks=True)
                self._unusable = error
                raise _NextRoute from None
            if watch.streamed or not (outage or is_too_long(error)):
                raise
            why = "unavailable" if outage else "the request does not fit its window"
            self._pass(route, links, f"{why} ({type(error).__name__})", fallbacks=outage, larger=not outage)
            self._error = error
            raise _NextRoute from None
        if not watch.cached:
            links.health.succeeded(links.cooldown, probe=probe)
        elif probe:
            links.health.probe_unused()
        return result

    async def _is_built(self, route: Route) -> bool:
        """Build a stand-in's model. One with no key or no package must not fail the call."""
        try:
            await route.ready(self._io)
        except (ConfigurationError, MissingExtraError) as error:
            _log.warning("The profile %r cannot stand in for another: %s", route.key, error)
            self._passed.append((route.key, f"it cannot be built: {error}"))
            return False
        return True

    async def _outgrown(self, route: Route, links: Links, reason: str) -> bool:
        error = await overflow(self._ask, await route.ready(self._io), self._io)
        if error is None:
            return False
        self._finished.add(route.key)
        self._too_small = route, reason, error
        self._pass(route, links, "the request does not fit its window", fallbacks=True, larger=True)
        return True

    async def _economise(self, route: Route, links: Links, key: str) -> bool:
        if route.key in self._economised or key in self._finished:
            return False
        self._economised.add(route.key)
        name = await low_budget(self._ask, await route.ready(self._io), links.ledger, self._io)
        if name is None:
            return False
        cheaper = links.neighbour(key)
        if not await self._is_built(cheaper):
            return False
        model = await cheaper.ready(self._io)
        if lacks_price(model, links.ledger):
            self._passed.append((key, "cheaper, but it has no price"))
            return False
        if await overflow(self._ask, model, self._io):
            self._passed.append((key, "cheaper, but the request does not fit its window"))
            return False
        self._passed.append((route.key, f"the budget {name!r} is running low"))
        self._waiting.append((route, f"its cheaper model {key!r} could not serve"))
        self._waiting.append((cheaper, f"cheaper than {route.key!r}, as the budget {name!r} is running low"))
        return True

    def _pass(self, route: Route, links: Links, why: str, *, fallbacks: bool, larger: bool = False) -> None:
        self._passed.append((route.key, why))
        if fallbacks:
            self._queue_fallbacks(route, links, why)
        if larger and links.profile.larger:
            self._waiting.append((links.neighbour(links.profile.larger), f"larger than {route.key!r}: {why}"))

    def _queue_fallbacks(self, route: Route, links: Links, why: str) -> None:
        reason = f"fallback for {route.key!r}: {why}"
        self._waiting += [(links.neighbour(key), reason) for key in reversed(links.profile.fallbacks)]
