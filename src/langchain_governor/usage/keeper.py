"""A background thread that exists only while it has work."""

import contextlib
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue


class Keeper:
    """Calls a function again and again, on a thread that starts when asked and ends when it is idle.

    Args:
        tend: Does what is due, and returns the seconds until more will be. It does not raise.
        has_work: Whether anything is left that needs the thread.
    """

    def __init__(self, tend: Callable[[], float], has_work: Callable[[], bool]) -> None:
        self._tend = tend
        self._has_work = has_work
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._signals: SimpleQueue[None] = SimpleQueue()

    def start(self) -> None:
        """Make sure that the thread runs. Call it after making `has_work` true."""
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="langchain-governor-keeper", daemon=True)
                with contextlib.suppress(RuntimeError):  # The interpreter is exiting, and flushes by itself.
                    thread.start()
                    self._thread = thread

    def wake(self) -> None:
        """Have the thread, if it runs, tend now. It is safe in a finalizer."""
        if self._thread:
            self._signals.put(None)

    def stop(self) -> None:
        """End the thread, and wait until it has."""
        with self._lock:
            thread, self._thread = self._thread, None
            signals, self._signals = self._signals, SimpleQueue()
        if thread:
            signals.put(None)
            if thread is not threading.current_thread():
                thread.join()

    def _run(self) -> None:
        me = threading.current_thread()
        timed_out = False
        while True:
            with self._lock:
                if self._thread is not me:
                    return
                signals = self._signals
            pause = self._tend()
            with self._lock:
                if self._thread is me and timed_out and not self._has_work():
                    self._thread = None
                    return
            try:
                signals.get(timeout=max(pause, 0))
                timed_out = False
            except Empty:
                timed_out = True
