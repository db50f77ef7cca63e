"""Summaries by label."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from langchain_governor.models.money import dollars, places_of
from langchain_governor.models.summary import FIELDS, UsageSummary, total
from langchain_governor.models.tables import html_table, text_table
from langchain_governor.stores.event_source import Groups
from langchain_governor.usage.filters import PERIODS

NO_LABEL = "(none)"
HEADINGS = ("Cost", "Calls", "Input", "Output", "Unpriced", "Estimated", "Refused")


def cost_writer(summaries: Iterable[UsageSummary]) -> Callable[[Decimal], str]:
    """Return a function that writes each of these costs in full, with the same number of decimals."""
    return partial(dollars, places=places_of(summary.cost_usd for summary in summaries))


def cells(summary: UsageSummary, write: Callable[[Decimal], str]) -> list[str]:
    """Return what stands under `HEADINGS`."""
    counts = (
        summary.calls,
        summary.input_tokens,
        summary.output_tokens,
        summary.unpriced_calls,
        summary.estimated_calls,
        summary.refused_calls,
    )
    return [summary.cost_text(write), *(f"{count:,}" for count in counts)]


def label_column(name: str, fields: Sequence[str]) -> str:
    """Return the name of a label's column in a flat row, where it must not replace one of the `fields`."""
    return f"label_{name}" if name in fields or name.startswith("label_") else name


class Breakdown(dict[Any, UsageSummary]):
    """A dict of summaries that prints as a table. Periods come in order, and otherwise the dearest first.

    A key is the label's value, or `None` for the events that lack it. With several labels it is a tuple.

    Attributes:
        labels: What the events were grouped by.
    """

    def __init__(self, labels: Sequence[str], groups: Groups) -> None:
        self.labels = tuple(labels)

        def order(group: tuple[tuple[Any, ...], UsageSummary]) -> tuple[Any, ...]:
            values, summary = group
            times = [value for label, value in zip(labels, values, strict=True) if label in PERIODS]
            return times, summary.cost_usd.copy_negate(), -summary.calls, [str(value) for value in values]

        for values, summary in sorted(groups.items(), key=order):
            key = tuple(
                value.strftime(PERIODS[label][1]) if label in PERIODS else value
                for label, value in zip(labels, values, strict=True)
            )
            self[key if len(key) > 1 else key[0]] = summary

    @property
    def total(self) -> UsageSummary:
        """The sum of the rows."""
        return total(self.values())

    def _values(self, key: Any) -> tuple[str | None, ...]:
        return tuple(key) if len(self.labels) > 1 else (key,)

    @property
    def columns(self) -> list[str]:
        """The keys of each of the `rows`."""
        return [*(label_column(label, FIELDS) for label in self.labels), *FIELDS]

    def rows(self) -> list[dict[str, Any]]:
        """Return one flat dict for each key, with its labels and its summary's fields."""
        columns = self.columns
        return [
            dict(zip(columns, (*self._values(key), *(getattr(summary, f) for f in FIELDS)), strict=True))
            for key, summary in self.items()
        ]

    def table(self) -> list[list[str]]:
        """Return the text of the table: headings, rows and the total."""
        write = cost_writer(self.values())
        return [
            [*self.labels, *HEADINGS],
            *(
                [
                    *(NO_LABEL if value is None else value for value in self._values(key)),
                    *cells(summary, write),
                ]
                for key, summary in self.items()
            ),
            ["Total", *[""] * (len(self.labels) - 1), *cells(self.total, write)],
        ]

    def __str__(self) -> str:
        return text_table(self.table(), left=len(self.labels))

    def _repr_html_(self) -> str:
        return html_table(self.table(), left=len(self.labels))
