"""The model that a call goes to, and the call's shape, from a model object."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableWithFallbacks

from langchain_governor._upstream.per_model import EMPTY, Params, per_model
from langchain_governor._upstream.schemas import extras_in
from langchain_governor._upstream.shape import Shape, shape_of_call
from langchain_governor.models.target import Target


def chat_model_in(model: object) -> BaseChatModel | None:
    """Return the chat model itself, or the one inside a binding or `.with_fallbacks()`."""
    while not isinstance(model, BaseChatModel):
        if isinstance(model, RunnableBinding):
            model = model.bound
        elif isinstance(model, RunnableWithFallbacks):
            model = model.runnable
        else:
            return None
    return model


def fallbacks_of(model: object) -> Sequence[object]:
    """Return the models that `.with_fallbacks()` sends the same keywords to, after any error at all."""
    return model.fallbacks if isinstance(model, RunnableWithFallbacks) else ()


@per_model
def described(chat: BaseChatModel, settings: Params) -> tuple[Params, Params]:
    """Return the parameters and the metadata that a callback is told of a model."""
    metadata: dict[str, Any] = {**chat._get_ls_params(), **(chat.metadata or {})}
    metadata.setdefault("ls_max_tokens", vars(chat).get("max_tokens"))  # Not every class declares it.
    return chat.asdict(), metadata


@per_model
def shape_of(model: object, settings: Params) -> Shape:
    """Return the shape that a call to a model with these keywords will have."""
    chat = chat_model_in(model)
    if chat is None:
        return Shape(Target("unknown", type(model).__name__), extras=extras_in(settings))
    params, metadata = described(chat)
    declared = settings.get("max_output_tokens") or settings.get("max_tokens") or metadata["ls_max_tokens"]
    return shape_of_call({**params, **settings}, metadata, vars(chat), declared)


def target_of(model: object, settings: Params = EMPTY) -> Target:
    """Return the model that a call with these keywords goes to."""
    return shape_of(model, settings).target
