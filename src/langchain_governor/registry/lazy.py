"""Builds a runtime's model on first use, and again after `refresh`."""

import threading
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel

from langchain_governor._io import IO
from langchain_governor.registry.identity import Identity


class LazyModel:
    """A model that is built once, and again after each refresh of its runtime."""

    __slots__ = ("_build", "_built", "_identity", "_lock")

    def __init__(self, build: Callable[[], BaseChatModel], identity: Identity) -> None:
        self._build = build
        self._identity = identity
        self._built: tuple[int, BaseChatModel] | None = None
        self._lock = threading.Lock()

    def _current(self) -> BaseChatModel | None:
        built = self._built
        return built[1] if built and built[0] == self._identity.refreshes else None

    def get(self) -> BaseChatModel:
        """Return the model."""
        if (model := self._current()) is None:
            with self._lock:
                if (model := self._current()) is None:
                    refreshes, model = self._identity.refreshes, self._build()
                    self._built = refreshes, model
        return model

    async def ready(self, io: IO) -> BaseChatModel:
        """Return the model. Building imports a provider's package, so it is kept off the event loop."""
        model = self._current()
        return await io.call(self.get) if model is None else model
