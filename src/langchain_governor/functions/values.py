"""Turns arguments and results into JSON data, and that data into text for a model."""

import dataclasses
import json
import math
import reprlib
import sys
from collections import deque
from collections.abc import Set
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import singledispatch
from operator import attrgetter
from pathlib import PurePath
from types import MappingProxyType
from typing import Any
from uuid import UUID

from pydantic import BaseModel

MAX_DESCRIPTION = 500
_MAX_NESTING = 64
_MAX_DESCRIBED = 200
_MAX_INT_BITS = 4096  # Python refuses to print much longer integers.

_reprs = reprlib.Repr()
_reprs.maxother = _reprs.maxstring = MAX_DESCRIPTION
_reprs.maxlevel = 3


def clip(text: str, length: int) -> str:
    """Shorten a text, with a mark that says how much is missing."""
    return text if len(text) <= length else f"{text[:length]}… [{len(text) - length:,} more characters]"


def describe(value: object) -> str:
    """Return a bounded description of any object, without consuming or changing it."""
    if isinstance(value, (bytes, bytearray)):
        return f"<{len(value):,} bytes>"
    try:
        return clip(_reprs.repr(value), MAX_DESCRIPTION)
    except Exception:
        return f"<{type(value).__name__}>"


def describe_error(error: BaseException) -> str:
    """Return an error's class and message, bounded."""
    try:
        message = clip(str(error), MAX_DESCRIPTION)
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def snapshot(value: object) -> Any:
    """Return a value as JSON data that later changes to the value do not reach. It never raises."""
    try:
        return _copy(value, _MAX_NESTING, [])
    except Exception:  # Circular, too deep, far from JSON, changed by another thread, or a property raises.
        return describe(value)


def _copy(value: Any, room: int, described: list[object]) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        return value if value.bit_length() <= _MAX_INT_BITS else f"<{value.bit_length():,}-bit integer>"
    if kind is float:
        return value if math.isfinite(value) else repr(value)
    if not room:
        raise RecursionError
    room -= 1
    if isinstance(value, dict):
        return {
            k if type(k) is str else as_text(_copy(k, room, described)): _copy(v, room, described)
            for k, v in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [_copy(item, room, described) for item in value]
    if (data := _stand_in(value)) is not value:
        return _copy(data, room, described)
    described.append(value)
    if len(described) > _MAX_DESCRIBED:
        raise OverflowError
    return describe(value)


@singledispatch
def _stand_in(value: Any) -> object:
    """Return the plain data that an object holds, or else the object. Fields kept out of `repr` stay out."""
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    return value


@_stand_in.register
def _(value: BaseModel) -> object:
    fields = type(value).model_fields
    return {name: item for name, item in value if name not in fields or fields[name].repr}


@_stand_in.register
def _(value: date | time | Decimal | UUID | PurePath) -> object:
    return clip(str(value), MAX_DESCRIPTION)


@_stand_in.register(set)
@_stand_in.register(frozenset)
def _(value: Set[Any]) -> object:
    """In one order in every process, so that a prompt stays cached. Other members may have no order."""
    kinds = set(map(type, value))
    return sorted(value) if kinds <= {str} or kinds <= {int, float} else value


if sys.version_info >= (3, 15):
    _stand_in.register(frozendict, dict)  # noqa: F821
_stand_in.register(MappingProxyType, dict)
_stand_in.register(deque, list)
_stand_in.register(Enum, attrgetter("value"))
_stand_in.register(str, str.__str__)
_stand_in.register(int, int)
_stand_in.register(float, float)


def as_text(data: Any) -> str:
    """Return JSON data as a model should read it: a string as it is, and the rest as JSON."""
    return data if type(data) is str else json.dumps(data, ensure_ascii=False)


def encodable(text: str) -> str:
    """Spell out lone surrogates, which no file, terminal or provider accepts."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
