"""Every call is one event, whoever makes it and however it ends."""

import asyncio
import gc
import threading
import uuid
import warnings
from dataclasses import replace
from decimal import Decimal

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError

from langchain_governor import AccountingMiddleware, Budget, ConfigurationError, UsageCallbackHandler
from langchain_governor.engine import meter
from tests.accounting.agents import (
    ASK,
    THREAD,
    agent_with,
    calling,
    first_tool_once,
    held,
    lookup,
    recorder_with,
)
from tests.support.provider import APIS, Reply


@pytest.fixture(params=["unlimited", "limited"])
def recorder(request):
    return recorder_with(*([Budget(usd=1000)] if request.param == "limited" else []))


def by_callback(recorder, *others):
    return {"callbacks": [UsageCallbackHandler(recorder), *others]}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("how", ["invoke", "stream"])
def test_the_callback_charges_the_bill(provider, mode, recorder, api, how):
    provider.script(
        Reply("It ships today.", input_tokens=17_903, cache_read_tokens=17_817, output_tokens=100)
    )
    getattr(mode, how)(provider.model(api), "Hi", by_callback(recorder))
    (event,) = recorder.events()
    assert (event.status, event.count_source, event.cost_usd) == ("ok", "provider", Decimal("0.0071031"))
    assert (event.time_to_first_token_ms is not None) == (how == "stream")
    assert held(recorder) == 0


@pytest.mark.parametrize("with_callback", [False, True])
@pytest.mark.parametrize("stream_mode", ["values", "messages"])
def test_the_middleware_sees_tools_subagents_and_summarisers(
    provider, mode, recorder, with_callback, stream_mode
):
    provider.respond = first_tool_once
    model = provider.model()
    helper = create_agent(model, [calling(model)], name="helper")
    summarise = SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 1))
    agent = agent_with(model, recorder, [calling(helper, given=ASK)], before=[summarise], name="main")
    provider.script(*[first_tool_once] * 4, "Summary.", "Done.")

    mode.stream(agent, ASK, by_callback(recorder) if with_callback else None, stream_mode=stream_mode)

    events = recorder.events()
    assert len(events) == len(provider.requests) == 6
    assert recorder.summary().cost_usd == provider.bill
    assert [event.path for event in events] == [
        ("main",),
        *[("main", "helper")] * 3,
        ("main", "summarization"),
        ("main",),
    ]
    assert [event.labels["node"] for event in events[:4]] == ["model", "model", "tools", "model"]
    assert len({event.labels["run"] for event in events}) == 1


@pytest.mark.parametrize("with_callback", [False, True])
def test_a_deep_agents_calls_are_each_under_their_agent(provider, mode, recorder, with_callback):
    tasks = [("task", {"description": "Look.", "subagent_type": name}) for name in ("a", "b")]
    provider.respond = lambda r: Reply(tool_calls=tasks) if "1182" in r.text and r.turn == 0 else "Done."
    agent = create_deep_agent(
        provider.model("anthropic"),
        subagents=[{"name": name, "description": "Helps.", "system_prompt": "Help."} for name in ("a", "b")],
        middleware=[AccountingMiddleware(recorder)],
        name="main",
    )
    mode.invoke(agent, ASK, by_callback(recorder) if with_callback else None)
    assert {name: row.calls for name, row in recorder.breakdown("agent").items()} == {
        "main": 2,
        "a": 1,
        "b": 1,
    }
    assert recorder.summary().cost_usd == provider.bill


def test_a_resumed_run_is_the_same_run_and_the_next_turn_is_not(provider, mode, recorder):
    @tool
    def approve() -> str:
        """Ask a person."""
        return interrupt("May I?")

    provider.respond = first_tool_once
    saver = InMemorySaver()
    mode.invoke(agent_with(provider.model(), recorder, [approve], checkpointer=saver), ASK, THREAD)
    gc.collect()
    rebuilt = agent_with(provider.model(), recorder, [approve], checkpointer=saver)
    mode.invoke(rebuilt, Command(resume="Yes."), THREAD)
    mode.invoke(rebuilt, ASK, THREAD)
    first, resumed, next_turn = (event.labels["run"] for event in recorder.events())
    assert first == resumed != next_turn


