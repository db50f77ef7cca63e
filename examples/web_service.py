"""A multi-tenant web service that answers 429, with Retry-After, when a tenant reaches a limit.

    python examples/web_service.py                 # Sends itself some requests, and prints the answers.
    python examples/web_service.py --serve 8000 --store sqlite:///usage.db
    curl -i -H 'Authorization: Bearer acme-key' -d 'Where is order 1182?' http://127.0.0.1:8000

The model is scripted, so it needs no key. In another framework, `refusal_response` is the exception handler.
"""

import argparse
import json
import math
import os
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain.agents import create_agent

from langchain_governor import (
    AccountingMiddleware,
    Budget,
    LimitExceededError,
    RateLimit,
    UsageRecorder,
    cost_labels,
)
from langchain_governor.testing import Reply, ScriptedChatModel

# Who is calling comes from their key, never from what they send.
TENANTS = {"acme-key": {"org": "acme", "plan": "pro"}, "hobby-key": {"org": "hobby", "plan": "free"}}
DAILY_USD = {"free": 0.002, "pro": 5}
LIMITS = [
    Budget(usd=lambda labels: DAILY_USD[labels["plan"]], per="org", window="day", timeout=10, name="daily"),
    RateLimit(requests=4, per="org", window="minute", timeout=0, name="pace"),  # Answers rather than queues.
]
LARGEST_BODY = 20_000


def refusal_response(error):
    """Return the status, body and headers for a refusal. Its message is for your logs, not for a client."""
    status = {"store": 503, "unpriced": 500}.get(error.reason, 429)
    headers = {} if error.retry_after is None else {"Retry-After": str(math.ceil(error.retry_after))}
    return status, {"error": error.reason, "limit": error.name}, headers


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, body, headers = self.answer()
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def answer(self):
        tenant = TENANTS.get(self.headers.get("Authorization", "").removeprefix("Bearer "))
        if tenant is None:
            return 401, {"error": "unknown key"}, {"WWW-Authenticate": "Bearer"}
        size = self.headers.get("Content-Length", "")
        if not size.isdecimal() or not 0 < int(size) <= LARGEST_BODY:
            return 400, {"error": f"send a question of up to {LARGEST_BODY} bytes"}, {}
        question = self.rfile.read(int(size)).decode(errors="replace")
        try:
            with cost_labels(**tenant):
                result = self.server.agent.invoke({"messages": question})
        except LimitExceededError as error:
            return refusal_response(error)
        return 200, {"answer": result["messages"][-1].text}, {}

    def log_message(self, *_):
        pass


def demonstrate(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for key in ["hobby-key"] * 3 + ["acme-key"] * 5:
        connection = HTTPConnection(*server.server_address)
        connection.request("POST", "/", "Where is order 1182?", {"Authorization": f"Bearer {key}"})
        response = connection.getresponse()
        wait = f" Retry-After: {response.headers['Retry-After']}" if "Retry-After" in response.headers else ""
        print(f"{TENANTS[key]['org']:6}{response.status} {response.read().decode()}{wait}")
        connection.close()
    server.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--serve", type=int, metavar="PORT", help="keep serving on this port")
    parser.add_argument("--store", metavar="URL", help="share the limits with other workers")
    options = parser.parse_args()

    os.environ.setdefault("LANGCHAIN_GOVERNOR_TOKENIZER", "off")  # A scripted model needs no download.
    reply = Reply("It ships tomorrow.", input_tokens=20, output_tokens=190)
    model = ScriptedChatModel(replies=[lambda messages: reply], model="openai:gpt-5.4-mini", max_tokens=200)
    with (
        UsageRecorder(options.store, limits=LIMITS, labels=["plan"]) as recorder,
        ThreadingHTTPServer(("127.0.0.1", options.serve or 0), Handler) as server,
    ):
        server.agent = create_agent(model, middleware=[AccountingMiddleware(recorder)])
        if options.serve:
            print(f"Serving on http://127.0.0.1:{options.serve}")
            server.serve_forever()
        else:
            demonstrate(server)
            print(recorder.breakdown("org"))


if __name__ == "__main__":
    main()
