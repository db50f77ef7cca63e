import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_governor import UsageRecorder
from langchain_governor.stores.event_log import KEPT_EVENTS, EventLog
from langchain_governor.stores.event_source import Selection
from langchain_governor.stores.event_table import from_row, to_row
from langchain_governor.usage.reader import IncompleteUsageWarning
from tests.reports.sample import START, event

SECOND = timedelta(seconds=1)


def overall(log):
    return log.summarize(Selection())[()]


@pytest.fixture(scope="module")
def overflowed():
    recorder = UsageRecorder()
    for number in range(KEPT_EVENTS + 5):
        labels = {"run": "old" if number < 10 else str(number % 3)}
        recorder._source().add(event(1, at=START + number * SECOND, labels=labels))
    return recorder


@pytest.mark.parametrize(
    "ask",
    [
        lambda r: r.events(),
        lambda r: r.breakdown("run"),
        lambda r: r.summary(model="gpt-5.4-mini"),
        lambda r: r.summary(since=START + 4 * SECOND),
        lambda r: r.tree("old"),
    ],
)
def test_a_query_that_reaches_past_the_kept_events_says_so(overflowed, ask):
    with pytest.warns(IncompleteUsageWarning, match="sqlite") as caught:
        ask(overflowed)
    assert caught[0].filename == __file__


def test_the_page_says_so_too(overflowed):
    with pytest.warns(IncompleteUsageWarning):
        assert "dropped its oldest events" in overflowed.to_html()


def test_a_whole_answer_comes_with_no_warning(overflowed):
    with warnings.catch_warnings(action="error"):
        assert overflowed.summary().cost_usd == KEPT_EVENTS + 5
        assert len(overflowed.events(since=START + 5 * SECOND)) == KEPT_EVENTS
        assert overflowed.summary(run="absent").calls == 0


def test_a_late_settlement_corrects_the_totals_after_its_lost_event_was_dropped():
    log, lost = EventLog(capacity=2), event(1, status="lost")
    for one in (lost, event(10), event(10), replace(lost, status="ok", cost_usd=Decimal(3))):
        log.add(one)
    assert (overall(log).calls, overall(log).cost_usd) == (3, 23)


def test_pruning_past_the_dropped_events_makes_the_log_whole_again():
    log = EventLog(capacity=2)
    for number in range(4):
        log.add(event(2**number, at=START + number * SECOND))
    assert log.prune(START + 3 * SECOND) == 1
    assert overall(log).cost_usd == 8
    assert log.is_complete(Selection())


def test_threads_lose_nothing_while_others_read():
    log = EventLog(capacity=50)

    def work(_):
        for number in range(1_000):
            log.add(event("0.000000000001"))
            if number % 100 == 0:
                assert len(list(log.events(Selection()))) <= 50

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert overall(log).cost_usd == Decimal("0.000000008")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-(10**24), 10**24), max_size=20), st.text(st.characters(), max_size=8))
def test_no_digit_or_character_is_lost_in_a_row_or_a_sum(picodollars, text):
    log = EventLog(capacity=3)
    for amount in picodollars:
        one = event(
            f"{abs(amount)}e-12", cache_savings_usd=Decimal(f"{amount}e-12"), labels={f"x{text}": text}
        )
        assert from_row(to_row(one)) == one
        log.add(one)
    assert overall(log).cost_usd == Decimal(f"{sum(map(abs, picodollars))}e-12")
    assert overall(log).cache_savings_usd == Decimal(f"{sum(picodollars)}e-12")
