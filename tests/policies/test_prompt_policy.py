import asyncio
import subprocess
import sys
from dataclasses import dataclass

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain_core.messages import SystemMessage
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from pydantic import BaseModel

from langchain_governor import ConfigurationError, DynamicPromptMiddleware, PromptPolicy
from langchain_governor.testing import ScriptedChatModel
from tests.policies.kit import GO, calling, noting_tools
from tests.support.provider import APIS, Reply

CACHED = {"type": "text", "text": "Base.", "cache_control": {"type": "ephemeral"}}


class State(AgentState):
    order: int


@dataclass(slots=True)
class Customer:
    name: str


class CustomerModel(BaseModel):
    name: str


def sent(mode, policy, input=GO, context=None, **options):
    model = ScriptedChatModel()
    agent = create_agent(model, middleware=[DynamicPromptMiddleware(policy)], state_schema=State, **options)
    mode.invoke(agent, input, context=context)
    return [(message.type, message.content) for message in model.requests[0].messages]


async def later(request):
    await asyncio.sleep(0)
    return "Be {kind}."


@pytest.mark.parametrize(
    "policy",
    [
        PromptPolicy.static("Be {kind}."),
        PromptPolicy.dynamic(lambda request: "Be {kind}."),
        PromptPolicy.dynamic(later),
        PromptPolicy.template("Be {{kind}}."),
        "Be {kind}.",
        SystemMessage("Be {kind}."),
        later,
        PromptTemplate.from_template("Be {{kind}}."),
        ChatPromptTemplate([("system", "Be {{kind}}.")]),
        ChatPromptTemplate.from_template("Be {{kind}}."),
    ],
)
def test_every_form_adds_to_the_system_message(mode, policy):
    assert sent(mode, policy) == [("system", "Be {kind}."), ("human", "Go.")]
    assert sent(mode, policy, system_prompt="Base.")[0] == ("system", "Base.\n\nBe {kind}.")


@pytest.mark.parametrize("nothing", [None, ""])
def test_an_empty_prompt_adds_no_message(mode, nothing):
    assert sent(mode, lambda request: nothing) == [("human", "Go.")]


@pytest.mark.parametrize("context", [{"name": "Ada {x}"}, Customer("Ada {x}"), CustomerModel(name="Ada {x}")])
def test_a_template_is_filled_from_context_and_state(mode, context):
    template = PromptTemplate.from_template("{name} asks about {order} in {shop}.").partial(shop="Leeds")
    messages = sent(mode, template, GO | {"order": 0}, context)
    assert messages[0] == ("system", "Ada {x} asks about 0 in Leeds.")


def test_the_context_wins_over_the_state(mode):
    assert sent(mode, PromptPolicy.template("{order}"), GO | {"order": 1}, {"order": 2})[0] == ("system", "2")


def test_a_chat_template_keeps_its_examples_and_does_not_repeat_the_conversation(mode):
    template = ChatPromptTemplate(
        [("system", "Rate it."), ("human", "Late!"), ("ai", "urgent"), ("placeholder", "{messages}")]
    )
    assert sent(mode, template) == [("system", "Rate it.\n\nHuman: Late!\n\nAI: urgent"), ("human", "Go.")]


def test_a_missing_variable_is_named_before_any_call(mode):
    with pytest.raises(ConfigurationError, match=r"needs 'nmae'.*Did you mean 'name'"):
        sent(mode, PromptPolicy.template("{nmae}"), context={"name": "Ada"})


def test_a_dynamic_prompt_is_asked_on_every_step(mode):
    model = calling("a")
    prompt = DynamicPromptMiddleware(lambda request: f"{len(request.messages)} so far")
    mode.invoke(create_agent(model, noting_tools([], "a"), middleware=[prompt]), GO)
    assert [request.messages[0].text for request in model.requests] == ["1 so far", "3 so far"]


@pytest.mark.parametrize("api", APIS)
def test_base_todo_and_dynamic_prompts_each_arrive_once_on_every_step(provider, mode, api):
    provider.script(Reply(tool_calls=["a"]), Reply(tool_calls=["a"]), "Done.")
    base = SystemMessage([CACHED if api == "anthropic" else {"type": "text", "text": "Base."}])
    middleware = [TodoListMiddleware(system_prompt="Plan."), DynamicPromptMiddleware(lambda request: "Mine.")]
    agent = create_agent(
        provider.model(api), noting_tools([], "a"), system_prompt=base, middleware=middleware
    )

    mode.invoke(agent, GO)

    assert [request.system.split() for request in provider.requests] == [["Base.", "Plan.", "Mine."]] * 3
    assert len(base.content) == 1
    if api == "anthropic":
        assert all(request.body["system"][0] == CACHED for request in provider.requests)


def test_the_added_blocks_keep_their_attributes(mode):
    (_, content), _ = sent(mode, SystemMessage([CACHED]), system_prompt="First.")
    assert content == [{"type": "text", "text": "First."}, CACHED | {"text": "\n\nBase."}]


def test_named_instances_stack_in_order(mode):
    model = ScriptedChatModel()
    middleware = [DynamicPromptMiddleware("One."), DynamicPromptMiddleware("Two.", name="second")]
    mode.invoke(create_agent(model, middleware=middleware), GO)
    assert model.requests[0].messages[0].text == "One.\n\nTwo."


def test_a_function_that_returns_nonsense_is_an_error(mode):
    with pytest.raises(ConfigurationError, match="returned int"):
        sent(mode, lambda request: 7)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PromptPolicy.static(later), "PromptPolicy.dynamic"),
        (lambda: PromptPolicy.dynamic("text"), "PromptPolicy.static"),
        (lambda: PromptPolicy.template(3), "not int"),
        (lambda: PromptPolicy.template("an open {"), "brace twice"),
        (lambda: DynamicPromptMiddleware(None), "not NoneType"),
        (lambda: DynamicPromptMiddleware("Hi", nme="x"), "Did you mean 'name'"),
    ],
)
def test_bad_input_says_how_to_fix_it(build, message):
    with pytest.raises(ConfigurationError, match=message):
        build()


def test_only_a_template_loads_langchains_prompts():
    code = (
        "import sys; from langchain_governor import PromptPolicy as P; P.of('Hi'); P.of(len);"
        "print('langchain_core.prompts' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
