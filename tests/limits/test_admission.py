"""Each row of the promise, on each store."""

import pickle
from decimal import Decimal, localcontext

import pytest

from langchain_governor import Budget, RateLimit
from tests.support.ledger import PATIENCE

# A model with no cap of the caller's, whose maximum would cost $1.92.
UNCAPPED = {"each": "0.000015", "output_cap": 128_000, "cap_chosen": False, "min_output": 100}


def test_a_call_that_fits_goes_unchanged_and_its_hold_becomes_its_charge(desk):
    books = desk(Budget(usd=1), Budget(tokens=10_000), Budget(calls=5))
    hold = books.hold("0.003", tokens=1_000, each="0.000015", output_cap=2_000, can_lower=True)
    assert (hold.output_cap, hold.lowered, hold.open_ended) == (2_000, None, False)
    assert books.figures() == [("0", "0.033"), ("0", "3000"), ("0", "1")]
    books.settle(hold, "0.0045", output_tokens=100)
    assert books.figures() == [("0.0045", "0"), ("1100", "0"), ("1", "0")]


@pytest.mark.parametrize(
    ("usd", "min_output", "cap", "lowered"),
    [
        (10, 100, 128_000, None),
        (1, 100, 16_466, "share"),
        (0.1, 100, 4_096, "share"),
        (0.1, 5_000, 5_000, "share"),
    ],
)
def test_an_unchosen_cap_takes_a_quarter_or_4096_tokens(desk, usd, min_output, cap, lowered):
    hold = desk(Budget(usd=usd)).hold("0.003", can_lower=True, **UNCAPPED | {"min_output": min_output})
    assert (hold.output_cap, hold.lowered) == (cap, lowered)


def test_shares_keep_parallel_calls_parallel_and_a_retry_gets_all_that_is_left(desk):
    books = desk(Budget(usd=0.5, timeout=0))
    holds = [books.hold("0.003", can_lower=True, **UNCAPPED) for _ in range(3)]
    assert [hold.output_cap for hold in holds] == [8_133, 6_050, 4_487]
    for hold in holds:
        books.settle(hold, "0.1")
    retry = books.hold("0.003", can_lower=True, cut_at=1, **UNCAPPED)
    assert (retry.output_cap, retry.lowered) == (13_133, "budget")


def test_the_tightest_budget_lowers_the_cap_for_every_reply(desk):
    books = desk(Budget(usd=1), Budget(tokens=2_000))
    hold = books.hold("0.003", tokens=1_000, each="0.000015", output_cap=9_000, replies=2, can_lower=True)
    assert (hold.output_cap, hold.lowered) == (500, "budget")
    assert books.figures() == [("0", "0.018"), ("0", "2000")]
    stop = hold.stop()
    assert (stop.name, stop.reason, stop.needed) == ("tokens", "exhausted", 19_000)


@pytest.mark.parametrize("can_lower", [True, False])
def test_too_little_for_a_useful_reply_is_refused_and_recorded(desk, can_lower):
    books = desk(Budget(usd=0.004, per="user"))
    refusal = books.hold("0.003", labels={"user": "u"}, can_lower=can_lower, **UNCAPPED)
    assert (refusal.reason, refusal.needed, refusal.retryable) == ("exhausted", Decimal("0.0045"), False)
    assert refusal.labels == {"user": "u"}
    assert pickle.loads(pickle.dumps(refusal)) == refusal
    [event] = books.recorder.events()
    assert (event.status, event.error, event.cost_usd) == ("refused", "usd per user", 0)


def test_a_chosen_cap_that_is_only_seen_is_refused_when_it_does_not_fit(desk):
    refusal = desk(Budget(usd=1)).hold("0.003", **UNCAPPED | {"cap_chosen": True})
    assert (refusal.reason, refusal.needed) == ("exhausted", Decimal("1.923"))


def test_an_uncapped_call_that_is_only_seen_goes_alone_and_only_it_can_overshoot(desk):
    books = desk(Budget(usd=1), Budget(tokens=1_000_000))
    small = books.hold("0.1")
    alone = books.queue("0.003", **UNCAPPED)
    books.settle(small)
    hold = alone.result(PATIENCE)
    assert (hold.open_ended, hold.lowered, hold.output_cap) == (True, None, 59_800)
    assert books.figures() == [("0.1", "0.9"), ("0", "128000")]
    behind = [books.queue("0.003", **UNCAPPED), books.queue("0.003", can_lower=True, **UNCAPPED)]
    books.settle(hold, "1.923")
    assert [future.result(PATIENCE).reason for future in behind] == ["exhausted"] * 2


