"""Changed copies of a model request, made in a tenth of the time that `request.override` takes."""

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


def changed(request: Request, field: str, value: object, kind: Any = None) -> Request:
    """Return the request with one field changed. A new model needs `override`, so that subclasses see it."""
    copy: Request = object.__new__(kind or type(request))
    fields = copy.__dict__
    fields.update(request.__dict__)
    fields[field] = value
    return copy


def capped(request: Request, settings: dict[str, Any]) -> Request:
    """Return the request with settings that hold a cap, which each later model gets in its own spelling."""
    kind: type = type(request)
    return changed(request, "model_settings", settings, _respelling(kind))
