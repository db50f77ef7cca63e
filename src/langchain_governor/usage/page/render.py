"""Fills the report's template. The page has no script, and escapes every value that it is given."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from langchain_governor.errors import import_extra
from langchain_governor.limits.verdict import LimitStatus
from langchain_governor.models.money import dollars, plain
from langchain_governor.models.summary import UsageSummary, total
from langchain_governor.models.tables import printable
from langchain_governor.stores.event_source import EventSource, Selection
from langchain_governor.usage.breakdown import NO_LABEL, Breakdown
from langchain_governor.usage.page.chart import spend_chart
from langchain_governor.usage.page.overview import LATENCY_SAMPLE, ROWS, survey

_COLOURS = 5
_GAUGES = 8


class _Row(NamedTuple):
    name: str
    summary: UsageSummary
    is_label: bool


def _rows(breakdown: Breakdown) -> list[_Row]:
    """Return the dearest rows, then one for all the rest."""
    rows = [_Row(NO_LABEL if key is None else key, s, key is not None) for key, s in breakdown.items()]
    if len(rows) > ROWS + 1:
        rows[ROWS:] = [_Row(f"{len(rows) - ROWS:,} others", total(row.summary for row in rows[ROWS:]), False)]
    return rows


def _rounded(amount: Decimal) -> str:
    size = amount.copy_abs()
    if 0 < size < Decimal("0.0001"):
        return dollars(amount)
    digits = f"{size:,.2f}" if size >= 1 else f"{size:.4f}".removesuffix("00")
    return f"{'-' if amount < 0 else ''}${digits}"


def _compact(count: int) -> str:
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if count >= size:
            return f"{count / size:,.1f}{suffix}"
    return f"{count:,}"


def _duration(milliseconds: float) -> str:
    return f"{round(milliseconds, 1):.3g} ms" if milliseconds < 999.5 else f"{milliseconds / 1000:,.2f} s"


def _percent(part: Decimal | float, whole: Decimal | float) -> float:
    return round(min(100.0, max(0.0, 100 * float(part) / float(whole))), 1) if whole else 0.0


def _period(step: timedelta) -> str:
    minutes = step.seconds // 60
    count, unit = (step.days, "day") if step.days else (1, "hour") if minutes == 60 else (minutes, "minute")
    return unit if count == 1 else f"{count} {unit}s"


@cache
def _template() -> Any:
    jinja2 = import_extra("jinja2", "cli")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(text=printable, commas="{:,}".format, compact=_compact, duration=_duration)
    environment.globals.update(
        rounded=_rounded, dollars=dollars, plain=plain, percent=_percent, period=_period, rows=_rows
    )
    return environment.get_template("report.html")


def render(source: EventSource, selection: Selection, statuses: Sequence[LimitStatus]) -> str:
    """Return the page for some events and the limits as they stand."""
    with ThreadPoolExecutor(1) as pool:  # The libraries load while the database works.
        surveying = pool.submit(survey, source, selection)
        template, pygal = _template(), import_extra("pygal", "cli")
        overview = surveying.result()
    priced = (
        [model for model, summary in overview.by["model"].items() if summary.cost_usd] if overview else []
    )
    budgets = [status for status in statuses if status.kind == "budget"]
    page: str = template.render(
        overview=overview,
        selection=selection,
        complete=source.is_complete(selection),
        now=datetime.now(UTC),
        coloured=priced[:_COLOURS],
        has_other_models=len(priced) > _COLOURS,
        chart=overview and partial(spend_chart, pygal, overview, priced[:_COLOURS]),
        budgets=budgets[:_GAUGES],
        budget_count=len(budgets),
        latency_sample=LATENCY_SAMPLE,
    )
    return page
