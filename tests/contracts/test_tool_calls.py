"""What the tool policy assumes of LangChain's requests, tool node and task runner."""

import inspect

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRequest, wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler

from langchain_governor._upstream.tool_gate import ToolDeniedError
from langchain_governor.testing import ScriptedChatModel
from tests.policies.kit import GO, calling, noting_tools, results


def test_override_builds_the_same_class_through_its_constructor():
    class Noted(ModelRequest):
        def __init__(self, **fields):
            super().__init__(**fields | {"tool_choice": len(fields.get("tools", ()))})

    request = Noted(model=ScriptedChatModel(), messages=[]).override(tools=[{}])
    assert request.tool_choice == 1, "ModelRequest.override no longer calls a subclass's __init__"


@pytest.mark.parametrize(("api", "takes"), [("openai", True), ("anthropic", True), ("gemini", False)])
def test_bind_tools_declares_the_parallel_flag_where_it_works(provider, api, takes):
    declared = "parallel_tool_calls" in inspect.signature(provider.model(api).bind_tools).parameters
    assert declared is takes, f"{api}'s bind_tools changed whether it takes parallel_tool_calls"


def test_a_denial_at_tool_start_becomes_an_error_result(mode):
    ran, seen = [], {}

    class Deny(BaseCallbackHandler):
        raise_error = True

        def on_tool_start(self, serialized, input_str, **kwargs):
            seen.update(kwargs)
            raise ToolDeniedError(serialized["name"])

    agent = create_agent(calling({"name": "a", "id": "c1"}), noting_tools(ran, "a"))
    state = mode.invoke(agent, GO, {"callbacks": [Deny()]})
    assert not ran, "an error from on_tool_start no longer stops the tool"
    assert results(state["messages"]) == [("a", "error")], "ToolNode no longer answers a ToolInvocationError"
    assert seen["tool_call_id"] == "c1", "on_tool_start no longer gets the call's id"
    assert seen["metadata"]["langgraph_checkpoint_ns"].startswith("tools:"), "the task's namespace moved"


def test_each_call_is_a_task_of_one_step_in_the_replys_order():
    seen = {}

    @wrap_tool_call
    def look(request, handler):
        runner = request.runtime.config["configurable"]["__pregel_call"].keywords
        tasks = runner["schedule_task"].__self__.tasks
        seen[request.tool_call["name"]] = list(tasks).index(request.runtime.execution_info.task_id)
        assert isinstance(runner["futures"](), dict), "the runner no longer maps futures to tasks"
        assert not tasks[request.runtime.execution_info.task_id].writes, "a task has writes before it ends"
        return handler(request)

    create_agent(calling("a", "b", "c"), noting_tools([], "a", "b", "c"), middleware=[look]).invoke(GO)
    assert seen == {"a": 0, "b": 1, "c": 2}, "tool calls are no longer one ordered task each"
