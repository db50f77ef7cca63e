"""The agent and the authentication that `test_server.py` runs on a LangGraph Server."""

import os

from langchain.agents import create_agent
from langgraph_sdk import Auth

import langchain_governor as governor
from langchain_governor.testing import ScriptedChatModel

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None):
    if authorization not in ("alice", "bob"):
        raise Auth.exceptions.HTTPException(status_code=401)
    return {"identity": authorization, "org": f"{authorization}-inc"}


recorder = governor.UsageRecorder(
    os.environ["LEDGER_URL"],
    limits=[governor.Budget(calls=2, per="user"), governor.Budget(usd=1, per="run")],
    labels={"org": lambda config: config["configurable"]["langgraph_auth_user"]["org"]},
)
model = ScriptedChatModel()
agent = create_agent(
    model,
    middleware=[
        governor.ModelRoutingMiddleware({"main": model}),
        governor.DynamicPromptMiddleware("Be brief."),
        governor.ToolPolicyMiddleware(governor.ToolPolicy(deny=["refund"])),
        governor.ContextGuardMiddleware(),
        governor.AccountingMiddleware(recorder, exit_behavior="interrupt", max_grant=1),
    ],
    name="support",
)
