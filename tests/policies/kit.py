"""Tools that note when they run, and short ways to script and read an agent."""

from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool

from langchain_governor.testing import Reply, ScriptedChatModel

GO = {"messages": "Go."}


def thread(name="t"):
    return {"configurable": {"thread_id": name}}


def noting_tools(ran, *names):
    """Return tools that take no arguments and append their names to `ran`."""

    def make(name):
        def run():
            ran.append(name)
            return f"{name} done"

        return StructuredTool.from_function(run, name=name, description=f"The {name} tool.")

    return [make(name) for name in names]


def calling(*calls):
    """Return a model that makes these calls in one reply, and then ends."""
    return ScriptedChatModel(replies=[Reply(tool_calls=calls), "Done."])


def task(subagent, description="Do it."):
    return ("task", {"description": description, "subagent_type": subagent})


def results(messages):
    """Return (tool, status) for each tool result."""
    return [(message.name, message.status) for message in messages if isinstance(message, ToolMessage)]
