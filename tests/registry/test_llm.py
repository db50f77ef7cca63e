"""A runtime on its own."""

import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from langchain_governor import (
    LLM,
    AccountingMiddleware,
    Budget,
    BudgetExceededError,
    ChatModelProfile,
    ConfigurationError,
    LLMRegistry,
    UsageCallbackHandler,
    UsageRecorder,
)
from langchain_governor.testing import ScriptedChatModel
from tests.support.provider import MODELS, TARIFF, Reply

GPT, CLAUDE = MODELS["openai"], MODELS["anthropic"]
CLASSES = {
    "openai": "ChatOpenAI",
    "anthropic": "ChatAnthropic",
    "gemini": "ChatGoogleGenerativeAI",
    "xai": "ChatXAI",
}


@tool
def look(order: int) -> str:
    """Look an order up."""
    return "shipped"


def priced(*limits):
    return UsageRecorder(limits=limits, prices=TARIFF)


@pytest.mark.parametrize("api", CLASSES)
def test_every_way_of_calling_is_one_event_at_the_providers_price(mode, provider_env, api):
    llm = LLM(ChatModelProfile(model=MODELS[api], cost_labels={"team": "search"}), priced(Budget(usd=10)))
    chain = ChatPromptTemplate([("user", "{question}")]) | llm | StrOutputParser()

    assert mode.invoke(llm, "Hi").text == "OK"
    assert "".join(chunk.text for chunk in mode.stream(llm, [HumanMessage("Hi")])) == "OK"
    assert mode.batch(chain, [{"question": "One"}, {"question": "Two"}]) == ["OK", "OK"]
    assert "".join(mode.stream(chain, {"question": "Hi"})) == "OK"
    mode.invoke(llm.runnable, "Hi")
    mode.invoke(llm, "Hi", {"callbacks": [UsageCallbackHandler(llm.recorder)]})

    assert type(llm.runnable).__name__ == CLASSES[api]
    assert [request.stream for request in provider_env.requests].count(True) == 2
    assert (llm.usage.calls, llm.usage.cost_usd) == (7, provider_env.bill)
    assert llm.usage == llm.recorder.summary(team="search")
    assert {event.runtime_uuid for event in llm.recorder.events()} == {llm.uuid}


def test_usage_counts_a_call_once_when_a_second_recorder_sees_it_too(provider_env):
    llm, other = LLM(GPT), UsageRecorder()
    llm.invoke("Hi", {"callbacks": [UsageCallbackHandler(other)]})
    assert (llm.usage.calls, other.summary().calls) == (1, 1)


@pytest.mark.parametrize("api", CLASSES)
@pytest.mark.parametrize("way", ["invoke", "stream"])
def test_the_cap_is_lowered_to_what_is_left(mode, provider_env, api, way):
    provider_env.script(Reply(fill=True))
    llm = LLM(MODELS[api], priced(Budget(usd=0.005)))
    with pytest.raises(BudgetExceededError):
        getattr(mode, way)(llm, "Write.")
    assert 0.003 < provider_env.bill <= 0.005
    assert llm.usage.cost_usd == provider_env.bill


def test_a_stream_that_is_closed_early_is_charged_and_holds_nothing(mode):
    llm = LLM.from_model(ScriptedChatModel(["word " * 50]), priced(Budget(usd=1)))

    async def leave():
        stream = llm.astream("Hi")
        await anext(stream)
        await stream.aclose()

    if mode.is_async:
        mode.run(leave())
    else:
        stream = llm.stream("Hi")
        next(stream)
        stream.close()
    assert [event.status for event in llm.recorder.events()] == ["cancelled"]
    assert llm.recorder.status()[0].held == 0


def test_a_graph_node_keeps_token_streaming_and_its_label(mode, provider_env):
    provider_env.script("One two three")
    llm = LLM(CLAUDE, priced(Budget(usd=1)))

    def draft(state, config):
        return {"messages": [llm.invoke(state["messages"], config=config)]}

    async def adraft(state, config):
        return {"messages": [await llm.ainvoke(state["messages"], config=config)]}

    graph = StateGraph(MessagesState).add_node("draft", adraft if mode.is_async else draft)
    chunks = mode.stream(graph.add_edge(START, "draft").compile(), {"messages": "Hi"}, stream_mode="messages")

    assert [chunk.text.strip() for chunk, _ in chunks if chunk.text] == ["One", "two", "three"]
    assert [event.labels["node"] for event in llm.recorder.events()] == ["draft"]


def test_bound_tools_reach_a_fallback_in_its_own_format_and_the_run_id_is_used_once(mode, provider_env):
    class Starts(BaseCallbackHandler):
        def on_chat_model_start(self, *args, run_id, **kwargs):
            starts.append(run_id)

    provider_env.script(Reply(status=503), Reply(tool_calls=[("look", {"order": 7})]))
    registry = LLMRegistry.from_profiles(
        {"main": ChatModelProfile(model=CLAUDE, fallbacks=["spare"]), "spare": ChatModelProfile(model=GPT)}
    )
    starts, config = [], {"run_id": uuid.uuid4(), "callbacks": [Starts()]}
    reply = mode.invoke(registry["main"].bind_tools([look], tool_choice="any"), "Hi", config)

    assert reply.tool_calls[0]["args"] == {"order": 7}
    first, second = (request.body for request in provider_env.requests)
    assert ("input_schema" in first["tools"][0], first["tool_choice"]) == (True, {"type": "any"})
    assert (second["tools"][0]["type"], second["tool_choice"]) == ("function", "required")
    assert starts[0] == config["run_id"] != starts[1]


