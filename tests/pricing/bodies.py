"""Response bodies with usage blocks that the loopback provider does not make by itself."""

import json

from tests.support.provider import Reply

TEXT = {"type": "text", "text": "OK"}


def chat(usage, **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": "OK"}, "finish_reason": "stop"}
    body = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "gpt-5.4-mini"}
    return Reply(body=body | {"choices": [choice], "usage": usage} | fields)


def responses(usage, output=(), **fields):
    text = {"type": "output_text", "text": "OK", "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5.4-mini"}
    return Reply(body=body | {"status": "completed", "output": [*output, message], "usage": usage} | fields)


def claude(usage, content=(TEXT,), **fields):
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6"}
    return Reply(body=body | {"content": list(content), "stop_reason": "end_turn", "usage": usage} | fields)


def gemini(usage, parts=({"text": "OK"},), model="gemini-2.5-flash", **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": "STOP"} | fields
    return Reply(body={"modelVersion": model, "candidates": [candidate], "usageMetadata": usage})


def events(*items):
    lines = [
        (f"event: {item['type']}\n" if "type" in item else "") + f"data: {json.dumps(item)}" for item in items
    ]
    return Reply(body="\n\n".join(lines) + "\n\n")


def event_stream(mode, model):
    """Call a model through LangChain's v3 event stream."""

    async def consume():
        return await (await model.astream_events("Hi", version="v3")).output

    return mode.run(consume()) if mode.is_async else model.stream_events("Hi", version="v3").output


def claude_stream(usage, blocks=(), opening=None):
    start = claude(opening or usage, content=()).body
    starts = [
        {"type": "content_block_start", "index": n, "content_block": b} for n, b in enumerate([*blocks, TEXT])
    ]
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    return events({"type": "message_start", "message": start}, *starts, end, {"type": "message_stop"})


def openai_search(n, action="search", status="completed"):
    return {
        "type": "web_search_call",
        "id": f"ws_{n}",
        "status": status,
        "action": {"type": action, "query": "q"},
    }


def claude_search(n, failed=False):
    error = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    return [
        {"type": "server_tool_use", "id": f"srv_{n}", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": f"srv_{n}", "content": error if failed else []},
    ]
