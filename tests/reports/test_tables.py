from decimal import Decimal
from xml.etree import ElementTree

import pytest

from langchain_governor import UsageSummary
from langchain_governor.models.tables import printable
from tests.reports.sample import AWKWARD, event

pytestmark = pytest.mark.parametrize("store_url", [None])


def test_a_summary_always_shows_unpriced_estimated_and_refused_calls(holding):
    assert str(
        holding([event("0.0000005", input_tokens=1_200, output_tokens=30)]).summary()
    ).splitlines() == [
        "Cost           $0.0000005",
        "Calls                   1",
        "  unpriced              0",
        "  estimated             0",
        "Refused                 0",
        "Input tokens        1,200",
        "Output tokens          30",
    ]


def test_an_unknown_cost_never_reads_as_zero(holding):
    recorder = holding(
        [event(None, labels={"user": "日本"}), event("0.125", labels={"user": "a"}), event(10)]
    )
    assert str(recorder.breakdown("user")).splitlines() == [
        "user        Cost  Calls  Input  Output  Unpriced  Estimated  Refused",
        "(none)   $10.000      1      0       0         0          0        0",
        "a         $0.125      1      0       0         0          0        0",
        "日本     unknown      1      0       0         1          0        0",
        "Total   >$10.125      3      0       0         1          0        0",
    ]
    assert recorder.summary(user="日本") == UsageSummary(calls=1, unpriced_calls=1, cost_usd=Decimal(0))


def test_labels_stay_text_in_print_and_in_a_notebook(holding):
    recorder = holding([event(labels={"user": text, "run": "r"}, path=(text,)) for text in AWKWARD])
    for table in (recorder.breakdown("user"), recorder.tree()):
        lines = str(table).split("\n")
        assert len(lines) == len(AWKWARD) + 2
        assert all(line.isprintable() for line in lines)
        page = ElementTree.fromstring(table._repr_html_())
        assert {element.tag for element in page.iter()} == {"table", "tr", "th", "td"}
        assert all(printable(text) in "".join(page.itertext()) for text in AWKWARD)
    assert "$0.22" in ElementTree.fromstring(recorder.summary()._repr_html_()).itertext()
