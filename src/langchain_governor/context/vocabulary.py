"""tiktoken's vocabularies, loaded in the background because its download has no timeout."""

import logging
import os
import threading
import time
from typing import TYPE_CHECKING

from langchain_governor._io import IO

if TYPE_CHECKING:
    from tiktoken import Encoding

SWITCH = "LANGCHAIN_GOVERNOR_TOKENIZER"
_OFF = frozenset({"off", "0", "false", "no"})
_WAIT_SECONDS = 5.0
_log = logging.getLogger("langchain_governor")


class Vocabulary:
    """One of tiktoken's encodings. Callers wait for it once; a late download is used when it arrives.

    Attributes:
        encoding: The encoding, once it is loaded. While `SWITCH` is off, it is not.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self.encoding: Encoding | None = None
        self._finished = threading.Event()
        self._lock = threading.Lock()
        self._deadline = 0.0
        self._waited = False

    def pending(self) -> bool:
        """Return whether `load` has anything to wait for."""
        return not (self._waited or os.environ.get(SWITCH, "").lower() in _OFF)

    async def load(self, io: IO) -> None:
        """Start loading, and wait a few seconds at most."""
        if not self.pending():
            return
        with self._lock:
            if not self._deadline:
                self._deadline = time.monotonic() + _WAIT_SECONDS
                threading.Thread(target=self._read, name="governor-vocabulary", daemon=True).start()
        finished = await io.call(lambda: self._finished.wait(max(0.0, self._deadline - time.monotonic())))
        if not (finished or self._waited):
            self._report(f"no answer in {_WAIT_SECONDS:g} seconds")
        self._waited = True

    def _read(self) -> None:
        try:
            import tiktoken

            self.encoding = tiktoken.get_encoding(self._name)
        except Exception as error:
            self._report(type(error).__name__)
        finally:
            self._finished.set()

    def _report(self, cause: str) -> None:
        _log.warning(
            "tiktoken's %s vocabulary did not load (%s), so token counts are estimates. Point "
            "TIKTOKEN_CACHE_DIR at a copy of it, or set %s=off.",
            self._name,
            cause,
            SWITCH,
        )


O200K = Vocabulary("o200k_base")
CL100K = Vocabulary("cl100k_base")
