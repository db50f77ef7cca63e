"""The graphs and agents that enclose a call, from the innermost out."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Literal
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_governor._upstream.graph import Config, Invocation, Loop, config_in, loop_of, under_marker
from langchain_governor.engine.run import Run, complete, join_chain, resumable_run
from langchain_governor.engine.scope import scope
from langchain_governor.usage.ledger import Ledger

if TYPE_CHECKING:
    from langchain_core.callbacks import BaseCallbackHandler

ExitBehavior = Literal["error", "end", "interrupt"]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Account:
    """The settings of one `AccountingMiddleware`, which its agent carries as a marker."""

    ledger: Ledger
    exit_behavior: ExitBehavior
    max_grant: Decimal
    tool_prices: Mapping[str, Decimal]
    labels: Mapping[str, str]
    runtime_uuid: UUID | None
    agent: str | None


class Frame:
    """One invocation of one graph, with what it inherits from those around it.

    Attributes:
        invocation: LangGraph's side of it.
        parent: The frame that it runs inside.
        root: The outermost frame.
        run: The run that it is part of.
        accounts: This graph's own accounts, the innermost for each ledger.
        tool_prices: For every ledger that meters this graph, what its tools cost.
        governor: The outermost frame with an account. Its `exit_behavior` decides for all beneath it.
        labels: The cost labels of the accounts, and the `agent` and `thread` labels.
        path: The names of the agents down to this one.
        uuids: The UUID of the nearest agent binding, and of the one above it.
        bound: Whether that nearest binding is this graph's own.
        watcher: The handler that meters calls beneath this frame, once one was needed.
        stops: On a governor, the refusals that ended one of its tasks, by the id of the message left there.
        answered: The tasks whose resume value has been looked at.
    """

    def __init__(self, invocation: Invocation, parent: "Frame | None", run: Run) -> None:
        self.invocation = invocation
        self.parent = parent
        self.root: Frame = parent.root if parent else self
        self.run = run
        self.accounts: dict[Ledger, Account] = {}
        self.tool_prices: dict[Ledger, Mapping[str, Decimal]] = dict(parent.tool_prices) if parent else {}
        self.labels: dict[str, str] = dict(parent.labels) if parent else {}
        self.watcher: BaseCallbackHandler | None = None
        self.stops: dict[str, Any] = {}
        self.answered: set[tuple[str, Ledger]] = set()

        name, uuid = invocation.name, None
        for account in invocation.markers():
            if isinstance(account, Account):
                ledger = account.ledger
                self.accounts[ledger] = account
                self.tool_prices[ledger] = {**self.tool_prices.get(ledger, {}), **account.tool_prices}
                self.labels.update(account.labels)
                name, uuid = account.agent or name, account.runtime_uuid or uuid
        if name:
            self.labels["agent"] = name
        if invocation.thread is not None:
            self.labels.setdefault("thread", invocation.thread)

        self.governor: Frame | None = (parent and parent.governor) or (self if self.accounts else None)
        step = name or ("agent" if invocation.is_agent else None)
        self.path: tuple[str, ...] = (parent.path if parent else ()) + ((step,) if step else ())
        above: tuple[UUID | None, UUID | None] = parent.uuids if parent else (None, None)
        self.uuids: tuple[UUID | None, UUID | None] = (uuid, above[0]) if uuid else above
        self.bound = uuid is not None


_frames: WeakKeyDictionary[Any, Frame] = WeakKeyDictionary()
_building = threading.RLock()


def frame_of(config: Config | None) -> Frame | None:
    """Return the frame that a task's config belongs to, or `None` outside a graph."""
    loop = loop_of(config)
    return None if loop is None else _frame(loop)


def governed_frame_of(config: Config | None) -> Frame | None:
    """Return a config's frame if an account encloses it. For any other graph, nothing is built or kept."""
    loop = loop_of(config)
    if loop is None:
        return None
    frame = _frames.get(loop) or (_frame(loop) if under_marker(loop, Account) else None)
    return frame if frame and frame.governor else None


def _frame(loop: Loop) -> Frame:
    if frame := _frames.get(loop):
        return frame
    with _building:
        if (frame := _frames.get(loop)) is None:
            invocation = Invocation(loop)
            parent = _parent(invocation)
            run = parent.run if parent else _root_run(invocation)
            frame = _frames[loop] = Frame(invocation, parent, run)
        return frame


def _parent(invocation: Invocation) -> Frame | None:
    if (outer := invocation.parent()) is not None:
        return _frame(outer)
    # A graph invoked with a thread id of its own is cut off from its caller, but still inherits callbacks.
    watchers = (getattr(handler, "governed_frame", None) for handler in reversed(invocation.handlers()))
    return next(filter(None, watchers), None)


def _root_run(invocation: Invocation) -> Run:
    block = scope.get()
    if block.run and block.entered is not None and loop_of(config_in(block.entered)) is None:
        return block.run
    run = join_chain(*invocation.chain_ids())
    if turn := invocation.turn():
        run = resumable_run(*turn, run)
        invocation.on_completion(partial(complete, turn[0], run))
    return run
