"""The typed step: a runnable that returns a parsed object, and asks again when the reply does not fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any, Literal, NamedTuple, TypedDict, cast, get_args

from langchain_core.exceptions import ModelRefusalError, OutputParserException
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import TypeAdapter, ValidationError

from langchain_governor._io import ASYNC, BLOCKING, IO, drive
from langchain_governor._settings import check_choice
from langchain_governor._upstream.structured import Parts, rejected_reply, take_apart, was_cut_short
from langchain_governor.engine.context_snapshot import read_messages
from langchain_governor.engine.scope import one_run
from langchain_governor.errors import ConfigurationError, GovernorError
from langchain_governor.models.summary import Totals, UsageSummary
from langchain_governor.registry.dispatch import Dispatch, addressed
from langchain_governor.registry.recent import Recent

Method = Literal["function_calling", "json_schema", "json_mode"]

_CUT_SHORT = "the reply was cut short by the output cap"


class StructuredResult[T](TypedDict):
    """What `structured(Schema, include_raw=True)` returns.

    Attributes:
        parsed: The object.
        raw: The reply that it was read from.
        usage: What all the attempts used and cost.
        attempts: How many replies it took.
    """

    parsed: T
    raw: AIMessage
    usage: UsageSummary
    attempts: int


class StructuredOutputError(GovernorError, OutputParserException):
    """No attempt gave a reply that fits the schema. The message quotes no reply.

    Attributes:
        raw: The last reply.
        usage: What all the attempts used and cost.
        attempts: How many there were.
    """

    def __init__(self, problem: str, raw: AIMessage, usage: UsageSummary, attempts: int) -> None:
        fix = "Raise max_tokens" if problem == _CUT_SHORT else "Raise retries=, or try another method="
        Exception.__init__(self, f"No reply fitted the schema in {attempts} attempt(s): {problem}. {fix}.")
        self.raw, self.usage, self.attempts = raw, usage, attempts
        self.observation, self.llm_output, self.send_to_llm = None, None, False


class _Outcome(NamedTuple):
    raw: AIMessage
    parsed: Any
    error: BaseException | None


class Structured[T](Runnable[LanguageModelInput, T]):
    """The runnable that `LLM.structured` returns."""

    def __init__(
        self,
        dispatch: Callable[[RunnableConfig | None], Dispatch],
        schema: Any,
        method: Method | None,
        strict: bool | None,
        retries: int,
        include_raw: bool,
    ) -> None:
        if method is not None:
            check_choice("method", method, get_args(Method))
        if type(retries) is not int or retries < 0:
            raise ConfigurationError("retries must be a whole number, zero or more.")
        if not isinstance(schema, type | dict):
            raise ConfigurationError(
                f"The schema is of type {type(schema).__name__}. "
                "Give a pydantic class, a dataclass, a TypedDict or a JSON Schema."
            )
        self._dispatch = dispatch
        self._schema = schema
        # Given a dataclass, a provider's package refuses it or returns a dict that it has not checked.
        self._adapter: TypeAdapter[Any] | None = TypeAdapter(schema) if is_dataclass(schema) else None
        options: dict[str, Any] = {"method": method, "strict": strict}
        self._options = {name: value for name, value in options.items() if value is not None}
        self._retries = retries
        self._include_raw = include_raw
        self._chains: Recent[tuple[BaseChatModel, Parts]] = Recent()

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> T:
        """Return the parsed reply."""
        return drive(self._run(input, config, kwargs, BLOCKING))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> T:
        """Return the parsed reply."""
        return await self._run(input, config, kwargs, ASYNC)

    async def _run(self, given: LanguageModelInput, config: Any, settings: dict[str, Any], io: IO) -> T:
        messages, totals, attempts = read_messages(given), Totals(), 0
        with one_run(totals.add):
            dispatch = self._dispatch(config)

            async def send(model: BaseChatModel) -> _Outcome:
                return await self._attempt(dispatch, model, messages, settings, io)

            while True:
                raw, parsed, error = await dispatch.serve(messages, (), send, io)
                attempts += 1
                if isinstance(error, ModelRefusalError):
                    return self._failed(error, raw)
                if self._adapter and parsed is not None:
                    try:
                        parsed = self._adapter.validate_python(parsed)
                    except ValidationError as invalid:
                        error = invalid
                problem = _problem(raw, parsed, error, self._schema)
                if problem is None:
                    break
                if attempts > self._retries:
                    return self._failed(StructuredOutputError(problem, raw, totals.summary(), attempts), raw)
                messages = [*messages, *_correction(raw, problem, error)]
        return self._succeeded(parsed, raw, totals, attempts)

    def _succeeded(self, parsed: Any, raw: AIMessage, totals: Totals, attempts: int) -> T:
        if self._include_raw:
            parsed = StructuredResult(parsed=parsed, raw=raw, usage=totals.summary(), attempts=attempts)
        return cast(T, parsed)

    def _failed(self, error: Exception, raw: AIMessage) -> T:
        raise error

    async def _attempt(
        self,
        dispatch: Dispatch,
        model: BaseChatModel,
        messages: list[BaseMessage],
        settings: dict[str, Any],
        io: IO,
    ) -> _Outcome:
        bound, rest = self._parts(model)
        messages, settings = addressed(model, messages, settings)
        try:
            if bound is None:
                result = await dispatch.run(rest, messages, io, **settings)
                return _Outcome(result["raw"], result["parsed"], result.get("parsing_error"))
            reply = await dispatch.ask(model, messages, bound | settings, io)
        except Exception as error:
            if (raw := rejected_reply(error, self._schema)) is None:
                raise
            return _Outcome(raw, None, error)
        try:
            return _Outcome(reply, await dispatch.run(rest, {"raw": reply}, io), None)
        except Exception as error:  # As with `include_raw`, whatever the parser raises is the reply's fault.
            return _Outcome(reply, None, error)

    def _parts(self, model: BaseChatModel) -> Parts:
        def build() -> tuple[BaseChatModel, Parts]:  # With the model, so that its id stays its own.
            schema = self._adapter.json_schema() if self._adapter else self._schema
            try:
                chain = model.with_structured_output(schema, include_raw=True, **self._options)
            except NotImplementedError as error:
                raise ConfigurationError(
                    f"{type(model).__name__} has no structured output. Use a model that can call tools."
                ) from error
            except (TypeError, ValueError) as error:
                raise ConfigurationError(
                    f"{type(model).__name__} cannot be asked for this schema: {error}"
                ) from error
            return model, take_apart(chain, model)

        return self._chains.get(id(model), build)[1]


class StructuredOrError(Structured[dict[str, Any]]):
    """The runnable that `LLM.with_structured_output(include_raw=True)` returns, in LangChain's shape."""

    def _succeeded(self, parsed: Any, raw: AIMessage, totals: Totals, attempts: int) -> dict[str, Any]:
        return {"raw": raw, "parsed": parsed, "parsing_error": None}

    def _failed(self, error: Exception, raw: AIMessage) -> dict[str, Any]:
        return {"raw": raw, "parsed": None, "parsing_error": error}


