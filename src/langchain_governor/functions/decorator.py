"""`@agentic_function`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import nullcontext
from types import CoroutineType, MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Self, overload

from langchain_governor._io import IO
from langchain_governor._settings import reject_unknown
from langchain_governor.engine.scope import Scope, one_run, scope
from langchain_governor.errors import ConfigurationError
from langchain_governor.functions.definition import DEFAULT_MAX_DEPTH, Definition
from langchain_governor.functions.errors import NestingError
from langchain_governor.functions.frames import Frame, current_frame
from langchain_governor.functions.node import Expose
from langchain_governor.functions.runtime import Runtime, find_runtime
from langchain_governor.functions.values import describe

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool


_SAME_RUN = nullcontext()


def _begin(
    definition: Definition, parent: Frame | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Frame, tuple[Any, ...]]:
    """Start a call. Its runtime is put among its arguments, or taken out if the function takes none."""
    if parent is not None and parent.depth + 1 >= definition.max_depth:
        nested = sum(frame.definition is definition for frame in parent.chain())
        if nested >= definition.max_depth:
            raise NestingError(definition.name, definition.max_depth)

    position = definition.runtime_position
    if position is not None and position < len(args):
        runtime = find_runtime(args[position])
        args = (*args[:position], runtime, *args[position + 1 :])
    else:
        runtime = kwargs.pop("runtime", None)
        if runtime is None and parent is not None and parent.runtime is not None:
            runtime = parent.runtime
        elif runtime is not None or definition.takes_runtime:
            runtime = find_runtime(runtime)
        if definition.takes_runtime:
            kwargs["runtime"] = runtime
    return Frame("code", definition.name, definition.arguments(args, kwargs), runtime, definition), args


def _call(definition: Definition, parent: Frame | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    frame, args = _begin(definition, parent, args, kwargs)
    try:
        result = definition.function(*args, **kwargs)
    except BaseException as error:
        frame.finish(error=error)
        raise
    if type(result) is CoroutineType:  # As from an `async def` behind a plain decorator.
        frame.leave()
        return _carry_on(frame, scope.get(), result)
    frame.finish(result)
    return result


async def _carry_on(frame: Frame, block: Scope, coroutine: Awaitable[Any]) -> Any:
    here = scope.get()  # As for any `async def`, the labels are those around the `await`.
    with scope.set(here if here.run else here._replace(run=block.run, entered=block.entered)):
        frame.enter()
        return await _complete(frame, lambda: coroutine)


async def _complete(frame: Frame, start: Callable[[], Awaitable[Any]]) -> Any:
    try:
        result = await start()
    except BaseException as error:
        frame.finish(error=error)
        raise
    frame.finish(result)
    return result


async def _acall(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    parent = current_frame.get()
    with one_run() if parent is None else _SAME_RUN:
        frame, args = _begin(definition, parent, args, kwargs)
        return await _complete(frame, functools.partial(definition.function, *args, **kwargs))


class AgenticFunction[**P, R]:
    """A function whose calls are nodes of the call tree. `agentic_function` makes one."""

    def __init__(self, definition: Definition) -> None:
        function = definition.function
        self.__name__: str = definition.name  # A `partial` has none.
        self.__qualname__: str = definition.name
        functools.update_wrapper(self, function)
        # With these, `inspect` takes this for a function, and frameworks can tell that it is async.
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(self, name, getattr(function, name, None))
        self.definition = definition
        self._receiver: tuple[object, ...] = ()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function as a node beneath the call that is running."""
        definition = self.definition
        result: Any
        if definition.is_async:
            result = _acall(definition, self._receiver + args, kwargs)
        elif (parent := current_frame.get()) is not None:
            result = _call(definition, parent, self._receiver + args, kwargs)
        else:
            with one_run():
                result = _call(definition, None, self._receiver + args, kwargs)
        return result  # type: ignore[no-any-return]

    __call__.__annotations__ = {}  # noqa: RUF012 (LangGraph would take them for the function's own)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "__annotations__":  # On demand, when the types that they name exist.
                return getattr(self.definition.original, name, {})
            return object.__getattribute__(self, name)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__[S, **Q](
        self: AgenticFunction[Concatenate[S, Q], R], instance: S, owner: type | None = None
    ) -> AgenticFunction[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or self._receiver:
            return self
        bound = object.__new__(AgenticFunction)
        bound.__dict__ = self.__dict__ | {
            "_receiver": (instance,),
            "__wrapped__": MethodType(self.definition.function, instance),
        }
        return bound

    def __reduce__(self) -> str | tuple[Any, ...]:
        return (getattr, (*self._receiver, self.__name__)) if self._receiver else self.__qualname__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AgenticFunction) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return (self.definition, *map(id, self._receiver))

    def __repr__(self) -> str:
        return f"<agentic function {self.__qualname__}>"

    @property
    def spec(self) -> dict[str, Any]:
        """Its `name`, `description`, and the JSON schema of its `parameters` without `runtime`."""
        parameters = self.definition.parameters
        return {
            "name": self.__name__,
            "description": parameters.description,
            "parameters": parameters.schema(),
        }

    def execute(self, /, runtime: Runtime | None = None, **arguments: Any) -> R:
        """Check the arguments against `spec`, convert them to the declared types, and call the function.

        Raises:
            ConfigurationError: An argument is missing, unknown or of the wrong type. Nothing ran.
        """
        args, kwargs = self.definition.parameters.validate(arguments)
        call: Callable[..., R] = self
        return call(*args, **kwargs, runtime=runtime)

    def as_tool(self, runtime: Runtime | None = None) -> BaseTool:
        """Return a LangChain tool that runs the function, by default with the runtime of its caller."""
        from langchain_governor.functions.tool import FunctionTool

        return FunctionTool.of(self, None if runtime is None else find_runtime(runtime))


