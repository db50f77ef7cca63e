"""A deep agent with two subagents on one run budget, and its cost as a tree.

Needs OPENAI_API_KEY, ANTHROPIC_API_KEY and `pip install 'langchain-governor[deepagents,openai,anthropic]'`.
"""

from deepagents import create_deep_agent
from langchain_core.tools import tool

from langchain_governor import Budget, ChatModelProfile, LLMRegistry, PromptPolicy, ToolPolicy, UsageRecorder

NOTES = {
    "green": "[1] Green tea: 80 °C for two minutes. Hotter water makes it bitter.",
    "oolong": "[2] Oolong: 90 °C for three minutes. The leaves take several steeps.",
}


@tool
def search_notes(query: str) -> str:
    """Search the shop's tasting notes."""
    return "\n".join(note for tea, note in NOTES.items() if tea in query.lower()) or "Nothing found."


recorder = UsageRecorder(limits=[Budget(usd=0.50, per="run")])
registry = LLMRegistry.from_profiles(
    {
        "default": ChatModelProfile(model="anthropic:claude-sonnet-4-6"),
        "small": ChatModelProfile(model="openai:gpt-5.4-mini"),
    },
    recorder=recorder,
)

researcher = registry.augment(
    "small", prompt=PromptPolicy.static("Find sources and cite them."), tools=ToolPolicy(tools=[search_notes])
)
editor = registry.augment("small", prompt="Shorten a draft, and keep its citations.", tools=[])
lead = registry.augment(
    "default",
    prompt="Have the researcher find the facts, write a draft, then have the editor shorten it.",
    tools=ToolPolicy(deny=["write_file", "edit_file"]),  # Holds in every subagent too.
    exit_behavior="end",
)
subagents = [researcher.to_subagent(name="researcher"), editor.to_subagent(name="editor")]
agent = create_deep_agent(**lead.to_deep_agent_kwargs(subagents=subagents), name="lead")

state = agent.invoke({"messages": "How should I brew green tea and oolong?"}, {"metadata": {"user": "u-17"}})
print(state["messages"][-1].text, end="\n\n")
print(recorder.tree())
