"""A support desk made of plain functions, on your own model client. It runs offline."""

import os
import tempfile
import threading

from langchain_governor import Budget, Runtime, Session, UsageRecorder, agentic_function, decision
from langchain_governor.functions import (
    SessionNodeWriter,
    SessionStore,
    session_scope,
    set_session_id_provider,
)

if "TIKTOKEN_CACHE_DIR" not in os.environ:  # Estimate token counts, rather than download a vocabulary.
    os.environ["LANGCHAIN_GOVERNOR_TOKENIZER"] = "off"


def my_model(content: list[dict], model: str, response_format: dict | None) -> str:
    """Stand in for the client that you already have."""
    request = content[-1]["text"]
    if "Choose exactly one" in request:
        return '{"choice": "refund", "arguments": {"amount": 20}}'
    return "We are sorry. £20 is on its way back to you." if "Write" in request else "urgent"


@agentic_function
def urgency(ticket: str, runtime=None) -> str:
    """Rate a support ticket as low, normal or urgent."""
    return runtime.exec(ticket)


@agentic_function
def refund(amount: int, runtime=None) -> str:
    """Give the customer their money back."""
    if runtime.can_ask() and runtime.ask(f"Refund £{amount}?", timeout=60) == "yes":
        return f"refunded £{amount}"
    return "not approved"


@agentic_function(system="You are the shop's support desk.")
def reply(ticket: str, runtime=None) -> str:
    """Write a two-line reply that suits the ticket's urgency."""
    urgency(ticket)  # The runtime travels down by itself.
    decision.make("What should we do?", [refund, "wait"])
    return runtime.exec("Write it now.")  # The model sees the ticket, and both results.


def supervisor(session: Session) -> None:
    """Approve one request. This could as well be another process."""
    if question := session.pending_question(timeout=60):
        session.answer("yes", question.id)


recorder = UsageRecorder(limits=[Budget(usd=0.50, per="run")])
runtime = Runtime(call=my_model, model="openai:gpt-5.4-mini", recorder=recorder)

with tempfile.TemporaryDirectory() as folder:
    store = SessionStore(root_path=folder)
    store.create_session("ticket-7", agent_id="main")
    set_session_id_provider(lambda: "ticket-7")
    watching = threading.Thread(target=supervisor, args=[Session(store, "ticket-7")])
    watching.start()

    with session_scope(store, "ticket-7"):
        print(reply("The parcel never came.", runtime=runtime))

    watching.join()
    set_session_id_provider(None)
    print(SessionNodeWriter(store, "ticket-7").load())
