"""Tells a model's cache and key function whose call it is. Its config reaches only its callbacks."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.caches import BaseCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig

from langchain_governor._upstream.binding import without_binding
from langchain_governor.engine.meter import open_call

# The latest call's id and metadata. The id is a copy, since a call is known to be dropped when its own is.
_latest: ContextVar[tuple[UUID, Mapping[str, Any]] | None] = ContextVar("governor_caller", default=None)


class _NoteCaller(BaseCallbackHandler):
    run_inline = True  # In the caller's context, where the cache and the key function are asked next.

    def on_chat_model_start(
        self, *_: Any, run_id: UUID, metadata: Mapping[str, Any] | None = None, **__: Any
    ) -> None:
        _latest.set((UUID(int=run_id.int), metadata or {}))


def noting_caller(model: BaseChatModel, *, has_key_function: bool) -> BaseChatModel:
    """Make a newly built model note each call's metadata, if it has a cache or a key function."""
    if has_key_function or isinstance(model.cache, BaseCache):
        model.callbacks = [_NoteCaller()]
    return model


def caller_config() -> RunnableConfig | None:
    """Return what is known of the config of the call that such a model is making now, if it is making one."""
    latest = _latest.get()
    return {"metadata": without_binding(latest[1])} if latest and open_call(latest[0]) else None
