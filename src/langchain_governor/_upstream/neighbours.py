"""The other middleware of the agent that is calling the model.

LangChain tells a middleware nothing of its neighbours, and keeps their order only in the closures of the
agent's model node. `tests/contracts/test_neighbours.py` pins each name that is read here.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_governor._upstream.graph import current_config, loop_of
from langchain_governor._upstream.shortcut import cells_of


def model_node() -> Any:
    """Return the model node of the running agent, which is the same object on every step."""
    loop: Any = loop_of(current_config())
    node = loop.nodes.get("model") if loop is not None else None
    return getattr(getattr(node, "bound", None), "func", None)


def model_wrappers(node: Any) -> list[Any]:
    """Return the middleware that wrap a node's model calls, outermost first."""
    chain = cells_of(node).get("wrap_model_call_handler")
    return list(_unchain(chain.cell_contents)) if chain else []


def _unchain(handler: Any) -> Iterator[Any]:
    hook = inspect.unwrap(handler, stop=lambda hook: hasattr(hook, "__self__"))
    if hasattr(hook, "__self__"):
        yield hook.__self__
        return
    cells = cells_of(hook)
    for name in ("single_handler", "outer", "inner"):
        if name in cells:
            yield from _unchain(cells[name].cell_contents)


def is_harness(middleware: object) -> bool:
    """Return whether Deep Agents supplied a middleware, so that the user did not choose its place."""
    return type(middleware).__module__.startswith(("deepagents.", "langchain_anthropic."))


def summarises_on_overflow(middleware: object) -> bool:
    """Return whether this is Deep Agents' summariser, which answers a `ContextOverflowError` with a retry."""
    packages = (cls.__module__.partition(".")[0] for cls in type(middleware).__mro__)
    return hasattr(middleware, "_determine_cutoff_index") and "deepagents" in packages


def would_summarise(summariser: Any, messages: Sequence[BaseMessage]) -> int:
    """Return how many leading messages the summariser would replace.

    It keeps a tenth of the window of the model that the agent was built with. That can be the whole history,
    and it then fails on an overflow without a retry.
    """
    return max(0, int(summariser._determine_cutoff_index(list(messages))))
