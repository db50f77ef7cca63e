"""Reading and pricing one call, and building a tenant's model."""

import time

from genai_prices import Usage, calc_price
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI

from langchain_governor import ChatModelProfile
from langchain_governor._upstream.providers import build_model
from langchain_governor._upstream.usage import read_result
from langchain_governor.models.price_book import PriceBook
from langchain_governor.models.target import Target
from tests.benchmarks.harness import Row, best_of
from tests.support.provider import Provider, Reply

CALLS = 200


def run(quick):
    with Provider() as provider:
        provider.script(Reply("OK", input_tokens=1000, cache_read_tokens=400, output_tokens=100))
        result = provider.model().generate([[HumanMessage("Hi")]])
    book, target, now = PriceBook(), Target("openai", "gpt-5.4-mini"), time.time()
    usage = read_result(result).usage
    theirs = Usage(input_tokens=1000, cache_read_tokens=400, output_tokens=100)
    steps = {
        "worst case": lambda: book.worst_rates(target, 1000, now),
        "read usage": lambda: read_result(result),
        "charge": lambda: book.charge(target, target.name, usage, now),
        "calc_price": lambda: calc_price(theirs, target.name, provider_id="openai"),
    }
    repeated = {name: lambda step=step: [step() for _ in range(CALLS)] for name, step in steps.items()}
    best = {name: seconds / CALLS * 1e6 for name, seconds in best_of(repeated, 10 if quick else 50).items()}
    baseline = best.pop("calc_price")
    for name, micros in best.items():
        yield Row(f"Pricing: {name}, beside calc_price", micros, baseline)

    profile = ChatModelProfile(model="openai:gpt-5.4-mini")
    builds = {
        "ours": lambda: build_model(profile, api_key=lambda: "key"),
        "stock": lambda: ChatOpenAI(model=profile.name, api_key="key"),
    }
    best = best_of(builds, 10 if quick else 50)
    yield Row("Building a tenant's model, beside ChatOpenAI", best["ours"] * 1e6, best["stock"] * 1e6)
