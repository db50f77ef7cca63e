import csv
import io
import json
import re
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from langchain_governor import Budget, RateLimit, StoredUsage, UsageEvent, UsageRecorder, UsageSummary
from langchain_governor.models.tables import printable
from tests.reports.sample import AWKWARD, START, connect, event, fill, ledger

SUMMARY_FIELDS = [field.name for field in fields(UsageSummary)]


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_every_format_has_the_ledgers_totals_to_the_last_digit(cli, sql_url, tmp_path):
    events = [*ledger(500), event("1234567.000000000001"), event("1e-12", labels={"user": "tiny"})]
    fill(sql_url, events)
    cost = sum(one.cost_usd or 0 for one in events)
    with StoredUsage(sql_url) as usage:
        total = usage.summary()
    assert total.cost_usd == cost

    for by in ([], ["--by", "user"], ["--by", "day,org", "--by", "model"], ["--by", "hour"]):
        as_json = json.loads(cli("report", "--store", sql_url, *by, "--format", "json").out)
        as_csv = csv_rows(cli("report", "--store", sql_url, *by, "--format", "csv").out)
        for rows in (as_json, as_csv):
            assert all(re.fullmatch(r"[\d.]+", row["cost_usd"]) for row in rows)
            for name in SUMMARY_FIELDS:
                assert sum(Decimal(row[name]) for row in rows) == getattr(total, name)
        status, table, messages = cli("report", "--store", sql_url, *by)
        assert (status, messages) == (0, "")
        counts = (
            "calls",
            "input_tokens",
            "output_tokens",
            "unpriced_calls",
            "estimated_calls",
            "refused_calls",
        )
        assert table.splitlines()[-1].split() == [
            "Total",
            f">${cost}",
            *(f"{getattr(total, n):,}" for n in counts),
        ]

    lines = [
        json.loads(line) for line in cli("export", "--store", sql_url, "--format", "jsonl").out.splitlines()
    ]
    for rows in (lines, csv_rows(cli("export", "--store", sql_url).out)):
        assert [row["id"] for row in rows] == [one.id for one in sorted(events, key=lambda e: (e.time, e.id))]
        assert sum(Decimal(row["cost_usd"] or 0) for row in rows) == cost
        assert sum(not row["cost_usd"] for row in rows) == total.unpriced_calls
    assert list(lines[0]) == [field.name for field in fields(UsageEvent)]

    assert cli("report", "--store", sql_url, "--html", "report.html") == (0, "", "")
    assert f"${cost} " in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_json_row_has_the_label_and_the_summarys_fields(cli, sql_url):
    fill(sql_url, [event(2, labels={"user": "a", "calls": "x"}), event(1)])
    rows = json.loads(cli("report", "--store", sql_url, "--by", "user,calls", "--format", "json").out)
    assert list(rows[0]) == ["user", "label_calls", *SUMMARY_FIELDS]
    assert [(row["user"], row["calls"], row["cost_usd"]) for row in rows] == [("a", 1, "2"), (None, 1, "1")]


def test_filters(cli, sql_url):
    recent = datetime.now(UTC) - timedelta(days=2)
    fill(
        sql_url,
        [event(1, labels={"user": "a=b"}), event(2, labels={"user": "c", "org": "o"}, at=recent), event(4)],
    )

    def cost(*options):
        [row] = json.loads(cli("report", "--store", sql_url, "--format", "json", *options).out)
        exported = csv_rows(cli("export", "--store", sql_url, *options).out)
        assert sum(Decimal(one["cost_usd"]) for one in exported) == Decimal(row["cost_usd"])
        return row["cost_usd"]

    assert cost("--since", "7d") == cost("--where", "org=o") == "2"
    assert cost("--since", "2026-11-02", "--until", "2026-11-03") == "5"
    assert cost("--where", "user=a=b", "--where", "user=c") == "3"
    assert cost("--where", "user=") == "4"
    assert cost("--since", "1d") == "0"
    status, out, err = cli("report", "--store", sql_url, "--since", "1d", "--by", "user", "--format", "json")
    assert (status, json.loads(out), err) == (0, [], "No call matches.\n")


def test_a_run_prints_as_its_tree(cli, sql_url):
    run = {"run": "r-1", "user": "ann"}
    fill(
        sql_url,
        [event(1, labels=run, path=("main",)), event(2, labels=run, path=("main", "research")), event(4)],
    )
    with StoredUsage(sql_url) as usage:
        assert cli("report", "--store", sql_url, "--run", "r-1").out == f"{usage.tree('r-1')}\n"
    rows = json.loads(cli("report", "--store", sql_url, "--run", "last", "--format", "json").out)
    assert [(row["path"], row["cost_usd"], row["total_cost_usd"]) for row in rows] == [
        ("", "0", "3"),
        ("main", "1", "3"),
        ("main > research", "2", "2"),
    ]
    [row] = csv_rows(cli("report", "--store", sql_url, "--run", "r-1", "--by", "user", "--format", "csv").out)
    assert (row["user"], row["cost_usd"]) == ("ann", "3")


