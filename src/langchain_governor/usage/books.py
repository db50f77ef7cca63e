"""The ledger's dealings with its store, as they are when the store is this process's memory."""

from collections import deque
from collections.abc import Callable

from langchain_governor._io import IO
from langchain_governor.limits.admission import Blocked, Request
from langchain_governor.limits.settlement import Ticket
from langchain_governor.limits.verdict import LimitWarning
from langchain_governor.models.event import UsageEvent
from langchain_governor.stores import forking
from langchain_governor.stores.store import Store
from langchain_governor.usage.hold import Hold
from langchain_governor.usage.subscribers import Subscribers, logger
from langchain_governor.usage.waiting import Lines


class Books:
    """Runs the steps of a store that never blocks or fails, and keeps what a finalizer could only queue.

    Attributes:
        store: The back end.
        open: The holds of this process that have not ended.
        lines: The calls that wait.
    """

    is_shared = False

    def __init__(self, store: Store, subscribers: Subscribers) -> None:
        self.store = store
        self._subscribers = subscribers
        self._start_afresh()
        forking.watch(self)

    def _start_afresh(self) -> None:
        self.open: set[Hold] = set()
        self.lines = Lines()
        # Settlements to write, each with whether subscribers have yet to hear its event.
        self._pending: deque[tuple[Ticket | None, UsageEvent | None, bool]] = deque()
        self._ended: deque[str] = deque()
        self._ending: set[str] = set()

    def before_fork(self) -> None:
        """Do nothing: the child keeps none of this."""

    def after_fork(self, in_child: bool) -> None:
        """Leave the calls in flight, the waiters and the pending writes to the parent."""
        if in_child:
            for hold in self.open:
                hold.state = "settled"
            self._start_afresh()

    def keep(self, hold: Hold) -> Hold:
        """Note a hold that has begun."""
        self.open.add(hold)
        return hold

    async def call[T](self, io: IO, step: Callable[[], T]) -> T:
        """Run a step of the store, after what is pending."""
        self.flush()
        return step()

    async def admit(self, request: Request, replacing: Ticket | None, io: IO) -> Ticket | Blocked:
        """Ask the store once."""
        if self._pending or self._ended:
            self.flush()
        verdict = self.store.admit(request, replacing)
        if replacing:
            self._wake(replacing)
        return verdict

    async def settle(self, ticket: Ticket | None, event: UsageEvent | None, io: IO) -> None:
        """Write a settlement, and tell the subscribers."""
        warnings = self._write(ticket, event)
        if self._pending or self._ended:
            self.flush()
        self._announce(event, warnings)

    def settle_soon(self, ticket: Ticket | None, event: UsageEvent | None) -> None:
        """Queue a settlement. It takes no lock, so a finalizer may call it."""
        self._pending.append((ticket, event, True))
        if ticket:
            self._wake(ticket)

    def end_run(self, run: str) -> None:
        """Queue the end of a run. It takes no lock."""
        self._ended.append(run)

    async def reap_if_due(self, io: IO) -> bool:
        """Say whether holds of dead workers were found and freed. Memory has none."""
        return False

    def flush(self) -> None:
        """Write what is pending."""
        while self._pending:
            try:
                ticket, event, _ = self._pending.popleft()
            except IndexError:  # Another thread took it.
                break
            self._announce(event, self._write(ticket, event))
        self._forget_runs()

    def catch_up(self) -> None:
        """Make the store ready to be read."""
        self.flush()

    def close(self) -> None:
        """Write what is pending."""
        self.flush()

    def _write(self, ticket: Ticket | None, event: UsageEvent | None) -> list[LimitWarning]:
        warnings = self.store.settle(ticket, event)
        if ticket:
            if self.lines.lines:
                self._wake(ticket)
            if self._ending and (run := ticket.request.demand.labels.get("run")) in self._ending:
                self._ending.discard(run)
                self._ended.append(run)
        return warnings

    def _forget_runs(self) -> None:
        runs = []
        while self._ended:
            try:
                runs.append(self._ended.popleft())
            except IndexError:
                break
        if not runs:
            return
        self._ending.update(runs)  # First, so that a hold which settles meanwhile queues its run again.
        try:
            self._ending.difference_update(set(runs) - self.store.forget_runs(runs))
        except BaseException:
            self._ended.extend(runs)
            raise

    def _wake(self, ticket: Ticket) -> None:
        self.lines.wake(claim.key for claim in ticket.request.claims)

    def _announce(self, event: UsageEvent | None, warnings: list[LimitWarning]) -> None:
        if event:
            self._subscribers.publish(event)
        for warning in warnings:
            logger.warning("%s", warning.message)
            self._subscribers.publish(warning)
