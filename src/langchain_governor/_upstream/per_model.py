"""Remembers what was read from a chat model, which is the same object on every step."""

import functools
import weakref
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel

Params = Mapping[str, Any]
EMPTY: Params = MappingProxyType({})

# A copy of a model's fields, and what each reader said of them.
_Known = tuple[dict[str, Any], dict[object, Any]]
_kept: dict[int, _Known] = {}  # By id, because models can't be hashed.


class Reader[T](Protocol):
    """Says something of a call to a model, with some keywords."""

    def __call__(self, model: Any, settings: Params = EMPTY, /) -> T:
        """Read the model."""


def per_model[T](read: Callable[[Any, Params], T]) -> Reader[T]:
    """Keep what `read` says of a chat model called with no keywords, until one of its fields changes.

    The result must not refer to the model, which could then never be freed.
    """

    @functools.wraps(read)
    def recall(model: Any, settings: Params = EMPTY, /) -> T:
        known = _kept.get(id(model))
        if settings or not (known or isinstance(model, BaseChatModel)):
            return read(model, settings)
        if known is None or known[0] != model.__dict__:
            known = _start_afresh(model)
        results: dict[object, T] = known[1]
        if read not in results:
            results[read] = read(model, settings)
        return results[read]

    return recall


def _start_afresh(model: BaseChatModel) -> _Known:
    fields = dict(vars(model))  # In one step, since another thread's call may add a cached property.
    fields |= {name: dict(field) for name, field in fields.items() if type(field) is dict}
    if id(model) not in _kept:
        weakref.finalize(model, _kept.pop, id(model), None).atexit = False
    known: _Known = fields, {}
    _kept[id(model)] = known
    return known