def test_strict_refuses_only_the_call_that_could_overshoot(desk):
    books = desk(Budget(usd=1, strict=True))
    refusal = books.hold("0.003", **UNCAPPED)
    assert refusal.reason == "strict"
    assert "max_tokens" in refusal.message
    assert books.hold("0.003", can_lower=True, **UNCAPPED).lowered == "share"


def test_no_price_is_refused_only_where_a_dollar_limit_applies(desk):
    books = desk(Budget(usd=1, where={"purpose": "research"}), Budget(tokens=100))
    refusal = books.hold(None, labels={"purpose": "research"})
    assert refusal.reason == "unpriced"
    assert "prices={'openai:gpt-test': Price(" in refusal.message
    assert books.call(None, tokens=10) is None


def test_a_free_model_still_runs_on_an_overdrawn_budget(desk):
    books = desk(Budget(usd=1))
    books.settle(books.hold("1"), "2")
    assert books.call("0", output_cap=500) is None
    assert books.call("0.000000000001").reason == "exhausted"


def test_a_refusal_by_one_limit_takes_nothing_from_the_others(desk):
    books = desk(RateLimit(requests=5), Budget(calls=5), Budget(usd=1))
    assert books.hold("2").name == "usd"
    assert books.figures() == [("0", "0")] * 3


def test_of_two_empty_budgets_the_one_that_lasts_longer_is_named(desk):
    assert desk(Budget(usd=0, window="hour"), Budget(usd=0)).hold("1").resets_at is None


def test_a_release_consumes_nothing_and_leaves_no_event(desk):
    books = desk(RateLimit(requests=1), Budget(calls=1), Budget(usd=1))
    books.release(books.hold("1"))
    assert books.figures() == [("0", "0")] * 3
    assert books.recorder.events() == []


def test_a_call_is_settled_once_even_after_a_release(desk):
    books = desk(Budget(usd=1))
    heard = []
    books.recorder.subscribe(heard.append)
    hold = books.hold("0.3")
    books.release(hold)
    books.settle(hold)
    books.settle(hold)
    books.release(hold)
    assert books.figures() == [("0.3", "0")]
    assert len(heard) == len(books.recorder.events()) == 1


def test_cached_and_rejected_calls_count_only_as_calls(desk):
    books = desk(Budget(usd=1), Budget(tokens=1_000), Budget(calls=5))
    books.settle(books.hold("0.1", tokens=100), "0", status="cached")
    books.settle(books.hold("0.1", tokens=100), "0", status="error", input_tokens=0)
    assert books.figures() == [("0", "0"), ("0", "0"), ("2", "0")]


def test_a_fee_counts_only_against_dollars(desk):
    books = desk(Budget(usd=1), Budget(calls=0), RateLimit(requests=0))
    assert books.call("0.25", kind="spend") is None
    assert books.figures() == [("0.25", "0"), ("0", "0"), ("0", "0")]


def test_a_swap_is_one_step_and_counts_one_request(desk):
    books = desk(Budget(usd=1), RateLimit(requests=1))
    dearer = books.swap(books.hold("0.6"), "0.9")
    assert books.figures() == [("0", "0.9"), ("1", "0")]
    assert books.swap(dearer, "1.1").reason == "exhausted"
    assert books.figures() == [("0", "0"), ("0", "0")]


def test_a_swap_can_move_to_another_bucket_or_to_none(desk):
    books = desk(Budget(usd=1, per="model", where={"purpose": "a"}))
    one, two = {"model": "one", "purpose": "a"}, {"model": "two", "purpose": "a"}
    hold = books.swap(books.hold("0.6", labels=one), "0.7", labels=two)
    assert books.figures(**one) + books.figures(**two) == [("0", "0"), ("0", "0.7")]
    books.swap(hold, "5")
    assert books.figures(**two) == [("0", "0")]


def test_money_is_exact_at_any_size_and_under_any_decimal_context(desk):
    books = desk(Budget(usd=10**11))
    with localcontext(prec=3):
        for usd in ("20000000000.000000000001", "0.1", "0.2"):
            books.call(usd)
        assert books.figures() == [("20000000000.300000000001", "0")]
