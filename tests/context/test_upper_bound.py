"""A plain prompt that is far from every limit is held by its bytes, and so is not tokenized."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from unittest import mock

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from langchain_governor import (
    Budget,
    BudgetExceededError,
    Price,
    RateLimit,
    UsageCallbackHandler,
    UsageRecorder,
)
from langchain_governor.engine.counting import bound_request, count_request
from langchain_governor.testing import ScriptedChatModel
from tests.context import corpus
from tests.context.helpers import CLAUDE, GEMINI, GPT, words
from tests.support.provider import Reply

PROMPT = words(2_000)
COUNTED, BOUND = range(2_000, 2_700), range(10_000, 11_500)
TOOL = {"name": "look", "description": "Look it up.", "parameters": {"type": "object", "properties": {}}}


def seen_by(recorder):
    return {"callbacks": [UsageCallbackHandler(recorder)]}


def held_for(mode, recorder, prompt=PROMPT):
    """Return the tokens that are held while a call is in flight."""
    model = ScriptedChatModel(lambda _: str(recorder.status()[0].held), max_tokens=50)
    return int(mode.invoke(model, prompt, seen_by(recorder)).text)


@pytest.mark.parametrize(("target", "error"), [(GPT, 0), (CLAUDE, 0.1), (GEMINI, 0.1)], ids=str)
def test_the_bound_is_never_below_the_count(vocabularies, target, error):
    """An estimate for hexadecimal can be a little over a token a byte, which no tokenizer is."""
    rng = random.Random(7)
    texts = [corpus.ENGLISH, corpus.CHINESE, corpus.ARABIC, corpus.emoji(rng, 200), rng.randbytes(300).hex()]
    for _ in range(200):
        kinds = [SystemMessage] * rng.randrange(2) + [HumanMessage] * rng.randint(1, 3)
        messages = [kind(rng.choice(texts)[: rng.choice([0, 5, 50, 500])]) for kind in kinds]
        extras = [TOOL] * rng.randrange(2), rng.choice([None, "any"]), None
        counted = count_request(target, messages, None, *extras)
        assert bound_request(target, messages, *extras).total >= counted.total * (1 - error)


def test_a_prompt_far_from_its_limits_is_not_tokenized_and_is_charged_as_billed(provider, mode):
    provider.script(Reply("OK", input_tokens=2_007, output_tokens=1))
    recorder = UsageRecorder(limits=[Budget(tokens=10**9), RateLimit(requests=1, window="minute")])
    with mock.patch("langchain_governor.engine.meter.count_request", side_effect=AssertionError):
        mode.invoke(provider.model(), PROMPT, seen_by(recorder))
    assert (recorder.status()[0].spent, recorder.status()[0].held) == (2_008, 0)


@pytest.mark.parametrize(
    ("tokens", "prompt", "held"),
    [
        (10**9, PROMPT, BOUND),
        (10**6, PROMPT, COUNTED),
        (3_000, PROMPT, COUNTED),
        (10**9, [HumanMessage(PROMPT), AIMessage("Yes?"), HumanMessage("Go on.")], COUNTED),
        (10**9, [HumanMessage([{"type": "text", "text": PROMPT}])], COUNTED),
    ],
    ids=["far", "nearer", "only the count fits", "a conversation", "blocks"],
)
def test_what_is_held(mode, tokens, prompt, held):
    assert held_for(mode, UsageRecorder(limits=[Budget(tokens=tokens)]), prompt) in held


def test_a_sql_store_holds_the_count_because_a_lost_call_is_charged_it(mode, tmp_path):
    with UsageRecorder(f"sqlite:///{tmp_path}/usage.db", limits=[Budget(tokens=10**9)]) as recorder:
        assert held_for(mode, recorder) in COUNTED


@pytest.mark.parametrize(("room", "fits"), [(3_000, True), (2_000, False)])
def test_the_count_decides_whether_a_chosen_cap_fits(mode, room, fits):
    recorder = UsageRecorder(limits=[Budget(tokens=10**7 + room)])
    model = ScriptedChatModel(max_tokens=10**7)
    if not fits:
        with pytest.raises(BudgetExceededError):
            mode.invoke(model, PROMPT, seen_by(recorder))
    else:
        mode.invoke(model, PROMPT, seen_by(recorder))
    assert model.calls == fits


def test_a_call_that_had_to_wait_is_judged_by_its_count():
    limit, sent, may_end = 10**7, threading.Event(), threading.Event()
    recorder = UsageRecorder(limits=[Budget(tokens=limit)])
    usage = {"input_tokens": 10, "output_tokens": limit - 3_010, "total_tokens": limit - 3_000}

    def spend_nearly_all(_):
        sent.set()
        may_end.wait(30)
        return AIMessage("Done.", usage_metadata=usage)

    unknown = ScriptedChatModel(model="acme:small")
    with ThreadPoolExecutor() as pool, mock.patch("langchain_governor.engine.demands.UNSET_CAP", limit):
        pool.submit(ScriptedChatModel(spend_nearly_all, max_tokens=1_000).invoke, "Hi", seen_by(recorder))
        assert sent.wait(30)
        waiting = pool.submit(unknown.invoke, PROMPT, seen_by(recorder))
        while not (recorder.ledger.books.lines.lines or waiting.done()):
            time.sleep(0.001)
        may_end.set()
        assert waiting.result().text == "OK"


def test_a_reply_from_a_model_with_no_price_is_charged_for_its_own_tokens(provider, mode):
    provider.script(Reply("OK", input_tokens=2_000, output_tokens=1_000, model="acme-2027-01-01"))
    prices = {"openai:acme-2026-01-01": Price(input=1, output=2)}
    recorder = UsageRecorder(limits=[Budget(usd=1_000)], prices=prices)
    mode.invoke(provider.model(model="acme"), PROMPT, seen_by(recorder))
    assert recorder.events()[0].cost_usd is None
    assert recorder.status()[0].spent == Decimal("0.004")
