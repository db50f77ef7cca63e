"""Lets one of our model hooks call the next without LangChain's tracing wrapper, while nothing is traced.

LangChain puts that wrapper around every hook. With tracing off it only finds out that there is nothing to
record, which takes longer than most of our hooks do. The chain of hooks is made of closures, so a copy
in which a row of ours is one link runs LangChain's own code for all else. The agent's chain stays as it is,
and one that is not recognised is used as it is. `tests/contracts/test_hooks.py` pins what is read here.
"""

from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType
from typing import Any

from langchain_core.tracers import LangChainTracer

from langchain_governor._upstream.graph import current_config

# The attribute of a hook that runs several of our middleware as one hook.
IN_A_ROW = "governor_in_a_row"
_COPY = "governor_copy"
_FACTORY = "langchain.agents.factory"


def shortcut(handler: Callable[..., Any]) -> Any:
    """Return a hook's handler, or one that goes straight to those of our hooks that come next."""
    if not _is_link(handler, "inner_handler", "inner") or _is_traced():
        return handler
    rest = _enclosed(handler, "inner")
    if (copy := getattr(rest, _COPY, None)) is None:
        copy = _untraced(rest)
        if type(rest) is FunctionType:
            setattr(rest, _COPY, copy)  # So that it lives just as long as the agent.
    return handler if copy is rest else _with(handler, "inner", copy)


def _is_traced() -> bool:
    callbacks = (current_config() or {}).get("callbacks")
    return any(isinstance(handler, LangChainTracer) for handler in getattr(callbacks, "handlers", ()))


def _untraced(chain: Any) -> Any:
    """Copy a chain with our hooks run in a row, up to the first hook that is someone else's."""
    row: list[Any] = []
    rest = chain
    while rest is not None and (not row or row[-1].__self__.returns_reply_as_is):
        is_link = _is_link(rest, "composed", "outer", "inner")
        hook = getattr(_enclosed(rest, "outer") if is_link else rest, "__wrapped__", None)
        if not isinstance(hook, partial) or not hasattr(hook, IN_A_ROW):
            break
        row.append(hook)
        rest = _enclosed(rest, "inner") if is_link else None
    if not row:
        return chain
    joined = partial(getattr(row[0], IN_A_ROW), [hook.__self__ for hook in row])
    return joined if rest is None else _with(_with(chain, "outer", joined), "inner", _untraced(rest))


def _is_link(function: object, name: str, *variables: str) -> bool:
    """Say whether a function is one of LangChain's closures, with the variables that it is known to have."""
    if type(function) is not FunctionType or function.__name__ != name or function.__module__ != _FACTORY:
        return False
    return set(variables).issubset(function.__code__.co_freevars)


def _enclosed(function: Any, name: str) -> Any:
    return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents


def _with(function: Any, name: str, value: object) -> Any:
    """Copy a closure, with another value for one of its variables."""
    code, cells = function.__code__, list(function.__closure__)
    cells[code.co_freevars.index(name)] = CellType(value)
    return FunctionType(code, function.__globals__, None, None, tuple(cells))
