"""SmolLM2 behind a real OpenAI-compatible server."""

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI

from langchain_governor import (
    LLM,
    AccountingMiddleware,
    Budget,
    BudgetExceededError,
    ChatModelProfile,
    UsageRecorder,
)
from tests.context import corpus
from tests.support.smollm import MODEL

pytestmark = [pytest.mark.xdist_group("smollm"), pytest.mark.timeout(420)]  # The first starts the server.

QUESTION = "Name three colours."


def servers_usage(url, text, cap):
    body = {
        "model": MODEL,
        "messages": [{"role": "user", "content": text}],
        "max_tokens": cap,
        "temperature": 0,
    }
    usage = httpx.post(f"{url}/chat/completions", json=body, timeout=120).json()["usage"]
    return usage["prompt_tokens"], usage["completion_tokens"]


def runtime(url, cap, recorder=None):
    profile = ChatModelProfile(
        model=f"openai-compatible:{MODEL}", base_url=url, max_tokens=cap, temperature=0
    )
    return LLM(profile, recorder=recorder)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("through", ["middleware", "runtime"])
def test_recorded_tokens_equal_the_servers(smollm, mode, streamed, through):
    recorder = UsageRecorder()
    if through == "runtime":
        (mode.stream if streamed else mode.invoke)(runtime(smollm, 8, recorder), QUESTION)
    else:
        options = {"max_tokens": 8}
        model = ChatOpenAI(
            model=MODEL, base_url=smollm, api_key="none", temperature=0, stream_usage=True, **options
        )
        agent = create_agent(model, middleware=[AccountingMiddleware(recorder)])
        if streamed:
            mode.stream(agent, {"messages": QUESTION}, stream_mode="messages")
        else:
            mode.invoke(agent, {"messages": QUESTION})
    (event,) = recorder.events()
    assert (event.input_tokens, event.output_tokens) == servers_usage(smollm, QUESTION, 8)
    assert event.count_source == "provider"


def test_a_token_budget_stops_the_run(smollm, mode):
    recorder = UsageRecorder(limits=[Budget(tokens=600)])
    model = ChatOpenAI(model=MODEL, base_url=smollm, api_key="none", temperature=0, max_tokens=8)
    agent, messages = create_agent(model, middleware=[AccountingMiddleware(recorder)]), []
    with pytest.raises(BudgetExceededError):
        for _ in range(20):
            messages = mode.invoke(agent, {"messages": [*messages, QUESTION]})["messages"]
    summary = recorder.summary()
    assert summary.calls >= 2
    assert summary.input_tokens + summary.output_tokens <= 600


@pytest.mark.parametrize(("kind", "text"), corpus.for_testing().items(), ids=corpus.for_testing())
def test_long_text_against_the_servers_tokenizer(smollm, vocabularies, kind, text):
    llm, history = runtime(smollm, 1), [HumanMessage(text[: 800 if text.isascii() else 130])]
    estimated = llm.context_snapshot(history).estimated_input_tokens
    reply = llm.invoke(history)
    billed = reply.usage_metadata["input_tokens"]
    print(f"{kind}: {estimated / billed - 1:+.0%}")
    assert 0.9 * billed <= estimated <= 1.5 * billed

    history += [reply, HumanMessage("Go on.")]
    anchored = llm.context_snapshot(history)
    assert anchored.count_source == "anchored"
    assert anchored.estimated_input_tokens == pytest.approx(
        llm.invoke(history).usage_metadata["input_tokens"], rel=0.02
    )
