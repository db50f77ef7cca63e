"""What the exports assume of Deep Agents."""

import pytest
from deepagents import create_deep_agent

from langchain_governor._upstream.deep_agents import GENERAL_PURPOSE, HARNESS_TOOLS, equipped, subagent_of
from langchain_governor.testing import Reply, ScriptedChatModel
from tests.policies.kit import GO, noting_tools, task


def test_the_harness_brings_no_tool_that_we_do_not_know():
    remote = {"name": "remote", "description": "Runs elsewhere.", "graph_id": "remote"}
    agent = create_deep_agent(ScriptedChatModel(), subagents=[remote])
    unknown = agent.nodes["tools"].bound.tools_by_name.keys() - HARNESS_TOOLS
    assert not unknown, "Deep Agents has new tools of its own: add them to HARNESS_TOOLS"


@pytest.mark.parametrize("name", [GENERAL_PURPOSE, "bare", "equipped"])
def test_subagents_that_are_not_equipped_get_the_parents_tools(name):
    common = {"description": "Helps.", "system_prompt": "Help."}
    specs = [{"name": "bare", **common}, {"name": "equipped", "tools": [], **common}]
    model = ScriptedChatModel([Reply(tool_calls=[task(name)]), "Helped.", "Done."])

    state = create_deep_agent(model, noting_tools([], "a"), subagents=specs).invoke(GO)

    assert subagent_of(state["messages"][1].tool_calls[0]) == name
    assert state["messages"][2].text == "Helped.", "the task tool's name or arguments changed"
    assert ("a" in model.requests[1].tools) is (name not in equipped(specs)), "who inherits tools has changed"
