"""`Runtime`: the model that agentic functions call, and the person they can ask."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, overload

from langchain_governor._io import ASYNC, BLOCKING, IO, drive
from langchain_governor._settings import reject_unknown
from langchain_governor.errors import ConfigurationError, UnknownKeyError
from langchain_governor.functions.frames import Frame, current_frame
from langchain_governor.functions.host import check_cancelled, question_folder
from langchain_governor.functions.questions import Mailbox, check_timeout
from langchain_governor.functions.values import describe
from langchain_governor.models.ids import parse_model

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

    from langchain_governor.context.budget import ContextBudget
    from langchain_governor.registry.llm import LLM
    from langchain_governor.usage.recorder import UsageRecorder

MODEL_VARIABLE = "LANGCHAIN_GOVERNOR_MODEL"
DEFAULT_ASK_SECONDS = 300.0
DEFAULT_MAX_STEPS = 100

Content = str | Sequence[str | Mapping[str, Any]]
Choices = Iterable[Any] | Mapping[str, Any]
Tools = Sequence["BaseTool | Callable[..., Any] | dict[str, Any]"]


class Runtime:
    """The model that agentic functions call. It holds no context, so any number of trees can share one.

    Args:
        model: One of the registry's runtimes, a LangChain chat model, or a model id. With `call`, the name
            that the function is given, and that its price and window are looked up by.
        call: Your own `fn(content, model, response_format)`, sync or async. It returns the reply's text, or
            `(text, {"input_tokens": ..., "output_tokens": ...})`.
        recorder: Records and limits the calls. By default the runtime's own, or a new one in memory.
        context: How much of the model's window a request may fill before it is trimmed.
        middleware: Agent middleware for every model call.
        max_steps: The most model calls that one tool loop may make.
        unknown: Rejected.
    """

    def __init__(
        self,
        model: LLM | BaseChatModel | str | None = None,
        *,
        call: Callable[..., Any] | None = None,
        recorder: UsageRecorder | None = None,
        context: ContextBudget | None = None,
        middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
        max_steps: int = DEFAULT_MAX_STEPS,
        **unknown: object,
    ) -> None:
        # LangChain loads here, so that defining functions and reading sessions do without it.
        from langchain_governor.functions.exchange import exchange
        from langchain_governor.functions.model import Model

        reject_unknown(Runtime.__init__, unknown)
        self._model = Model(model, call, recorder, context, middleware, max_steps)
        self._exchange = partial(exchange, self, self._model)

    def __repr__(self) -> str:
        return f"Runtime({self.model!r})"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It holds no context, and a copy must spend from the same budgets.

    @property
    def model(self) -> str:
        """The model's name."""
        return self._model.name

    @property
    def recorder(self) -> UsageRecorder:
        """The recorder that has every call's tokens and cost."""
        return self._model.recorder

    @overload
    def exec(
        self,
        content: Content,
        response_format: None = None,
        tools: Tools | None = None,
        choices: None = None,
        retries: int | None = None,
    ) -> str: ...
    @overload
    def exec[T](
        self,
        content: Content,
        response_format: type[T],
        tools: Tools | None = None,
        choices: None = None,
        retries: int | None = None,
    ) -> T: ...
    @overload
    def exec(
        self,
        content: Content,
        response_format: Any = None,
        tools: Tools | None = None,
        choices: Choices | None = None,
        retries: int | None = None,
    ) -> Any: ...
    def exec(
        self,
        content: Content,
        response_format: Any = None,
        tools: Tools | None = None,
        choices: Choices | None = None,
        retries: int | None = None,
        **unknown: object,
    ) -> Any:
        """Ask the model. It also sees the running function, its callers, and the results of earlier calls.

        Args:
            content: A string, or a list of text and image blocks.
            response_format: A pydantic model or other type, to get an instance; or a JSON schema, to get
                checked JSON data.
            tools: Functions and LangChain tools that the model may call before it answers.
            choices: Options, as for `decision.make`.
            retries: How often to try again after a failure, and to ask again after a reply in the wrong form.
                By default a failure is raised, and a wrong reply is asked for again once.
            unknown: Rejected.

        Raises:
            ReplyError: The last reply was not in the form asked for. With `choices`, a `DecisionError`.
        """
        reject_unknown(Runtime.exec, unknown)
        return drive(self._exchange(content, response_format, tools, choices, retries, BLOCKING))

    @overload
    async def aexec(
        self,
        content: Content,
        response_format: None = None,
        tools: Tools | None = None,
        choices: None = None,
        retries: int | None = None,
    ) -> str: ...
    @overload
    async def aexec[T](
        self,
        content: Content,
        response_format: type[T],
        tools: Tools | None = None,
        choices: None = None,
        retries: int | None = None,
    ) -> T: ...
    @overload
    async def aexec(
        self,
        content: Content,
        response_format: Any = None,
        tools: Tools | None = None,
        choices: Choices | None = None,
        retries: int | None = None,
    ) -> Any: ...
    async def aexec(
        self,
        content: Content,
        response_format: Any = None,
        tools: Tools | None = None,
        choices: Choices | None = None,
        retries: int | None = None,
        **unknown: object,
    ) -> Any:
        """The async form of `exec`."""
        reject_unknown(Runtime.aexec, unknown)
        return await self._exchange(content, response_format, tools, choices, retries, ASYNC)

    def can_ask(self) -> bool:
        """Whether a question asked now has a session to go to."""
        try:
            return question_folder() is not None
        except UnknownKeyError:
            return False

    def ask(self, question: str, timeout: float = DEFAULT_ASK_SECONDS, **unknown: object) -> str:
        """Put a question to a person, and wait for `Session.answer`.

        Raises:
            AskTimeoutError: No answer came within `timeout` seconds.
        """
        reject_unknown(Runtime.ask, unknown)
        return drive(self._ask(question, timeout, BLOCKING))

    async def aask(self, question: str, timeout: float = DEFAULT_ASK_SECONDS, **unknown: object) -> str:
        """The async form of `ask`."""
        reject_unknown(Runtime.aask, unknown)
        return await self._ask(question, timeout, ASYNC)

    async def _ask(self, question: str, timeout: float, io: IO) -> str:
        if not isinstance(question, str):
            raise ConfigurationError(f"A question must be a string, not {describe(question)}.")
        check_timeout(timeout)
        folder = question_folder()
        if folder is None:
            raise ConfigurationError(
                "There is nobody to ask. Say where questions go with set_session_id_provider(lambda: "
                "session_id), and ask inside a session_scope. runtime.can_ask() tells beforehand."
            )
        frame = Frame("user", "ask", question, self)
        try:
            answer = await Mailbox(folder).ask(question, timeout, lambda: check_cancelled(frame), io)
        except BaseException as error:
            frame.finish(error=error)
            raise
        frame.finish(answer)
        return answer


