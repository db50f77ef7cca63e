"""Keeps tenants' replies apart in a LangChain cache that they share.

LangChain keys a reply by the prompt and the model's settings, which say nothing of who asked.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache, InMemoryCache
from langchain_core.globals import get_llm_cache

from langchain_governor._io import ASYNC, BLOCKING, IO, drive
from langchain_governor._upstream.credentials import KeyFunction, current_key
from langchain_governor.errors import ConfigurationError
from langchain_governor.models.profile import ChatModelProfile

_REPLIES_IN_MEMORY = 1000


def scoped_cache(
    cache: object, profile: ChatModelProfile, key: str | KeyFunction | None, scope: Callable[[], str] | None
) -> BaseCache | bool | None:
    """Return what a model's `cache` field should be."""
    if cache is None or cache is True:
        cache = get_llm_cache() or (InMemoryCache(maxsize=_REPLIES_IN_MEMORY) if cache else None)
    if cache is None:  # Left unset, a tenant's model would use a global cache set later, with no scope.
        return False if key or scope or profile.base_url or profile.cost_labels else None
    if cache is False:
        return False
    if not isinstance(cache, BaseCache):
        raise ConfigurationError("cache must be true, false or a LangChain cache, such as InMemoryCache().")
    return _ScopedCache(cache, profile, key, scope)


class _ScopedCache(BaseCache):
    def __init__(
        self,
        cache: BaseCache,
        profile: ChatModelProfile,
        key: str | KeyFunction | None,
        scope: Callable[[], str] | None,
    ) -> None:
        self._cache, self._key, self._scope = cache, key, scope
        self._settings = json.dumps(profile.model_dump(mode="json", exclude_defaults=True), sort_keys=True)

    async def _scoped(self, llm_string: str, io: IO) -> str:
        owner = [self._settings, await current_key(self._key, io), self._scope() if self._scope else None]
        return f"{llm_string}---{hashlib.sha256(json.dumps(owner).encode()).hexdigest()}"

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        return _copied(self._cache.lookup(prompt, drive(self._scoped(llm_string, BLOCKING))))

    async def alookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        return _copied(await self._cache.alookup(prompt, await self._scoped(llm_string, ASYNC)))

    def update(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        self._cache.update(prompt, drive(self._scoped(llm_string, BLOCKING)), return_val)

    async def aupdate(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        await self._cache.aupdate(prompt, await self._scoped(llm_string, ASYNC), return_val)

    def clear(self, **kwargs: Any) -> None:
        self._cache.clear(**kwargs)

    async def aclear(self, **kwargs: Any) -> None:
        await self._cache.aclear(**kwargs)


def _copied(generations: RETURN_VAL_TYPE | None) -> RETURN_VAL_TYPE | None:
    """LangChain marks a hit as free in place, and the call that paid may not have been recorded yet."""
    return generations and [generation.model_copy() for generation in generations]
