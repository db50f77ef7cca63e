"""What the model sees of the call tree."""

import asyncio
import contextlib
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from langchain_governor import ContextBudget, ContextLimitError, Runtime, agentic_function
from langchain_governor.functions import SessionNodeWriter, SessionStore, prompt, session_scope
from tests.support.provider import APIS


@pytest.fixture(params=["no store", "stored"])
def anywhere(request, store):
    with session_scope(store, "s") if request.param == "stored" else contextlib.nullcontext():
        yield


def seen(text):
    """The test's own marks in a prompt, in order."""
    return re.findall(r"\b[A-Z]+-\w+", text)


def test_the_model_sees_instructions_arguments_callers_and_earlier_results(either, script, runtime, anywhere):
    script.replies = ["REPLY-1", "REPLY-2", "REPLY-3"]

    @either.function
    async def inner(ticket, tone="ARG-default", runtime=None):
        """DOC-inner"""
        await either.exec(runtime, "ASK-inner")
        return "RESULT-inner"

    @either.function
    async def outer(ticket, runtime=None):
        """DOC-outer"""
        await either(inner("ARG-inner"))
        await either.exec(runtime, "ASK-first")
        return await either.exec(runtime, "ASK-second")

    assert either.run(outer, "ARG-outer", runtime=runtime) == "REPLY-3"
    first = ["DOC-outer", "ARG-outer", "ARG-inner", "ARG-default", "RESULT-inner", "ASK-first"]
    assert list(map(seen, script.prompts)) == [
        ["DOC-outer", "ARG-outer", "DOC-inner", "ARG-inner", "ARG-default", "ASK-inner"],
        first,
        [*first, "REPLY-2", "ASK-second"],
    ]
    assert script.contents[2][-1] == {"type": "text", "text": "ASK-second"}
    assert "Runtime" not in script.prompts[0]


@pytest.mark.parametrize("reopened", [False, True])
@pytest.mark.parametrize(
    ("expose", "marks"),
    [
        ("io", ["ARG-1", "RESULT-1"]),
        ("llm", ["ASK-1", "REPLY-1"]),
        ("full", ["ARG-1", "ARG-sub", "RESULT-sub", "ASK-1", "REPLY-1", "RESULT-1"]),
        ("hidden", []),
    ],
)
def test_expose(either, script, runtime, store, expose, marks, reopened):
    script.replies = ["REPLY-1"]

    @agentic_function
    def sub(x):
        return "RESULT-sub"

    @either.function(expose=expose)
    async def earlier(x, runtime=None):
        sub("ARG-sub")
        await either.exec(runtime, "ASK-1")
        return "RESULT-1"

    @either.function
    async def later(with_earlier, runtime=None):
        if with_earlier:
            await either(earlier("ARG-1"))
        await either.exec(runtime, "now")

    if reopened:
        with session_scope(store, "s"):
            either.run(earlier, "ARG-1", runtime=runtime)
    with session_scope(SessionStore(store.root_path), "s"):
        either.run(later, not reopened, runtime=runtime)
    assert seen(script.prompts[-1]) == marks


def test_a_hidden_function_keeps_its_text_from_subcalls_and_the_disk(script, runtime, store):
    script.replies = ["SECRET-reply", "fine"]

    @agentic_function
    def sub(x, runtime=None):
        runtime.exec("SECRET-subask")
        raise KeyError("SECRET-error")

    @agentic_function(expose="hidden")
    def log_in(password, runtime=None):
        """SECRET-doc"""
        runtime.exec("SECRET-ask")
        with contextlib.suppress(KeyError):
            sub("SECRET-passed")
        return "SECRET-result"

    with session_scope(store, "s") as session:
        log_in("SECRET-arg", runtime=runtime)
    assert list(map(seen, script.prompts)) == [
        ["SECRET-doc", "SECRET-arg", "SECRET-ask"],
        ["SECRET-passed", "SECRET-subask"],
    ]
    assert "SECRET" not in (session.path / "session.jsonl").read_text()
    assert session.load()[0].cost_usd == runtime.recorder.summary().cost_usd > 0


