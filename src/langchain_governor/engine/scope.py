"""What a call inherits from the Python code above it: cost labels, a routing decision and a run."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context, ContextVar, Token, copy_context
from typing import NamedTuple

from langchain_governor.engine.run import Run
from langchain_governor.errors import ConfigurationError
from langchain_governor.limits.label_values import BUILT_IN, label_text
from langchain_governor.models.event import UsageEvent
from langchain_governor.models.routing import AgentRoutingDecision

Listener = Callable[[UsageEvent], None]


class Scope(NamedTuple):
    """The enclosing `cost_labels` and `one_run` blocks.

    Attributes:
        labels: Their labels, the inner over the outer.
        blocks: The `cost_labels` blocks that gave them.
        listeners: Their listeners.
        run: The run of the outermost `one_run`, unless that was entered inside a graph or a followed chain.
        entered: The context in which it was entered, which tells.
    """

    labels: Mapping[str, str]
    blocks: tuple[object, ...] = ()
    listeners: tuple[Listener, ...] = ()
    run: Run | None = None
    entered: Context | None = None


scope: ContextVar[Scope] = ContextVar("governor_scope", default=Scope({}))  # noqa: B039

# Set around a model call by whoever chose the model, and copied to that call's event.
routing: ContextVar[AgentRoutingDecision | None] = ContextVar("governor_routing", default=None)


def checked_labels(labels: Mapping[str, object] | None) -> dict[str, str]:
    """Return cost labels as text. A built-in label is refused, and a `None` is left out."""
    if labels is not None and not isinstance(labels, Mapping):
        raise ConfigurationError(f"Cost labels are a dict, such as {{'team': 'search'}}, not {type(labels)}.")
    for key in labels or ():
        if key in BUILT_IN:
            raise ConfigurationError(f"{key!r} is a built-in label and cannot be set. Use another name.")
    return {key: label_text(key, value) for key, value in (labels or {}).items() if value is not None}


class cost_labels:
    """Label every call made inside a `with` block: `with cost_labels(user="u-17"): ...`."""

    def __init__(self, **labels: object) -> None:
        self._labels = checked_labels(labels)
        self._tokens: list[Token[Scope]] = []  # Several tasks may be inside one block.

    def __enter__(self) -> None:
        outer = scope.get()
        self._tokens.append(
            scope.set(Scope({**outer.labels, **self._labels}, (*outer.blocks, self), *outer[2:]))
        )

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        inner = scope.get()
        for token in self._tokens[::-1]:
            with suppress(ValueError, RuntimeError):  # It is another context's.
                scope.reset(token)
                self._tokens.remove(token)
                if self not in inner.blocks:  # A generator's, which outlasted the block around it.
                    scope.set(inner)
                return
        if isinstance(error, Exception):
            return
        raise ConfigurationError(
            "A cost_labels block ended in another context than it began in, so calls may have the wrong "
            "labels. That happens in a generator which is abandoned, or a sync one that a web server runs. "
            "Pass the labels as the config's metadata."
        )

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


class one_run:
    """Make the calls inside a `with` block one run, or part of the run that encloses the block.

    Args:
        listener: Hears the event of each call made inside the block.
    """

    def __init__(self, listener: Listener | None = None) -> None:
        self._listeners = (listener,) if listener else ()

    def __enter__(self) -> None:
        labels, blocks, listeners, run, entered = scope.get()
        if run is None:
            run, entered = Run(), copy_context()
        self._token = scope.set(Scope(labels, blocks, listeners + self._listeners, run, entered))

    def __exit__(self, *_: object) -> None:
        scope.reset(self._token)
