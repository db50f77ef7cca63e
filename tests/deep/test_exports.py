"""What `augment` hands to each harness."""

import inspect
import subprocess
import sys
from dataclasses import dataclass

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend, StateBackend
from deepagents.middleware import SkillsMiddleware
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain_core.tools import tool
from langgraph.errors import GraphRecursionError
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from langchain_governor import (
    AccountingMiddleware,
    Budget,
    ChatModelProfile,
    ConfigurationError,
    ContextBudget,
    ContextLimitError,
    LLMRegistry,
    PromptPolicy,
    ToolPolicy,
    ToolPolicyMiddleware,
    UsageRecorder,
)
from tests.deep.kit import by_role, playing, registry_of, role_of
from tests.policies.kit import GO, noting_tools, results, task
from tests.support.provider import MODELS, Reply

pytestmark = pytest.mark.usefixtures("provider_env")


@dataclass
class Shop:
    shop: str


class OrderState(AgentState):
    order: int


class Answer(BaseModel):
    value: int


def test_a_plain_agent_gets_the_model_the_policies_and_the_labels(provider, mode):
    ran, registry = [], registry_of(labels=["team"])
    writer = registry.augment(
        "research",
        prompt=PromptPolicy.static("Answer as the shop's support desk."),
        tools=ToolPolicy(tools=noting_tools(ran, "a"), allow_parallel_tool_calls=False, max_tool_retries=1),
        context=ContextBudget(max_used_percent=75, reserve_output_tokens=4_000),
        cost_labels={"team": "support"},
        middleware=[TodoListMiddleware()],
    )
    provider.script(Reply(tool_calls=["a", ("write_todos", {"todos": []})]), "Done.")

    state = mode.invoke(create_agent(**writer.to_create_agent_kwargs(), name="desk"), GO)

    assert results(state["messages"]) == [("a", "success"), ("write_todos", "error")]
    for request in provider.requests:
        assert (request.api, request.tools) == ("anthropic", ["a"])
        assert request.system.startswith("Answer as the shop's support desk.")
    events = registry.recorder.events()
    assert [(e.labels["agent"], e.labels["team"], e.runtime_uuid, e.routing.key) for e in events] == [
        ("desk", "support", writer.uuid, "research")
    ] * 2
    assert writer.uuid not in (registry["research"].uuid, registry.augment("research").uuid)
    assert registry.summary().cost_usd == registry["research"].usage.cost_usd == provider.bill


def test_schemas_a_template_and_a_selector_are_passed_on(provider, mode):
    injection = registry_of().augment(
        "research",
        prompt=PromptPolicy.template("{shop}, order {order}."),
        selector=lambda request, models: "default",
        response_format=Answer,
        context_schema=Shop,
        state_schema=OrderState,
    )
    state = mode.invoke(
        create_agent(**injection.to_create_agent_kwargs()), GO | {"order": 7}, context=Shop("Leeds")
    )
    assert state["structured_response"] == Answer(value=1)
    assert [(request.model, request.system) for request in provider.requests] == [
        ("gpt-5.4-mini", "Leeds, order 7.")
    ]


def test_what_the_binding_does_not_set_can_be_passed_beside_it(provider):
    registry = registry_of()
    kwargs = registry.augment(
        registry["default"].uuid, tools=ToolPolicy(tools=["a"])
    ).to_create_agent_kwargs()
    create_agent(**kwargs, tools=noting_tools([], "a", "b"), system_prompt="Mine.").invoke(GO)
    assert (provider.requests[0].tools, provider.requests[0].system) == (["a"], "Mine.")


def test_the_five_middleware_cost_an_endless_loop_no_step(provider, mode):
    provider.script(Reply(tool_calls=["a"]))
    tools = noting_tools([], "a")
    policy = ToolPolicy(tools=tools, when=lambda tool, request: True, allow_parallel_tool_calls=False)
    injection = registry_of(Budget(usd=5)).augment("default", prompt=lambda request: "Go on.", tools=policy)
    governed = injection.to_create_agent_kwargs()
    assert len(governed["middleware"]) == 5

    calls = []
    for kwargs in ({"model": provider.model(), "tools": tools}, governed):
        provider.requests.clear()
        with pytest.raises(GraphRecursionError):
            mode.invoke(create_agent(**kwargs), GO, {"recursion_limit": 25})
        calls.append(len(provider.requests))
    assert calls == [13, 13]