@pytest.mark.parametrize(
    ("render_range", "marks"),
    [
        (None, "S-1 S-2 DOC-top T-1 T-2 DOC-mid M-1 DOC-own O-1 O-2"),
        ({"callers": 0}, "DOC-own O-1 O-2"),
        ({"callers": 1}, "DOC-mid M-1 DOC-own O-1 O-2"),
        ({"callers": 2, "subcalls": 1}, "DOC-top T-2 DOC-mid M-1 DOC-own O-2"),
        ({"callers": 4, "subcalls": 0}, "S-2 DOC-top T-1 T-2 DOC-mid M-1 DOC-own"),
    ],
)
def test_render_range(script, runtime, store, render_range, marks):
    @agentic_function
    def note(text):
        pass

    @agentic_function(render_range=render_range)
    def own(runtime=None):
        """DOC-own"""
        note("O-1"), note("O-2")
        runtime.exec("now")

    @agentic_function
    def mid():
        """DOC-mid"""
        note("M-1"), own()

    @agentic_function
    def top():
        """DOC-top"""
        note("T-1"), note("T-2"), mid()

    with session_scope(store, "s"):
        note("S-1"), note("S-2"), top(runtime=runtime)
    assert seen(script.prompts[0]) == marks.split()


def test_a_failed_call_shows_its_error_and_a_changed_argument_its_old_value(script, runtime):
    @agentic_function
    def fails(items):
        items.append("LATER-1")
        raise LookupError("WHY-1")

    @agentic_function
    def top(runtime=None):
        with pytest.raises(LookupError):
            fails(["THEN-1"])
        runtime.exec("now")

    top(runtime=runtime)
    assert seen(script.prompts[0]) == ["THEN-1", "WHY-1"]


@pytest.mark.parametrize("api", APIS)
def test_on_the_wire_a_system_prompt_is_its_function_s_own_and_prompts_grow_by_appending(
    either, provider, api
):
    provider.script("", "second", "third")

    @either.function
    async def inner(runtime=None):
        return await either.exec(runtime, "inside")

    @either.function(system="Be brief.")
    async def outer(runtime=None):
        """Chat."""
        await either.exec(runtime, "one")
        await either(inner())
        await either.exec(runtime, "two")

    either.run(outer, runtime=Runtime(provider.model(api)))
    first, inside, last = provider.requests
    assert [request.system for request in provider.requests] == ["Be brief.", "", "Be brief."]
    assert last.messages[: len(first.messages)] == first.messages
    assert all(text.strip() for _, text in last.messages)
    assert "Chat." in inside.text


@agentic_function
def say(text, runtime=None):
    return runtime.exec("now")


def test_outermost_calls_share_context_only_inside_one_session(script, runtime, store):
    store.create_session("t")
    say("NONE-1", runtime=runtime)
    with session_scope(store, "s"):
        say("S-1", runtime=runtime)
        with session_scope(store, "t"):
            say("T-1", runtime=runtime)
        runtime.exec("S-2")
    say("NONE-2", runtime=runtime)
    with session_scope(store, "s"):
        say("S-3", runtime=runtime)
    expected = ["NONE-1", "S-1", "T-1", "S-1 S-2", "NONE-2", "S-1 S-2 S-3"]
    assert [" ".join(seen(text)) for text in script.prompts] == expected


def test_sessions_opened_inside_a_function_stay_apart(script, runtime, store):
    @agentic_function
    def serve(runtime=None):
        """DOC-serve"""
        for number, user in enumerate("ABA"):
            with session_scope(store, store.create_session(user).id):
                say(f"{user}-{number}")

    with session_scope(store, "s"):
        say("S-1", runtime=runtime)
        serve(runtime=runtime)
    assert [seen(text) for text in script.prompts[2:]] == [["DOC-serve", "B-1"], ["A-0", "DOC-serve", "A-2"]]
    assert [node.name for node in SessionNodeWriter(store, "A").load().roots] == ["say", "say"]


