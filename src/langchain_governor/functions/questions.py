"""Passes a question and its answer between threads or processes, through a session's folder."""

import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from langchain_governor._io import IO
from langchain_governor.errors import ConfigurationError
from langchain_governor.functions.errors import AskTimeoutError, store_errors
from langchain_governor.functions.repository import file_lock
from langchain_governor.functions.values import describe

POLL_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Question:
    """A question that waits for an answer.

    Attributes:
        id: What `Session.answer` takes, when several are waiting.
        text: The question.
    """

    id: str
    text: str

    def __str__(self) -> str:
        return self.text


def check_timeout(timeout: object) -> None:
    """Raise unless `timeout` is a number of seconds."""
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout >= 0:
        raise ConfigurationError(f"timeout must be zero or more seconds, not {describe(timeout)}.")


class Mailbox:
    """The waiting questions of one session. They live inside `.git`, and are never committed.

    A question is a file, beside a lock that its asker holds while alive. Whoever removes that file first
    settles it: an answerer, who then leaves the answer, or the asker, who has given up.
    """

    def __init__(self, session: Path) -> None:
        self._session = session
        self._folder = session / ".git" / "governor-questions"

    def _path(self, id: str, kind: str) -> Path:
        return self._folder / f"{id}.{kind}"

    def _put(self, id: str, kind: str, text: str) -> None:
        draft = self._path(id, "draft")
        draft.write_text(json.dumps(text))
        draft.replace(self._path(id, kind))

    def _get(self, id: str, kind: str) -> str | None:
        try:
            text: str = json.loads(self._path(id, kind).read_text())
        except FileNotFoundError:
            return None
        return text

    def _discard(self, id: str) -> None:
        for kind in ("question", "answer", "draft", "alive"):
            self._path(id, kind).unlink(missing_ok=True)

    def _withdraw(self, id: str) -> str | None:
        """Stop waiting, and return an answer that came at the last moment."""
        with file_lock(self._folder / "lock"):
            self._path(id, "question").unlink(missing_ok=True)
            return self._get(id, "answer")

    async def ask(self, question: str, timeout: float, check: Callable[[], None], io: IO) -> str:
        """Post a question and wait for its answer, calling `check` between looks."""
        id = f"{time.time_ns():x}-{uuid.uuid4().hex[:8]}"  # Sorts by age.
        deadline = time.monotonic() + timeout
        alive = file_lock(self._path(id, "alive"))
        with store_errors("ask in", self._session):
            self._folder.mkdir(exist_ok=True)
            alive.__enter__()
        try:
            with store_errors("ask in", self._session):
                self._put(id, "question", question)
            while self._get(id, "answer") is None and time.monotonic() < deadline:
                check()
                await io.sleep(POLL_SECONDS)
            answer = await io.call(self._withdraw, id)
        finally:
            alive.__exit__(None, None, None)
            self._discard(id)
        if answer is None:
            raise AskTimeoutError(
                f"Nobody answered in session {self._session.name!r} within {timeout:g} seconds. Answer with "
                "Session(store, id).answer(text), or pass a longer timeout=."
            )
        return answer

    def pending(self) -> list[Question]:
        """Return the waiting questions, oldest first, and discard those whose asker died."""
        questions = []
        with store_errors("read questions in", self._session):
            ids = sorted(path.stem for path in self._folder.glob("*.question"))
            if not ids:
                return []
            with file_lock(self._folder / "lock"):
                for id in ids:
                    if not self._is_awaited(id):
                        self._discard(id)
                    elif (text := self._get(id, "question")) is not None:
                        questions.append(Question(id, text))
        return questions

    def _is_awaited(self, id: str) -> bool:
        with suppress(TimeoutError), file_lock(self._path(id, "alive"), timeout=0):
            return False
        return True

    def answer(self, id: str, text: str) -> bool:
        """Leave an answer, unless the question has been settled."""
        with store_errors("answer in", self._session), file_lock(self._folder / "lock"):
            if not self._path(id, "question").exists():
                return False
            self._put(id, "answer", text)
            self._path(id, "question").unlink(missing_ok=True)
            return True
