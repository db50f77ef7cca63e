"""A provider on loopback that speaks OpenAI's, Anthropic's, Gemini's and xAI's APIs and keeps its own bill.

provider.script(Reply(tool_calls=[("search", {"query": "tea"})]), "Done.")  # The last one repeats.
provider.respond = lambda request: Reply(fill=True, input_tokens=1_000)
model = provider.model("anthropic", max_tokens=500)
recorder = UsageRecorder(prices=TARIFF)
assert recorder.summary().cost_usd == provider.bill
"""

import contextlib
import dataclasses
import importlib
import itertools
import json
import socket
import threading
import traceback
import uuid
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import wire, wire_others
from tests.support.exchange import MAX_OUTPUT, RATES, Reply, Request, plausible

# What `Provider.model` takes, with the model that each stands for.
MODELS = {
    "openai": "openai:gpt-5.4-mini",
    "responses": "openai:gpt-5.4-mini",
    "anthropic": "anthropic:claude-sonnet-4-6",
    "gemini": "google:gemini-2.5-flash",
    "xai": "xai:grok-4",
}
APIS = tuple(MODELS)
PATIENCE = 60  # Seconds before a wait gives up, so that a broken test fails and does not hang.

_ROUTES = {
    "count_tokens": "count",
    "input_tokens": "count",
    ":countTokens": "count",
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "anthropic",
    "awPredict": "anthropic",
    "/converse": "converse",
    "/invoke": "invoke_model",
    "/api/chat": "ollama",
    "/v2/chat": "cohere",
    "enerateContent": "gemini",
    "/embeddings": "embeddings",
    "/interactions": "interactions",  # Only a reply with a `body` answers it.
}


def tariff(*models):
    """Return `prices=` for a recorder: the rates that the provider bills, for these models."""
    from langchain_governor import Price

    return dict.fromkeys(models, Price(**{name: Decimal(rate) for name, rate in RATES.items()}))


def __getattr__(name):
    if name == "TARIFF":  # Built on first use: a provider in another process needs nothing of the package.
        return tariff(*MODELS.values())
    raise AttributeError(name)


class Provider:
    """The server. As a context manager it starts, stops, and re-raises a fault in `respond`."""

    def __init__(self):
        self.respond = plausible  # Takes a `Request`; returns a `Reply` or a string.
        self.requests: list[Request] = []
        self.bill = Decimal(0)
        self.active = 0  # Requests that have arrived and are not yet answered.
        self.peak = 0
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._faults = []
        self._connections = set()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        socket.create_connection(self._server.server_address).close()  # Wakes `_accept`.
        self._thread.join()
        self._server.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._faults:
            raise self._faults[0]

    def script(self, *replies):
        """Answer with these in order, then repeat the last. Each may also be a function of the request."""
        remaining = itertools.chain(replies, itertools.repeat(replies[-1]))

        def respond(request):
            reply = next(remaining)
            return reply(request) if callable(reply) else reply

        self.respond = respond

    def wait_for(self, requests):
        """Block until this many requests have arrived."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.requests) >= requests, PATIENCE)
        assert arrived, f"{len(self.requests)} of {requests} requests arrived"

    @property
    def env(self):
        """The environment variables that point every provider package here."""
        return {
            "OPENAI_API_KEY": "test-openai-key",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_API_KEY": "test-anthropic-key",
            "ANTHROPIC_BASE_URL": self.url,
            "XAI_API_KEY": "test-xai-key",
            "XAI_API_BASE": f"{self.url}/xai/v1",
            "GOOGLE_API_KEY": "test-google-key",
            "GOOGLE_GEMINI_BASE_URL": self.url,
        }

    def model(self, api="openai", **kwargs):
        """Return the real LangChain class for one of `APIS`, pointed here, with the SDK's retries off."""
        openai = {"base_url": f"{self.url}/v1", "stream_usage": True}
        module, name, defaults = {
            "openai": ("openai", "ChatOpenAI", openai | {"use_responses_api": False}),
            "responses": ("openai", "ChatOpenAI", openai | {"use_responses_api": True}),
            "anthropic": ("anthropic", "ChatAnthropic", {"base_url": self.url}),
            "gemini": ("google_genai", "ChatGoogleGenerativeAI", {"base_url": self.url, "max_retries": 1}),
            "xai": ("xai", "ChatXAI", {"xai_api_base": f"{self.url}/xai/v1"}),
        }[api]
        common = {"model": MODELS[api].partition(":")[2], "api_key": "test-key", "max_retries": 0}
        return getattr(importlib.import_module(f"langchain_{module}"), name)(**common | defaults | kwargs)

    def _accept(self):
        while not self._closing.is_set():
            self._server.handle_request()

    def _answer(self, request):
        """Decide, bill and wait. The caller sends the reply."""
        with self._changed:
            self.requests.append(request)
            self.active += 1
            self.peak = max(self.peak, self.active)
            self._changed.notify_all()
        try:
            reply = request.reply = _complete(request, self.respond(request))
            if reply.status == 200 and reply.body is None and not reply.drop and request.api != "count":
                self._charge(reply.cost)
            if reply.gate is not None and not self._closing.is_set():
                reply.gate.wait(PATIENCE)
            if reply.delay:
                self._closing.wait(reply.delay)
        except Exception as fault:
            self._faults.append(fault)
            reply = Reply(traceback.format_exc(), status=400)
        finally:
            with self._changed:
                self.active -= 1
        return reply

    def _charge(self, cost):
        with self._changed:
            self.bill += cost


