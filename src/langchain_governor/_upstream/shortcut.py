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


def cells_of(function: Any) -> dict[str, CellType]:
    """Return the variables that a function of LangChain's agent factory encloses. Any other has none."""
    if type(function) is not FunctionType or function.__module__ != _FACTORY:
        return {}
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def shortcut(handler: Callable[..., Any]) -> Any:
    """Return a hook's handler, or one that goes straight to those of our hooks that come next."""
    cells, config = cells_of(handler), current_config()
    if "inner" not in cells:
        return handler
    for callback in getattr(config and config.get("callbacks"), "handlers", ()):
        if isinstance(callback, LangChainTracer):
            return handler
    rest = cells["inner"].cell_contents
    if (copy := getattr(rest, _COPY, None)) is None:
        copy = _untraced(rest)
        if type(rest) is FunctionType:
            setattr(rest, _COPY, copy)  # So that it lives just as long as the agent.
    if copy is rest:
        return handler
    cells["inner"] = CellType(copy)
    return _enclosing(handler, cells)


def _untraced(chain: Any) -> Any:
    """Copy a chain with our hooks run in a row, up to the first hook that is someone else's."""
    row: list[Any] = []
    rest = chain
    while rest is not None and (not row or row[-1].__self__.returns_reply_as_is):
        cells = cells_of(rest)
        is_link = "outer" in cells and "inner" in cells
        hook = getattr(cells["outer"].cell_contents if is_link else rest, "__wrapped__", None)
        if not isinstance(hook, partial) or not hasattr(hook, IN_A_ROW):
            break
        row.append(hook)
        rest = cells["inner"].cell_contents if is_link else None
    if not row:
        return chain
    joined = partial(getattr(row[0], IN_A_ROW), [hook.__self__ for hook in reversed(row)])
    if rest is None:
        return joined
    changed = {"outer": CellType(joined), "inner": CellType(_untraced(rest))}
    return _enclosing(chain, cells_of(chain) | changed)


def _enclosing(function: Any, cells: dict[str, CellType]) -> Any:
    """Copy a closure, with other variables."""
    return FunctionType(function.__code__, function.__globals__, None, None, tuple(cells.values()))
