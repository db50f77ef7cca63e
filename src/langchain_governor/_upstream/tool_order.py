"""Makes the tool calls of one reply run one at a time, in order.

LangGraph runs each call as a task of its own, all in one step. A queue of ours could wait for ever: after
a resume the calls that had finished are not run again, and an outer middleware can answer a call before it
reaches us. Only the step's runner knows which tasks are alive, and it has no public interface.
"""

import asyncio
import concurrent.futures
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langgraph.errors import GraphInterrupt

from langchain_governor._io import IO


async def wait_for_turn(request: ToolCallRequest, io: IO) -> None:
    """Wait until the reply's earlier calls have finished.

    Raises:
        GraphInterrupt: An earlier call was interrupted or failed. This one carries no payload, so the
            caller sees only the earlier call's outcome, and this call runs when the graph is resumed.
    """
    runtime = request.runtime
    assert runtime.execution_info is not None
    runner = runtime.config["configurable"]["__pregel_call"].keywords
    tasks: dict[str, Any] = runner["schedule_task"].__self__.tasks.copy()
    earlier = set(takewhile(runtime.execution_info.task_id.__ne__, tasks))
    if not earlier:
        return
    # Tasks are started and listed in order, so every earlier one is here or has finished.
    running = [future for future, task in runner["futures"]().copy().items() if task and task.id in earlier]
    if running and io.is_async:
        await asyncio.wait(running)
    elif running:
        concurrent.futures.wait(running)
    for task_id in earlier:
        # A task that did not succeed has written only LangGraph's own channels, such as `__resume__`.
        if all(channel.startswith("__") for channel, _ in tuple(tasks[task_id].writes)):
            raise GraphInterrupt()
