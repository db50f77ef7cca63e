"""The chains of wrap hooks in a running agent.

LangChain keeps a chain only as nested closures: each link encloses an `outer` hook and the `inner` rest.
`tests/contracts/test_hooks.py` and `test_neighbours.py` pin each name that is read here.
"""

import inspect
from types import CellType, FunctionType
from typing import Any

from langchain_governor._upstream.graph import current_config, loop_of

_FACTORY = "langchain.agents.factory"


def agent_node(name: str) -> Any:
    """Return a node of the running agent, which is the same object on every step and can be a key."""
    loop: Any = loop_of(current_config())
    node = getattr(loop.nodes.get(name), "bound", None) if loop is not None else None
    return node if type(node).__hash__ is not None else None  # A hand-built graph's may be any runnable.


def cells_of(function: Any) -> dict[str, CellType]:
    """Return the variables that a function of LangChain's agent factory encloses. Any other has none."""
    if type(function) is not FunctionType or function.__module__ != _FACTORY:
        return {}
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def model_chain(node: Any, is_async: bool = False) -> CellType | None:
    """Return the variable in which a model node keeps one of its two chains."""
    prefix = "a" * is_async
    return cells_of(getattr(node, f"{prefix}func", None)).get(f"{prefix}wrap_model_call_handler")


def hooks_in(chain: Any) -> list[Any]:
    """Return a chain's hooks, outermost first, each in its tracing wrapper."""
    cells = cells_of(inspect.unwrap(chain, stop=cells_of))
    parts = [cells[name].cell_contents for name in ("single_handler", "outer", "inner") if name in cells]
    return [hook for part in parts for hook in hooks_in(part)] or [chain]


def rechained(chain: Any, hooks: list[Any]) -> Any:
    """Return a chain of the same kind as `chain`, made of other hooks, and no more than it has."""
    cells = cells_of(chain)
    if "single_handler" in cells:
        return _copy(chain, single_handler=hooks[0])
    if "outer" not in cells:
        return hooks[0]
    # Only a link gives its result the form that the agent expects, so a lone hook needs one too.
    *outers, inner = hooks if len(hooks) > 1 else [_pass_on, *hooks]
    for outer in reversed(outers):
        inner = _copy(chain, outer=outer, inner=inner)
    return inner


def _pass_on(request: object, handler: Any) -> Any:
    return handler(request)


def _copy(function: Any, **variables: object) -> FunctionType:
    cells = cells_of(function) | {name: CellType(value) for name, value in variables.items()}
    return FunctionType(function.__code__, function.__globals__, None, None, tuple(cells.values()))
