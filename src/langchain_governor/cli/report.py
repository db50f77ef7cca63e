"""`report`: totals by label, a run's tree, or the HTML page."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from langchain_governor.cli.options import (
    FORMAT_HELP,
    Config,
    Format,
    Since,
    Store,
    Until,
    Where,
    filters_of,
    open_store,
    require_labels,
)
from langchain_governor.cli.output import destination, say, write_rows, write_table

if TYPE_CHECKING:
    from langchain_governor.usage.breakdown import Breakdown
    from langchain_governor.usage.tree import RunTree


def _write_breakdown(breakdown: Breakdown, format: Format) -> None:
    if format is Format.table:
        write_table(breakdown.table(), left=len(breakdown.labels), styles={len(breakdown) + 1: "bold"})
    else:
        write_rows(format, breakdown.columns, breakdown.rows())
    if not breakdown:
        say("No call matches.")


def _write_tree(tree: RunTree, format: Format) -> None:
    if format is Format.table:
        write_table(tree.table(), left=2, styles={1: "bold"})
    else:
        rows = tree.rows()
        write_rows(format, list(rows[0]), rows)


def report(
    store: Store = None,
    config: Config = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="Group by a label, or by day or hour (UTC). Repeat it, or use commas."),
    ] = None,
    where: Where = None,
    since: Since = None,
    until: Until = None,
    run: Annotated[
        str | None, Option(metavar="ID", help="Print this run's tree. 'last' is the latest run.")
    ] = None,
    format: Annotated[Format | None, Option(metavar="FORMAT", help=FORMAT_HELP)] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the report as one web page.")] = None,
) -> None:
    """Show what calls cost, and who or what caused them.

    With no --by, the table is by model, and JSON and CSV have one row of totals.
    """
    labels = list(dict.fromkeys(label.strip() for text in by or () for label in text.split(",")))
    with open_store(store, config) as usage:
        filters = filters_of(usage, where, since, until)
        require_labels(usage, labels)
        if run is not None:
            filters.pop("run", None)
            tree = usage.tree(None if run == "last" else run, **filters)
            filters["run"] = tree.name
        if html is not None:
            page = usage.to_html(**filters)
            with destination(html) as stream:
                stream.write(page)
            if not labels and format is None:
                return
        format = format or Format.table
        if run is not None and not labels:
            _write_tree(tree, format)
        elif labels or format is Format.table:
            _write_breakdown(usage.breakdown(labels or "model", **filters), format)
        else:
            totals = asdict(usage.summary(**filters))
            write_rows(format, list(totals), [totals])