def _validation_error(error: BaseException | None) -> ValidationError | None:
    while error is not None and not isinstance(error, ValidationError):
        error = error.__cause__
    return error


def _problem(raw: AIMessage, parsed: Any, error: BaseException | None, schema: Any) -> str | None:
    """Say what is wrong with a reply without quoting it, or return `None` if nothing is."""
    if was_cut_short(raw):
        return _CUT_SHORT
    if invalid := _validation_error(error):
        # A place can hold keys that the model wrote. Only the schema's own names are shown.
        fields = getattr(schema, "model_fields", None) or getattr(schema, "__dataclass_fields__", ())
        return "; ".join(
            f"{_place([part for part in each['loc'][:1] if part in fields])}: {each['type']}"
            for each in invalid.errors()[:10]
        )
    if error is not None or raw.invalid_tool_calls:
        return "the reply was not valid JSON for the schema"
    return "the reply held no structured answer" if parsed is None else None


def _place(location: Sequence[int | str]) -> str:
    return ".".join(map(str, location)) or "the reply"


def _correction(raw: AIMessage, problem: str, error: BaseException | None) -> Iterator[BaseMessage]:
    """Yield the turns that show the model its mistake. Providers want every tool call answered."""
    if problem == _CUT_SHORT:
        yield HumanMessage("Your reply was cut short by the output limit. Answer again, more briefly.")
        return
    if invalid := _validation_error(error):
        problem = "\n".join(f"{_place(each['loc'])}: {each['msg']}" for each in invalid.errors()[:50])
    text = f"That does not fit the schema:\n{problem}\nAnswer again, in the required structure."
    calls = [call["id"] for call in (*raw.tool_calls, *raw.invalid_tool_calls)]
    if calls or raw.text:
        yield raw
    for call_id in calls:
        yield ToolMessage(text, tool_call_id=call_id, status="error")
    if not calls:
        yield HumanMessage(text)
