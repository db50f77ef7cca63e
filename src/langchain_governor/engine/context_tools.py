"""Counts a request's tools and response format, each only once while it stays the same."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from langchain_governor._upstream import schemas
from langchain_governor._upstream.messages import cache_marker
from langchain_governor.context.cache import RecentCache
from langchain_governor.context.meter import CacheWrite, Meter, longer_lived
from langchain_governor.context.schemas import to_json
from langchain_governor.engine.context_history import INCOMPARABLE, Copier
from langchain_governor.errors import ConfigurationError

# What a declaration keeps alive beyond its text, such as a schema class.
_DECLARATION_BYTES = 4096


@dataclass(slots=True)
class Declared:
    """The tokens of one tool or response format, or of all of a request's together.

    Those of a tool that counts only once a search has found it are in `deferred`, with its name.
    """

    tokens: float
    digest: int
    cache_write: CacheWrite = None
    forced: bool = False
    deferred: tuple[tuple[str, float], ...] = ()


_Reader = Callable[[Meter, Any], Declared]

_NOTHING = Declared(0.0, 0)
_declared: RecentCache[tuple[object, Declared]] = RecentCache(32 * 1024 * 1024)


def count_tools(
    meter: Meter, tools: Sequence[Any], tool_choice: object, response_format: object, has_system: bool
) -> Declared:
    """Count the declarations, and the preamble that the provider puts before them."""
    declared = _NOTHING
    if tools:
        label = (len(tools), schemas.tool_label(tools[0]))
        declared = _recall(meter, _read_tools, tools, label, schemas.tool_sources(tools))
    tokens, digest, forced = declared.tokens, declared.digest, False
    if response_format is not None:
        form = _recall_one(meter, _read_format, response_format)
        tokens, digest, forced = tokens + form.tokens, hash((digest, form.digest)), form.forced
    if tools or forced:
        framing = meter.framing
        forced = forced or (tool_choice is not None and schemas.forces_a_tool(tool_choice))
        tokens += framing.tools + framing.forced * forced + framing.shared_system * has_system
    return Declared(tokens, digest, declared.cache_write, forced, declared.deferred)


def _recall(meter: Meter, read: _Reader, item: object, label: object, source: object) -> Declared:
    """Return what `read` gives for `item`, from the cache while `source` equals its copy there."""
    key = (meter, read, label)
    known = _declared.get(key)
    try:
        if known is not None and known[0] == source:
            return known[1]
    except INCOMPARABLE:
        pass
    try:
        declared = read(meter, item)
    except ConfigurationError:
        raise
    except Exception:  # The model's own package will say what is wrong with it, if anything is.
        text = reprlib.repr(item)
        declared = Declared(meter.text(text), hash(text))
    copier = Copier()
    _declared.put(key, (copier.copy(source), declared), copier.size + _DECLARATION_BYTES)
    return declared


def _recall_one(meter: Meter, read: _Reader, item: object) -> Declared:
    return _recall(meter, read, item, schemas.tool_label(item), schemas.tool_sources([item]))


def _read_tools(meter: Meter, tools: Sequence[Any]) -> Declared:
    each = [_recall_one(meter, _read_tool, tool) for tool in tools]
    cache_write = reduce(longer_lived, [one.cache_write for one in each])
    tokens, digest = sum(one.tokens for one in each), hash(tuple(one.digest for one in each))
    return Declared(
        tokens, digest, cache_write, deferred=tuple(pair for one in each for pair in one.deferred)
    )


def _read_tool(meter: Meter, tool: Any) -> Declared:
    options = schemas.tool_options(tool)
    functions = list(schemas.read_functions(tool))
    counts = [meter.function(function) for function in functions]
    tokens = sum(tokens for tokens, _ in counts) + schemas.built_in_tokens(tool)
    digest = hash(tuple(d for _, d in counts))
    if options.get("defer_loading") and functions:
        return Declared(0, digest, cache_marker(options), deferred=((functions[0].name, tokens),))
    return Declared(tokens, digest, cache_marker(options))


def _read_format(meter: Meter, response_format: Any) -> Declared:
    functions, as_tools = schemas.read_format(response_format)
    if as_tools:
        counts = [meter.function(function) for function in functions]
        return Declared(sum(tokens for tokens, _ in counts), hash(tuple(d for _, d in counts)), forced=True)
    text = f"# Response Formats\n\n## {functions[0].name}\n\n{to_json(functions[0].parameters)}"
    return Declared(meter.text(text), hash(text))
