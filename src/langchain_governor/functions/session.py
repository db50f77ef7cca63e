"""A handle on one stored session."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from langchain_governor.errors import ConfigurationError, UnknownKeyError, suggest
from langchain_governor.functions import records
from langchain_governor.functions.errors import store_errors
from langchain_governor.functions.graph import Graph
from langchain_governor.functions.questions import POLL_SECONDS, Mailbox, Question, check_timeout
from langchain_governor.functions.values import describe

if TYPE_CHECKING:
    from langchain_governor.functions.store import SessionStore


class Session:
    """A stored session, as any thread or process sees it: its nodes, and the questions that wait in it.

    Attributes:
        store: The store that holds it.
        id: Its id.
        path: Its git repository.
        agent_id: What `create_session` was given.
    """

    def __init__(self, store: SessionStore, id: str) -> None:
        if not hasattr(store, "locate"):
            raise ConfigurationError(
                f"A session's store must be a SessionStore, not {describe(store)}. "
                "Build one with SessionStore(root_path=...)."
            )
        self.store = store
        self.id = id
        self.path, header = store.locate(id)
        self.agent_id: str | None = records.read_header(header, self.path).get("agent_id")

    def __repr__(self) -> str:
        return f"Session({self.store!r}, {self.id!r})"

    def load(self) -> Graph:
        """Read every node, committed or not."""
        path = self.path / records.FILE_NAME
        with store_errors("read", self.path), path.open("rb") as file:
            records.read_header(file.readline(), path)
            return Graph(records.Replay(path).feed(file))

    def pending_questions(self) -> list[Question]:
        """Return the questions that a live `runtime.ask` is waiting on, oldest first."""
        return Mailbox(self.path).pending()

    def pending_question(self, timeout: float = 0) -> Question | None:
        """Return the oldest waiting question, or `None` if there is none within `timeout` seconds."""
        check_timeout(timeout)
        deadline = time.monotonic() + timeout
        while not (questions := self.pending_questions()) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return questions[0] if questions else None

    def answer(self, text: str, question_id: str | None = None) -> None:
        """Answer a waiting question.

        Args:
            text: The answer.
            question_id: Which question. It may be left out when only one is waiting.

        Raises:
            UnknownKeyError: No such question is waiting. It was answered, timed out, or its asker died.
        """
        if not isinstance(text, str):
            raise ConfigurationError(f"An answer must be a string, not {describe(text)}.")
        waiting = [question.id for question in self.pending_questions()]
        if question_id is None and len(waiting) > 1:
            raise ConfigurationError(
                f"{len(waiting)} questions are waiting in session {self.id!r}. Say which one this answers: "
                "session.answer(text, question.id)."
            )
        chosen = waiting[0] if question_id is None and waiting else question_id
        if chosen not in waiting or not Mailbox(self.path).answer(chosen, text):
            others = f" {suggest(chosen, set(waiting) - {chosen})}" if question_id else ""
            raise UnknownKeyError(
                f"No such question is waiting in session {self.id!r}: it was answered, it timed out, or the "
                f"process that asked has ended.{others}"
            )
