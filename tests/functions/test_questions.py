"""`runtime.ask`, and answering it from elsewhere."""

import contextvars
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from langchain_governor import ConfigurationError, Session
from langchain_governor.functions import (
    AskTimeoutError,
    session_scope,
    set_cancellation_check,
    set_session_id_provider,
)

PRELUDE = """
import sys
from langchain_governor.functions import *
session = Session(SessionStore(sys.argv[1]), "s")
"""


def elsewhere(store, code):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + code, store.root_path])


def test_by_default_there_is_nobody_to_ask(mode, runtime, store):
    with session_scope(store, "s"):
        assert not runtime.can_ask()
        with pytest.raises(ConfigurationError, match="set_session_id_provider"):
            mode.call(runtime, "ask", "Well?")
        for nowhere in (None, "never created"):
            set_session_id_provider(lambda nowhere=nowhere: nowhere)
            assert not runtime.can_ask()
        set_session_id_provider(lambda: "s")
        assert runtime.can_ask()
    assert not runtime.can_ask()
    set_session_id_provider(lambda: Session(store, "s"))
    assert runtime.can_ask()


def test_another_process_answers_and_the_model_sees_it(either, script, runtime, store):
    @either.function
    async def refund(runtime=None):
        answer = await either.call(runtime, "ask", "Refund £5?", timeout=60)
        await either.exec(runtime, "now")
        return answer

    set_session_id_provider(lambda: "s")
    answerer = elsewhere(store, "session.answer('Yes to: ' + session.pending_question(timeout=60).text)")
    with answerer, session_scope(store, "s") as session:
        assert either.run(refund, runtime=runtime) == "Yes to: Refund £5?"
    assert "Yes to: Refund £5?" in script.prompts[0]
    assert [(n.input, n.output) for n in session.load() if n.role == "user"] == [
        ("Refund £5?", "Yes to: Refund £5?")
    ]
    assert session.pending_question() is None


def test_each_of_two_questions_gets_its_own_answer_once(runtime, store):
    session = Session(store, "s")
    set_session_id_provider(lambda: session)
    with ThreadPoolExecutor(2) as pool:
        answers = [pool.submit(contextvars.copy_context().run, runtime.ask, text, 60) for text in "ab"]
        while len(questions := session.pending_questions()) < 2:
            assert not any(answer.done() for answer in answers)
        with pytest.raises(ConfigurationError, match="which one"):
            session.answer("x")
        for question in questions:
            session.answer(question.text.upper(), question.id)
            with pytest.raises(KeyError, match="No such question"):
                session.answer("again", question.id)
    assert [answer.result() for answer in answers] == ["A", "B"]


def test_a_question_that_times_out_is_withdrawn(mode, runtime, store):
    set_session_id_provider(lambda: "s")
    with session_scope(store, "s") as session, pytest.raises(AskTimeoutError, match="timeout="):
        mode.call(runtime, "ask", "Well?", timeout=0.01)
    with pytest.raises(KeyError, match="timed out"):
        session.answer("late")
    assert [node.status for node in session.load()] == ["error"]


def test_a_waiting_question_can_be_cancelled(mode, runtime, store):
    set_session_id_provider(lambda: "s")
    set_cancellation_check(lambda: 1 / 0)
    with session_scope(store, "s") as session, pytest.raises(ZeroDivisionError):
        mode.call(runtime, "ask", "Well?")
    assert [node.status for node in session.load()] == ["cancelled"]
    assert session.pending_questions() == []


def test_the_question_of_a_killed_process_is_not_pending(store):
    session = Session(store, "s")
    code = "set_session_id_provider(lambda: session); Runtime(call=lambda *_: '', model='m').ask('Well?', 60)"
    with elsewhere(store, code) as asker:
        question = session.pending_question(timeout=60)
        asker.kill()
    assert str(question) == "Well?"
    assert session.pending_question() is None


@pytest.mark.parametrize("timeout", [-1, None, "5", float("nan")])
def test_a_wrong_timeout_is_named(runtime, timeout):
    with pytest.raises(ConfigurationError, match="timeout must be"):
        runtime.ask("Well?", timeout=timeout)
