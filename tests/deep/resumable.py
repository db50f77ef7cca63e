"""One leg of a run that pauses inside a subagent: `python -m tests.deep.resumable FOLDER sync|async`."""

import asyncio
import sys

from deepagents import create_deep_agent
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from langchain_governor import Budget
from tests.deep.kit import playing, registry_of
from tests.policies.kit import noting_tools, thread

APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def open_registry(folder):
    return registry_of(Budget(calls=6, per="run"), store=f"sqlite:///{folder}/usage.db")


def build(registry, checkpointer):
    research = playing(registry, "research", "research", tools=noting_tools([], "a", "risky"))
    subagents = [research.to_subagent("research"), playing(registry, "quick").to_subagent("quick")]
    kwargs = playing(registry, "main", exit_behavior="end").to_deep_agent_kwargs(subagents)
    return create_deep_agent(**kwargs, name="main", interrupt_on={"risky": True}, checkpointer=checkpointer)


def run(folder, input):
    registry = open_registry(folder)
    with registry.recorder, SqliteSaver.from_conn_string(f"{folder}/threads.db") as checkpointer:
        return build(registry, checkpointer).invoke(input, thread())


async def arun(folder, input):
    registry = open_registry(folder)
    with registry.recorder:
        async with AsyncSqliteSaver.from_conn_string(f"{folder}/threads.db") as checkpointer:
            return await build(registry, checkpointer).ainvoke(input, thread())


if __name__ == "__main__":
    folder, mode = sys.argv[1:]
    print((run(folder, APPROVE) if mode == "sync" else asyncio.run(arun(folder, APPROVE)))["stop_reason"])
