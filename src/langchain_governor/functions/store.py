"""A folder of sessions, the scope that writes to one, and reading one back."""

import asyncio
import logging
import os
import re
import threading
from contextlib import suppress
from contextvars import Token
from pathlib import Path

from langchain_governor._settings import reject_unknown
from langchain_governor.errors import ConfigurationError, StoreError, UnknownKeyError
from langchain_governor.functions import records, repository
from langchain_governor.functions.errors import store_errors
from langchain_governor.functions.frames import current_journal
from langchain_governor.functions.graph import Graph
from langchain_governor.functions.journal import Journal
from langchain_governor.functions.session import Session
from langchain_governor.functions.values import describe

MAX_ID_BYTES = 200
_KEPT_JOURNALS = 32
_FOLDER_NAME = re.compile(r"(?![. ])[^/\\]+(?<![. ])")

_log = logging.getLogger(__name__)


class SessionStore:
    """A folder with one git repository for each session. Constructing it writes nothing.

    Args:
        root_path: The folder. It is created with the first session.
    """

    def __init__(self, root_path: str | os.PathLike[str], **unknown: object) -> None:
        reject_unknown(SessionStore.__init__, unknown)
        if not isinstance(root_path, str | os.PathLike) or not os.fspath(root_path):
            raise ConfigurationError(f"root_path must be a folder's path, not {describe(root_path)}.")
        repository.require_extra()
        self.root_path = Path(root_path).expanduser().resolve()
        self._journals: dict[Path, Journal] = {}  # Least recently opened first.
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"SessionStore(root_path={str(self.root_path)!r})"

    def __reduce__(self) -> tuple[type[SessionStore], tuple[Path]]:
        return type(self), (self.root_path,)

    def create_session(self, id: str, agent_id: str = "main", **unknown: object) -> Session:
        """Create a session. One that exists is left as it is.

        Args:
            id: The name of the session's folder.
            agent_id: Your name for the program that owns the session.
            unknown: Rejected.
        """
        reject_unknown(SessionStore.create_session, unknown)
        if not isinstance(agent_id, str):
            raise ConfigurationError(f"agent_id must be a string, not {describe(agent_id)}.")
        folder = self._folder(id)
        if not (folder / records.FILE_NAME).exists():
            with store_errors("create", folder):
                repository.create(folder, records.header_line(id, agent_id))
        return Session(self, id)

    def sessions(self) -> list[str]:
        """Return the ids of the sessions, sorted."""
        return sorted(path.parent.name for path in self.root_path.glob(f"[!.]*/{records.FILE_NAME}"))

    def _folder(self, id: str) -> Path:
        if not (
            isinstance(id, str)
            and id.isprintable()
            and len(id.encode()) <= MAX_ID_BYTES
            and _FOLDER_NAME.fullmatch(id)
        ):
            raise ConfigurationError(
                f"{describe(id)} cannot be a session id, which names one folder: use a printable string of "
                f"at most {MAX_ID_BYTES} bytes, with no slash, and no dot or space at either end."
            )
        folder = self.root_path / id
        if folder.resolve().parent != self.root_path:
            raise ConfigurationError(f"The session id {id!r} leads out of {self.root_path}. Choose another.")
        return folder

    def locate(self, id: str) -> tuple[Path, bytes]:
        """Return an existing session's folder, and the first line of its file."""
        folder = self._folder(id)
        path = folder / records.FILE_NAME
        with store_errors("open", folder):
            try:
                with path.open("rb") as file:
                    line = file.readline()
            except FileNotFoundError:
                raise UnknownKeyError(
                    f"{self.root_path} has no session {id!r}. Create it: store.create_session({id!r})."
                ) from None
        stored = str(records.read_header(line, path).get("session"))
        if stored != id and stored.casefold() == id.casefold():
            raise ConfigurationError(
                f"The session id {id!r} differs from {stored!r} only by case, which this disk does not tell "
                "apart. Choose another."
            )
        return folder, line

    def _open(self, id: str) -> Journal:
        """Open a session for one scope. Recent ones are kept, so that reopening reads only what is new."""
        folder, header = self.locate(id)
        with self._lock, store_errors("open", folder):
            journal = self._journals.pop(folder, None)
            if journal is None or not journal.is_current():
                journal = Journal(folder, header)
            self._journals[folder] = journal
            journal.open()
            for idle in [key for key, kept in self._journals.items() if not kept.in_use][:-_KEPT_JOURNALS]:
                del self._journals[idle]
        return journal


class session_scope:
    """Stores the calls made inside it in one session, and gives them that session's earlier calls.

    Use it with `with` or `async with`. Leaving it commits the session and restores the previous binding.
    """

    def __init__(self, store: SessionStore, id: str) -> None:
        self._session = Session(store, id)
        self._entered: list[tuple[Token[Journal | None], Journal]] = []  # Several tasks may be inside it.

    def __enter__(self) -> Session:
        journal = self._session.store._open(self._session.id)
        self._entered.append((current_journal.set(journal), journal))
        return self._session

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._finish(self._leave(error), error)

    async def __aenter__(self) -> Session:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await asyncio.shield(asyncio.to_thread(self._finish, self._leave(error), error))

    def _leave(self, error: BaseException | None) -> Journal:
        for entry in self._entered[::-1]:
            with suppress(ValueError, RuntimeError):  # It is another context's.
                current_journal.reset(entry[0])
                self._entered.remove(entry)
                return entry[1]
        self._finish(self._entered.pop()[1], error)
        raise ConfigurationError(
            "A session_scope ended in another context than it began in, so some of its calls may not be "
            "stored. That happens in a generator which is abandoned, or a sync one that a web server runs. "
            "Open a scope between one yield and the next."
        )

    def _finish(self, journal: Journal, error: BaseException | None) -> None:
        try:
            with store_errors("commit", journal.folder):
                journal.close()
                repository.commit(journal.folder)
        except StoreError as failure:
            if error is None:
                raise
            _log.error("%s", failure)  # The caller's own error goes on.


class SessionNodeWriter:
    """The nodes that have been written to one session."""

    def __init__(self, store: SessionStore, id: str) -> None:
        self._session = Session(store, id)

    def load(self) -> Graph:
        """Read every node, committed or not."""
        return self._session.load()
