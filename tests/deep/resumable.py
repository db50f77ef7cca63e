"""One leg of a run that pauses inside a subagent: `python -m tests.deep.resumable FOLDER sync|async WHY`."""

import asyncio
import sys

from deepagents import create_deep_agent
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from langchain_governor import Budget
from tests.deep.kit import playing, registry_of
from tests.policies.kit import noting_tools, thread

ANSWERS = {"approval": {"decisions": [{"type": "approve"}]}, "budget": {"grant": 9}}


def open_registry(folder, why):
    budget = Budget(calls=6 if why == "approval" else 4, per="run")
    return registry_of(budget, store=f"sqlite:///{folder}/usage.db", context_window=20_000)


def build(registry, checkpointer, why):
    research = playing(registry, "research", "research", tools=noting_tools([], "a", "risky"))
    subagents = [research.to_subagent("research"), playing(registry, "quick").to_subagent("quick")]
    exit_behavior = "end" if why == "approval" else "interrupt"
    kwargs = playing(registry, "main", exit_behavior=exit_behavior, max_grant=9).to_deep_agent_kwargs(
        subagents
    )
    return create_deep_agent(**kwargs, name="main", interrupt_on={"risky": True}, checkpointer=checkpointer)


def run(folder, why, input):
    registry = open_registry(folder, why)
    with registry.recorder, SqliteSaver.from_conn_string(f"{folder}/threads.db") as checkpointer:
        return build(registry, checkpointer, why).invoke(input, thread())


async def arun(folder, why, input):
    registry = open_registry(folder, why)
    with registry.recorder:
        async with AsyncSqliteSaver.from_conn_string(f"{folder}/threads.db") as checkpointer:
            return await build(registry, checkpointer, why).ainvoke(input, thread())


if __name__ == "__main__":
    folder, mode, why = sys.argv[1:]
    leg = (folder, why, Command(resume=ANSWERS[why]))
    state = run(*leg) if mode == "sync" else asyncio.run(arun(*leg))
    print(state.get("stop_reason") or state["messages"][-1].text)