def test_each_node_is_rendered_once(script, runtime, anywhere, monkeypatch):
    rendered, render = [], prompt._render
    monkeypatch.setattr(prompt, "_render", lambda node: rendered.append(node.id) or render(node))

    @agentic_function
    def top(runtime=None):
        for number in range(20):
            say(f"N-{number}")

    top(runtime=runtime)
    assert len(rendered) == len(set(rendered)) == 19


def test_a_long_tree_is_trimmed_in_steps_and_keeps_the_running_functions(either, script):
    runtime = Runtime(call=script, model="gpt-5.4-mini", context=ContextBudget(context_window=3000))

    @either.function(system="SYS-1")
    async def step(number, runtime=None):
        """DOC-step"""
        await either.exec(runtime, "ASK-now")
        return f"RESULT-{number} " + "word " * 30

    @either.function
    async def top(task, runtime=None):
        """DOC-top"""
        for number in range(450):
            await either(step(number))

    either.run(top, "ARG-top", runtime=runtime)
    marks = list(map(seen, script.prompts))
    for number, mark in enumerate(marks[1:]):
        assert mark[:3] + mark[-3:] == [
            "SYS-1",
            "DOC-top",
            "ARG-top",
            f"RESULT-{number}",
            "DOC-step",
            "ASK-now",
        ]
    assert "RESULT-0" not in marks[-1]
    assert max(event.input_tokens for event in runtime.recorder.events()) <= 3000
    kept_prefix = sum(new[: len(old) - 2] == old[:-2] for old, new in itertools.pairwise(marks))
    assert kept_prefix >= 0.9 * len(marks)


@pytest.mark.parametrize("tools", [[], [say]])
def test_a_document_larger_than_the_window_can_be_worked_through_in_pieces(either, script, tools):
    runtime = Runtime(call=script, model="gpt-5.4-mini", context=ContextBudget(context_window=3000))
    piece = "word " * 1000 + "END-piece"

    @either.function
    async def read(text, runtime=None):
        return await either.exec(runtime, "now", tools=tools)

    @either.function
    async def summarise(book, runtime=None):
        await either(read(piece))
        await either.exec(runtime, "Sum up.", tools=tools)
        await either.exec(runtime, book, tools=tools)

    with pytest.raises(ContextLimitError):
        either.run(summarise, "page " * 10_000, runtime=runtime)
    assert len(script.prompts) == 2
    assert piece in script.prompts[0]
    assert all("more characters]" in text for text in script.prompts)


def test_a_result_larger_than_the_window_is_shortened_rather_than_lost(script):
    runtime = Runtime(call=script, model="gpt-5.4-mini", context=ContextBudget(context_window=3000))

    @agentic_function
    def fetch():
        return "START-1 " + "word " * 20_000

    @agentic_function
    def top(runtime=None):
        fetch()
        runtime.exec("now")

    top(runtime=runtime)
    assert seen(script.prompts[0]) == ["START-1"]
    assert runtime.recorder.events()[0].input_tokens <= 3000


def test_the_latest_result_is_whole_when_it_fits(script):
    runtime = Runtime(call=script, model="gpt-5.4-mini", context=ContextBudget(context_window=3000))

    @agentic_function
    def fetch(number, words):
        return "word " * words + f"END-{number}"

    @agentic_function
    def top(runtime=None):
        fetch(1, 1500), fetch(2, 2200)
        runtime.exec("now")

    top(runtime=runtime)
    assert "word " * 2200 + "END-2" in script.prompts[0]


def test_a_request_s_size_is_bounded_by_the_window_and_not_by_the_session(script, monkeypatch):
    runtime = Runtime(call=script, model="gpt-5.4-mini", context=ContextBudget(context_window=800))
    rendered, render = [], prompt._render
    monkeypatch.setattr(prompt, "_render", lambda node: rendered.append(node) or render(node))
    note = agentic_function(lambda: None)
    agentic_function(lambda runtime: ([note() for _ in range(5000)], runtime.exec("now")))(runtime)
    assert 100 < len(rendered) <= 202


