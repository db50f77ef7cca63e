"""A run: one top-level invocation, all beneath it, and its resumptions."""

import os
import random
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING
from uuid import UUID
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from langchain_governor.usage.ledger import Ledger

_MAX_PARKED = 10_000

# Not `os.urandom`, which lets go of the interpreter lock and so costs a busy process a thread switch.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def new_id() -> str:
    """Return a unique id that sorts by time."""
    return (time.time_ns() << 64 | _random.getrandbits(64)).to_bytes(16).hex()


class Run:
    """Everything that can still make a call in the run refers to this object, so its end is the run's end.

    Attributes:
        id: The `run` label.
        ledgers: The ledgers that may keep a counter for the run.
        metadata: What a checkpointed run was invoked with. A resumption that leaves a label out keeps it.
        resumable: Whether a checkpoint can bring the run back after this object is gone.
        joined: The run that it turned out to be inside, and that its calls are charged to.
    """

    __slots__ = ("id", "joined", "ledgers", "metadata", "resumable")

    def __init__(self) -> None:
        self.id = new_id()
        self.ledgers: set[Ledger] = set()
        self.metadata: Mapping[str, object] = {}
        self.resumable = False
        self.joined: Run | None = None

    def __del__(self) -> None:
        if not self.resumable:
            for ledger in self.ledgers:
                ledger.end_run(self.id)


# LangChain passes one UUID object from a chain to its children, so a key lives as long as its chain does.
_chains: WeakKeyDictionary[UUID, Run] = WeakKeyDictionary()
# The unfinished run of each stored thread. One that falls out of here only keeps its counters.
_parked: OrderedDict[Hashable, Run] = OrderedDict()
_lock = threading.Lock()


def chain_run(chain_id: UUID | None) -> Run:
    """Return the run that a chain belongs to. A chain not seen before, or none, begins a run."""
    if chain_id is None:
        return Run()
    return _chains.get(chain_id) or _chains.setdefault(chain_id, Run())


def join_chain(chain_id: UUID, parent_id: UUID | None) -> Run:
    """Put a chain in its parent's run, unless it is in one already, and return its run."""
    return _chains.get(chain_id) or _chains.setdefault(chain_id, chain_run(parent_id))


def resumable_run(thread: Hashable, run_id: str, metadata: Mapping[str, object], enclosing: Run) -> Run:
    """Return the run of a checkpointed graph. New input on a thread ends the run that was parked there.

    The chain around the graph becomes part of this run, unless it has already made a call under its own id.
    """
    with _lock:
        run = Run() if enclosing.resumable or enclosing.ledgers else enclosing
        run.id, run.metadata, run.resumable = run_id, metadata, True
        parked = _parked.pop(thread, None)
        if parked and parked.id == run_id:
            run.ledgers |= parked.ledgers
            run.metadata = {**parked.metadata, **metadata}
        elif parked:
            parked.resumable = False
        _parked[thread] = run
        if len(_parked) > _MAX_PARKED:
            _parked.popitem(last=False)
    return run


def complete(thread: Hashable, run: Run) -> None:
    """Note that a checkpointed run has nothing left to resume."""
    with _lock:
        run.resumable = False
        if _parked.get(thread) is run:
            del _parked[thread]
