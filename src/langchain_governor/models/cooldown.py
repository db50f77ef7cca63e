"""Keeps calls away from a provider that is down."""

import threading
from typing import Literal

from pydantic import Field

from langchain_governor._settings import Settings


class Cooldown(Settings):
    """When a model that keeps failing is passed over.

    Attributes:
        failures: How many outages in a row start the cool-down.
        seconds: The time between probes while it lasts. One that succeeds ends it.
    """

    failures: int = Field(default=3, ge=1, strict=True)
    seconds: float = Field(default=30, gt=0, strict=True, allow_inf_nan=False)


class Health:
    """The recent failures of one model, at one endpoint, with one key."""

    __slots__ = ("_failures", "_lock", "_next_probe")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures = 0
        self._next_probe = 0.0

    def admit(self, cooldown: Cooldown, now: float) -> Literal["open", "probe", "closed"]:
        """Decide whether a call may go. During a cool-down one call in each period goes, as a probe."""
        if self._failures < cooldown.failures:
            return "open"
        with self._lock:
            if now < self._next_probe:
                return "closed"
            self._next_probe = now + cooldown.seconds
            return "probe"

    def succeeded(self, cooldown: Cooldown, *, probe: bool) -> None:
        """Count a reply. Only a probe's ends a cool-down: any other call was sent before the outage."""
        if probe or self._failures < cooldown.failures:
            self._failures = 0

    def failed(self, cooldown: Cooldown, now: float) -> None:
        """Count an outage."""
        with self._lock:
            self._next_probe = now + cooldown.seconds
            self._failures += 1

    def probe_unused(self) -> None:
        """Let the next call probe, because this one ended without showing whether the provider is back."""
        self._next_probe = 0.0
