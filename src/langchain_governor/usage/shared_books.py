"""The ledger's dealings with a SQL store, which blocks, can fail, and outlives its workers."""

import asyncio
import atexit
import math
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from langchain_governor._io import IO
from langchain_governor.errors import StoreError
from langchain_governor.limits.admission import Blocked, Request
from langchain_governor.limits.settlement import Ticket
from langchain_governor.models.event import UsageEvent
from langchain_governor.stores.database import open_database
from langchain_governor.stores.sql import InDoubtError, SqlStore
from langchain_governor.usage.books import Books
from langchain_governor.usage.hold import Hold
from langchain_governor.usage.keeper import Keeper
from langchain_governor.usage.subscribers import Subscribers, logger

_THREADS = 8
_RETRY_SECONDS = 0.5
_EXIT_SECONDS = 5.0
_LAST_CHANCE_SECONDS = 2.0
# Beyond this many pending writes, refusals go unrecorded. Charges are never dropped.
_MOST_PENDING_REFUSALS = 10_000

_all: weakref.WeakSet[SharedBooks] = weakref.WeakSet()


class SharedBooks(Books):
    """Keeps store calls off event loops, retries what could not be written, and renews leases."""

    is_shared = True
    store: SqlStore

    def __init__(self, url: str, lease: float, subscribers: Subscribers) -> None:
        super().__init__(SqlStore(open_database(url, read_only=False), lease), subscribers)
        _all.add(self)

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._keeper = Keeper(self._tend, lambda: bool(self.open or self._pending or self.lines.lines))
        # Not the loop's own executor, which may be full of sync tools that wait for these very calls.
        self._executor: ThreadPoolExecutor | None = None
        self._flushing = threading.RLock()
        self._settling: dict[object, Ticket | None] = {}
        self._renewed = time.monotonic()
        self._reaped = -math.inf
        self._is_down = False

    def keep(self, hold: Hold) -> Hold:
        """Note a hold that has begun, and renew its lease from now on."""
        self.open.add(hold)
        self._keeper.start()
        return hold

    async def call[T](self, io: IO, step: Callable[[], T], abandoned: Callable[[T], None] | None = None) -> T:
        """Run a step of the store. If the caller is cancelled meanwhile, `abandoned` gets its result."""
        if not io.is_async:
            return step()
        began = time.monotonic()

        def run() -> T:
            self.store.database.raise_if_failed_since(began)
            return step()

        def hand_over(future: Future[T]) -> None:
            if abandoned and not future.cancelled() and future.exception() is None:
                abandoned(future.result())

        executor = self._executor = self._executor or ThreadPoolExecutor(_THREADS, "langchain-governor")
        try:
            future = executor.submit(run)
        except RuntimeError:  # The recorder is being closed, or the interpreter is exiting.
            return step()
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            future.add_done_callback(hand_over)
            raise

    async def admit(self, request: Request, replacing: Ticket | None, io: IO) -> Ticket | Blocked:
        """Ask the store once. Whatever goes wrong, nothing stays held."""
        try:
            verdict = await self.call(io, partial(self._ask, request, replacing), self._release_later)
        except BaseException:
            if replacing:
                self._write_later(replacing, None)
            raise
        if self._is_down:
            self._is_down = False
            self._keeper.wake()
        if replacing:
            self._wake(replacing)
        return verdict

    async def settle(self, ticket: Ticket | None, event: UsageEvent | None, io: IO) -> None:
        """Write a settlement now, or else as soon as the store allows, and tell the subscribers."""
        warnings = []
        written = False
        self._settling[token := object()] = ticket
        try:
            # While the store is down, a paid reply does not wait to find that out again.
            if not self._is_down:
                write = partial(self._write, ticket, event)
                warnings = await self.call(io, write, partial(self._announce, None))
                written = True
        except StoreError as error:
            self._went_down(error)
        finally:
            if not written:
                self._write_later(ticket, event)
            self._settling.pop(token, None)
            self._announce(event, warnings)

    def settle_soon(self, ticket: Ticket | None, event: UsageEvent | None) -> None:
        """Queue a settlement. It takes no lock, so a finalizer may call it."""
        self._pending.append((ticket, event, True))
        self._keeper.wake()

    async def reap_if_due(self, io: IO) -> bool:
        """Free the holds of dead workers, unless that was just done, and say whether there were any."""
        if time.monotonic() < self._reaped + min(1.0, self.store.lease / 3):
            return False
        self._reaped = time.monotonic()
        return await self.call(io, self._reap)

    def flush(self, until: float = math.inf) -> None:
        """Write what is pending, or as much as can be before a time.

        Raises:
            StoreError: The store is down. Nothing is dropped.
        """
        while self._pending and time.monotonic() < until:
            with self._flushing:
                if not self._pending:
                    break
                ticket, event, is_news = self._pending[0]
                try:
                    warnings = self._write(ticket, event)
                except StoreError as error:
                    self._went_down(error)
                    raise
                except Exception:
                    logger.exception("A call could not be recorded.")
                    warnings = []
                self._pending.popleft()
                self._is_down = False
            self._announce(event if is_news else None, warnings)

    def catch_up(self) -> None:
        """Write what is pending, and record the calls of dead workers."""
        self.flush()
        self._reap()

    def close(self) -> None:
        """Write what is pending, then end the threads and the connections."""
        self._keeper.stop()
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown()
        try:
            self.flush()
            self._forget_runs()
        except StoreError as error:
            charges = sum(event.status != "refused" for _, event, _ in list(self._pending) if event)
            if charges:
                raise StoreError(
                    f"{error} Calls not yet recorded, and still being retried: {charges}."
                ) from None
            with self._flushing:  # Refusals cost nothing, and holds lapse by themselves.
                self._is_down = False
                for entry in list(self._pending):
                    if entry[1] is None or entry[1].status == "refused":
                        self._pending.remove(entry)
        finally:
            self.store.database.close()
            if self._pending or self.open:  # Calls that are still in flight keep their holds.
                self._keeper.start()

    def close_at_exit(self) -> None:
        """Close, giving a store that is down a last few seconds."""
        deadline = time.monotonic() + _EXIT_SECONDS
        self.open.clear()
        while True:
            try:
                return self.close()
            except StoreError as error:
                if time.monotonic() > deadline:
                    return logger.error("The process is exiting with calls unrecorded. %s", error)
                time.sleep(_RETRY_SECONDS)

    def _ask(self, request: Request, replacing: Ticket | None) -> Ticket | Blocked:
        try:
            return self.store.admit(request, replacing)
        except InDoubtError as error:
            self._write_later(error.ticket, None)
            raise

    def _release_later(self, verdict: Ticket | Blocked) -> None:
        if isinstance(verdict, Ticket):
            self._write_later(verdict, None)

    def _write_later(self, ticket: Ticket | None, event: UsageEvent | None) -> None:
        if event and event.status == "refused" and len(self._pending) >= _MOST_PENDING_REFUSALS:
            return
        self._pending.append((ticket, event, False))
        self._keeper.start()
        if not self._is_down:
            self._keeper.wake()

    def _went_down(self, error: StoreError) -> None:
        if not self._is_down:
            self._is_down = True
            logger.warning("%s Calls that were made will be recorded when it is back.", error)

    def _tickets(self) -> list[Ticket]:
        """Return the holds that this process will end itself."""
        tickets = [hold.ticket for hold in list(self.open)]
        tickets += list(self._settling.values())
        tickets += [ticket for ticket, _, _ in list(self._pending)]
        return [ticket for ticket in tickets if ticket]

    def _reap(self) -> bool:
        # After an outage, live workers get time to renew the leases that ran out in it.
        if time.monotonic() < self.store.database.failed_at + self.store.lease / 3:
            return False
        lapsed = self.store.lapsed({ticket.id for ticket in self._tickets()})
        if lapsed:  # This process may not have seen the outage.
            time.sleep(min(self.store.lease / 3, _LAST_CHANCE_SECONDS))
        for event in self.store.reap(lapsed):
            self._announce(event, [])
        return bool(lapsed)

    def _tend(self) -> float:
        """Do the keeper's round, and return the seconds until the next."""
        interval = self.store.lease / 3
        try:
            began = time.monotonic()
            is_due = began >= self._renewed + interval
            if is_due:
                if tickets := self._tickets():
                    self.store.renew(tickets)
                self._renewed = began
            until = self._renewed + interval
            self.flush(until)
            if is_due:
                self._reap()
                self._forget_runs()
                while self.store.sweep() and time.monotonic() < until:
                    pass
        except StoreError:
            return min(_RETRY_SECONDS, interval)
        except Exception:
            logger.exception("The usage store's upkeep failed.")
            return interval
        return until - time.monotonic()


@atexit.register
def _close_all() -> None:
    for books in list(_all):
        books.close_at_exit()
