"""The figures on the report's page, from a handful of queries whatever the ledger's size."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from langchain_governor.models.summary import UsageSummary, total
from langchain_governor.stores.event_log import EventLog
from langchain_governor.stores.event_queries import EventQueries
from langchain_governor.stores.event_source import EventSource, Grouping, Groups, Path, Selection
from langchain_governor.usage.breakdown import Breakdown
from langchain_governor.usage.tree import Leaf, RunTree, grow

ROWS = 8
RUNS = 10
LATENCY_SAMPLE = 10_000
_MOST_BARS = 100
_STEPS = [timedelta(minutes=minutes) for minutes in (1, 5, 15, 60)]
_FEW_VALUED = ("model", "agent", "purpose")
_RUN_PARTS: list[Grouping] = ["run", Path.PATH, "model", "user"]


class Latency(NamedTuple):
    """One model's percentiles in milliseconds, and whether they come from a sample of its calls."""

    model: str
    p50: float
    p90: float
    p99: float
    sampled: bool


class Run(NamedTuple):
    """A run's tree, and the users that its calls carry."""

    tree: RunTree
    users: list[str]


@dataclass(frozen=True, slots=True)
class Overview:
    """Everything that the page shows about events.

    Attributes:
        first: The time of the first event.
        last: The time of the last.
        step: The span of one bar of the chart.
        spend: A summary for each bar's start and each model.
        total: The totals.
        by: A breakdown for each of model, agent, user and purpose.
        latencies: Those of the dearest models.
        runs: The dearest runs.
    """

    first: datetime
    last: datetime
    step: timedelta
    spend: Mapping[tuple[datetime, str | None], UsageSummary]
    total: UsageSummary
    by: Mapping[str, Breakdown]
    latencies: list[Latency]
    runs: list[Run]


def _step(span: timedelta) -> timedelta:
    days = timedelta(days=max(1, math.ceil(span / timedelta(days=_MOST_BARS))))
    return next((step for step in _STEPS if span < step * _MOST_BARS), days)


def _fold[K](parts: Iterable[tuple[K, UsageSummary]]) -> dict[K, UsageSummary]:
    groups: defaultdict[K, list[UsageSummary]] = defaultdict(list)
    for key, summary in parts:
        groups[key].append(summary)
    return {key: total(summaries) for key, summaries in groups.items()}


def _latencies(source: EventSource, selection: Selection, models: Breakdown) -> list[Latency]:
    strides = {
        model: math.ceil(summary.calls / LATENCY_SAMPLE)
        for model, summary in list(models.items())[:ROWS]
        if model is not None and summary.calls
    }
    found = []
    for model, values in source.latencies(selection, strides).items():
        if values:
            values.sort()
            p50, p90, p99 = (values[math.ceil(len(values) * rank / 100) - 1] for rank in (50, 90, 99))
            found.append(Latency(model, p50, p90, p99, sampled=strides[model] > 1))
    return found


def _dearest_runs(source: EventSource, selection: Selection) -> tuple[Selection, Groups]:
    chosen = replace(selection, labels={**selection.labels, "run": source.dearest_runs(selection, RUNS)})
    return chosen, source.summarize(chosen, _RUN_PARTS)


def _trees(groups: Groups) -> list[Run]:
    leaves: defaultdict[str, list[Leaf]] = defaultdict(list)
    for (run, path, model), summary in _fold((key[:3], summary) for key, summary in groups.items()).items():
        leaves[run].append((path, model, summary))
    runs = (
        Run(grow(run, found), sorted({key[3] for key in groups if key[0] == run and key[3] is not None}))
        for run, found in leaves.items()
    )
    return sorted(runs, key=lambda run: (-run.tree.total.cost_usd, run.tree.name))


def _by_label(cube: Groups, label: str) -> Breakdown:
    place = 1 + _FEW_VALUED.index(label)
    return Breakdown([label], _fold(((key[place],), summary) for key, summary in cube.items()))


def _at_one_moment(source: EventSource, questions: list[tuple[Selection, list[Grouping]]]) -> list[Groups]:
    if isinstance(source, EventQueries):
        return source.summarize_together(questions)
    copy = EventLog()
    for event in source.events(Selection()):
        copy.add(event)
    return [copy.summarize(*question) for question in questions]


def survey(source: EventSource, selection: Selection) -> Overview | None:
    """Gather the page's figures, or return `None` if no event is selected."""
    span = source.span(selection)
    if span is None:
        return None
    step = _step(span[1] - span[0])
    sides: list[Grouping] = [step, *_FEW_VALUED]
    # A database works outside the interpreter's lock, so its long queries can run side by side.
    with ThreadPoolExecutor(2) as pool:
        finding_users = pool.submit(source.summarize, selection, ["user"])
        finding_runs = pool.submit(_dearest_runs, source, selection)
        cube = source.summarize(selection, sides)
        latencies = _latencies(source, selection, _by_label(cube, "model"))
        users, (chosen, runs) = finding_users.result(), finding_runs.result()
    whole, part = total(cube.values()), total(runs.values())
    if total(users.values()) != whole or part.calls > whole.calls or part.cost_usd > whole.cost_usd:
        # Calls settled between the queries. Asking all at once is slower, and always adds up.
        cube, users, runs = _at_one_moment(
            source, [(selection, sides), (selection, ["user"]), (chosen, _RUN_PARTS)]
        )
    if not cube:
        return None
    by = {label: _by_label(cube, label) for label in _FEW_VALUED} | {"user": Breakdown(["user"], users)}
    spend = _fold(((key[0], key[1]), summary) for key, summary in cube.items())
    return Overview(*span, step, spend, by["model"].total, by, latencies, _trees(runs))
