"""`Runtime` and `exec`: the ways to a model, their cost, and the forms of a reply."""

import asyncio
import enum
import functools
import pickle
from decimal import Decimal

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import tool
from openai.types import CompletionUsage
from pydantic import BaseModel

from langchain_governor import (
    LLM,
    AccountingMiddleware,
    Budget,
    BudgetExceededError,
    ChatModelProfile,
    ConfigurationError,
    DecisionError,
    DynamicPromptMiddleware,
    LLMRegistry,
    Price,
    Runtime,
    UsageRecorder,
    agentic_function,
    cost_labels,
    create_runtime,
    decision,
)
from langchain_governor.functions import ReplyError, session_scope, set_cancellation_check
from langchain_governor.testing import ScriptedChatModel
from tests.support.provider import APIS, TARIFF, Reply


class Verdict(BaseModel):
    level: int


@agentic_function
def find_order(number: int) -> str:
    """Look an order up."""
    return f"order {number} is in Leeds"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_function_is_a_model_in_either_mode(mode, asynchronous):
    got = []

    def answer(content, model, response_format):
        got.append((content, model, response_format))
        return "four words in all"

    async def answer_later(*arguments):
        await asyncio.sleep(0)
        return answer(*arguments)

    runtime = Runtime(call=answer_later if asynchronous else answer, model="gpt-5.4-mini")
    image = {"type": "image", "url": "https://example.invalid/a.png"}
    assert mode.call(runtime, "exec", [{"type": "text", "text": "Look."}, image]) == "four words in all"
    assert got == [([{"type": "text", "text": "Look."}, image], "gpt-5.4-mini", None)]
    [event] = runtime.recorder.events()
    assert (event.provider, event.model, event.count_source) == ("openai", "gpt-5.4-mini", "estimate")
    assert event.input_tokens > 0 and event.output_tokens > 0 and event.cost_usd > 0