def test_an_unrelated_agent_is_untouched(provider, mode, recorder):
    mode.invoke(agent_with(provider.model(), recorder), ASK)
    mode.invoke(create_agent(provider.model(), [lookup]), ASK)
    mode.invoke(provider.model(), "Hi")
    assert recorder.summary().calls == 1


def test_two_recorders_and_a_repeated_middleware_each_count_once(provider, mode):
    first, second = recorder_with(Budget(usd=0.5)), recorder_with(Budget(usd=0.2))
    others = [AccountingMiddleware(first, name="again"), AccountingMiddleware(second, name="second")]
    mode.invoke(agent_with(provider.model(), first, after=others), ASK, by_callback(second))
    assert first.summary().cost_usd == second.summary().cost_usd == provider.bill
    assert (len(first.events()), len(second.events()), held(first), held(second)) == (1, 1, 0, 0)


def test_a_tools_config_carries_the_accounting_into_a_bare_thread(provider, recorder):
    model = provider.model()

    @tool
    def in_thread(config: RunnableConfig) -> str:
        """Call a model on a thread."""
        thread = threading.Thread(target=model.invoke, args=("Hi", config))
        thread.start()
        thread.join()
        return "Done."

    provider.respond = first_tool_once
    agent_with(model, recorder, [in_thread]).invoke(ASK)
    assert [row.calls for row in recorder.breakdown("run").values()] == [3]


def test_a_subagent_on_a_thread_of_its_own_stays_in_the_run(provider, mode, recorder):
    provider.respond = first_tool_once
    helper = create_agent(provider.model(), name="helper", checkpointer=InMemorySaver())
    agent = agent_with(provider.model(), recorder, [calling(helper, given=ASK, config=THREAD)], name="main")
    mode.invoke(agent, ASK)
    assert [event.path for event in recorder.events()] == [("main",), ("main", "helper"), ("main",)]
    assert len(recorder.breakdown("run")) == 1


def test_a_stream_with_no_usage_is_estimated_and_warns_once(provider, mode, recorder):
    provider.script(Reply("word " * 50, usage=False))
    with pytest.warns(UserWarning, match="stream_usage") as caught:
        for _ in range(2):
            mode.stream(provider.model(), "Hi", by_callback(recorder))
    assert sum("stream_usage" in str(warning.message) for warning in caught) == 1
    event = recorder.events()[0]
    assert (event.count_source, event.output_tokens) == ("estimate", pytest.approx(50, abs=5))
    assert event.cost_usd > 0


def test_that_warning_loses_no_reply_where_warnings_are_errors(provider, recorder):
    provider.script(Reply("Hello.", usage=False))
    model = provider.model()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert model.invoke("Hi", by_callback(recorder)).text == "Hello."


def test_a_cancelled_stream_is_charged_what_it_used(provider, mode, recorder):
    provider.script("word " * 500)
    model, prompt = provider.model(), "word " * 1000

    async def read_twenty():
        stream = model.astream(prompt, by_callback(recorder))
        for _ in range(21):
            await anext(stream)
        await stream.aclose()

    if mode.is_async:
        mode.run(read_twenty())
    else:
        stream = model.stream(prompt, by_callback(recorder))
        list(zip(range(21), stream, strict=False))
        stream.close()
    (event,) = recorder.events()
    assert (event.status, event.count_source) == ("cancelled", "estimate")
    assert float(event.cost_usd) == pytest.approx(0.0033, rel=0.05)
    assert held(recorder) == 0