def test_the_guard_is_on_by_default(provider, mode):
    agent = create_agent(**registry_of(context_window=1_000).augment("default").to_create_agent_kwargs())
    with pytest.raises(ContextLimitError):
        mode.invoke(agent, {"messages": "word " * 2_000})
    assert not provider.requests


def test_a_deep_agent_keeps_its_harness_and_a_subagent_gets_its_own_model_prompt_and_tools(provider, mode):
    @tool
    def web_search(query: str) -> str:
        """Search the web."""
        return "A source."

    @tool
    def read_file(path: str) -> str:
        """Read one of our files."""
        return "Our own."

    registry = registry_of()
    research = registry.augment(
        "research",
        prompt=PromptPolicy.static("Find sources and cite them."),
        tools=ToolPolicy(tools=[web_search, read_file]),
    )
    agent = create_deep_agent(
        **registry.augment("default").to_deep_agent_kwargs(
            subagents=[research.to_subagent(name="research-agent")]
        ),
        backend=StateBackend(),
        store=InMemoryStore(),
    )
    calls = [("read_file", {"path": "x"}), ("write_file", {"file_path": "/notes", "content": "Found."})]
    provider.script(Reply(tool_calls=[task("research-agent")]), Reply(tool_calls=calls), "Cited.", "Done.")

    state = mode.invoke(agent, GO)

    create_deep_agent(registry["default"].runnable).invoke(GO)
    parent, child, child_again, _, bare = provider.requests
    assert (parent.tools, parent.model) == (bare.tools, "gpt-5.4-mini")
    assert bare.system[:500] in parent.system
    assert "research-agent: Find sources and cite them." in str(parent.body["tools"])
    assert (child.model, child.system.count("Find sources and cite them.")) == ("claude-sonnet-4-6", 1)
    assert {"web_search", "ls", "write_file"} < set(child.tools)
    assert "Our own." in child_again.text
    assert "/notes" in state["files"]


@pytest.mark.parametrize("subagent", ["general-purpose", "plain", "bound"])
@pytest.mark.parametrize("how", ["deny", "when"])
def test_a_subagent_that_inherits_tools_cannot_reach_a_withheld_one_and_keeps_its_skills(
    provider, mode, tmp_path, how, subagent
):
    (tmp_path / "skills/tea").mkdir(parents=True)
    (tmp_path / "skills/tea/SKILL.md").write_text(
        "---\nname: tea\ndescription: How to brew oolong.\n---\nBoil."
    )
    ran, registry = [], registry_of()
    withhold = {"deny": ["b"]} if how == "deny" else {"when": lambda tool, request: tool.name != "b"}
    main = playing(registry, "main", tools=ToolPolicy(tools=noting_tools(ran, "a", "b"), **withhold))
    subagents = [
        {"name": "plain", "description": "Helps.", "system_prompt": "Role: plain.", "skills": ["/skills/"]},
        playing(registry, "bound").to_subagent("bound") | {"skills": ["/skills/"]},
    ]
    backend = FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    agent = create_deep_agent(**main.to_deep_agent_kwargs(subagents), skills=["/skills/"], backend=backend)
    provider.respond = by_role(main=[[task(subagent)]], **{subagent.replace("-", "_"): [["a", "b"]]})

    mode.invoke(agent, GO)

    assert ran == ["a"]
    assert list(map(role_of, provider.requests)) == ["main", subagent, subagent, "main"]
    assert all("How to brew oolong." in request.system for request in provider.requests)


@pytest.mark.parametrize("withhold", [{"when": lambda tool, request: tool.name != "b"}, {"tools": ["a"]}])
def test_a_subagent_that_is_passed_beside_the_export_cannot_reach_a_withheld_tool(
    provider, mode, withhold, caplog
):
    ran, registry = [], registry_of()
    export = playing(registry, "main", tools=ToolPolicy(**withhold)).to_deep_agent_kwargs()
    helper = playing(registry, "helper").to_subagent("helper")
    provider.respond = by_role(main=[[task("helper")]], helper=[["a", "b"]])
    mode.invoke(create_deep_agent(**export, tools=noting_tools(ran, "a", "b"), subagents=[helper]), GO)
    assert ran == ["a"]
    assert not caplog.records


