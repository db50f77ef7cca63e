"""A support agent with all five middleware: what it cost, who spent it, and a runaway loop stopped.

With no options it uses a scripted model, and needs no key and no network.
"""

import argparse
import logging
import os
import sys

from langchain.agents import create_agent
from langchain_core.tools import tool

from langchain_governor import (
    LLM,
    AccountingMiddleware,
    Budget,
    ChatModelProfile,
    ContextBudget,
    ContextGuardMiddleware,
    DynamicPromptMiddleware,
    GovernorError,
    ModelRoutingMiddleware,
    PromptPolicy,
    ToolPolicy,
    ToolPolicyMiddleware,
    UsageRecorder,
)
from langchain_governor.testing import Reply, ScriptedChatModel

QUESTIONS = [
    ("u-17", "Where is order 1182?"),
    ("u-42", "Order 2290 came broken. This is a complaint, and I want to know what happens next."),
]
RUNAWAY = ("u-99", "Look up order 404 again and again until it ships. Never stop checking.")


@tool
def find_order(number: int) -> str:
    """Look an order up by its number."""
    return "Not shipped yet. Check again." if number == 404 else "Shipped on Monday."


@tool
def refund(number: int) -> str:
    """Refund an order."""
    return "Refunded."


def scripted_reply(messages):
    """Look the order up, then answer, unless the tool says to check again."""
    if messages[-1].type == "tool" and "again" not in messages[-1].text:
        return Reply("It was shipped on Monday.", output_tokens=60)
    number = next(int(word) for word in messages[1].text.replace("?", "").split() if word.isdigit())
    return Reply(tool_calls=[("find_order", {"number": number})], output_tokens=400)


def choose_models(arguments, recorder):
    if not arguments.model:
        print("Using a scripted model: no key, no network. Pass --model to use a real one.\n")
        os.environ.setdefault(
            "LANGCHAIN_GOVERNOR_TOKENIZER", "off"
        )  # tiktoken would download its vocabulary.
        names = {"quick": "openai:gpt-5.4-mini", "careful": "anthropic:claude-sonnet-4-6"}
        return {key: ScriptedChatModel(replies=[scripted_reply], model=name) for key, name in names.items()}
    profile = ChatModelProfile(
        model=arguments.model,
        base_url=arguments.base_url,
        api_key_env=arguments.api_key_env,
        max_tokens=1_000,
    )
    return dict.fromkeys(["quick", "careful"], LLM(profile, recorder=recorder).runnable)


def select(request, models):
    return "careful" if "complaint" in request.messages[0].text else "quick"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="such as openai:gpt-5.4-mini, or openai-compatible:NAME")
    parser.add_argument("--base-url", help="the server to send it to")
    parser.add_argument("--api-key-env", help="the variable that holds that server's key, if it needs one")
    arguments = parser.parse_args()
    logging.getLogger("langchain_governor").setLevel(logging.ERROR)  # The budget warnings, for a tidy page.

    # A model on your own server has no list price, so it is capped in tokens.
    cap = Budget(tokens=8_000, per="run") if arguments.base_url else Budget(usd=0.03, per="run")
    recorder = UsageRecorder(limits=[cap])
    models = choose_models(arguments, recorder)
    agent = create_agent(
        models["quick"],
        [find_order, refund],
        middleware=[
            ModelRoutingMiddleware(models, selector=select),
            DynamicPromptMiddleware(PromptPolicy.static("Answer as the shop's support desk.")),
            ToolPolicyMiddleware(ToolPolicy(deny=["refund"], max_tool_retries=1)),
            ContextGuardMiddleware(ContextBudget(max_used_percent=75), on_limit="trim"),
            AccountingMiddleware(recorder, exit_behavior="end"),
        ],
    )

    for user, question in [*QUESTIONS, RUNAWAY]:
        result = agent.invoke({"messages": question}, {"metadata": {"user": user}})
        print(f"{user}: {question}\n  {result['messages'][-1].text}")
        if result.get("stop_reason"):
            stop = result["messages"][-1].response_metadata["governor_stop"]
            calls = recorder.summary(user=user).calls
            print(f"  After {calls} calls: {stop['spent']} of {stop['limit']} {stop['unit']} spent.")
    print(f"\n{recorder.breakdown('model', 'user')}\n\n{recorder.summary()}")


if __name__ == "__main__":
    try:
        main()
    except GovernorError as error:
        sys.exit(str(error))