def test_labels_stay_text_in_csv_and_exact_in_json(cli, sql_url):
    labels = [{"user": text, "=name": text, "run": "r"} for text in AWKWARD]
    fill(sql_url, [event(labels=one, path=(one["user"],), cache_savings_usd=Decimal(-1)) for one in labels])
    for command in (["export"], ["report", "--by", "user,=name"], ["report", "--run", "r"]):
        out = cli(*command, "--store", sql_url, "--format", "csv").out
        assert out.replace("\n", "").isprintable()
        cells = {cell for row in csv.reader(io.StringIO(out)) for cell in row}
        assert {cell for cell in cells if cell.strip().startswith(tuple("=+-@"))} == {"-1"}
        assert all({printable(text), f"'{printable(text)}"} & cells for text in AWKWARD)
    report = cli("report", "--store", sql_url, "--by", "user", "--format", "json").out
    export = cli("export", "--store", sql_url, "--format", "jsonl").out
    assert (report + export).replace("\n", "").isprintable()
    assert {row["user"] for row in json.loads(report)} == set(AWKWARD)
    assert [json.loads(line)["labels"]["=name"] for line in export.splitlines()] == AWKWARD


def test_export_takes_its_format_from_the_files_name(cli, sql_url, tmp_path):
    fill(sql_url, [event(labels={"org": "é"})])
    assert (
        cli("export", "--store", sql_url, "-o", "a.jsonl")
        == cli("export", "--store", sql_url, "-o", "a.csv")
        == cli("export", "--store", sql_url, "-o", "a.JSON")
        == (0, "", "")
    )
    assert json.loads((tmp_path / "a.jsonl").read_text(encoding="utf-8"))["labels"]["org"] == "é"
    assert (tmp_path / "a.JSON").read_bytes() == (tmp_path / "a.jsonl").read_bytes()
    assert csv_rows((tmp_path / "a.csv").read_text(encoding="utf-8"))[0]["org"] == "é"


def test_status_lists_each_limit_fullest_first(cli, sql_url):
    limits = [
        Budget(usd=2, per="user", window="month", name="monthly"),
        RateLimit(requests=9, window="minute", name="pace"),
    ]
    with UsageRecorder(sql_url, limits=limits) as recorder:
        for user, usd in (("ann", 0.5), ("bob", 1.25)):
            with recorder.spend("ocr", usd=usd, user=user):
                pass
        with recorder.spend("ocr", usd=0.25, user="bob"):
            rows = json.loads(cli("status", "--store", sql_url, "--format", "json").out)
            table = cli("status", "--store", sql_url).out.splitlines()
        [resets] = {limit.resets_at for limit in recorder.status(user="bob") if limit.name == "monthly"}
    assert [(row["name"], row["labels"], row["spent"], row["held"], row["left"]) for row in rows] == [
        ("monthly", {"user": "bob"}, "1.25", "0.25", "0.5"),
        ("monthly", {"user": "ann"}, "0.5", "0", "1.5"),
        ("pace", {}, 0, 0, 9),
    ]
    assert datetime.fromisoformat(rows[0]["resets_at"]) == resets
    assert (
        " ".join(table[1].split())
        == f"monthly user=bob usd 75% $2.00 $1.25 $0.25 $0.50 {resets:%Y-%m-%d} 00:00"
    )
    [row] = csv_rows(cli("status", "--store", sql_url, "--where", "user=ann", "--format", "csv").out)
    assert (row["labels"], row["spent"]) == ("user=ann", "0.5")


def test_prune_asks_first_and_refunds_nothing(cli, sql_url):
    with UsageRecorder(sql_url, limits=[Budget(usd=2)]) as recorder:
        with recorder.spend("ocr", usd=1):
            pass
        fill(sql_url, [event(3, at=START - timedelta(days=1))])
        for typed in ("", "\n", "no\n"):
            status, out, err = cli("prune", "--store", sql_url, "--before", "2026-11-02", typed=typed)
            assert (status, out, recorder.summary().calls) == (1, "", 2)
            assert err.startswith("Delete 1 event ($3.00) from before 2026-11-02 00:00 UTC? [y/N]")
        assert cli("prune", "--store", sql_url, "--before", "2026-11-02", typed="y\n").status == 0
        assert recorder.summary().cost_usd == 1
        assert cli("prune", "--store", sql_url, "--before", "now", "--yes") == (0, "", "Deleted 1 event.\n")
        assert (recorder.summary().calls, recorder.status()[0].spent) == (0, 1)


@pytest.mark.parametrize(
    "command",
    [
        ["report"],
        ["report", "--html", "out"],
        ["export", "-o", "out"],
        ["status"],
        ["prune", "--before", "1d", "--yes"],
    ],
    ids=" ".join,
)
def test_no_command_creates_a_store(cli, sql_url, tmp_path, command):
    status, out, err = cli(*command, "--store", sql_url)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert not list(tmp_path.iterdir())
    if sql_url.startswith("postgresql"):
        with connect(sql_url) as connection:
            assert not connection.execute(
                "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()"
            ).fetchall()