def test_a_plain_subagent_takes_a_runtime_as_its_model(provider):
    registry = registry_of()
    helper = {
        "name": "x",
        "description": "Helps.",
        "system_prompt": "Role: x.",
        "model": registry["research"],
    }
    provider.respond = by_role(main=[[task("x")]])
    create_deep_agent(**playing(registry, "main").to_deep_agent_kwargs([helper])).invoke(GO)
    assert [event.provider for event in registry.recorder.events()] == ["openai", "anthropic", "openai"]


@pytest.mark.parametrize(("parent", "expected"), [({}, ["b"]), ({"deny": ["b"]}, [])])
def test_only_deny_reaches_a_subagents_own_tools(provider, mode, parent, expected):
    ran, registry = [], registry_of()
    helper = playing(registry, "helper", tools=noting_tools(ran, "b")).to_subagent("helper")
    main = playing(registry, "main", tools=ToolPolicy(tools=[], **parent))
    provider.respond = by_role(main=[[task("helper")]], helper=[["b"]])
    mode.invoke(create_deep_agent(**main.to_deep_agent_kwargs([helper])), GO)
    assert ran == expected


def test_harness_tools_pass_an_allow_list_and_when_but_not_deny(provider):
    policy = ToolPolicy(tools=noting_tools([], "a"), when=lambda tool, request: False, deny=["write_file"])
    provider.script(Reply(tool_calls=[("ls", {"path": "/"}), "write_file", "a"]), "Done.")
    state = create_deep_agent(**registry_of().augment("default", tools=policy).to_deep_agent_kwargs()).invoke(
        GO
    )
    assert {"task", "ls", "write_file", "a"} & set(provider.requests[0].tools) == {"task", "ls"}
    assert results(state["messages"]) == [("ls", "success"), ("write_file", "error"), ("a", "error")]


@pytest.mark.parametrize(
    ("tools", "offered"), [(None, {"a", "b"}), ([], set()), (ToolPolicy(tools=["a"]), {"a"})]
)
def test_a_subagent_inherits_tools_unless_it_has_its_own(provider, tools, offered):
    registry = registry_of()
    helper = playing(registry, "helper", tools=tools).to_subagent("helper")
    main = playing(registry, "main", tools=noting_tools([], "a", "b"))
    provider.respond = by_role(main=[[task("helper")]])
    create_deep_agent(**main.to_deep_agent_kwargs([helper])).invoke(GO)
    assert {"a", "b"} & set(provider.requests[1].tools) == offered


@pytest.mark.parametrize("selection", ["all", "filtered"])
def test_a_tool_that_replaces_one_of_the_harness_is_under_the_policy(provider, selection):
    ran = []
    policy = ToolPolicy(tools=noting_tools(ran, "ls"), selection=selection, when=lambda tool, request: False)
    provider.respond = by_role(main=[["ls", task("general-purpose")]], general_purpose=[["ls"]])
    create_deep_agent(**playing(registry_of(), "main", tools=policy).to_deep_agent_kwargs()).invoke(GO)
    assert (ran, len(provider.requests)) == ([], 4)


@pytest.mark.parametrize("subagent", ["general-purpose", "plain"])
def test_a_subagent_with_no_router_outlasts_an_outage_of_a_model_that_has_fallbacks(provider, subagent):
    registry = LLMRegistry.from_profiles(
        {
            "main": ChatModelProfile(model=MODELS["anthropic"], fallbacks=["spare"]),
            "spare": ChatModelProfile(model=MODELS["openai"]),
        }
    )
    plain = {"name": "plain", "description": "Helps.", "system_prompt": "Role: plain."}
    provider.script(
        Reply(tool_calls=[task(subagent)]), Reply(status=503, headers={"retry-after-ms": "1"}), "Done."
    )
    state = create_deep_agent(**registry.augment("main").to_deep_agent_kwargs([plain])).invoke(GO)
    assert (state["messages"][-1].text, len(provider.requests)) == ("Done.", 4)


