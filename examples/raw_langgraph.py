"""A hand-built graph that rates tickets in parallel and then writes a digest, with its cost by node.

Needs OPENAI_API_KEY and `pip install 'langchain-governor[openai]'`.
"""

import asyncio
from operator import add
from typing import Annotated, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from langchain_governor import Budget, ChatModelProfile, LLMRegistry, UsageRecorder

recorder = UsageRecorder(limits=[Budget(usd=0.10, per="run")])
registry = LLMRegistry.from_profiles(
    {
        "triage": ChatModelProfile(model="openai:gpt-5.4-nano", max_tokens=200),
        "writer": ChatModelProfile(model="openai:gpt-5.4-mini"),
    },
    recorder=recorder,
)


class State(TypedDict):
    tickets: list[str]
    ratings: Annotated[list[str], add]
    digest: str


async def rate(ticket: str, config: RunnableConfig):
    reply = await registry["triage"].ainvoke(
        f"In a word, is this low, normal or urgent? {ticket}", config=config
    )
    return {"ratings": [f"{reply.text}: {ticket}"]}


async def digest(state: State, config: RunnableConfig):
    writer = registry["writer"]
    messages = [("system", "Sum these tickets up in two lines."), ("user", "\n".join(state["ratings"]))]
    if writer.context_snapshot(messages=messages, reserve_output_tokens=500).context_used_percent > 90:
        return {"digest": "Too many tickets for one digest."}
    return {"digest": (await writer.ainvoke(messages, config=config)).text}


builder = StateGraph(State).add_node(rate).add_node("write", digest)
builder.add_conditional_edges(START, lambda state: [Send("rate", ticket) for ticket in state["tickets"]])
graph = builder.add_edge("rate", "write").compile()

tickets = ["The parcel never came.", "Do you ship to Norway?", "I was charged twice."]
print(asyncio.run(graph.ainvoke({"tickets": tickets}))["digest"], end="\n\n")
print(recorder.breakdown("node"))
