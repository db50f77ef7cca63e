"""The runnables that have our callback and are running. A call's own `callbacks` would hide them."""

from uuid import UUID
from weakref import WeakSet

from langchain_governor._upstream.graph import Config, config_in, current_config, enclosing_run_id
from langchain_governor.engine.run import Run, chain_run
from langchain_governor.engine.scope import Scope

# A task that one of them started keeps its config for longer, so the config alone does not tell.
followed: WeakSet[UUID] = WeakSet()


def followed_id() -> UUID | None:
    """Return the id of the runnable whose code is running, if it has our callback and is not over."""
    return _followed_in(current_config())


def _followed_in(config: Config | None) -> UUID | None:
    run_id = enclosing_run_id(config)
    return run_id if run_id is not None and run_id in followed else None


def run_of_block(block: Scope) -> Run | None:
    """Return the run of the enclosing `one_run`, which is that of a followed runnable around it."""
    if block.run is None or block.entered is None:
        return None
    if (run_id := _followed_in(config_in(block.entered))) is not None:
        block.run.joined = chain_run(run_id)  # Kept, since the block may outlast the runnable.
    return block.run.joined or block.run
