"""What the callback adds to a bare model call, and to each chunk of a stream."""

import asyncio
import itertools

from genai_prices import Usage, calc_price
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler

from langchain_governor import UsageCallbackHandler
from langchain_governor.context.vocabulary import O200K
from tests.benchmarks import _stacks as stacks
from tests.benchmarks.harness import Row, added_times

CALLS = 50
CHUNKS = 2_000


_numbers = itertools.count()


class StockPricing(UsageMetadataCallbackHandler):
    """LangChain's usage handler with a price for each call. It enforces nothing."""

    def on_llm_end(self, response, **kwargs):
        super().on_llm_end(response, **kwargs)
        counts = response.generations[0][0].message.usage_metadata
        usage = Usage(input_tokens=counts["input_tokens"], output_tokens=counts["output_tokens"])
        calc_price(usage, "gpt-5.4-mini", provider_id="openai")


class StockCounting(StockPricing):
    """The same, and tiktoken's count of the prompt, which any hold needs."""

    def on_chat_model_start(self, serialized, messages, **kwargs):
        O200K.encoding.encode_ordinary(messages[0][0].content)


class Empty(BaseCallbackHandler):
    run_inline = True


def caller(method, handler, runner, size=0):
    """Return a function that makes calls, each with a prompt that is new and has `size` more bytes."""
    model = stacks.InstantModel(chunks=CHUNKS)
    config = {"callbacks": [handler] if handler else [], "metadata": {"user": "u-17"}}

    text = (stacks.TEXT * size)[:size]

    def prompts():
        return (f"Where is order {number}? {text}" for number in itertools.islice(_numbers, CALLS))

    async def ainvoke():
        for prompt in prompts():
            await model.ainvoke(prompt, config)

    async def astream():
        async for _ in model.astream("Tell me all.", config):
            pass

    call = {
        "invoke": lambda: [model.invoke(prompt, config) for prompt in prompts()],
        "ainvoke": lambda: runner.run(ainvoke()),
        "stream": lambda: list(model.stream("Tell me all.", config)),
        "astream": lambda: runner.run(astream()),
    }[method]
    return stacks.without_our_hooks()(call)


def run(quick):
    with asyncio.Runner() as runner:

        def added(method, baseline, count, size=0, tight=False):
            handlers = (None, UsageCallbackHandler(stacks.recorder(tight=tight)), baseline)
            _, *times = added_times(
                [caller(method, handler, runner, size) for handler in handlers], 2 if quick else 10
            )
            return [seconds * 1e6 / count for seconds in times]

        for method, bar in (("invoke", 1), ("ainvoke", 0.5)):
            yield Row(
                f"`{method}`, beside the stock handler and `calc_price`",
                *added(method, StockPricing(), CALLS),
                bar,
            )
        yield Row("`invoke`, 10,000 new bytes", *added("invoke", StockPricing(), CALLS, 10_000), 1)
        if O200K.encoding:
            yield Row("The same, beside those and tiktoken", *added("invoke", StockCounting(), CALLS, 10_000))
        yield Row("`invoke`, near a limit", *added("invoke", StockPricing(), CALLS, tight=True), 1)
        for method in ("stream", "astream"):
            ours, empty = added(method, Empty(), CHUNKS)
            yield Row(f"`{method}`, a chunk, beside an empty handler plus 2 µs", ours, empty + 2, 1)
