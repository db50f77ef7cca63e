"""The command line on a million events, beside one bare GROUP BY over the same rows.

Commands and the bare query each run as a new process, so both figures include starting Python and the driver.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

from langchain_governor.stores.event_table import COLUMNS, TABLE
from tests.benchmarks.harness import Row, best_of
from tests.reports.sample import connect, fill, ledger
from tests.support.postgres import Postgres, program

COMMAND = [sys.executable, "-m", "langchain_governor.cli"]
GROUP_BY = (
    "SELECT label_user, COUNT(*), SUM(input_tokens), SUM(output_tokens), SUM(cost_micros) "
    f"FROM {TABLE} GROUP BY label_user"
)
SEED_EVENTS = 20_000
DAY_US = 86_400_000_000

# A child's peak memory starts from its parent's, so a small process has to stand between them.
PEAK_MB = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak / (2**20 if sys.platform == "darwin" else 2**10))"""


def build(url, size):
    """Store one day of events, then copy it forward day by day with new ids and runs."""
    fill(url, ledger(min(size, SEED_EVENTS), days=1))
    with connect(url) as connection:
        [(last,)] = connection.execute(f"SELECT MAX(time_us) FROM {TABLE}").fetchall()
        for day in range(1, size // SEED_EVENTS):
            changed = {name: f"'{day:02}' || {name}" for name in ("id", "label_run", "label_thread")}
            changed["time_us"] = f"time_us + {day * DAY_US}"
            values = ", ".join(changed.get(name, name) for name in COLUMNS)
            connection.execute(f"INSERT INTO {TABLE} SELECT {values} FROM {TABLE} WHERE time_us <= {last}")
            connection.commit()
        if url.startswith("postgresql"):  # As autovacuum would have done by now.
            connection.commit()
            connection.autocommit = True
            connection.execute("VACUUM ANALYZE")
    return url


def process(*arguments):
    return partial(subprocess.run, arguments, check=True, stdout=subprocess.DEVNULL)


def bare(url):
    driver, target = (
        ("sqlite3", url.removeprefix("sqlite:///")) if url.startswith("sqlite") else ("psycopg", url)
    )
    return process(
        sys.executable,
        "-c",
        f"import {driver}; print({driver}.connect({target!r}).execute({GROUP_BY!r}).fetchall())",
    )


def at_scale(name, large, tenth, page, rounds):
    commands = {"report --by user": ["report", "--by", "user"], "report --html": ["report", "--html", page]}
    timed = {"bare": bare(large)}
    for title, command in commands.items():
        timed[title, "tenth"] = process(*COMMAND, *command, "--store", tenth)
        timed[title] = process(*COMMAND, *command, "--store", large)
    best = best_of(timed, rounds)
    for title, bar in zip(commands, (2, 5), strict=True):
        yield Row(f"{name}: {title}, beside a bare GROUP BY", best[title], best["bare"], bar, "s")
        yield Row(
            f"{name}: {title}, beside a tenth of the events", best[title], best[title, "tenth"], 10, "s"
        )
    yield Row(f"{name}: the page's size, beside its limit", os.path.getsize(page) / 1e6, 2, 1, "MB")
    for format in ("csv", "jsonl"):
        export = [*COMMAND, "export", "--format", format, "--store", large]
        peak = float(subprocess.check_output([sys.executable, "-c", PEAK_MB, *export]))
        yield Row(f"{name}: export's peak memory as {format}, beside its limit", peak, 150, 1, "MB")


def starting(urls, rounds):
    timed = {"--help": process(*COMMAND, "--help")}
    timed |= {
        f"{name}: a small report": process(*COMMAND, "report", "--store", url) for name, url in urls.items()
    }
    best = best_of({"import": process(sys.executable, "-c", "import langchain.agents"), **timed}, rounds)
    for title in timed:
        yield Row(f"{title}, beside importing langchain.agents", best[title], best["import"], 1 / 3, "s")


def run(quick):
    size, rounds = (200_000, 2) if quick else (1_000_000, 4)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # Bytecode is cached, as it is after `pip install`, whatever this environment says.
        stack.enter_context(
            mock.patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=f"{folder}/pyc")
        )
        stores = {"SQLite": lambda name: f"sqlite:///{folder}/{name}.db"}
        if program("initdb"):
            server = stack.enter_context(Postgres())
            stores["PostgreSQL"] = lambda _: server.url(server.new_database())
        yield from starting({name: build(new("small"), 100) for name, new in stores.items()}, rounds)
        for name, new in stores.items():
            large, tenth = build(new("large"), size), build(new("tenth"), size // 10)
            for row in at_scale(f"{name}, {size:,} events", large, tenth, folder / "report.html", rounds):
                # These bars are for a million events. With fewer, start-up dominates.
                yield row._replace(bar=None) if quick and "GROUP BY" in row.name else row
