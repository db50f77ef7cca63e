"""Remembers what was read from a chat model, which is the same object on every step."""

import functools
import weakref
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Protocol, TypeVar

from langchain_core.language_models import BaseChatModel

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Params = Mapping[str, Any]
EMPTY: Params = MappingProxyType({})


class Reader(Protocol[T_co]):
    """Says something of a call to a model, with some keywords."""

    def __call__(self, model: Any, settings: Params = EMPTY, /) -> T_co:
        """Read the model."""


def per_model(read: Callable[[Any, Params], T]) -> Reader[T]:
    """Keep what `read` says of a chat model called with no keywords, until one of its fields changes.

    The result must not refer to the model, which could then never be freed.
    """
    kept: dict[int, tuple[dict[str, Any], T]] = {}  # By id, because models can't be hashed.

    @functools.wraps(read)
    def recall(model: Any, settings: Params = EMPTY, /) -> T:
        known = kept.get(id(model))
        if known and not settings and known[0] == model.__dict__:
            return known[1]
        if settings or not isinstance(model, BaseChatModel):
            return read(model, settings)
        fields = dict(vars(model))  # In one step, since another thread's call may add a cached property.
        fields |= {name: dict(field) for name, field in fields.items() if type(field) is dict}
        result = read(model, settings)
        if known is None:
            weakref.finalize(model, kept.pop, id(model), None).atexit = False
        kept[id(model)] = fields, result
        return result

    return recall