def _complete(request, reply):
    """Return a copy of a reply with its ids and counts filled in, cut to the request's cap."""
    reply = Reply(reply) if isinstance(reply, str) else dataclasses.replace(reply)
    reply.model = reply.model or request.model
    reply.tool_calls = [_tool_call(call) for call in reply.tool_calls]
    if reply.input_tokens is None:
        reply.input_tokens = max(request.input_tokens, reply.cache_read_tokens + reply.cache_write_tokens)
    if reply.fill:
        reply.output_tokens = request.cap or MAX_OUTPUT
        reply.text, reply.truncated = "word " * reply.output_tokens, True
    elif request.api == "embeddings":
        reply.output_tokens = 0
    elif reply.output_tokens is None:
        reply.output_tokens = len(reply.text.split()) + 10 * len(reply.tool_calls) + reply.reasoning_tokens
    if request.cap and reply.output_tokens > request.cap and reply.status == 200:
        reply.text = "".join(wire.words(reply.text)[: request.cap])
        reply.output_tokens, reply.truncated = request.cap, True
        reply.reasoning_tokens = min(reply.reasoning_tokens, request.cap)
    return reply


def _tool_call(call):
    if isinstance(call, str):
        call = (call, {})
    if isinstance(call, tuple):
        call = {"name": call[0], "args": call[1]}
    return {"id": f"call_{uuid.uuid4().hex[:16]}", "args": {}} | call


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        connections = self.server.provider._connections
        connections.add(self.connection)
        with contextlib.suppress(OSError):  # A client may hang up at any point.
            super().handle()
        connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_POST(self):
        size = int(self.headers["content-length"] or 0)
        data = self.rfile.read(size)
        if len(data) < size:  # The client was cancelled while it sent.
            self.close_connection = True
            return
        api = next((api for part, api in _ROUTES.items() if part in self.path), None)
        if api is None:
            self.send_error(404)
            return
        request = Request(
            api, self.path, {k.lower(): v for k, v in self.headers.items()}, json.loads(data or "{}")
        )
        reply = self.server.provider._answer(request)
        if reply.drop:
            self.close_connection = True
        elif reply.body is not None:
            self._send(reply, reply.body)
        elif reply.status != 200:
            self._send(reply, wire.error(request, reply))
        elif api in wire_others.FORMATS:
            headers, body = wire_others.FORMATS[api](request, reply)
            self._send(dataclasses.replace(reply, headers=headers), body)
        elif request.stream:
            self._send_stream(reply, getattr(wire, f"{api}_stream")(request, reply))
        else:
            self._send(reply, getattr(wire, api)(request, reply))

    do_GET = do_POST

    def _start(self, reply, headers):
        self.send_response(reply.status)
        for name, value in (headers | {k.lower(): v for k, v in reply.headers.items()}).items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, reply, body):
        data = (
            body
            if isinstance(body, bytes)
            else (body if isinstance(body, str) else json.dumps(body)).encode()
        )
        kind = "text/event-stream" if data.startswith((b"data:", b"event:")) else "application/json"
        self._start(reply, {"content-type": kind, "content-length": str(len(data))})
        self.wfile.write(data)

    def _send_stream(self, reply, events):
        self._start(reply, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        sent = itertools.count()
        for event in events:
            if event is wire.WORD:
                if reply.on_chunk:
                    reply.on_chunk(next(sent))
                continue
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")
