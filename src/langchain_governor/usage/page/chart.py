"""The chart of spend over time, drawn by pygal as plain SVG that the page's stylesheet colours."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from types import ModuleType
from typing import Any

from langchain_governor.models.money import EXACT, dollars
from langchain_governor.models.tables import printable
from langchain_governor.usage.page.overview import Overview

_FEWEST_BARS = 12
_PIXELS_A_LABEL = 95


def _strip(svg: Any) -> Any:
    """Drop pygal's script and styles, and what is there only for them."""
    for parent in list(svg.iter()):
        for child in list(parent):
            own_title = parent is svg and child.tag == "title"
            if own_title or child.tag in ("defs", "desc") or not isinstance(child.tag, str):
                parent.remove(child)
    del svg.attrib["id"]
    return svg


def _ticks(highest: float) -> list[dict[str, Any]]:
    """Return round amounts from zero to just past the highest bar."""
    unit = Decimal(1).scaleb(math.floor(math.log10(highest / 4)), EXACT)
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 4 >= highest)
    amounts = (step * number for number in range(math.ceil(highest / float(step)) + 1))
    return [
        {"value": float(a), "label": dollars(a).removesuffix(".00" if step >= 1 else "")} for a in amounts
    ]


def spend_chart(
    pygal: ModuleType, overview: Overview, models: Sequence[str | None], width: int, height: int
) -> str:
    """Return stacked bars with a series for each of the models, and a last one for all others."""
    costs: defaultdict[tuple[datetime, int], Decimal] = defaultdict(Decimal)
    for (start, model), summary in overview.spend.items():
        place = start, models.index(model) if model in models else len(models)
        costs[place] = EXACT.add(costs[place], summary.cost_usd)
    step, last = overview.step, max(start for start, _ in costs)
    bars = max((last - min(start for start, _ in costs)) // step + 1, _FEWEST_BARS)
    starts = [last - step * back for back in reversed(range(bars))]
    series = range(len(models) + 1)
    totals = {start: sum((costs[start, number] for number in series), Decimal(0)) for start in starts}
    if step >= timedelta(days=1):
        short, full = ("%b %d" if last - starts[0] < timedelta(days=300) else "%b %Y"), "%Y-%m-%d"
    else:
        short, full = ("%a %H:%M" if last - starts[0] > timedelta(days=1) else "%H:%M"), "%Y-%m-%d %H:%M"

    chart = pygal.StackedBar(
        width=width,
        height=height,
        margin=4,
        margin_right=24,
        margin_top=10,
        style=pygal.style.Style(label_font_size=12, major_label_font_size=12),
        show_legend=False,
        show_minor_x_labels=False,
        x_labels=[start.strftime(short) for start in starts],
        x_labels_major_every=math.ceil(bars * _PIXELS_A_LABEL / width),
        y_labels=_ticks(float(max(totals.values()))),
        truncate_label=-1,
        css=[],
        js=[],
        disable_xml_declaration=True,
    )
    for number, name in zip(series, [*models, "Other models"], strict=True):
        values = []
        for start in starts:
            cost = costs[start, number]
            tip = (
                f"{start:{full}}: {dollars(totals[start])}\n{printable(name or 'No model')}: {dollars(cost)}"
            )
            values.append({"value": float(cost), "tooltip": tip} if cost else None)
        chart.add("", values)
    chart.add_xml_filter(_strip)
    svg: str = chart.render(is_unicode=True)
    return svg
