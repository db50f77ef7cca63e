"""A reply in each provider's wire format: whole, or as the events of a stream.

In a stream, a `WORD` comes before each event that carries one word of the text.
"""

import json
import re
import uuid

WORD = object()


def words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _id(prefix):
    return prefix + uuid.uuid4().hex


def error(request, reply):
    message = reply.text or f"Scripted error {reply.status}"
    kind = {401: "authentication_error", 429: "rate_limit_error"}.get(
        reply.status, "api_error" if reply.status >= 500 else "invalid_request_error"
    )
    if request.api == "gemini":
        status = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}
        return {
            "error": {
                "code": reply.status,
                "message": message,
                "status": status.get(reply.status, "UNAVAILABLE"),
            }
        }
    if request.api in ("converse", "invoke_model", "ollama", "cohere"):
        return {"message": message, "error": message}
    return {"type": "error", "error": {"type": kind, "message": message}}


def chat(request, reply):
    calls = [
        {
            "id": c["id"],
            "type": "function",
            "function": {"name": c["name"], "arguments": json.dumps(c["args"])},
        }
        for c in reply.tool_calls
    ]
    message = {"role": "assistant", "content": reply.text, **({"tool_calls": calls} if calls else {})}
    finish = "length" if reply.truncated else "tool_calls" if calls else "stop"
    # xAI reports reasoning beside the completion count, and OpenAI inside it.
    apart = reply.reasoning_tokens if request.path.startswith("/xai/") else 0
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens - apart,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cache_read_tokens},
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    if reply.cache_write_tokens:
        usage["prompt_tokens_details"]["cache_write_tokens"] = reply.cache_write_tokens
    whole = {"id": _id("chatcmpl-"), "object": "chat.completion", "created": 1, "model": reply.model}
    whole["system_fingerprint"] = None
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]
    return whole | ({"usage": usage} if reply.usage else {})


def chat_stream(request, reply):
    whole = chat(request, reply)
    usage, (choice,) = whole.pop("usage", None), whole.pop("choices")
    whole["object"] = "chat.completion.chunk"

    def chunk(delta, finish=None):
        return whole | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant", "content": ""})
    for word in words(reply.text):
        yield from (WORD, chunk({"content": word}))
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        yield chunk({"tool_calls": [call | {"index": index}]})
    yield chunk({}, choice["finish_reason"])
    asked = request.body.get("stream_options", {}).get("include_usage")
    if usage and (asked or request.path.startswith("/xai/")):
        yield whole | {"choices": [], "usage": usage}
    yield "[DONE]"


def responses(request, reply):
    output = [
        {
            "type": "function_call",
            "id": _id("fc_"),
            "call_id": call["id"],
            "name": call["name"],
            "arguments": json.dumps(call["args"]),
            "status": "completed",
        }
        for call in reply.tool_calls
    ]
    if reply.text or not output:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": _id("msg_"), "role": "assistant", "status": "completed"}
        output.insert(0, message | {"content": content})
    usage = {
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "input_tokens_details": {
            "cached_tokens": reply.cache_read_tokens,
            "cache_write_tokens": reply.cache_write_tokens,
        },
        "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    return {
        "id": _id("resp_"),
        "object": "response",
        "created_at": 1,
        "model": reply.model,
        "status": "incomplete" if reply.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.truncated else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "text": request.body.get("text", {"format": {"type": "text"}}),
        "usage": usage if reply.usage else None,
    }


def responses_stream(request, reply):
    whole = responses(request, reply)
    opening = whole | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": opening}
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        if item["type"] == "message":
            at["content_index"] = 0
            yield {"type": "response.content_part.added", "part": item["content"][0] | {"text": ""}} | at
            for word in words(reply.text):
                yield from (WORD, {"type": "response.output_text.delta", "delta": word, "logprobs": []} | at)
            yield {"type": "response.output_text.done", "text": reply.text, "logprobs": []} | at
        else:
            yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]} | at
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def anthropic(request, reply):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["args"]} for c in reply.tool_calls
    ]
    usage = {
        "input_tokens": reply.fresh_tokens,
        "output_tokens": reply.output_tokens,
        "cache_read_input_tokens": reply.cache_read_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
    }
    return {
        "id": _id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": "max_tokens" if reply.truncated else "tool_use" if reply.tool_calls else "end_turn",
        "stop_sequence": None,
        "usage": usage if reply.usage else {},
    }


def anthropic_stream(request, reply):
    whole = anthropic(request, reply)
    opening = whole["usage"] and whole["usage"] | {"output_tokens": 1}
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None, "usage": opening}}
    for index, block in enumerate(whole["content"]):
        delta = {"type": "content_block_delta", "index": index}
        empty = {"text": ""} if block["type"] == "text" else {"input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        if block["type"] == "text":
            for word in words(reply.text):
                yield from (WORD, delta | {"delta": {"type": "text_delta", "text": word}})
        else:
            yield delta | {"delta": {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def gemini(request, reply):
    parts = [{"functionCall": {"name": call["name"], "args": call["args"]}} for call in reply.tool_calls]
    if reply.text or not parts:
        parts.insert(0, {"text": reply.text})
    finish = "MAX_TOKENS" if reply.truncated else "STOP"
    usage = {
        "promptTokenCount": reply.input_tokens,
        "candidatesTokenCount": reply.output_tokens - reply.reasoning_tokens,
        "thoughtsTokenCount": reply.reasoning_tokens,
        "cachedContentTokenCount": reply.cache_read_tokens,
        "totalTokenCount": reply.input_tokens + reply.output_tokens,
    }
    whole = {"modelVersion": reply.model, "responseId": _id("")}
    whole["candidates"] = [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": finish}]
    return whole | ({"usageMetadata": usage} if reply.usage else {})


def gemini_stream(request, reply):
    whole = gemini(request, reply)
    ids = {key: whole[key] for key in ("modelVersion", "responseId")}
    for word in words(reply.text):
        content = {"role": "model", "parts": [{"text": word}]}
        yield from (WORD, ids | {"candidates": [{"index": 0, "content": content}]})
    content = whole["candidates"][0]["content"]
    content["parts"] = [part for part in content["parts"] if "text" not in part] or [{"text": ""}]
    yield whole


def embeddings(request, reply):
    inputs = request.body["input"]
    size = 1 if isinstance(inputs, str) or isinstance(inputs[0], int) else len(inputs)
    data = [{"object": "embedding", "index": index, "embedding": [0.6, 0.8]} for index in range(size)]
    usage = {"prompt_tokens": reply.input_tokens, "total_tokens": reply.input_tokens}
    return {"object": "list", "model": reply.model, "data": data, "usage": usage}


def count(request, reply):
    key = "totalTokens" if ":countTokens" in request.path else "input_tokens"
    return {key: reply.input_tokens}