def test_a_runtime_can_be_an_agents_model(mode, provider_env):
    provider_env.script(Reply(tool_calls=[("look", {"order": 7})]), "Shipped")
    llm = LLM(CLAUDE, priced(Budget(usd=0.5)))
    agent = create_agent(llm, [look], middleware=[AccountingMiddleware(llm.recorder)])
    assert mode.invoke(agent, {"messages": "Hi"})["messages"][-1].text == "Shipped"
    assert (llm.usage.calls, llm.recorder.summary().cost_usd) == (2, provider_env.bill)


def test_a_chain_can_describe_itself():
    llm = LLM(GPT)
    for step in (llm, llm.structured({"title": "Answer", "type": "object"})):
        chain = ChatPromptTemplate([("user", "{question}")]) | step
        assert step.get_name() in [node.name for node in chain.get_graph().nodes.values()]
        assert chain.get_output_jsonschema()


def test_nothing_needs_a_key_until_the_first_call():
    llm = LLM(CLAUDE)
    snapshot = llm.context_snapshot(messages="Hello", tools=[look], reserve_output_tokens=500)
    assert (snapshot.model, snapshot.reserved_output_tokens) == (CLAUDE, 500)
    assert 0 < snapshot.tool_tokens < snapshot.max_context_tokens
    with pytest.raises(ConfigurationError, match="ANTHROPIC_API_KEY"):
        llm.invoke("Hi")


def test_the_model_is_built_once_and_refresh_keeps_the_rest(provider_env, monkeypatch):
    llm = LLM(GPT)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: id(llm.runnable), range(8)))) == 1
    before = llm.uuid
    llm.invoke("Hi")
    monkeypatch.setenv("OPENAI_API_KEY", "rotated")
    llm.invoke("Hi")
    llm.refresh()
    llm.invoke("Hi")
    assert [request.key for request in provider_env.requests] == ["test-openai-key"] * 2 + ["rotated"]
    assert (llm.uuid, llm.usage.calls) == (before, 3)


def test_a_key_function_and_http_clients_are_used(mode, provider_env):
    async def note(request):
        seen.append(request.url.path)

    seen, keys = [], iter(["expired", "fresh"])
    provider_env.respond = lambda request: Reply("OK") if request.key == "fresh" else Reply(status=401)
    llm = LLM(
        GPT,
        api_key=lambda: next(keys),
        http_client=httpx2.Client(event_hooks={"request": [lambda request: seen.append(request.url.path)]}),
        http_async_client=httpx2.AsyncClient(event_hooks={"request": [note]}),
    )
    assert mode.invoke(llm, "Hi").text == "OK"
    assert seen == ["/v1/chat/completions"] * 2


def test_from_model_leaves_the_model_alone(mode):
    model = ScriptedChatModel(model="acme:home-made")
    llm = LLM.from_model(model, cost_labels={"team": 7}, context_window=500)
    mode.invoke(llm, "Hi")
    model.invoke("Not metered")
    assert (llm.id, llm.usage.calls, model.calls) == ("acme:home-made", 1, 2)
    assert llm.recorder.events()[0].labels["team"] == "7"
    assert llm.context_snapshot("Hi").max_context_tokens == 500


def test_from_model_keeps_what_a_runtime_knew(provider):
    inner = LLM(
        ChatModelProfile(model="openai-compatible:local", base_url=f"{provider.url}/v1", context_window=900)
    )
    outer = LLM.from_model(inner.runnable, inner.recorder)
    outer.invoke("Hi")
    assert [event.provider for event in inner.recorder.events()] == ["openai-compatible"]
    assert (outer.context_snapshot("Hi").max_context_tokens, inner.usage.calls, outer.usage.calls) == (
        900,
        1,
        1,
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: LLM(ScriptedChatModel()), "from_model"),
        (lambda: LLM(GPT, recoder=None), "Did you mean 'recorder'"),
        (lambda: LLM(GPT, "sqlite:///usage.db"), "UsageRecorder"),
        (lambda: LLM(GPT, api_key="sk-planted"), "api_key_env"),
        (lambda: LLM(ChatModelProfile(model=GPT, fallbacks=["spare"])), "needs a registry"),
        (lambda: LLM.from_model(GPT), "chat model"),
        (lambda: LLM.from_model(ScriptedChatModel(), context_window=-1), "context_window"),
        (lambda: LLM(GPT).invoke({"messages": "Hi"}), "list of LangChain messages"),
        (lambda: LLM(GPT).invoke([("nobody", "Hi")]), "messages"),
        (lambda: LLM(GPT).context_snapshot(tool=[look]), "Did you mean 'tools'"),
        (
            lambda: LLM(GPT).context_snapshot(window=9),
            "^LLM.context_snapshot: .*tokens, response_format, tool_choice, tools.$",
        ),
    ],
)
def test_a_mistake_says_how_to_fix_it(mistake, message):
    with pytest.raises(ConfigurationError, match=message) as caught:
        mistake()
    assert "sk-planted" not in str(caught.value)


def test_a_runtime_loads_no_agent_or_provider_package():
    code = (
        "import sys; from langchain_governor import LLMRegistry, ChatModelProfile as P;"
        "LLMRegistry.from_profiles({'a': P(model='openai:gpt-5.4-mini')})['a'];"
        "print(sorted({'langchain.agents', 'langchain_openai', 'httpx', 'rich'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