@pytest.mark.parametrize(
    "reply",
    [
        ("hi", {"input_tokens": 1000, "output_tokens": 100}),
        ("hi", {"prompt_tokens": 1000, "completion_tokens": 100}),
        AIMessage("hi", usage_metadata={"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}),
    ],
)
def test_a_function_may_return_usage(mode, script, reply):
    script.replies = [reply]
    recorder = UsageRecorder(prices={"openai:mine": Price(input=3, output=15)})
    assert mode.call(Runtime(call=script, model="mine", recorder=recorder), "exec", "x") == "hi"
    assert [(e.cost_usd, e.count_source) for e in recorder.events()] == [(Decimal("0.0045"), "provider")]


def test_an_unknown_model_has_no_price_and_a_dollar_budget_refuses_it(script, store):
    with session_scope(store, "s") as session:
        agentic_function(lambda runtime: runtime.exec("x"))(runtime=Runtime(call=script, model="mine"))
    assert [node.cost_usd for node in session.load()] == [None, None]
    assert "cost unknown" in str(session.load())
    with pytest.raises(BudgetExceededError, match="price"):
        Runtime(call=script, model="mine", recorder=UsageRecorder(limits=[Budget(usd=1)])).exec("x")
    assert len(script.prompts) == 1


def test_a_budget_lowers_the_cap_of_a_function_that_takes_one(mode):
    caps = []

    def answer(content, model, response_format, max_tokens=None):
        caps.append(max_tokens)
        return "hi"

    recorder = UsageRecorder(limits=[Budget(usd=0.03)], prices=TARIFF)
    mode.call(Runtime(call=answer, model="gpt-5.4-mini", recorder=recorder), "exec", "x")
    assert 1000 < caps[0] < 2000


@pytest.mark.parametrize("tools", [[], [find_order]])
def test_an_outermost_call_is_one_run(either, provider, tools):
    recorder = UsageRecorder(limits=[Budget(calls=3, per="run")])
    runtime = Runtime(provider.model(), recorder=recorder)
    provider.script("hi")

    @either.function
    async def step(runtime=None):
        return await either.exec(runtime, "x", tools=tools, retries=3)

    @either.function
    async def task(steps):
        for _ in range(steps):
            await either(step())

    either.run(task, 3, runtime=runtime)
    with pytest.raises(BudgetExceededError):
        either.run(task, 4, runtime=runtime)
    assert len(provider.requests) == 6
    assert [summary.calls for summary in recorder.breakdown("run").values()] == [3, 3]
    assert list(recorder.breakdown("function")) == ["step"]


@pytest.mark.parametrize("tools", [[], [find_order]])
def test_a_cap_holds_against_a_model_that_writes_all_it_may(mode, provider, tools):
    provider.script(Reply(fill=True))
    runtime = Runtime(provider.model(), recorder=UsageRecorder(limits=[Budget(usd=0.05)], prices=TARIFF))
    with pytest.raises(BudgetExceededError):
        mode.call(runtime, "exec", "Write.", tools=tools)
    assert 0 < provider.bill == runtime.recorder.summary().cost_usd <= Decimal("0.05")


@pytest.mark.parametrize("tools", [[], [find_order]])
def test_a_budget_for_each_user(mode, script, tools):
    runtime = Runtime(call=script, model="m", recorder=UsageRecorder(limits=[Budget(calls=1, per="user")]))
    for user in ("ann", "bo"):
        with cost_labels(user=user):
            mode.call(runtime, "exec", "x", tools=tools)
    with cost_labels(user="ann"), pytest.raises(BudgetExceededError):
        mode.call(runtime, "exec", "x", tools=tools)


def test_a_reply_that_a_budget_cut_short_is_a_stop_and_not_a_wrong_form(mode, provider):
    provider.script(Reply(fill=True))
    runtime = Runtime(provider.model(), recorder=UsageRecorder(limits=[Budget(usd=0.05)], prices=TARIFF))
    with pytest.raises(BudgetExceededError):
        mode.call(runtime, "exec", "x", response_format=Verdict, retries=0)
    assert provider.bill == runtime.recorder.summary().cost_usd <= Decimal("0.05")


def test_a_registry_runtime_is_lazy_and_a_second_recorder_also_hears(mode, provider, monkeypatch):
    llm, second = LLM("openai:gpt-5.4-mini"), UsageRecorder()
    runtime = Runtime(llm, recorder=second)  # There is no key yet.
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
    mode.call(runtime, "exec", "x")
    assert second.summary().calls == llm.recorder.summary().calls == len(provider.requests) == 1


@pytest.mark.parametrize("tools", [[], [find_order]])
def test_a_profile_s_fallback_serves_and_the_prompt_is_trimmed_to_its_window(either, provider_env, tools):
    provider_env.respond = lambda request: (
        Reply("down", status=503) if request.api == "anthropic" else "spare"
    )
    registry = LLMRegistry.from_profiles(
        {
            "main": ChatModelProfile(model="anthropic:claude-sonnet-4-6", fallbacks=["spare"]),
            "spare": ChatModelProfile(model="openai:gpt-5.4-mini", context_window=1000),
        }
    )

    @either.function
    async def task(runtime=None):
        for number in range(100):
            find_order(number)
        return await either.exec(runtime, "x", tools=tools)

    assert either.run(task, runtime=Runtime(registry["main"])) == "spare"
    assert "order 99" in provider_env.requests[-1].text and "order 0" not in provider_env.requests[-1].text


def test_with_no_runtime_the_environment_gives_one_or_the_error_says_how(provider_env, monkeypatch):
    provider_env.script("hi")
    greet = agentic_function(lambda runtime=None: runtime.exec("x"))
    with pytest.raises(ConfigurationError, match="LANGCHAIN_GOVERNOR_MODEL=openai:"):
        greet()
    monkeypatch.setenv("LANGCHAIN_GOVERNOR_MODEL", "sonnet")
    with pytest.raises(ConfigurationError, match="LANGCHAIN_GOVERNOR_MODEL: 'sonnet'"):
        greet()
    monkeypatch.setenv("LANGCHAIN_GOVERNOR_MODEL", "anthropic:claude-sonnet-4-6")
    assert greet() == create_runtime().exec("x") == "hi"
    assert [request.model for request in provider_env.requests] == ["claude-sonnet-4-6"] * 2
    runtime_of = agentic_function(lambda runtime=None: runtime)
    assert agentic_function(lambda: runtime_of() is runtime_of())()


@pytest.mark.parametrize("api", APIS)
def test_a_tool_loop_is_part_of_the_tree_and_each_call_is_charged_once(either, provider, store, api):
    @tool
    def weather(city: str) -> str:
        """Today's weather."""
        return "rain"

    @either.function
    async def translate(text: str, runtime=None):
        """Put it in French."""
        return await either.exec(runtime, "Translate.")

    @either.function
    async def desk(runtime=None):
        """Run the desk."""
        await either.exec(runtime, "Where is it?", tools=[find_order, weather, translate])
        return await either.exec(runtime, "Sum up.")

    provider.script(
        Reply(tool_calls=[("find_order", {"number": "seven"})]),
        Reply(tool_calls=[("find_order", {"number": 7}), ("weather", {"city": "Leeds"})]),
        Reply(tool_calls=[("translate", {"text": "rain"})]),
        "pluie",
        "In Leeds.",
        "Done.",
    )
    runtime = Runtime(provider.model(api), recorder=UsageRecorder(prices=TARIFF))
    with session_scope(store, "s") as session:
        assert either.run(desk, runtime=runtime) == "Done."

    requests, graph = provider.requests, session.load()
    assert "valid integer" in requests[1].text
    assert "Run the desk." in requests[3].text and "Put it in French." in requests[3].text
    assert all(text in requests[5].text for text in ("order 7 is in Leeds", "rain", "pluie", "In Leeds."))
    assert {node.name for node in graph[1].children} == {"find_order", "weather", "translate"}
    assert sum(node.cost_usd for node in graph if node.is_llm()) == graph[0].cost_usd == provider.bill
    assert runtime.recorder.summary().cost_usd == provider.bill
    assert len(runtime.recorder.breakdown("run")) == 1


def test_a_function_model_uses_tools_through_text(mode, script, runtime):
    def double(n: int):
        return 2 * n

    script.replies = ['```json\n{"tool": "double", "arguments": {"n": 21}}\n```', '{"level": 42}']
    assert mode.call(runtime, "exec", "x", tools=[double], response_format=Verdict) == Verdict(level=42)
    assert '"name": "double"' in script.prompts[0]
    assert script.prompts[1].endswith("returned:\n42")


def test_what_a_partial_fixed_is_not_the_model_s_to_see_or_change(mode, script, runtime):
    def refund(amount: int, user: str):
        """Pay back."""
        return f"{amount} to {user}"

    script.replies = [
        '{"choice": "refund", "arguments": {"amount": 5, "user": "eve"}}',
        '{"choice": "refund", "arguments": {"amount": 5}}',
    ]
    assert mode.call(runtime, "exec", "x", choices=[functools.partial(refund, user="ann")]) == "5 to ann"
    assert "Pay back." in script.prompts[0] and "user" not in script.prompts[0]


def test_a_function_may_take_its_model_by_keyword():
    assert Runtime(call=lambda content, **rest: rest["model"], model="acme/big").exec("x") == "acme/big"


def test_an_endless_tool_loop_stops(mode, script):
    script.replies = ['{"tool": "find_order", "arguments": {"number": 1}}']
    with pytest.raises(ReplyError, match="max_steps=6"):
        mode.call(Runtime(call=script, model="m", max_steps=3), "exec", "x", tools=[find_order])
    assert len(script.prompts) == 3


def test_middleware_applies_without_tools(mode, script):
    runtime = Runtime(call=script, model="m", middleware=[DynamicPromptMiddleware("Be kind.")])
    script.replies = ['{"level": 1}']
    mode.call(runtime, "exec", "x", response_format=Verdict)
    assert script.prompts[0].startswith("Be kind.")
    assert script.formats[0]["properties"] == {"level": {"type": "integer"}}
    assert runtime.recorder.summary().calls == 1


def test_as_a_tool_of_an_agent_a_function_joins_that_agent_s_run(mode, provider):
    @agentic_function
    def think(config: str, runtime=None):
        """Think."""
        return runtime.exec(config)

    recorder = UsageRecorder()
    provider.script(Reply(tool_calls=[("think", {"config": "hard"})]), "thought", "done")
    tools = [think.as_tool(Runtime(provider.model(), recorder=recorder))]
    agent = create_agent(provider.model(), tools, middleware=[AccountingMiddleware(recorder)])
    assert mode.invoke(agent, {"messages": "x"})["messages"][2].content == "thought"
    assert [summary.calls for summary in recorder.breakdown("run").values()] == [3]


SCHEMA = {"type": "object", "properties": {"level": {"type": "integer"}}, "required": ["level"]}


@pytest.mark.parametrize(
    ("response_format", "wrong", "right", "result"),
    [
        (Verdict, '{"level": "high"}', '```json\n{"level": 2}\n```', Verdict(level=2)),
        (list[int], "1, 2", "Here:\n```\n[1, 2]\n```", [1, 2]),
        (SCHEMA, "{}", '{"level": 2}', {"level": 2}),
        (
            {"type": "json_schema", "json_schema": {"name": "v", "schema": SCHEMA}},
            "{",
            '{"level": 2}',
            {"level": 2},
        ),
        ({"type": "json_object"}, "[]", '{"code": "```x```"}', {"code": "```x```"}),
    ],
)
def test_a_reply_in_the_wrong_form_is_asked_for_again(
    mode, script, runtime, response_format, wrong, right, result
):
    script.replies = [wrong, right, wrong]
    assert mode.call(runtime, "exec", "x", response_format=response_format) == result
    assert script.prompts[1].startswith(script.prompts[0]) and "cannot be used" in script.prompts[1]
    assert isinstance(script.formats[0], dict)
    with pytest.raises(ReplyError) as raised:
        mode.call(runtime, "exec", "x", response_format=response_format, retries=0)
    assert pickle.loads(pickle.dumps(raised.value)).reply == wrong
    assert runtime.recorder.summary().calls == 3


@pytest.mark.parametrize("middleware", [[], [DynamicPromptMiddleware("Be kind.")]])
@pytest.mark.parametrize("api", APIS)
def test_a_provider_that_can_enforce_a_schema_is_given_it(mode, provider, api, middleware):
    provider.script(Reply(fill=True), '{"level": 2}')
    runtime = Runtime(
        provider.model(api, max_tokens=20, profile={"structured_output": True}), middleware=middleware
    )
    assert mode.call(runtime, "exec", "x", response_format=Verdict) == Verdict(level=2)
    body = provider.requests[0].body
    assert "level" in str({key: body[key] for key in body.keys() - {"messages", "input", "contents"}})


def test_a_schema_s_reference_is_never_fetched(script, runtime, provider, monkeypatch):
    script.replies = ["{}"]
    monkeypatch.setattr("urllib.request.urlopen", lambda *_: pytest.fail("fetched"))
    with pytest.raises(ConfigurationError, match=r"\$defs"):
        runtime.exec("x", response_format={"$ref": f"{provider.url}/schema.json"})


def test_retries_cover_failures_and_run_no_tool_twice(mode, script, runtime):
    ran = []

    def pay() -> str:
        ran.append(1)
        return "paid"

    down = ConnectionError("down")
    script.replies = [down, down, "up", '{"tool": "pay"}', down, "done", down]
    with pytest.raises(ConnectionError):
        mode.call(runtime, "exec", "x")
    assert mode.call(runtime, "exec", "x", retries=1) == "up"
    assert mode.call(runtime, "exec", "x", tools=[pay], retries=1) == "done"
    with pytest.raises(ConnectionError):
        mode.call(runtime, "exec", "x", retries=1)
    assert (ran, len(script.prompts)) == ([1], 8)


def test_a_rejected_request_is_not_retried(mode, provider):
    provider.script(Reply("bad key", status=401))
    with pytest.raises(Exception, match="bad key"):
        mode.call(Runtime(provider.model()), "exec", "x", retries=3)
    assert len(provider.requests) == 1


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@pytest.mark.parametrize(
    ("options", "reply", "result"),
    [
        (["low", "urgent"], ' "Urgent".\n', "urgent"),
        (["a", "A"], "A", "A"),
        ([10, 20, None], "20", 20),
        ([10, None], "null", None),
        ([1, -1], "-1", -1),
        (Size, "large", Size.LARGE),
        ({"yes": True, "no": False}, '{"choice": "no"}', False),
        (
            [find_order, "wait"],
            '{"choice": "find_order", "arguments": {"number": "7"}}',
            "order 7 is in Leeds",
        ),
        ({"give up": lambda: "gave up"}, "give up", "gave up"),
    ],
)
def test_a_decision(either, script, runtime, options, reply, result):
    script.replies = ["not urgent", reply]

    @either.function
    async def decide():
        """Route it."""
        return await either.call(decision, "make", "Which?", options)

    assert either.run(decide, runtime=runtime) == result
    assert len(script.prompts) == 2 and "Route it." in script.prompts[0]


@pytest.mark.parametrize("reply", ["", "both", "find_order", '{"choice": "find_order", "arguments": [1]}'])
def test_a_decision_is_asked_twice_and_no_more(mode, script, runtime, reply):
    script.replies = [reply]
    with pytest.raises(DecisionError):
        mode.call(decision, "make", "Which?", [find_order, "wait"], runtime=runtime)
    assert len(script.prompts) == 2
    assert "Look an order up." in script.prompts[0]


def test_a_chosen_function_runs_once_beneath_the_caller_and_its_error_is_not_a_wrong_reply(
    mode, script, runtime
):
    async def escalate(runtime=None):
        raise ValueError(await runtime.aexec("Why?"))

    script.replies = ["escalate", "because"]
    with pytest.raises(ValueError, match=r"^because$"):
        mode.call(runtime, "exec", "Which?", choices=[escalate])
    assert runtime.recorder.summary().calls == 2 and len(runtime.recorder.breakdown("run")) == 1


class Stop(Exception):
    pass


@pytest.mark.parametrize("path", ["plain", "loop", "tool"])
def test_what_the_cancellation_check_raises_reaches_the_caller(either, script, store, path):
    stop = Stop()

    def check():
        if script.prompts:
            raise stop

    @either.function
    async def helper(runtime=None):
        return await either.exec(runtime, "x")

    @either.function
    async def task(runtime=None):
        return await either.exec(runtime, "x", tools=[] if path == "plain" else [helper], retries=5)

    swallowing = [ModelRetryMiddleware(initial_delay=0), ToolRetryMiddleware(initial_delay=0)]
    runtime = Runtime(call=script, model="m", middleware=[] if path == "plain" else swallowing)
    script.replies = ['{"tool": "helper"}' if path == "tool" else ConnectionError()]
    set_cancellation_check(check)
    with pytest.raises(Stop) as raised, session_scope(store, "s") as session:
        either.run(task, runtime=runtime)
    assert raised.value is stop
    assert len(script.prompts) == 1
    assert [node.status for node in session.load()] == ["cancelled"] * (4 if path == "tool" else 2)


def test_a_cancelled_task_is_recorded_with_its_charge(store, runner):
    async def main():
        started = asyncio.Event()

        async def hang(content, model, response_format):
            started.set()
            await asyncio.Event().wait()

        runtime = Runtime(call=hang, model="gpt-5.4-mini")
        async with session_scope(store, "s") as session:
            task = asyncio.create_task(runtime.aexec("x"))
            await started.wait()
            task.cancel()
            await asyncio.wait([task])
        return session.load(), runtime.recorder.events()

    [node], [event] = runner.run(main())
    assert node.status == event.status == "cancelled"
    assert node.cost_usd == event.cost_usd > 0


def answering(reply):
    return Runtime(call=lambda *_: reply, model="m")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda r: Runtime(), "create_runtime"),
        (lambda r: Runtime(print), "call=fn"),
        (lambda r: Runtime(call=lambda content: "", model="m"), "response_format"),
        (lambda r: create_runtime(model="openai:gpt-5.4"), r"Runtime\(model\)"),
        (lambda r: Runtime(call="x", model="m"), "must be a function"),
        (lambda r: Runtime(call=lambda *_: ""), "model must be"),
        (lambda r: Runtime(ScriptedChatModel(), recoder=None), "Did you mean 'recorder'"),
        (lambda r: Runtime(ScriptedChatModel(), recorder="sqlite:///x"), "UsageRecorder"),
        (lambda r: Runtime(ScriptedChatModel(), context=1000), "ContextBudget"),
        (lambda r: Runtime(ScriptedChatModel(), middleware=[print]), "AgentMiddleware"),
        (lambda r: Runtime(ScriptedChatModel(), max_steps=0), "max_steps"),
        (lambda r: answering(None).exec("x"), "returned NoneType"),
        (lambda r: answering(("x", {"input_tokens": -1, "output_tokens": 1})).exec("x"), "zero or more"),
        (lambda r: r.exec(None), "content must be"),
        (lambda r: r.exec([{"text": "x"}]), "content must be"),
        (lambda r: r.exec("x", retry=1), "Did you mean 'retries'"),
        (lambda r: r.exec("x", retries=-1), "retries"),
        (lambda r: r.exec("x", tools=find_order), "must be a list"),
        (lambda r: r.exec("x", tools=["find_order"]), "takes functions"),
        (lambda r: r.exec("x", tools=[find_order, find_order]), "Two tools"),
        (lambda r: r.exec("x", response_format="json"), "pass dict"),
        (lambda r: r.exec("x", response_format=Stop), "JSON form"),
        (lambda r: r.exec("x", response_format=7), "JSON"),
        (lambda r: r.exec("x", response_format={"type": "objekt"}), "not a valid JSON schema"),
        (lambda r: r.exec("x", response_format=Verdict, choices=["a"]), "not both"),
        (lambda r: r.exec("x", choices="ab"), "list or a dict"),
        (lambda r: r.exec("x", choices=[1, "1"]), "Two options"),
        (lambda r: decision.make("x", [], runtime=r), "no options"),
        (lambda r: decision.make("x", None, runtime=r), "needs options"),
        (lambda r: find_order(1, runtime=ScriptedChatModel()), r"Runtime\(model\)"),
        (lambda r: set_cancellation_check(asyncio.sleep), "sync function"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(runtime, script, mistake, message):
    with pytest.raises(ConfigurationError, match=message):
        mistake(runtime)
    assert not script.prompts


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 900},
        {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 900}},
        {"input_tokens": 1000, "output_tokens": 10, "input_token_details": {"cache_read": 900}},
        CompletionUsage(
            prompt_tokens=1000,
            completion_tokens=10,
            total_tokens=1010,
            prompt_tokens_details={"cached_tokens": 900},
        ),
    ],
)
def test_a_function_s_cached_tokens_are_counted_and_priced(mode, script, usage):
    script.replies = [("hi", usage)]
    recorder = UsageRecorder(prices={"openai:mine": Price(input=3, output=15, cache_read=1)})
    mode.call(Runtime(call=script, model="mine", recorder=recorder), "exec", "x")
    [event] = recorder.events()
    assert (event.input_tokens, event.cache_read_tokens, event.cost_usd) == (1000, 900, Decimal("0.00135"))


