import re
import shlex

from langchain_governor.stores.event_table import COLUMNS
from tests.cli.reference import PAGE, page
from tests.reports.sample import event, fill


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run: python -m tests.cli.reference"


def test_every_command_on_the_page_runs(cli, tmp_path, monkeypatch):
    url = fill(f"sqlite:///{tmp_path}/usage.db", [event(labels={"run": "r", "user": "u-17"})])
    monkeypatch.setenv("LANGCHAIN_GOVERNOR_STORE", url)
    (tmp_path / "governor.toml").write_text('store = "sqlite:///usage.db"')
    (tmp_path / "prompt.md").write_text("Hello.")
    lines = re.findall(r"^langchain-governor (.+)", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    assert lines
    for line in lines:
        assert cli(*shlex.split(line, comments=True), typed="y\n").status == 0, line


def test_every_column_of_the_events_table_is_documented():
    section = PAGE.with_name("reports.md").read_text(encoding="utf-8").partition("## The events table")[2]
    rows = re.findall(r"^\| (`.+?) \|", section, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == set(COLUMNS)
