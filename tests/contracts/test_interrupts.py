"""What `_upstream/interrupts.py` relies on in LangGraph."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from langchain_governor._upstream.graph import current_config
from langchain_governor._upstream.interrupts import pause, take_answer
from tests.contracts.test_graph import ASK, THREAD, graph_of, running


@pytest.mark.parametrize("by_id", [False, True])
def test_a_pause_takes_no_position_among_a_tasks_interrupts(mode, by_id):
    taken, answers = [], []

    def work(state):
        first = interrupt("first")
        if not taken:
            taken.append(None)
            pause(current_config(), "ours", ())
        if len(taken) == 1:
            taken.append(take_answer(current_config(), running().resume_values(), own=True))
        answers.extend([first, interrupt("second")])

    graph = graph_of(work, InMemorySaver())
    result = mode.invoke(graph, ASK, THREAD)
    for _ in range(3):
        (asked,) = result["__interrupt__"]
        answer = f"to {asked.value}"
        result = mode.invoke(graph, Command(resume={asked.id: answer} if by_id else answer), THREAD)
    assert (taken[1], answers) == ("to ours", ["to first", "to second"]), "a task's scratchpad changed"