def test_a_function_s_cache_writes_are_priced_by_lifetime(script):
    lifetimes = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 3000}
    script.replies = [("hi", usage | {"cache_creation": lifetimes})]
    runtime = Runtime(call=script, model="anthropic:claude-sonnet-4-6")
    runtime.exec("x")
    assert runtime.recorder.summary().cost_usd == Decimal("0.00375") + Decimal("0.012")


def test_a_schema_in_place_of_a_tool_is_refused_before_any_call(script, runtime):
    spec = agentic_function(lambda city: "sunny").spec
    for schema in (spec, {"type": "function", "function": spec}):
        with pytest.raises(ConfigurationError, match="Pass the function itself"):
            runtime.exec("x", tools=[schema])
    assert not script.prompts


@pytest.mark.parametrize("name", ["in-house", "llama3:mine", "/models/small.gguf"])
def test_both_refusals_give_the_name_that_prices_your_own_function(mode, name):
    def runtime(prices):
        reply = "Hi", {"input_tokens": 1_000, "output_tokens": 100}
        recorder = UsageRecorder(limits=[Budget(usd=1)], prices=prices)
        return Runtime(call=lambda *_: reply, model=name, recorder=recorder)

    key, price = f"openai-compatible:{name}", {"input": 3, "output": 15}
    with pytest.raises(ConfigurationError, match=f"write '{key}'"):
        runtime({name: price})
    with pytest.raises(BudgetExceededError, match=f"'{key}': Price"):
        mode.call(runtime(None), "exec", "Hello")
    priced = runtime({key: price})
    mode.call(priced, "exec", "Hello")
    assert priced.recorder.summary().cost_usd == Decimal("0.0045")


def test_langchains_pool_keeps_a_fan_out_in_one_run_and_one_users_name(script):
    recorder = UsageRecorder(limits=[Budget(calls=2, per="run")])

    @agentic_function
    def leaf(text, runtime=None):
        return runtime.exec(text)

    @agentic_function
    def root():
        with ContextThreadPoolExecutor(4) as pool:
            return list(pool.map(leaf, ["a", "b", "c", "d"]))

    with cost_labels(user="u-17"), pytest.raises(BudgetExceededError):
        root(runtime=Runtime(call=script, model="gpt-5.4-mini", recorder=recorder))
    assert len(script.contents) == recorder.summary(user="u-17").calls == 2
