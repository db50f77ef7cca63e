"""What is known of an agentic function before it is called."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeGuard, get_args

from langchain_governor._settings import check_choice, signature_of
from langchain_governor.errors import ConfigurationError, suggest
from langchain_governor.functions.node import Expose
from langchain_governor.functions.values import describe, snapshot

if TYPE_CHECKING:
    from langchain_governor.functions.parameters import Parameters

DEFAULT_MAX_DEPTH = 50
_RANGE_KEYS = ("callers", "subcalls")


def check_count(name: str, value: object, least: int = 0) -> None:
    """Raise unless `value` is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigurationError(f"{name} must be a whole number, {least} or more, not {describe(value)}.")


def is_function(value: object) -> TypeGuard[Callable[..., Any]]:
    """Whether a value is something to run: a function, a method, or a `partial` of one."""
    return isinstance(value, partial) or (inspect.isroutine(value) and callable(value))


def _is_method(function: Callable[..., Any]) -> bool:
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(owner) and not owner.endswith("<locals>")


def _read_range(render_range: Mapping[str, Any] | None) -> list[int | None]:
    given = {} if render_range is None else render_range
    if not isinstance(given, Mapping):
        raise ConfigurationError(
            f"render_range must be a dict such as {{'callers': 1, 'subcalls': 5}}, not {describe(given)}."
        )
    for key, count in given.items():
        if key not in _RANGE_KEYS:
            raise ConfigurationError(f"render_range: unknown key {key!r}. {suggest(key, _RANGE_KEYS)}")
        if count is not None:
            check_count(f"render_range[{key!r}] (leave it out for all that fits)", count)
    return [given.get(key) for key in _RANGE_KEYS]


class Definition:
    """A function, its options, and what a fast call needs to know of its signature."""

    def __init__(
        self,
        function: Callable[..., Any],
        expose: Expose = "io",
        render_range: Mapping[str, Any] | None = None,
        system: str | None = None,
        max_depth: int = DEFAULT_MAX_DEPTH,
    ) -> None:
        if not is_function(function) or isinstance(function, staticmethod):
            raise ConfigurationError(
                f"An agentic function must be a function or a method, not {describe(function)}. Give options "
                "by keyword, and put @staticmethod or @classmethod above @agentic_function."
            )
        self.original: Callable[..., Any] = function.func if isinstance(function, partial) else function
        self.name: str = getattr(self.original, "__name__", type(self.original).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(
                f"{self.name} is a generator, which has no one result to record. Return a list, or "
                "decorate the function that it calls for each item."
            )
        check_choice("expose", expose, get_args(Expose))
        check_count("max_depth", max_depth, least=1)
        if system is not None and not isinstance(system, str):
            raise ConfigurationError(f"system must be a string, not {describe(system)}.")

        self.function: Callable[..., Any] = function
        self.instructions = inspect.cleandoc(self.original.__doc__ or "")
        self.is_async = inspect.iscoroutinefunction(function)
        self.expose: Expose = expose
        self.callers, self.subcalls = _read_range(render_range)
        self.system = system
        self.max_depth = max_depth

        signature = signature_of(function)
        parameters = list(signature.parameters.values())
        self._positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
        receiver = [name for name in self._positional[:1] if name in ("self", "cls") and _is_method(function)]
        fixed = function.keywords if isinstance(function, partial) else {}  # Not a model's to change.
        self.unseen = frozenset(["runtime", *receiver, *fixed])
        self._defaults = {
            p.name: snapshot(p.default)
            for p in parameters
            if p.default is not p.empty and p.name not in self.unseen
        }
        self.takes_runtime = "runtime" in signature.parameters and "runtime" not in fixed
        self.runtime_position = self._positional.index("runtime") if "runtime" in self._positional else None
        if self.takes_runtime and signature.parameters["runtime"].kind is inspect.Parameter.POSITIONAL_ONLY:
            raise ConfigurationError(
                f"{self.name}: `runtime` is passed by keyword, so move it after the `/`."
            )

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return a call's arguments by name, as JSON data, without `self` and `runtime`."""
        named, unseen = {}, self.unseen
        for name, value in zip(self._positional, args):  # noqa: B905 (a keyword triples the cost of `zip`)
            if name not in unseen:
                named[name] = value if type(value) is str else snapshot(value)
        if len(args) > len(self._positional):
            named[self._rest] = snapshot(args[len(self._positional) :])
        for name, value in kwargs.items():
            if name not in unseen:
                named[name] = value if type(value) is str else snapshot(value)
        for name, value in self._defaults.items():
            named.setdefault(name, value)
        return named

    @cached_property
    def parameters(self) -> Parameters:
        """Its schema and validator. Built on first use, when the types that it names exist."""
        from langchain_governor.functions.parameters import Parameters

        return Parameters(self)