@pytest.mark.parametrize("through", ["middleware", "callback"])
def test_a_cancelled_task_is_charged_its_input(provider, runner, recorder, through):
    provider.script(Reply("Late.", gate=threading.Event()))
    model = provider.model()

    async def cancel():
        if through == "middleware":
            task = asyncio.create_task(agent_with(model, recorder, []).ainvoke({"messages": "word " * 1000}))
        else:
            task = asyncio.create_task(model.ainvoke("word " * 1000, by_callback(recorder)))
        await asyncio.to_thread(provider.wait_for, 1)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    runner.run(cancel())
    (event,) = recorder.events()
    assert (event.status, float(event.cost_usd)) == ("cancelled", pytest.approx(0.003, rel=0.1))
    assert held(recorder) == 0


def test_an_abandoned_v3_stream_is_settled(provider, recorder):
    provider.script("word " * 500)
    stream = provider.model().stream_events("Hi", by_callback(recorder), version="v3")
    list(zip(range(20), stream.text, strict=False))
    del stream
    gc.collect()
    (event,) = recorder.events()
    assert (event.status, event.output_tokens) == ("cancelled", pytest.approx(20, abs=3))
    assert held(recorder) == 0


@pytest.mark.parametrize("api", APIS)
def test_a_rejected_request_costs_nothing(provider, mode, recorder, api):
    provider.script(Reply("Bad key.", status=401))
    with pytest.raises(Exception, match="Bad key"):
        mode.invoke(agent_with(provider.model(api), recorder), ASK)
    (event,) = recorder.events()
    assert (event.status, event.cost_usd, held(recorder)) == ("error", 0, 0)


def test_a_cache_hit_is_free_also_under_a_lowered_cap(provider, mode):
    recorder = recorder_with(Budget(usd=0.5))
    agent = agent_with(provider.model(cache=InMemoryCache()), recorder)
    for _ in range(2):
        mode.invoke(agent, ASK)
    assert [(e.status, e.cost_usd) for e in recorder.events()] == [("ok", provider.bill), ("cached", 0)]


def test_a_generate_that_fails_midway_charges_the_prompts_it_sent(provider, recorder):
    provider.script("One.", Reply("No.", status=400))
    prompts = [[HumanMessage(text)] for text in ("a", "b", "c")]
    with pytest.raises(Exception, match="No"):
        provider.model(max_tokens=50).generate(prompts, **by_callback(recorder))
    assert sorted((event.cost_usd > 0, event.count_source) for event in recorder.events()) == [
        (False, "provider"),
        (True, "estimate"),
    ]
    assert (held(recorder), len(recorder.breakdown("run"))) == (0, 1)


@pytest.mark.parametrize("through", ["middleware", "callback"])
def test_a_later_handler_that_raises_frees_the_hold(provider, mode, through):
    class Veto(BaseCallbackHandler):
        raise_error = True

        def on_chat_model_start(self, *args, **kwargs):
            raise PermissionError

    recorder = recorder_with(Budget(usd=1))
    with pytest.raises(PermissionError) as caught:
        if through == "middleware":
            mode.invoke(agent_with(provider.model(callbacks=[Veto()]), recorder), ASK, by_callback(recorder))
        else:
            mode.invoke(provider.model(), "Hi", by_callback(recorder, Veto()))
    assert caught.value.__traceback__  # Which keeps the call's frames alive.
    assert (held(recorder), recorder.events(), provider.requests) == (0, [], [])


def test_calls_that_share_a_run_id_are_each_counted(provider, mode, recorder):
    provider.script(Reply("OK", gate=threading.Barrier(3)))
    config = by_callback(recorder, UsageCallbackHandler(recorder)) | {"run_id": uuid.uuid4()}
    mode.together(provider.model(), [("Hi", config)] * 3)
    assert (recorder.summary().calls, recorder.summary().cost_usd, held(recorder)) == (3, provider.bill, 0)


