"""A plain thread that is handed a function's runtime works beneath that function."""

import asyncio
import copy
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from unittest.mock import MagicMock

import pytest
from langchain.agents import create_agent

from langchain_governor import (
    AccountingMiddleware,
    Budget,
    BudgetExceededError,
    Runtime,
    Session,
    UsageRecorder,
    agentic_function,
    cost_labels,
    decision,
)
from langchain_governor.functions import SessionNodeWriter, session_scope, set_session_id_provider
from tests.support.provider import Reply


@agentic_function
def rate(ticket, runtime=None):
    """Rate a ticket."""
    return runtime.exec(ticket)


@agentic_function
async def arate(ticket, runtime=None):
    """Rate a ticket."""
    return await runtime.aexec(ticket)


WORK = {
    "keyword": lambda runtime: rate("x", runtime=runtime),
    "position": lambda runtime: rate("x", runtime),
    "async": lambda runtime: asyncio.run(arate("x", runtime=runtime)),
    "exec": lambda runtime: runtime.exec("x"),
    "aexec": lambda runtime: asyncio.run(runtime.aexec("x")),
    "tools": lambda runtime: runtime.exec("x", tools=[rate]),
    "decision": lambda runtime: decision.make("x", ["a", "b"], runtime),
    "execute": lambda runtime: rate.execute(runtime, ticket="x"),
    "as_tool": lambda runtime: rate.as_tool(runtime).invoke({"ticket": "x"}),
}


def on_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def runs(runtime):
    return len(runtime.recorder.breakdown("run"))


@pytest.mark.parametrize("work", WORK)
def test_threads_share_the_runs_budget_labels_and_context(either, provider, work):
    provider.script('{"choice": "a"}')
    recorder = UsageRecorder(limits=[Budget(calls=2, per="run")])
    # The provider packages share one async client, which a new event loop on each thread could not use.
    model = provider.model()
    runtime = (
        Runtime(call=lambda content, *_: model.invoke([("user", content)]), model="gpt-5", recorder=recorder)
        if work in ("async", "aexec")
        else Runtime(model, recorder=recorder)
    )

    @either.function
    async def triage(runtime=None):
        """Sort the post."""
        with ThreadPoolExecutor(5) as pool:
            return [type(job.exception()) for job in [pool.submit(WORK[work], runtime) for _ in range(5)]]

    with cost_labels(user="u-17"):
        assert either.run(triage, runtime=runtime).count(BudgetExceededError) == 3
    assert ["Sort the post." in request.text for request in provider.requests] == [True, True]
    assert (runs(runtime), recorder.summary(user="u-17").calls) == (1, 2)


def test_concurrent_trees_on_one_runtime_and_one_pool_stay_apart(runtime, script):
    together = threading.Barrier(4)

    @agentic_function
    def serve(user, runtime=None):
        together.wait(60)
        pool.submit(rate, f"ticket of {user}", runtime).result()
        together.wait(60)

    def request(user):
        with cost_labels(user=user):
            serve(user, runtime)

    with ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(4) as server:
        list(server.map(request, [f"user-{n}" for n in range(4)]))
        pool.submit(rate, "no one's", runtime).result()

    assert [sum(f"user-{n}" in prompt for n in range(4)) for prompt in script.prompts] == [1, 1, 1, 1, 0]
    assert (runs(runtime), len(runtime.recorder.breakdown("user"))) == (5, 5)


def test_a_threads_own_labels_win_and_the_others_are_inherited(runtime):
    def work(runtime):
        with cost_labels(team="inner"):
            rate("x", runtime)

    with cost_labels(user="u-17", team="outer"):
        agentic_function(lambda runtime=None: on_thread(work, runtime))(runtime)
    assert runtime.recorder.summary(user="u-17", team="inner").calls == 1


def test_a_thread_is_stored_beneath_its_caller_and_stays_hidden_with_it(runtime, store):
    @agentic_function(expose="hidden")
    def private(runtime=None):
        assert on_thread(runtime.can_ask)
        thread = threading.Thread(target=rate, args=["SECRET", runtime])
        thread.start()
        thread.join()

    set_session_id_provider(lambda: "s")
    with session_scope(store, "s"):
        agentic_function(lambda: private())(runtime=runtime)

    _, caller, call, _ = SessionNodeWriter(store, "s").load()
    assert (call.name, call.caller) == ("rate", caller.id)
    assert "SECRET" not in (Session(store, "s").path / "session.jsonl").read_text()


def test_a_thread_inside_an_agents_tool_is_part_of_the_agents_run(provider, mode, runtime):
    @agentic_function
    def triage(runtime=None) -> str:
        """Sort the post."""
        return on_thread(rate, "x", runtime)

    provider.script(Reply(tool_calls=["triage"]), "Done.")
    middleware = [AccountingMiddleware(runtime.recorder)]
    agent = create_agent(provider.model(), [triage.as_tool(runtime)], middleware=middleware)
    mode.invoke(agent, {"messages": "Go"}, {"metadata": {"user": "u-17"}})
    assert (runs(runtime), runtime.recorder.summary(user="u-17").calls) == (1, 3)


def test_a_runtime_that_is_kept_leads_back_only_while_the_outermost_call_runs(runtime, script):
    keep = agentic_function(lambda runtime=None: runtime)

    @agentic_function
    def outer():
        """Private instructions."""
        kept = keep()
        on_thread(rate, "x", kept)
        return kept

    with cost_labels(user="u-17"):
        kept = outer(runtime=runtime)
    rate("x", kept)
    assert ["Private" in prompt for prompt in script.prompts] == [True, False]
    assert (runs(runtime), runtime.recorder.summary(user="u-17").calls) == (2, 1)


def test_the_runtime_that_a_function_gets_is_the_same_in_all_but_identity(script):
    class Counting(Runtime):
        calls = 0

        def exec(self, content):
            self.calls += 1
            return super().exec(content)

    runtime = Counting(call=script, model="gpt-5.4-mini")
    got = agentic_function(lambda runtime=None: runtime)(runtime)
    rate("x", runtime)
    assert (runtime.calls, got, {runtime: 1}[got]) == (1, runtime, 1)
    assert copy.copy(got).recorder is runtime.recorder
    assert got != Counting(call=script, model="gpt-5.4-mini")


def test_a_mock_can_stand_for_the_runtime():
    mock = MagicMock(spec=Runtime)
    assert rate("x", mock) is rate("x", runtime=mock) is mock.exec.return_value


def test_nothing_of_a_call_outlives_it(runtime):
    class Held:
        pass

    variable, held = ContextVar("held"), Held()
    alive = weakref.ref(held)
    gc.disable()
    try:
        token = variable.set(held)
        agentic_function(lambda runtime=None: agentic_function(lambda runtime=None: 1)(runtime))(runtime)
        variable.reset(token)
        del held, token
        assert alive() is None
    finally:
        gc.enable()