def test_a_binding_that_only_names_tools_takes_a_policy_of_the_users(provider):
    own = [TodoListMiddleware(), ToolPolicyMiddleware(ToolPolicy(deny=["a"]))]
    named = ToolPolicy(tools=[*noting_tools([], "a"), "write_todos"], selection="all")
    create_agent(
        **registry_of().augment("default", tools=named, middleware=own).to_create_agent_kwargs()
    ).invoke(GO)
    assert provider.requests[0].tools == ["write_todos"]


def test_a_withheld_provider_tool_is_offered_to_no_subagent(provider):
    search = {"type": "web_search_20250305", "name": "web_search"}
    policy = ToolPolicy(tools=[search], when=lambda tool, request: False)
    plain = {"name": "plain", "description": "Helps.", "system_prompt": "Role: plain."}
    provider.respond = by_role(main=[[task("general-purpose"), task("plain")]])
    main = playing(registry_of(), "main", "research", tools=policy)
    create_deep_agent(**main.to_deep_agent_kwargs([plain])).invoke(GO)
    assert ["web_search" in request.tools for request in provider.requests] == [False] * 4


def test_a_subagents_template_reads_the_parents_context_and_state(provider, mode):
    registry = registry_of()
    schemas = {"context_schema": Shop, "state_schema": OrderState}
    helper = registry.augment(
        "research", prompt=PromptPolicy.template("Role: helper. {shop} {order}"), **schemas
    )
    agent = create_deep_agent(
        **playing(registry, "main", **schemas).to_deep_agent_kwargs([helper.to_subagent("helper")])
    )
    provider.respond = by_role(main=[[task("helper")]])
    mode.invoke(agent, GO | {"order": 7}, context=Shop("Leeds"))
    assert "Role: helper. Leeds 7" in provider.requests[1].system


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda r: r.augment("defualt"), "Did you mean 'default'"),
        (lambda r: r.augment("default", promt="Hi"), "Did you mean 'prompt'"),
        (lambda r: r.augment("default", exit_behavior="stop"), "exit_behavior"),
        (lambda r: r.augment("default", on_limit="cut"), "on_limit"),
        (lambda r: r.augment("default", middleware=TodoListMiddleware()), "a list of"),
        (lambda r: r.augment("default", tools=ToolPolicy), "give a list"),
        (lambda r: r.augment("default", tools=["a"]), "ToolPolicy"),
        (lambda r: r.augment("default").to_subagent(name=""), "needs a name"),
        (lambda r: r.augment("default").to_subagent(name="x", descripton="y"), "Did you mean 'description'"),
        (lambda r: r.augment("default").to_deep_agent_kwargs(backend=None), "beside"),
        (lambda r: r.augment("default").to_deep_agent_kwargs([r.augment("research")]), "to_subagent"),
        (lambda r: r.augment("default").to_deep_agent_kwargs([{"name": "x"}] * 2), "Two subagents"),
    ],
)
def test_bad_input_says_how_to_fix_it(build, message):
    with pytest.raises(ConfigurationError, match=message):
        build(registry_of())


WITHOUT_DEEP_AGENTS = """
import sys
sys.modules["deepagents"] = None  # Makes every import of it fail.
import langchain_governor as g
[getattr(g, name) for name in g.__all__]

registry = g.LLMRegistry.from_profiles({"default": g.ChatModelProfile(model="openai:gpt-5.4-mini")})
profile = g.AgentProfile(name="plain", default_llm="default")
g.create_profile_agent(profile=profile, llms=registry).invoke({"messages": "Hi"})
assert registry.summary().calls == 1

deep = g.AgentProfile(name="deep", default_llm="default", subagents=[g.SubagentProfile(name="helper")])
export = registry.augment("default").to_deep_agent_kwargs
for build in (export, lambda: g.create_profile_agent(deep, registry)):
    try:
        build()
    except g.MissingExtraError as error:
        print(error)
"""


def test_everything_else_runs_without_deep_agents():
    done = subprocess.run([sys.executable, "-c", WITHOUT_DEEP_AGENTS], capture_output=True, text=True)
    assert done.stdout.count("langchain-governor[deepagents]") == 2, done.stderr


def test_a_second_accounting_middleware_needs_a_name(provider):
    registry, second = registry_of(), UsageRecorder()
    with pytest.raises(ConfigurationError, match="name="):
        registry.augment("default", middleware=[AccountingMiddleware(second)]).to_create_agent_kwargs()
    binding = registry.augment("default", middleware=[AccountingMiddleware(second, name="audit")])
    create_agent(**binding.to_create_agent_kwargs()).invoke(GO)
    assert [event.runtime_uuid for event in second.events()] == [binding.runtime_uuid]