def test_reading_leaves_a_file_as_it_was(cli, tmp_path):
    file = tmp_path / "usage.db"
    fill(f"sqlite:///{file}", ledger(20))
    before = file.read_bytes()
    for command in (["report"], ["report", "--html", "out"], ["export"], ["status"]):
        assert cli(*command, "--store", "usage.db").status == 0
    for name in ("usage.db", "usage.db-wal", "usage.db-shm"):
        assert "would be overwritten" in cli("export", "--store", "usage.db", "-o", name).err
    assert file.read_bytes() == before


def test_a_worker_writes_while_a_read_is_under_way(sql_url):
    fill(sql_url, ledger(6_000))
    with StoredUsage(sql_url) as usage, UsageRecorder(sql_url, limits=[Budget(usd=2)]) as recorder:
        reading = usage.iter_events()
        next(reading)
        with recorder.spend("ocr", usd=1):  # A writer that had to wait would be refused.
            pass
        assert usage.summary(kind="spend").cost_usd == 1
        assert sum(1 for _ in reading) == 5_999


def test_a_report_runs_while_a_worker_is_writing(cli, sql_url):
    fill(sql_url, [event(1)])
    with connect(sql_url) as writer:
        writer.execute("UPDATE governor_events SET cost_micros = 0")
        assert "$1.00" in cli("report", "--store", sql_url).out


def test_the_store_may_come_from_a_configuration_or_the_environment(cli, tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    url = fill(f"sqlite:///{tmp_path}/app/usage.db", [event(7)])
    (tmp_path / "app/governor.toml").write_bytes(b'\xef\xbb\xbfstore = "sqlite:///usage.db"\r\n')
    assert "$7.00" in cli("report", "--config", "app/governor.toml").out
    monkeypatch.setenv("LANGCHAIN_GOVERNOR_STORE", url)
    assert "$7.00" in cli("report").out


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("reprt", "Did you mean 'report'"),
        ("report", "--store"),
        ("report --stor usage.db", "--store"),
        ("report --store usage.db --config memory.toml", "Give one"),
        ("report --config memory.toml", "in memory"),
        ("report --config absent.toml", "absent.toml"),
        ("report --store sqlite:///memory.toml", "memory.toml"),
        ("report --store sqlite:///.", "sqlite:///"),
        ("report --store absent.db", "no such file"),
        ("report --store password=hunter2", "postgresql://"),
        ("report --store mysql://me:hunter2@127.0.0.1/db", "postgresql://"),
        ("report --store usage.db --format xml", "json"),
        ("report --store usage.db --by tenant", "No event has the label 'tenant'"),
        ("report --store usage.db --by usr", "Did you mean 'user'"),
        ("report --store usage.db --where user", "LABEL=VALUE"),
        ("report --store usage.db --where day=2027-01-01", "since and until"),
        ("report --store usage.db --since 7days-ago", "7d"),
        ("report --store usage.db --since 2027-13-01", "is not a time"),
        ("report --store usage.db --run \x1b[2J", "No event matches the run"),
        ("report --store usage.db --html absent/report.html", "absent/report.html"),
        ("export --store usage.db -o .", "directory"),
        ("export --store usage.db --format json", "jsonl"),
        ("prune --store usage.db", "--before"),
        ("prune --store usage.db --before 30 --yes", "is not a time"),
        ("check absent.toml", "absent.toml"),
        ("check usage.db", "usage.db"),
        ("models no-such-model", "No model"),
        ("count --model gpt-5.4-mini absent.txt", "absent.txt"),
        ("count --model gpt-5.4-mini .", "directory"),
        ("count --model opnai:gpt-5.4-mini memory.toml", "Did you mean 'openai'"),
        ("count memory.toml", "--model"),
    ],
)
def test_a_mistake_is_one_line_on_standard_error(cli, tmp_path, command, words):
    fill(f"sqlite:///{tmp_path}/usage.db", [event()])
    (tmp_path / "memory.toml").write_text("version = '1'\n")
    status, out, err = cli(*command.split())
    assert (status > 0, out) == (True, "")
    assert err.removesuffix("\n").isprintable()
    assert words in err
    assert "hunter2" not in err


@pytest.mark.parametrize("asked", [("--by", "user,user"), ("--by", "user", "--where", "user = u-17")])
def test_a_repeated_label_or_a_spaced_condition_gives_the_plain_answer(cli, asked):
    fill("sqlite:///usage.db", [event("0.25", labels={"user": "u-17"})])
    (row,) = csv_rows(cli("report", "--store", "usage.db", *asked, "--format", "csv").out)
    assert (row["user"], row["calls"], row["cost_usd"]) == ("u-17", "1", "0.25")
