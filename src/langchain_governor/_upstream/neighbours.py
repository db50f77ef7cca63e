"""The other middleware of the agent that is calling the model.

LangChain tells a middleware nothing of its neighbours. `tests/contracts/test_neighbours.py` pins what is
read here.
"""

import inspect
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_governor._upstream.chains import hooks_in, model_chain


def model_wrappers(node: Any) -> list[Any]:
    """Return the middleware that wrap a model node's calls, outermost first."""
    chain = model_chain(node)
    traced = hooks_in(chain.cell_contents) if chain else []
    hooks = (inspect.unwrap(hook, stop=lambda hook: hasattr(hook, "__self__")) for hook in traced)
    return [hook.__self__ for hook in hooks if hasattr(hook, "__self__")]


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
