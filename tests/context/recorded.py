"""The recorded prompts and replies, as what counting takes."""

import json
from typing import NamedTuple

from langchain_core.messages import convert_to_messages

from langchain_governor.engine.counting import count_request
from langchain_governor.models.ids import parse_model
from tests.support.offline import SHARED

PROVIDERS = {
    "openai-chat": "OpenAI",
    "openai-responses": "OpenAI",
    "anthropic": "Anthropic",
    "gemini": "Google",
}


class Row(NamedTuple):
    conversation: str
    turn: int
    provider: str
    target: object
    messages: list
    tools: list
    tool_choice: str
    billed: int
    raw: dict

    def count(self):
        return count_request(self.target, self.messages, tools=self.tools, tool_choice=self.tool_choice)


class Reply(NamedTuple):
    conversation: str
    target: object
    text: str
    billed: int


def _lines(name):
    return map(json.loads, (SHARED / "recorded" / name).read_text(encoding="utf-8").splitlines())


def prompts():
    rows = []
    for raw in _lines("prompts.jsonl"):
        conversation, turn = raw["id"].split("-")
        target = parse_model(raw["model"])._replace(
            responses_api=raw["api"] == "openai-responses",
            thinking=bool(raw["options"]),
            pro=raw["options"].get("reasoning", {}).get("mode") == "pro",
        )
        rows.append(
            Row(
                conversation,
                int(turn),
                PROVIDERS[raw["api"]],
                target,
                convert_to_messages(raw["messages"]),
                raw["tools"],
                raw["tool_choice"],
                raw["input_tokens"],
                raw,
            )
        )
    return rows


def replies():
    """Claude's and Gemini's plain-text replies: longer samples of their tokenizers than the prompts give."""
    found = {}
    for raw in _lines("responses.jsonl"):
        if raw["stream"] or raw["extra_fees"] or raw["api"] not in ("anthropic", "gemini"):
            continue
        body = json.loads(raw["body"]) if isinstance(raw["body"], str) else raw["body"]
        if raw["api"] == "anthropic":
            blocks, billed = body["content"], body["usage"]["output_tokens"]
        else:
            blocks = (body.get("candidates") or [{}])[0].get("content", {}).get("parts", [])
            billed = body["usageMetadata"].get("candidatesTokenCount", 0)
            if body["usageMetadata"].get("toolUsePromptTokenCount"):
                continue
        if len(blocks) == 1 and len(text := blocks[0].get("text", "")) > 100 and billed:
            found[text] = Reply(raw["id"].split("-")[0], parse_model(raw["model"]), text, billed)
    return list(found.values())
