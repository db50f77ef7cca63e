"""The HTML report, in a real browser."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise

import pytest
from playwright.sync_api import sync_playwright

from langchain_governor import Budget, UsageRecorder
from langchain_governor.models.tables import printable
from langchain_governor.stores.event_source import Selection
from langchain_governor.usage.page.overview import survey
from tests.reports.sample import AWKWARD, START, event, fill, ledger

# The contrast of each piece of text with the nearest background behind it, as WCAG defines it.
WORST_CONTRAST = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = e => { const c = getComputedStyle(e).backgroundColor;
    return c === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : c; };
  return Math.min(...[...document.body.querySelectorAll("*")]
    .filter(e => e.tagName !== "title" && [...e.childNodes].some(n => n.nodeType === 3 && n.data.trim()))
    .map(e => { const style = getComputedStyle(e);
      const a = light(e.tagName === "text" ? style.fill : style.color), b = light(behind(e));
      return Math.max(a / b, b / a); }));
}"""


@pytest.fixture(scope="module")
def look(tmp_path_factory):
    """Opens a page and returns what a function finds there. The page must ask for nothing and log nothing."""
    chromium = (
        shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not installed")
    )
    file = tmp_path_factory.mktemp("page") / "report.html"

    def visit(html, find, width=1200, scheme="light"):
        file.write_text(html, encoding="utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True)
        heard = []
        page.on("request", lambda request: heard.append(request.url))
        page.on("console", lambda message: heard.append(message.text))
        page.goto(file.as_uri())
        try:
            assert heard == [file.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return find(page)
        finally:
            page.close()

    # Playwright keeps an event loop running in its thread, which async tests in this one could not live with.
    with ThreadPoolExecutor(1) as thread:
        playwright = thread.submit(lambda: sync_playwright().start()).result()
        no_hosts = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        browser = thread.submit(playwright.chromium.launch, executable_path=chromium, args=no_hosts).result()
        yield lambda *args, **kwargs: thread.submit(visit, *args, **kwargs).result()
        thread.submit(browser.close).result()
        thread.submit(playwright.stop).result()


def amounts(page, selector):
    return [Decimal(value) for value in page.locator(selector).evaluate_all("all => all.map(e => e.value)")]


def test_every_section_adds_up_to_the_ledger(holding, look, mode):
    recorder = holding(ledger(700))
    total, runs = recorder.summary(), recorder.breakdown("run")

    def check(page):
        assert f"${total.cost_usd} " in page.inner_text("#total")
        assert amounts(page, "#savings data") == [total.cache_savings_usd]
        for label in ("model", "agent", "user", "purpose"):
            assert sum(amounts(page, f"#by-{label} data")) == total.cost_usd
        for word in ("unpriced", "estimated", "refused"):
            assert f"{getattr(total, f'{word}_calls')} {word}" in page.inner_text("#calls")
        tips = page.locator("#over-time .wide .bar title").all_text_contents()
        assert sum(Decimal(tip.rpartition("$")[2]) for tip in tips) == total.cost_usd
        assert page.locator("summary code").all_inner_texts() == list(runs)[:10]
        assert amounts(page, "summary data") == [run.cost_usd for run in runs.values()][:10]

    look(mode.call(recorder, "to_html"), check)


def test_latency_percentiles_are_of_the_calls_that_succeeded(holding, look):
    events = [
        *(event(latency_ms=10.0 * n) for n in range(1, 201)),
        event(latency_ms=9e6, status="error"),
        event(),
    ]
    cells = look(holding(events).to_html(), lambda page: page.locator("#latency td").all_inner_texts())
    assert cells == ["1.00 s", "1.80 s", "1.98 s"]


def test_a_busy_models_latency_is_sampled_and_a_rare_ones_is_not(holding, look, monkeypatch):
    monkeypatch.setattr("langchain_governor.usage.page.overview.LATENCY_SAMPLE", 100)
    recorder = holding([*(event(latency_ms=70.0) for _ in range(400)), event(model="rare", latency_ms=5.0)])
    text = look(recorder.to_html(), lambda page: page.inner_text("#latency"))
    assert re.findall(r"\d+ ms", text) == ["70 ms"] * 3 + ["5 ms"] * 3
    assert "sample" in text


def test_a_run_opens_as_a_tree(holding, look):
    paths = [(), ("main",), ("main", "research")]
    events = [event(9, labels={"run": "a"}), *(event(1, labels={"run": "b"}, path=path) for path in paths)]

    def check(page):
        run = page.locator("details").nth(1)
        assert not run.get_by_text("research").is_visible()
        run.locator("summary").click()
        assert run.locator("li li").get_by_text("research").is_visible()
        assert amounts(run, ".tree data") == [1, 1, 1, 2, 1, 1]

    look(holding(events).to_html(), check)


def test_budgets_are_gauges_fullest_first(store_url, look):
    with UsageRecorder(store_url, limits=[Budget(usd=2, per="user", name="each")]) as recorder:
        for user, usd in (("ann", 0.5), ("bob", 1.7)):
            with recorder.spend("ocr", usd=usd, user=user):
                pass
        gauges = look(recorder.to_html(), lambda page: page.locator(".gauges li").all_inner_texts())
    assert [" ".join(gauge.split()) for gauge in gauges] == [
        "85% each user bob $1.70 of $2.00",
        "25% each user ann $0.50 of $2.00",
    ]


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [1200, 640, 360])
def test_it_reads_well_on_any_screen(tmp_path, look, width, scheme):
    with UsageRecorder(
        fill(f"sqlite:///{tmp_path}/usage.db", ledger(400)), limits=[Budget(usd=1)]
    ) as recorder:
        html = recorder.to_html()

    def check(page):
        assert page.evaluate(WORST_CONTRAST) >= 4.5
        red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
        assert (red < 128) == (scheme == "dark")
        boxes = [label.bounding_box() for label in page.locator("svg:visible .axis.x text").all()]
        assert len(boxes) >= 3
        assert all(box["height"] >= 10 for box in boxes)
        assert all(one["x"] + one["width"] < after["x"] for one, after in pairwise(boxes))

    look(html, check, width, scheme)


@pytest.mark.parametrize("texts", [AWKWARD[start::5] for start in range(5)], ids=range(5))
def test_labels_stay_text(look, texts):
    recorder = UsageRecorder(limits=[Budget(usd=9, per="user", name=texts[0])])
    for text in texts:
        labels = dict.fromkeys(("user", "agent", "purpose", "run"), text)
        recorder._source().add(event(model=text, labels=labels, path=(text,), latency_ms=1.0))
        with recorder.spend("ocr", usd=0, user=text), recorder.spend("ocr", usd="0.000001", user=text):
            pass

    def check(page):
        assert page.title() == "Model spend"
        assert page.locator("script, img, :not(.gauge) > b").count() == 0
        for section in ("#by-user", "#by-model", "#latency", "#runs", ".legend", "#budgets"):
            assert all(printable(text) in page.text_content(section) for text in texts)

    look(recorder.to_html(user=texts), check, 360)


@pytest.mark.parametrize(
    ("events", "words", "bars"),
    [
        ([], "No calls have been recorded", 0),
        ([event(None)], "unknown", 0),
        ([event(0, status="refused")], "1 refused", 0),
        ([event("1e-12")], "$0.000000000001", 1),
        ([event("1e9"), event("1e9", at=START + timedelta(days=4_000))], "$2,000,000,000.00", 2),
        ([event(model=str(number)) for number in range(30)], "22 others", 6),
    ],
    ids=["empty", "unpriced", "refused", "tiny", "huge", "many models"],
)
@pytest.mark.parametrize("store_url", [None])
def test_unusual_ledgers(holding, look, events, words, bars):
    text, drawn = look(
        holding(events).to_html(),
        lambda page: (page.inner_text("main"), page.locator("svg:visible .bar title").count()),
        360,
    )
    assert words in text
    assert drawn == bars


def test_the_sections_add_up_while_workers_write(holding, monkeypatch):
    recorder = holding(ledger(50))
    source, turn = recorder._source(), threading.Lock()
    summarize = source.summarize

    def after_a_write(*question):
        with turn:
            holding([event(labels={"user": "late", "run": "late"})])
            return summarize(*question)

    monkeypatch.setattr(source, "summarize", after_a_write)
    overview = survey(source, Selection())
    monkeypatch.undo()
    assert [table.total for table in overview.by.values()] == [recorder.summary()] * 4
    assert overview.by["user"] == recorder.breakdown("user")
    assert [run.tree for run in overview.runs] == [recorder.tree(run.tree.name) for run in overview.runs]
    assert overview.spend == survey(source, Selection()).spend
