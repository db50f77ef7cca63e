import jsonschema
import pytest
from langchain.agents.middleware import TodoListMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from langchain_governor import (
    AgentProfile,
    Budget,
    ChatModelProfile,
    ConfigurationError,
    ContextBudget,
    ContextGuardMiddleware,
    LLMRegistry,
    SubagentProfile,
    create_profile_agent,
)
from tests.deep.kit import by_role, registry_of
from tests.policies.kit import GO, noting_tools, task, thread

pytestmark = pytest.mark.usefixtures("provider_env")

TEAM = AgentProfile(
    name="main",
    default_llm="default",
    prompt="Role: main.",
    tools=["a"],
    deny=["write_file"],
    context=ContextBudget(max_used_percent=80),
    cost_labels={"purpose": "support"},
    subagents=[
        SubagentProfile(name="research", llm="research", prompt="Role: research.", tools=["b"]),
        SubagentProfile(name="heir", prompt="Role: heir."),
    ],
)


def plain(**fields):
    return AgentProfile(**{"name": "main", "default_llm": "default", "prompt": "Role: main."} | fields)


def test_a_profile_survives_json():
    assert AgentProfile.model_validate_json(TEAM.model_dump_json()) == TEAM
    assert AgentProfile(**TEAM.model_dump(mode="json")) == TEAM


def test_the_first_stored_format_still_opens():
    stored = (
        '{"format_version": 1, "name": "a", "default_llm": "m", "subagents": [{"name": "b", "tools": ["c"]}]}'
    )
    assert AgentProfile.model_validate_json(stored).subagents[0].tools == ("c",)


def test_with_no_subagents_it_is_a_plain_agent_with_only_the_named_tools(provider, mode):
    ran, registry = [], registry_of(Budget(calls=2, per="run"))
    provider.respond = by_role(main=[["a", "b"]] * 3)
    agent = create_profile_agent(
        profile=plain(tools=["a"], exit_behavior="end"),
        llms=registry,
        tools=noting_tools(ran, "a", "b"),
        middleware=[TodoListMiddleware()],
        checkpointer=InMemorySaver(),
    )

    mode.invoke(agent, GO, thread())

    assert (ran, provider.requests[0].tools) == (["a", "a"], ["write_todos", "a"])
    assert agent.get_state(thread()).values["stop_reason"] == "budget_exceeded"
    assert list(registry.recorder.breakdown("agent")) == ["main"]


def test_with_subagents_it_is_a_deep_agent(provider, mode):
    ran, registry = [], registry_of()
    provider.respond = by_role(main=[[task("research")], [task("heir")]], research=[["b"]], heir=[["a"]])

    mode.invoke(create_profile_agent(profile=TEAM, llms=registry, tools=noting_tools(ran, "a", "b")), GO)

    watched = {"a", "b", "ls", "write_file"}
    events = registry.recorder.events(purpose="support")
    assert ran == ["b", "a"]
    assert {
        (event.labels["agent"], request.api, *sorted(watched.intersection(request.tools)))
        for event, request in zip(events, provider.requests, strict=True)
    } == {("main", "chat", "a", "ls"), ("research", "anthropic", "b", "ls"), ("heir", "chat", "a", "ls")}


def test_a_dict_of_tools_names_them(provider):
    ran = []
    provider.respond = by_role(main=[["search"]])
    tools = {"search": noting_tools(ran, "vendor_search")[0]}
    create_profile_agent(profile=plain(tools=["search"]), llms=registry_of(), tools=tools).invoke(GO)
    assert (provider.requests[0].tools, ran) == (["search"], ["vendor_search"])


@pytest.mark.parametrize(
    ("fields", "keywords", "message"),
    [
        ({"default_llm": "big"}, {}, "'big'.*default, research"),
        ({"subagents": [{"name": "x", "llm": "big"}]}, {}, "'big'.*default, research"),
        ({"tools": ["c"]}, {}, "'c'.*Known: a, b"),
        ({"tools": ["ls"]}, {}, "'ls'.*Known: a, b"),
        ({"deny": ["c"]}, {}, "'c'.*Known: a, b"),
        ({"subagents": [{"name": "x", "tools": ["c"]}]}, {}, "Agent 'x'.*'c'.*Known: a, b"),
        ({"subagents": [{"name": "x"}] * 2}, {}, "two subagents"),
        ({"tools": "a"}, {}, "tools"),
        ({"promt": "Hi"}, {}, "Did you mean 'prompt'"),
        ({"format_version": 2}, {}, "format_version"),
        ({}, {"backend": None}, "create_agent has no keyword 'backend'"),
        ({}, {"model": "openai:gpt-5.4"}, "default_llm"),
        ({}, {"tools": noting_tools([], "refund"), "tool_prices": {"refnd": 1}}, "'refnd'.*'refund'"),
        ({}, {"llms": {}}, "LLMRegistry"),
    ],
)
def test_a_wrong_name_fails_at_build_time_and_lists_the_known_ones(fields, keywords, message):
    with pytest.raises(ConfigurationError, match=message):
        given = {"llms": registry_of(), "tools": noting_tools([], "a", "b")}
        create_profile_agent(profile=plain(**fields), **given | keywords)


@pytest.mark.parametrize("middleware", [None, ContextGuardMiddleware()])
def test_middleware_that_is_not_a_list_is_refused(middleware):
    llms = LLMRegistry.from_profiles({"main": ChatModelProfile(model="openai:gpt-5.4-mini")})
    with pytest.raises(ConfigurationError, match="middleware must be a list"):
        create_profile_agent(AgentProfile(name="a", default_llm="main"), llms, middleware=middleware)


def test_a_profile_fits_its_own_json_schema():
    context = ContextBudget(max_used_percent=50, counter=len)
    profile = AgentProfile(name="a", default_llm="default", context=context, subagents=[{"name": "b"}])
    schema = jsonschema.Draft202012Validator(AgentProfile.model_json_schema())
    assert schema.is_valid(profile.model_dump(mode="json"))
    assert not schema.is_valid({"name": "a"})


def test_a_profile_keeps_a_flag_as_a_label_and_says_when_it_is_from_a_later_release():
    assert AgentProfile(name="a", default_llm="m", cost_labels={"trial": True}).cost_labels["trial"] is True
    with pytest.raises(ConfigurationError, match="Upgrade langchain-governor"):
        AgentProfile.model_validate({"name": "a", "default_llm": "m", "format_version": 2, "new": 1})


def test_a_harness_tool_that_is_named_but_not_there_is_logged(provider, caplog):
    profile = plain(tools=["ls", "execute"], subagents=[SubagentProfile(name="helper")])
    create_profile_agent(profile, registry_of()).invoke(GO)
    assert "execute" not in provider.requests[0].tools
    assert [text.partition(",")[0] for text in caplog.messages] == ["ToolPolicy names 'execute'"]


def test_a_name_that_openai_would_reject_is_the_label_but_is_not_sent(provider):
    registry = registry_of()
    provider.respond = by_role(main=[["a"]])
    state = create_profile_agent(plain(name="R/D Lead", tools=["a"]), registry, noting_tools([], "a")).invoke(
        GO
    )
    assert provider.requests[1].body["messages"][2]["name"] == "R_D_Lead"
    assert state["messages"][1].name == registry.recorder.events()[0].labels["agent"] == "R/D Lead"
