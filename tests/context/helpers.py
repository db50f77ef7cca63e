import itertools

from langchain_core.messages import AIMessage, ToolMessage

from langchain_governor.models.ids import parse_model

GPT = parse_model("openai:gpt-4o")
CLAUDE = parse_model("anthropic:claude-sonnet-4-5")
GEMINI = parse_model("google:gemini-2.5-flash")

_ids = itertools.count()


def words(tokens, word="word"):
    """A text of this many tokens, with or without a vocabulary."""
    return " ".join([word] * tokens)


def step(*results, content=""):
    """An assistant's message that calls a tool for each result, and the results."""
    calls = [{"name": "look", "args": {}, "id": f"call_{next(_ids)}"} for _ in results]
    answers = [
        ToolMessage(result, tool_call_id=call["id"]) for result, call in zip(results, calls, strict=True)
    ]
    return [AIMessage(content, tool_calls=calls), *answers]


def assert_well_formed(messages):
    """Every call is answered straight away, every result has its call, and a user speaks first."""
    waiting = []
    for message in messages:
        if message.type == "tool":
            waiting.remove(message.tool_call_id)
        else:
            assert not waiting
            waiting = [call["id"] for call in getattr(message, "tool_calls", ())]
    assert not waiting
    assert next(message.type for message in messages if message.type != "system") == "human"
