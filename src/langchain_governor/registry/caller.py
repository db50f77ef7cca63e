"""Tells a model's cache whose call it is. A config passed straight to a model reaches only its callbacks."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig

_metadata: ContextVar[Mapping[str, Any] | None] = ContextVar("governor_call_metadata", default=None)


class _NoteCaller(BaseCallbackHandler):
    run_inline = True  # In the caller's context, where the cache is asked next.

    def on_chat_model_start(self, *_: Any, metadata: Mapping[str, Any] | None = None, **__: Any) -> None:
        _metadata.set(metadata)


def noting_caller(model: BaseChatModel) -> BaseChatModel:
    """Make a newly built model note each call's metadata, if it has a cache."""
    if isinstance(model.cache, BaseCache):
        model.callbacks = [_NoteCaller()]
    return model


def caller_config() -> RunnableConfig:
    """Return what is known of the config of the call that such a model is making now."""
    return {"metadata": dict(_metadata.get() or {})}
