"""The agents that are compared: bare, the stock stack, and the full pack."""

import contextlib
import itertools
import os
import tempfile

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    SummarizationMiddleware,
    ToolRetryMiddleware,
    dynamic_prompt,
    wrap_model_call,
)
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool
from langchain_core.tracers import context as tracer_context
from langchain_core.utils.function_calling import convert_to_openai_tool

import langchain_governor as governor
from tests.support.postgres import Postgres, program

USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
TEXT = "The parcel left the depot this morning and should reach you by Friday. "
SERVED = {"model_name": "gpt-5.4-mini"}


class InstantModel(BaseChatModel):
    """Calls a tool until the run has had `steps` steps. It does no work that grows with the history."""

    model: str = "gpt-5.4-mini"
    max_tokens: int | None = None
    steps: int = 1
    chunks: int = 1
    profile: dict | None = {"max_input_tokens": 10_000_000, "max_output_tokens": 128_000}

    @property
    def _llm_type(self):
        return "instant"

    def _get_ls_params(self, stop=None, **kwargs):
        return {"ls_provider": "openai", "ls_model_name": self.model, "ls_model_type": "chat"}

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        last = messages[-1]
        step = int(last.tool_call_id.partition("-")[0]) + 1 if last.type == "tool" else 1
        call = {"name": "tool_0", "args": {"order": step}, "id": f"{step}-{os.urandom(6).hex()}"}
        calls = [call] if step < self.steps else []
        message = AIMessage("Checking.", tool_calls=calls, usage_metadata=USAGE, response_metadata=SERVED)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        return self._generate(messages)

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        for _ in range(self.chunks - 1):
            yield ChatGenerationChunk(message=AIMessageChunk("word "))
        whole = self._generate(messages).generations[0].message
        fields = {"tool_calls": whole.tool_calls, "usage_metadata": USAGE, "response_metadata": SERVED}
        yield ChatGenerationChunk(message=AIMessageChunk(whole.content, **fields))

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in self._stream(messages):
            yield chunk


def tools(count, new_text=0):
    """Tools whose results begin with `new_text` bytes that no result had before."""
    numbers = itertools.count()

    def find(order: int) -> str:
        return f"{f'{next(numbers)} {TEXT * 30}'[:new_text]}Order {order} is in transit."

    async def afind(order: int) -> str:
        return find(order)

    return [
        StructuredTool.from_function(find, afind, f"tool_{n}", f"Look an order up in warehouse {n}.")
        for n in range(count)
    ]


def history(length):
    """Messages of 200 bytes."""
    kinds = (HumanMessage, AIMessage)
    return [kinds[n % 2](f"{n} {TEXT * 3}"[:200], id=f"m{n}") for n in range(length)]


def recorder(store=None, tight=False):
    """A recorder with a budget. Under a tight one, every call's output cap is lowered."""
    budget = {"usd": 0.5, "per": "run"} if tight else {"usd": 1e6, "per": "user", "window": "day"}
    return governor.UsageRecorder(store, limits=[governor.Budget(**budget)])


@contextlib.contextmanager
def store_urls():
    """Give an empty store of each kind, by name. PostgreSQL is left out where it is not installed."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        urls = {"memory": None, "SQLite": f"sqlite:///{folder}/usage.db"}
        if program("initdb"):
            server = stack.enter_context(Postgres(durable=True))
            urls["PostgreSQL"] = server.url(server.new_database())
        yield urls


def bare(model, offered, **options):
    return create_agent(model, offered, **options)


def stock(model, offered, **options):
    @wrap_model_call
    def route(request, handler):
        return handler(request.override(model=model))

    @wrap_model_call
    async def aroute(request, handler):
        return await handler(request.override(model=model))

    type(route).awrap_model_call = type(aroute).awrap_model_call
    middleware = [
        route,
        dynamic_prompt(lambda request: "Answer as the shop's support desk."),
        ToolRetryMiddleware(max_retries=1),
        SummarizationMiddleware(model, trigger=("tokens", 10**9)),
        ModelCallLimitMiddleware(run_limit=10**6),
    ]
    agent = create_agent(model, offered, middleware=middleware, **options)
    return agent.with_config(callbacks=[UsageMetadataCallbackHandler()])


def pack(model, offered, usage=None, **options):
    middleware = [
        governor.ModelRoutingMiddleware({"main": model}, selector=lambda request, models: "main"),
        governor.DynamicPromptMiddleware(lambda request: "Answer as the shop's support desk."),
        governor.ToolPolicyMiddleware(
            governor.ToolPolicy(tools=[t.name for t in offered], max_tool_retries=1)
        ),
        governor.ContextGuardMiddleware(governor.ContextBudget(max_used_percent=90)),
        governor.AccountingMiddleware(usage or recorder()),
    ]
    return create_agent(model, offered, middleware=middleware, **options)


@contextlib.contextmanager
def without_our_hooks():
    """Take this package's process-wide hooks away, so that no baseline pays for them."""
    hooks = tracer_context._configure_hooks
    saved = hooks[:]
    hooks[:] = [hook for hook in saved if not _is_ours(hook[0])]
    try:
        yield
    finally:
        hooks[:] = saved


def _is_ours(variable):
    return "governor" in str(getattr(variable, "name", None) or variable.get.__module__)