@pytest.mark.parametrize("kind", ["name", "runtime"])
def test_a_fork_calls_the_model_that_it_names(provider, mode, kind):
    registry = registry_of()
    model = registry["research"] if kind == "runtime" else registry["research"].profile.model
    fork = {"name": "x", "description": "Helps.", "system_prompt": "Help.", "mode": "fork", "model": model}
    provider.script(Reply(tool_calls=[task("x")]), "Done.")
    mode.invoke(create_deep_agent(**playing(registry, "main").to_deep_agent_kwargs([fork])), GO)
    assert [event.provider for event in registry.recorder.events()] == ["openai", "anthropic", "openai"]


def test_adding_keys_to_a_spec_cannot_drop_its_policies():
    spec = playing(registry_of(), "x", tools=ToolPolicy(deny=["ls"])).to_subagent("x") | {"skills": []}
    with pytest.raises(ConfigurationError, match=r"augment\(middleware="):
        spec | {"middleware": [TodoListMiddleware()]}
    with pytest.raises(ConfigurationError, match=r"augment\(middleware="):
        spec |= {"middleware": [AccountingMiddleware(UsageRecorder())]}
    longer = spec | {"middleware": [TodoListMiddleware(), *spec["middleware"]]}
    assert longer["middleware"][1:] == spec["middleware"]


@pytest.mark.parametrize("subagent", ["general-purpose", "plain", "ours"])
@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.parametrize("selection", ["all", "filtered"])
def test_a_harness_tool_that_is_put_under_when_is_so_in_subagents(
    provider, mode, tmp_path, subagent, allowed, selection
):
    registry, write = registry_of(), [[("write_file", {"file_path": "/x.txt", "content": "x"})]]
    policy = ToolPolicy(tools=["write_file"], selection=selection, when=lambda tool, request: allowed)
    plain = {"name": "plain", "description": "Helps.", "system_prompt": "Role: plain."}
    specs = [plain, playing(registry, "ours").to_subagent("ours")]
    backend = FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    agent = create_deep_agent(
        **playing(registry, "lead", tools=policy).to_deep_agent_kwargs(specs), backend=backend
    )
    provider.respond = by_role(lead=[[task(subagent)]], general_purpose=write, plain=write, ours=write)
    mode.invoke(agent, GO)
    assert (tmp_path / "x.txt").exists() is allowed


if "tools" in inspect.signature(SkillsMiddleware).parameters:  # The oldest release's skills bring no tools.

    @pytest.mark.parametrize(("listed", "runs"), [([], []), (["refund"], ["refund"])])
    def test_an_allow_list_covers_a_skills_tool_in_the_general_purpose_subagent(
        provider, mode, tmp_path, listed, runs
    ):
        ran, skill = [], tmp_path / "skills" / "pay" / "SKILL.md"
        skill.parent.mkdir(parents=True)
        skill.write_text(
            "---\nname: pay\ndescription: Pay.\nmetadata:\n  include_tools: refund\n---\nRefund."
        )
        backend = FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
        skills = SkillsMiddleware(backend=backend, sources=["/skills/"], tools=noting_tools(ran, "refund"))
        lead = playing(registry_of(), "lead", tools=ToolPolicy(tools=listed), middleware=[skills])
        steps = [[("read_file", {"file_path": "/skills/pay/SKILL.md"})], ["refund"]]
        provider.respond = by_role(lead=[[task("general-purpose")]], general_purpose=steps)
        mode.invoke(create_deep_agent(**lead.to_deep_agent_kwargs(), backend=backend), GO)
        assert ran == runs


def test_a_plain_subagents_model_may_be_a_key(provider):
    plain = {"name": "plain", "description": "Helps.", "system_prompt": "Role: plain.", "model": "research"}
    provider.respond = by_role(lead=[[task("plain")]])
    create_deep_agent(**playing(registry_of(), "lead").to_deep_agent_kwargs([plain])).invoke(GO)
    assert [request.api for request in provider.requests if role_of(request) == "plain"] == ["anthropic"]
