"""An agent defined as JSON, which names its models and tools.

Needs OPENAI_API_KEY and `pip install 'langchain-governor[deepagents,openai]'`.
"""

from langchain_core.tools import tool

from langchain_governor import AgentProfile, ChatModelProfile, LLMRegistry, create_profile_agent

STORED = """{
  "name": "desk",
  "default_llm": "writer",
  "prompt": "Answer as the shop's support desk. Ask the tracker about parcels.",
  "tools": ["find_order"],
  "deny": ["write_file", "edit_file"],
  "subagents": [{"name": "tracker", "llm": "small", "prompt": "Track a parcel.", "tools": ["track"]}]
}"""


@tool
def find_order(number: int) -> str:
    """Look an order up by its number."""
    return f"Order {number} was sent as parcel P-77."


@tool
def track(parcel: str) -> str:
    """Say where a parcel is."""
    return f"{parcel} is at the Leeds depot."


registry = LLMRegistry.from_profiles(
    {
        "writer": ChatModelProfile(model="openai:gpt-5.4-mini"),
        "small": ChatModelProfile(model="openai:gpt-5.4-nano"),
    }
)
profile = AgentProfile.model_validate_json(STORED)
agent = create_profile_agent(profile=profile, llms=registry, tools=[find_order, track])

print(agent.invoke({"messages": "Where is order 1182?"})["messages"][-1].text, end="\n\n")
print(registry.recorder.breakdown("agent"))
