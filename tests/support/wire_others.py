"""A reply of text in Bedrock's, Ollama's and Cohere's formats, as headers and one body, streamed or not."""

import base64
import json
import struct
import zlib

from tests.support import wire

EVENT_STREAM = {"content-type": "application/vnd.amazon.eventstream"}


def aws_event(name, payload, kind="event"):
    """One frame of AWS's event stream encoding."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(text)) + text.encode()
        for key, text in fields.items()
    )
    data = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + data
    return frame + struct.pack(">I", zlib.crc32(frame))


def converse(request, reply):
    usage = {
        "inputTokens": reply.fresh_tokens,
        "outputTokens": reply.output_tokens,
        "totalTokens": reply.input_tokens + reply.output_tokens,
        "cacheReadInputTokens": reply.cache_read_tokens,
        "cacheWriteInputTokens": reply.cache_write_tokens,
    }
    closing = {"usage": usage, "metrics": {"latencyMs": 1}}
    closing["serviceTier"] = request.body.get("serviceTier", {"type": "default"})
    stop = {"stopReason": "max_tokens" if reply.truncated else "end_turn"}
    if not request.stream:
        return {}, {
            "output": {"message": {"role": "assistant", "content": [{"text": reply.text}]}},
            **stop,
            **closing,
        }
    events = {
        "messageStart": {"role": "assistant"},
        "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": reply.text}},
        "contentBlockStop": {"contentBlockIndex": 0},
        "messageStop": stop,
        "metadata": closing,
    }
    return EVENT_STREAM, b"".join(map(aws_event, events, events.values(), strict=True))


def invoke_model(request, reply):
    """Claude's reply through InvokeModel, which names the model as Anthropic does."""
    reply.model = reply.model.rpartition(".")[2].removesuffix("-v1:0")
    counts = {
        "input": reply.fresh_tokens,
        "output": reply.output_tokens,
        "cache-read-input": reply.cache_read_tokens,
        "cache-write-input": reply.cache_write_tokens,
    }
    if not request.stream:
        whole = wire.anthropic(request, reply)
        if "x-amzn-bedrock-guardrailidentifier" in request.headers:
            whole["amazon-bedrock-guardrailAction"] = "INTERVENED"
        return {f"x-amzn-bedrock-{name}-token-count": str(n) for name, n in counts.items()}, whole
    events = [event for event in wire.anthropic_stream(request, reply) if event is not wire.WORD]
    names = ("input", "output", "cacheReadInput", "cacheWriteInput")
    metrics = {f"{name}TokenCount": n for name, n in zip(names, counts.values(), strict=True)}
    events[-1]["amazon-bedrock-invocationMetrics"] = metrics
    chunks = ({"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in events)
    return EVENT_STREAM, b"".join(aws_event("chunk", chunk) for chunk in chunks)


def ollama(request, reply):
    return {}, {
        "model": reply.model,
        "message": {"role": "assistant", "content": reply.text},
        "done": True,
        "done_reason": "length" if reply.truncated else "stop",
        "prompt_eval_count": reply.input_tokens,
        "eval_count": reply.output_tokens,
    }


def cohere(request, reply):
    counts = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    closing = {
        "finish_reason": "MAX_TOKENS" if reply.truncated else "COMPLETE",
        "usage": {"billed_units": counts, "tokens": counts},
    }
    if not request.stream:
        message = {"role": "assistant", "content": [{"type": "text", "text": reply.text}]}
        return {}, {"id": "a", "message": message, **closing}
    events = [
        {"type": "message-start", "id": "a", "delta": {"message": {"role": "assistant"}}},
        {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": reply.text}}}},
        {"type": "message-end", "delta": closing},
    ]
    return {}, "".join(f"data: {json.dumps(event)}\n\n" for event in events)


FORMATS = {form.__name__: form for form in (converse, invoke_model, ollama, cohere)}
