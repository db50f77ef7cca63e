"""Agents and scripts that the accounting tests share."""

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool, tool

from langchain_governor import AccountingMiddleware, UsageRecorder
from tests.support.provider import TARIFF, Reply

THREAD = {"configurable": {"thread_id": "t-1"}}
ASK = {"messages": "Where is order 1182?"}


@tool
def lookup() -> str:
    """Look an order up."""
    return "In transit."


def recorder_with(*limits, **options):
    return UsageRecorder(limits=limits, prices=TARIFF, **options)


def agent_with(model, recorder, tools=(lookup,), *, before=(), after=(), accounting=None, **options):
    middleware = [*before, AccountingMiddleware(recorder, **accounting or {}), *after]
    return create_agent(model, list(tools), middleware=middleware, **options)


def calling(runnable, name="delegate", given="Look into it.", config=None, **options):
    """A tool that calls a model or an agent, in whichever mode it is called."""

    def call() -> str:
        runnable.invoke(given, config)
        return "Done."

    async def acall() -> str:
        await runnable.ainvoke(given, config)
        return "Done."

    return StructuredTool.from_function(call, acall, name, "Delegate the work.", **options)


def first_tool_once(request):
    """Call the first tool on offer, then answer."""
    return Reply(tool_calls=request.tools[:1]) if request.tools and request.turn == 0 else Reply("Done.")


def assert_well_formed(messages):
    """Every tool call is answered once, straight after it."""
    waiting = []
    for message in messages:
        if isinstance(message, ToolMessage):
            waiting.remove(message.tool_call_id)
        else:
            assert not waiting
            waiting = [call["id"] for call in message.tool_calls] if isinstance(message, AIMessage) else []
    assert not waiting


def held(recorder, **labels):
    return sum(status.held for status in recorder.status(**labels))