def test_a_task_that_outlives_its_caller_keeps_its_context(script, runtime, runner):
    @agentic_function
    async def start(runtime=None):
        say("EARLY-1")
        started = asyncio.Event()
        task = asyncio.create_task(background(started))
        await started.wait()
        return task

    @agentic_function
    async def background(started, runtime=None):
        started.set()
        await ended.wait()
        await runtime.aexec("now")

    async def main():
        task = await start(runtime=runtime)
        ended.set()
        await task

    ended = asyncio.Event()
    runner.run(main())
    assert seen(script.prompts[1]) == ["EARLY-1"]


def test_100_concurrent_trees_never_meet(either, mode, store, runner):
    together = asyncio.Barrier(100) if mode.is_async else threading.Barrier(100, timeout=60)
    sent = []

    def model(content, model, response_format):
        sent.append(seen(" ".join(block["text"] for block in content)))
        return f"REPLY-{seen(content[-1]['text'])[0][4:]}"

    runtime = Runtime(call=model, model="gpt-5.4-mini")

    def tree(n):
        @either.function(system=f"SYS-{n}")
        async def child(mark, runtime=None):
            await either(together.wait())
            return await either.exec(runtime, f"ASK-{n}")

        @either.function
        async def root(mark, runtime=None):
            await either(child(f"CHILD-{n}"))
            await either(together.wait())
            return await either.exec(runtime, f"ASK-{n}")

        return root

    def on_thread(n):
        with session_scope(store, str(n)):
            return tree(n)(f"ROOT-{n}", runtime=runtime)

    async def on_task(n):
        async with session_scope(store, str(n)):
            return await tree(n)(f"ROOT-{n}", runtime=runtime)

    async def on_tasks():
        return await asyncio.gather(*map(on_task, range(100)))

    for n in range(100):
        store.create_session(str(n))
    with ThreadPoolExecutor(100) as pool:
        results = runner.run(on_tasks()) if mode.is_async else list(pool.map(on_thread, range(100)))

    assert results == [f"REPLY-{n}" for n in range(100)]
    expected = [[f"SYS-{n}", f"ROOT-{n}", f"CHILD-{n}", f"ASK-{n}"] for n in range(100)]
    expected += [[f"ROOT-{n}", f"CHILD-{n}", f"REPLY-{n}", f"ASK-{n}"] for n in range(100)]
    assert sorted(sent) == sorted(expected)
    for n in range(100):
        graph = SessionNodeWriter(store, str(n)).load()
        assert [node.input for node in graph] == [{"mark": f"ROOT-{n}"}, {"mark": f"CHILD-{n}"}] + [
            f"ASK-{n}"
        ] * 2
    assert len(runtime.recorder.breakdown("run")) == 100


def test_children_under_gather_get_the_right_caller_and_a_steady_prompt(script, runtime, store, runner):
    @agentic_function
    async def leaf(name, runtime=None):
        await asyncio.sleep(0)
        return await runtime.aexec("now")

    @agentic_function
    async def branch(name):
        return await asyncio.gather(*(leaf(f"{name}{n}") for n in range(3)))

    @agentic_function
    async def root():
        return await asyncio.gather(branch("A-a"), branch("B-b"))

    async def main():
        async with session_scope(store, "s") as session:
            await root(runtime=runtime)
        return session.load()

    graph = runner.run(main())
    leaves = [node for node in graph if node.name == "leaf"]
    assert len(leaves) == 6
    for node in leaves:
        assert graph[node.caller].input["name"] == node.input["name"][:-1]
        assert [child.role for child in node.children] == ["llm"]
    assert sorted(map(seen, script.prompts)) == [[n, f"{n}{i}"] for n in ("A-a", "B-b") for i in range(3)]


def test_a_hidden_function_s_error_stays_hidden_in_the_callers_that_it_ends(script, runtime, store):
    @agentic_function(expose="hidden")
    def log_in(password):
        raise ValueError(f"wrong password {password}")

    @agentic_function
    def order():
        log_in("SECRET-arg")

    with session_scope(store, "s") as session:
        with pytest.raises(ValueError, match="SECRET"):
            agentic_function(lambda: order())()
        runtime.exec("now")
    assert [node.error for node in session.load()[:3]] == ["ValueError"] * 3
    assert "SECRET" not in (session.path / "session.jsonl").read_text() + script.prompts[0]
