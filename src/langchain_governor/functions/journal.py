"""An open session: appends its calls to the file, and follows the file for the context they share."""

import os
import threading
import weakref
from collections import deque
from contextlib import suppress
from io import FileIO
from itertools import takewhile
from pathlib import Path

from langchain_governor._io import IO
from langchain_governor.errors import StoreError
from langchain_governor.functions.errors import store_errors
from langchain_governor.functions.node import Node
from langchain_governor.functions.records import FILE_NAME, Replay

_INLINE_READ_BYTES = 64 * 1024  # Parsing more than this would hold up an event loop.


class Journal:
    """One session's file. Each record is one appending write, so processes need no lock between them.

    Attributes:
        folder: The session's repository.
    """

    def __init__(self, folder: Path, header: bytes) -> None:
        self.folder = folder
        self._path = str(folder / FILE_NAME)
        self._scopes = 0
        self._file: FileIO | None = None
        self._unwritten: deque[bytes] = deque()
        self._replay = Replay(folder / FILE_NAME)
        self._read = (len(header), header)  # How far the file has been read, and the line that ends there.
        self._history: list[Node] = []
        self._new_locks()
        _journals.add(self)

    def _new_locks(self) -> None:
        self._writing = threading.RLock()
        self._reading = threading.Lock()

    def open(self) -> None:
        """Keep the file open for one more scope."""
        with self._writing:
            if self._file is None:
                self._file = self._open_file()
            self._scopes += 1

    def _open_file(self) -> FileIO:
        file = FileIO(self._path, "a+")
        with suppress(OSError):  # If it cannot be written now, `close` says so.
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # A killed writer left half a line.
                file.write(b"\n")
        return file

    def close(self) -> None:
        """End a scope, and raise if a record could not be written."""
        with self._writing:
            try:
                self._flush()
            except OSError as error:
                raise StoreError(
                    f"{len(self._unwritten)} records could not be written to {self._path}: {error}. They are "
                    "kept in memory, and written when this store next opens the session."
                ) from error
            finally:
                self._scopes -= 1
                if not self._scopes and self._file:
                    self._file.close()
                    self._file = None

    def append(self, line: bytes) -> None:
        """Write one record. A full disk does not fail the call: the record waits for the next write."""
        with self._writing:
            self._unwritten.append(line)
            try:  # noqa: SIM105 (`suppress` costs more than the write)
                self._flush()
            except OSError:
                pass

    def _flush(self) -> None:
        if self._file is not None:
            self._drain(self._file)
            return
        with self._open_file() as file:  # A task has outlived its scope.
            self._drain(file)

    def _drain(self, file: FileIO) -> None:
        lines = self._unwritten
        while lines:
            line = lines.popleft()
            try:
                if file.write(line) != len(line):
                    raise OSError("the disk took only part of a record")
            except OSError:
                lines.appendleft(line)
                raise

    @property
    def in_use(self) -> bool:
        """Whether a scope is open or a record is waiting, so that this object must be kept."""
        return bool(self._scopes or self._unwritten)

    def is_current(self) -> bool:
        """Whether the file still has what was read from it: it was not rewound with git, or made anew."""
        offset, line = self._read
        with open(self._path, "rb") as file:
            file.seek(offset - len(line))
            return file.read(len(line)) == line

    async def history(self, io: IO) -> list[Node]:
        """Return the finished outermost calls of every process, oldest first. The list only grows."""
        with store_errors("read", self.folder):
            unread = os.stat(self._path).st_size - self._read[0]
            if unread > _INLINE_READ_BYTES or self._reading.locked():
                await io.call(self._catch_up)
            elif unread:
                self._catch_up()
        return self._history

    def _catch_up(self) -> None:
        with self._reading, open(self._path, "rb") as file:
            offset = file.seek(self._read[0])
            lines = list(takewhile(lambda line: line.endswith(b"\n"), file))
            if lines:
                self._read = (offset + sum(map(len, lines)), lines[-1])
            for node in self._replay.feed(lines):
                if node.status == "running" or not node.is_shown():
                    continue
                node.forget_unseen()
                if node.caller is None:
                    self._history.append(node)
                elif caller := self._replay.running.get(node.caller):
                    caller.children.append(node)


_journals: weakref.WeakSet[Journal] = weakref.WeakSet()


def _after_fork() -> None:
    for journal in _journals:
        journal._new_locks()
        journal._unwritten.clear()  # The parent writes them.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