@pytest.mark.parametrize("pays_too", [False, True])
def test_a_model_that_wraps_another_is_counted_once(provider, mode, pays_too):
    class Wrapper(BaseChatModel):
        @property
        def _llm_type(self):
            return "wrapper"

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            reply = provider.model().invoke(messages)
            if pays_too:
                reply = AIMessage(
                    "Own.", usage_metadata={"input_tokens": 99, "output_tokens": 1, "total_tokens": 100}
                )
            return ChatResult(generations=[ChatGeneration(message=reply)])

    recorder = recorder_with(Budget(tokens=20_000, timeout=1))
    mode.invoke(agent_with(Wrapper(), recorder, []), ASK)
    assert {event.model for event in recorder.events()} == {"gpt-5.4-mini", *["wrapper"] * pays_too}
    assert (recorder.status()[0].spent, held(recorder)) == (
        provider.requests[0].input_tokens + 1 + 100 * pays_too,
        0,
    )


def test_an_events_dict_has_every_field(provider, mode, recorder):
    mode.invoke(agent_with(provider.model(), recorder), ASK)
    [event] = recorder.events()
    assert vars(event) == vars(replace(event))


def test_a_text_completion_model_is_counted(mode):
    recorder = recorder_with()
    with pytest.warns(UserWarning, match="without token counts"):
        mode.invoke(FakeListLLM(responses=["four"]), "2 + 2?", by_callback(recorder))
    (event,) = recorder.events()
    assert event.input_tokens > 0
    assert event.cost_usd is None


def test_a_fault_in_the_bookkeeping_loses_no_reply(provider, mode, monkeypatch):
    monkeypatch.setattr(meter, "read_result", lambda *_: 1 / 0)
    recorder = recorder_with(Budget(usd=1))
    result = mode.invoke(agent_with(provider.model(max_tokens=100), recorder), ASK)
    assert result["messages"][-1].text == "OK"
    assert recorder.summary().cost_usd >= provider.bill
    assert (recorder.summary().estimated_calls, held(recorder)) == (1, 0)


def test_the_middleware_adds_no_step_and_nothing_to_the_state(provider, mode, recorder):
    provider.respond = first_tool_once
    bare = create_agent(provider.model(), [lookup], checkpointer=InMemorySaver())
    governed = agent_with(provider.model(), recorder, checkpointer=InMemorySaver())
    assert mode.invoke(governed, ASK, THREAD).keys() == mode.invoke(bare, ASK, THREAD).keys()
    ours, theirs = ([set(s.values) for s in agent.get_state_history(THREAD)] for agent in (governed, bare))
    assert ours == theirs


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"exit_behaviour": "end"}, "Did you mean 'exit_behavior'"),
        ({"exit_behavior": "stop"}, "Known: end, error, interrupt"),
        ({"tool_prices": {"search": -1}}, "zero or more"),
        ({"tool_prices": [0.01]}, "dict of dollars"),
        ({"max_grant": "lots"}, "plain number"),
        ({"cost_labels": {"run": "mine"}}, "built-in"),
        ({"recorder": "sqlite:///usage.db"}, "UsageRecorder"),
    ],
)
def test_bad_options_say_how_to_fix_them(options, advice):
    with pytest.raises(ConfigurationError, match=advice):
        AccountingMiddleware(**{"recorder": recorder_with()} | options)


class Order(BaseModel):
    number: int


@pytest.mark.parametrize("api", ["openai", "responses"])
@pytest.mark.parametrize(("name", "charged"), [("gpt-5.4-mini", 1_000), ("gpt-4.1", pytest.approx(6, abs=4))])
def test_a_streamed_reply_that_the_sdk_refuses_is_charged_for_unseen_reasoning(
    provider, mode, api, name, charged
):
    provider.script(Reply('{"number": "none"}'))
    recorder, model = recorder_with(), provider.model(api, model=name, max_tokens=1_000)
    with pytest.raises(ValidationError):
        mode.stream(
            model.with_structured_output(Order), "Hi", {"callbacks": [UsageCallbackHandler(recorder)]}
        )
    assert [(event.output_tokens, event.count_source) for event in recorder.events()] == [
        (charged, "estimate")
    ]
