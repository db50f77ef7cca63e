"""Stored sessions: their format, their repository, and what survives a crash."""

import asyncio
import dataclasses
import enum
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, SecretStr

from langchain_governor import ConfigurationError, MissingExtraError, Session, StoreError, agentic_function
from langchain_governor.functions import SessionNodeWriter, SessionStore, packing, session_scope
from langchain_governor.functions.journal import Journal

HERE = Path(__file__).parent


@agentic_function
def echo(value):
    return value


def git(session, *arguments):
    done = subprocess.run(["git", "-C", session.path, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def check_sound(session):
    lines = git(session, "fsck", "--strict", "--no-dangling").splitlines()
    assert [line for line in lines if not line.startswith("notice:")] == []


def test_a_session_is_a_repository_with_one_commit_a_scope(either, script, runtime, store):
    @either.function
    async def reply(ticket, runtime=None):
        echo(1)
        return await either.exec(runtime, "Write.")

    before = datetime.now(UTC)
    echo("outside")
    for ticket in ("a", "b"):
        with session_scope(store, "s") as session:
            either.run(reply, ticket, runtime=runtime)
    with session_scope(store, "s"):
        pass
    echo("outside")

    graph = SessionNodeWriter(store, "s").load()
    root, _, llm = graph[:3]
    assert [
        (node.role, node.name, node.input, node.output, node.caller, node.status) for node in graph[:3]
    ] == [
        ("code", "reply", {"ticket": "a"}, "fine", None, "ok"),
        ("code", "echo", {"value": 1}, 1, root.id, "ok"),
        ("llm", "gpt-5.4-mini", "Write.", "fine", root.id, "ok"),
    ]
    assert len(graph) == 6 and root.is_code() and llm.is_llm() and not root.is_llm()
    assert before <= root.time <= llm.time and root.duration_ms >= llm.duration_ms > 0
    assert root.cost_usd == llm.cost_usd == runtime.recorder.events()[0].cost_usd
    assert git(session, "rev-list", "--count", "HEAD") == "2\n"
    assert git(session, "status", "--porcelain") == ""
    text = (session.path / "session.jsonl").read_text()
    assert git(session, "show", "HEAD:session.jsonl") == text
    assert text.startswith(git(session, "show", "HEAD~:session.jsonl"))
    assert [json.loads(line) for line in text.splitlines()][0]["format_version"] == 1  # noqa: RUF015
    check_sound(session)

    git(session, "gc", "--quiet")
    with session_scope(store, "s"):
        echo(2)
    assert git(session, "rev-list", "--count", "HEAD") == "3\n"


@pytest.mark.parametrize(
    "saved", [lambda data: data, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")]
)
def test_format_1_keeps_opening(script, runtime, store, saved):
    (store.root_path / "s" / "session.jsonl").write_bytes(saved((HERE / "format_1.jsonl").read_bytes()))
    assert str(SessionNodeWriter(store, "s").load()) == (
        "reply  ok  1,200 ms  $0.0045\n"
        "├─ log_in  error  3 ms  $0\n"
        "├─ user ask  ok  400 ms\n"
        "└─ llm openai:gpt-5.4-mini  ok  790 ms  1,000 in, 100 out  $0.0045\n"
        "reply  running  $0\n"
        "total  $0.0045"
    )
    with session_scope(store, "s"):
        runtime.exec("now")
    assert "Où est le colis ?" in script.prompts[0] and "Il arrive." in script.prompts[0]


@pytest.mark.parametrize(
    ("header", "message"), [(b'{"format_version": 2}\n', "format 2.*Upgrade"), (b"", "header")]
)
def test_a_file_that_cannot_be_read_is_refused_and_left_alone(store, header, message):
    path = store.root_path / "s" / "session.jsonl"
    path.write_bytes(header)
    with pytest.raises(StoreError, match=message), session_scope(store, "s"):
        echo(1)
    assert path.read_bytes() == header


@pytest.mark.parametrize(
    "id",
    [
        "",
        ".",
        "..",
        "../out",
        "a/b",
        "a\\b",
        "/abs",
        ".git",
        "a\0",
        "a\n",
        "x" * 201,
        "\ud800",
        "link",
        7,
        None,
    ],
)
def test_an_id_cannot_leave_the_root(store, tmp_path, id):
    (tmp_path / "elsewhere").mkdir()
    (store.root_path / "link").symlink_to(tmp_path / "elsewhere")
    before = set(tmp_path.rglob("*"))
    for use in (SessionStore.create_session, session_scope, SessionNodeWriter, Session):
        with pytest.raises(ConfigurationError, match="session id"):
            use(store, id)
    assert set(tmp_path.rglob("*")) == before


def test_creating_is_explicit_and_keeps_what_exists(store, tmp_path):
    SessionStore(root_path=tmp_path / "unused")
    assert not (tmp_path / "unused").exists()
    with pytest.raises(ConfigurationError, match=r"create_session\('t'\)"):
        session_scope(store, "t")
    with session_scope(store, "s"):
        echo(1)
    again = store.create_session("s", agent_id="other")
    assert (again.agent_id, len(again.load())) == ("main", 1)
    store.create_session("ann@example.com #7 é")
    assert store.sessions() == ["ann@example.com #7 é", "s"]


def test_a_deleted_session_is_forgotten(script, runtime, store):
    for text in ("first " * 50, "second"):
        with session_scope(store, store.create_session("s").id):
            echo(text)
            runtime.exec("now")
        shutil.rmtree(store.root_path / "s")
    assert "second" in script.prompts[1] and "first" not in script.prompts[1]


def test_a_session_that_git_rewound_continues_from_there(script, runtime, store):
    for text in ("kept", "undone"):
        with session_scope(store, "s") as session:
            echo(text)
            runtime.exec("now")
    git(session, "reset", "--hard", "HEAD~")
    with session_scope(store, "s"):
        runtime.exec("now")
    assert "kept" in script.prompts[2] and "undone" not in script.prompts[2]


def test_a_repository_grows_with_its_file_and_keeps_every_version(store, monkeypatch):
    monkeypatch.setattr(packing, "PACK_EVERY", 4)
    monkeypatch.setattr(packing, "_LONGEST_COPY", 70_000)
    session, chance = Session(store, "s"), random.Random(7)
    path = session.path / "session.jsonl"

    def scopes(count):
        for _ in range(count):
            with session_scope(store, "s"):
                echo(chance.randbytes(5_000).hex())
            yield path.read_text()

    versions = list(scopes(24))
    stored = sum(file.stat().st_size for file in session.path.glob(".git/objects/*/*"))
    assert stored < path.stat().st_size

    git(session, "branch", "before")
    git(session, "reset", "--hard", "HEAD~10")
    later = list(scopes(5))
    check_sound(session)
    git(session, "gc", "--quiet")
    later += scopes(4)
    for branch, texts in (("before", versions), ("main", versions[:-10] + later)):
        commits = git(session, "rev-list", "--reverse", branch).split()
        assert [git(session, "show", f"{commit}:session.jsonl") for commit in commits] == texts
    check_sound(session)


def test_the_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "dulwich.repo", None)
    with pytest.raises(MissingExtraError, match=r"\[sessions\]"):
        SessionStore(root_path=tmp_path)


class Hostile:
    def __repr__(self):
        raise RuntimeError

    def __reduce__(self):
        raise AssertionError("pickled")


class Verbose:
    def __repr__(self):
        return "x" * 1_000_000


def test_what_is_not_json_is_a_bounded_description_and_never_fails_the_call(script, runtime, store):
    circle, deep, unread = [], [], iter([1, 2])
    circle += [circle, circle]
    for _ in range(5000):
        deep = [deep]
    odd = [Hostile(), Verbose(), threading.Lock(), b"x" * 10**7, circle, deep, unread, 10**5000, float("nan")]
    odd += [range(10_000), [object()] * 10_000, {(1, 2): print}, "\ud800"]
    with session_scope(store, "s") as session:
        assert all(echo(value) is value for value in odd)
        runtime.exec("now")
    lines = (session.path / "session.jsonl").read_text(encoding="utf-8").splitlines()
    assert max(map(len, lines)) < 800
    assert all(json.loads(line, parse_constant=pytest.fail) for line in lines)
    assert [node.status for node in session.load()] == ["ok"] * (len(odd) + 1)
    assert script.prompts[0].encode()
    assert list(unread) == [1, 2]


def test_data_is_stored_whole_but_for_its_secrets(store):
    class Account(BaseModel):
        opened: date
        key: SecretStr
        pin: str = Field(repr=False)

    @dataclasses.dataclass
    class Row:
        account: Account
        kind: enum.Enum
        sum: Decimal
        token: str = dataclasses.field(repr=False)

    account = Account(opened=date(2026, 1, 2), key="SECRET", pin="SECRET")
    long = {"text": 'é\n\u2028"' * 100_000, "numbers": [1, 2.5, None, True]}
    with session_scope(store, "s") as session:
        echo(Row(account, enum.Enum("Kind", {"A": "a"}).A, Decimal("1.50"), "SECRET"))
        echo(long)
    assert [node.output for node in session.load()] == [
        {"account": {"opened": "2026-01-02", "key": "SecretStr('**********')"}, "kind": "a", "sum": "1.50"},
        long,
    ]


def test_half_a_line_costs_no_other_record(script, runtime, store):
    path = store.root_path / "s" / "session.jsonl"
    nested = {"event": "start", "id": "x"}
    with session_scope(store, "s"):
        echo(nested)
    whole = path.read_bytes().splitlines()[1]
    cuts = range(1, len(whole))
    with session_scope(store, "s") as session, path.open("ab", buffering=0) as killed:
        for cut in cuts:
            killed.write(whole[:cut])
            echo(nested)
        killed.write(whole[:20])
    assert [node.output for node in session.load()] == [nested] * len(whole)
    with session_scope(store, "s"):
        runtime.exec("now")
    assert script.prompts[0].count("It returned") == len(whole)


def test_a_full_disk_fails_the_scope_not_the_call_and_loses_nothing(store, monkeypatch):
    def full(self, file):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="No space"):
        patch.setattr(Journal, "_drain", full)
        with session_scope(store, "s"):
            result = echo("paid for")
    with session_scope(store, "s") as session:
        pass
    assert [node.output for node in session.load()] == [result]


def test_locks_left_by_a_killed_commit_do_not_block_the_next(store):
    for name in ("index.lock", "refs/heads/main.lock"):
        lock = store.root_path / "s" / ".git" / name
        lock.touch()
        os.utime(lock, (0, 0))
    with session_scope(store, "s") as session:
        echo(1)
    assert git(session, "rev-list", "--count", "HEAD") == "1\n"


def test_a_task_that_outlives_its_scope_is_still_stored(store, runner):
    @agentic_function
    async def late(go):
        await go.wait()
        return "late"

    async def main():
        go = asyncio.Event()
        async with session_scope(store, "s") as session:
            task = asyncio.create_task(late(go))
        go.set()
        await task
        return session.load()

    assert [node.output for node in runner.run(main())] == ["late"]


def writer(*arguments):
    command = [sys.executable, HERE / "writer.py", *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_two_processes_create_and_write_one_session_and_lose_nothing(tmp_path, script, runtime):
    with writer("together", tmp_path, "a") as a, writer("together", tmp_path, "b") as b:
        assert a.stdout.readline() == b.stdout.readline() == "ready\n"
        a.stdin.close(), b.stdin.close()
        finished = a.stdout.read().split() + b.stdout.read().split()
    assert (a.returncode, b.returncode, len(finished)) == (0, 0, 200)

    session = Session(SessionStore(tmp_path), "s")
    graph = session.load()
    assert sorted(node.output for node in graph.roots) == sorted(finished)
    assert all([child.output for child in node.children] == [node.output] for node in graph.roots)
    assert git(session, "status", "--porcelain") == ""
    assert os.listdir(tmp_path) == ["s"]
    check_sound(session)


def test_after_kill_9_the_session_has_every_finished_node_and_passes_fsck(store):
    session, chance, finished = Session(store, "s"), random.Random(7), set()
    with writer("victims", store.root_path, "v") as parent:
        for _ in range(30):
            parent.stdin.write(f"{chance.uniform(0, 0.03)}\n")
            parent.stdin.flush()
            *names, status = parent.stdout.readline().split()
            assert int(status) == signal.SIGKILL
            finished.update(names)
            assert finished <= {node.output for node in session.load().roots if node.status == "ok"}
            check_sound(session)
    with session_scope(store, "s"):
        echo("after")
    assert len(finished) >= 30
    assert git(session, "status", "--porcelain") == ""


def test_a_forked_worker_s_nodes_have_their_own_ids(store):
    with writer("fork", store.root_path, "f") as process:
        assert process.wait() == 0
    assert sorted(node.output for node in Session(store, "s").load().roots) == ["child", "parent"]
