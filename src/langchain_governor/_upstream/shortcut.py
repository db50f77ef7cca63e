"""Lets an agent call our hooks without LangChain's tracing wrapper, while nothing is traced.

LangChain puts that wrapper around every hook. With tracing off it only finds out that there is nothing to
record, which takes longer than most of our hooks do. So on its first model call, an agent is given a second
copy of each chain, in which our hooks are bare and a row of them is one link. Other people's hooks keep their
wrappers, a traced run takes the original, and a chain that is not recognised is left as it is.
`tests/contracts/test_hooks.py` pins what is read here.
"""

from functools import partial, update_wrapper
from typing import Any
from weakref import WeakSet

from langchain_core.tracers import LangChainTracer

from langchain_governor._upstream.chains import agent_node, hooks_in, model_chain, rechained
from langchain_governor._upstream.graph import current_config

# The attribute of our hooks. For a model hook, it runs those of a list of middleware as one.
IN_A_ROW = "governor_in_a_row"

# The model nodes of the agents that have been seen to. A traced run enters `add_shortcuts` from every hook.
_done: WeakSet[Any] = WeakSet()


def add_shortcuts() -> None:
    """Give the running agent its second chains, unless it has them."""
    model = agent_node("model")
    if model is None or model in _done:
        return
    for is_async in (False, True):
        if cell := model_chain(model, is_async):
            cell.cell_contents = _with_shortcut(cell.cell_contents)
    tools = agent_node("tools")
    for name in ("_wrap_tool_call", "_awrap_tool_call"):
        if chain := getattr(tools, name, None):
            setattr(tools, name, _with_shortcut(chain))
    _done.add(model)


def _with_shortcut(chain: Any) -> Any:
    if isinstance(chain, partial):  # Another thread was first.
        return chain
    hooks = hooks_in(chain)
    if (bare := _bare(hooks)) == hooks:
        return chain
    return update_wrapper(partial(_choose, chain, rechained(chain, bare)), chain, (), ())


def _bare(hooks: list[Any]) -> list[Any]:
    """Return the hooks, with each row of ours as one that has no wrapper."""
    bare: list[Any] = []
    row: list[Any] = []
    for wrapper in hooks:
        hook: Any = getattr(wrapper, "__wrapped__", None)
        if type(hook) is not partial or not hasattr(hook, IN_A_ROW):
            bare.append(wrapper)
            row = []
        elif not getattr(hook, IN_A_ROW):
            bare.append(hook)
        elif row and row[0].returns_reply_as_is:
            row.insert(0, hook.args[0])
        else:
            row = [hook.args[0]]
            bare.append(partial(getattr(hook, IN_A_ROW), row))
    return bare


def _choose(traced: Any, untraced: Any, request: object, handler: object) -> Any:
    config = current_config()
    for callback in getattr(config and config.get("callbacks"), "handlers", ()):
        if isinstance(callback, LangChainTracer):
            return traced(request, handler)
    return untraced(request, handler)