async def run_function(
    function: AgenticFunction[..., Any],
    checked: tuple[list[Any], dict[str, Any]],
    runtime: Runtime | None,
    io: IO,
) -> Any:
    """Call a sync or async function from either mode, with arguments that `validate` returned."""
    call = functools.partial(function, *checked[0], **checked[1], runtime=runtime)
    return await io.resolve(call() if function.definition.is_async else await io.call(call))


def as_agentic(function: Callable[..., Any]) -> AgenticFunction[..., Any]:
    """Return a function as an agentic one, with default options if it was plain."""
    if inspect.ismethod(function) and isinstance(function.__func__, AgenticFunction):  # A class method.
        return function.__func__.__get__(function.__self__)
    return function if isinstance(function, AgenticFunction) else AgenticFunction(Definition(function))


@overload
def agentic_function[**P, R](function: Callable[P, R], /) -> AgenticFunction[P, R]: ...
@overload
def agentic_function[**P, R](
    *,
    expose: Expose = "io",
    render_range: Mapping[str, int | None] | None = None,
    system: str | None = None,
    max_depth: int = DEFAULT_MAX_DEPTH,
) -> Callable[[Callable[P, R]], AgenticFunction[P, R]]: ...
def agentic_function(
    function: Callable[..., Any] | None = None,
    /,
    *,
    expose: Expose = "io",
    render_range: Mapping[str, int | None] | None = None,
    system: str | None = None,
    max_depth: int = DEFAULT_MAX_DEPTH,
    **unknown: object,
) -> Any:
    """Make a function's docstring the instruction, and its call tree the context, of the model calls in it.

    A parameter named `runtime` is filled from the caller when it is left out.

    Args:
        function: A sync or async function or method.
        expose: What later calls see of this one: its arguments and result (`io`), its model exchanges
            (`llm`), both and its subcalls (`full`), or nothing (`hidden`; none of its text is stored).
        render_range: How much this one sees. `callers`: that many of the nearest callers, and that many of
            the latest calls that they had finished. `subcalls`: that many of its own latest calls. By
            default, all that fits.
        system: The system prompt of its own model calls.
        max_depth: How deep it may be nested in itself.
        unknown: Rejected.
    """
    reject_unknown(agentic_function, unknown)

    def decorate(function: Callable[..., Any]) -> AgenticFunction[..., Any]:
        return AgenticFunction(Definition(function, expose, render_range, system, max_depth))

    return decorate if function is None else decorate(function)


def to_openai_tools(functions: Iterable[Callable[..., Any]]) -> list[dict[str, Any]]:
    """Return functions as the `tools` of OpenAI's Chat Completions API."""
    if not isinstance(functions, Iterable):
        raise ConfigurationError(f"to_openai_tools takes a list of functions, not {describe(functions)}.")
    specs = [as_agentic(function).spec for function in functions]
    check_distinct("functions", [spec["name"] for spec in specs])
    return [{"type": "function", "function": spec} for spec in specs]


def check_distinct(what: str, names: Iterable[str]) -> None:
    """Raise if a model could not tell two things apart by name."""
    seen = set()
    for name in names:
        if name in seen:
            raise ConfigurationError(f"Two {what} are named {name!r}, so a model cannot choose. Rename one.")
        seen.add(name)
