"""A model request whose output cap stays right when an inner middleware swaps its model."""

import functools
from typing import Any

from langchain_governor._upstream.caps import cap_key, caps_in, with_cap
from langchain_governor._upstream.hooks import Request
from langchain_governor._upstream.targets import chat_model_in


@functools.cache
def _respelling(base: Any) -> Any:
    """`override` builds a new instance of the same class, so the constructor sees every change of model."""

    def init(self: Request, **fields: Any) -> None:
        model, settings = fields["model"], fields["model_settings"] or {}
        caps = caps_in(settings)
        if caps and chat_model_in(model):
            largest = (getattr(model, "profile", None) or {}).get("max_output_tokens") or caps[0]
            settings = with_cap(settings, cap_key(model, settings), min(*caps, largest))
        base.__init__(self, **fields | {"model_settings": settings})

    return type(base.__name__, (base,), {"__init__": init})


def capped(request: Request, settings: dict[str, Any]) -> Request:
    """Return the request with settings that hold a cap, which each later model gets in its own spelling."""
    kind: type = type(request)
    result: Request = _respelling(kind)(**vars(request) | {"model_settings": settings})
    return result