def create_runtime(**options: Any) -> Runtime:
    """Build a runtime for the model id in `LANGCHAIN_GOVERNOR_MODEL`. The options are `Runtime`'s."""
    if "model" in options:
        raise ConfigurationError(
            f"create_runtime reads {MODEL_VARIABLE}. To name the model, use Runtime(model)."
        )
    model = os.environ.get(MODEL_VARIABLE, "").strip()
    if not model:
        raise ConfigurationError(
            f"No runtime was given, and {MODEL_VARIABLE} is not set. Pass runtime=Runtime(model) to the "
            f"outermost call, or set the variable: {MODEL_VARIABLE}=openai:gpt-5.4-mini"
        )
    try:
        parse_model(model)
    except ConfigurationError as error:
        raise ConfigurationError(f"{MODEL_VARIABLE}: {error}") from None
    return Runtime(model, **options)


def find_runtime(given: object) -> Runtime:
    """Return the runtime that was given, else the running function's, else the environment's."""
    if isinstance(given, Runtime):
        return given
    if type(given).__module__.startswith("langgraph."):
        raise ConfigurationError(
            "LangGraph filled the function's `runtime` parameter with its own. For a tool, use "
            "fn.as_tool(runtime). For a node, use lambda state: fn(state, runtime=runtime)."
        )
    if given is not None:
        raise ConfigurationError(
            f"runtime must be a Runtime, not {type(given).__name__}. Wrap a model with Runtime(model), or a "
            "function with Runtime(call=fn, model='name')."
        )
    frame = current_frame.get()
    if frame is None:
        return create_runtime()
    runtime = next((link.runtime for link in frame.chain() if link.runtime), None) or create_runtime()
    for link in frame.chain():  # So that the whole tree has one runtime, and one recorder.
        link.runtime = link.runtime or runtime
    return runtime
