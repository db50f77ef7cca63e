"""Agentic functions: the docstring is the instruction, and the call tree is the context."""

from langchain_governor.functions import decision
from langchain_governor.functions.decorator import AgenticFunction, agentic_function, to_openai_tools
from langchain_governor.functions.errors import AskTimeoutError, DecisionError, NestingError, ReplyError
from langchain_governor.functions.graph import Graph
from langchain_governor.functions.host import set_cancellation_check, set_session_id_provider
from langchain_governor.functions.node import Node
from langchain_governor.functions.questions import Question
from langchain_governor.functions.runtime import Runtime, create_runtime
from langchain_governor.functions.session import Session
from langchain_governor.functions.store import SessionNodeWriter, SessionStore, session_scope

__all__ = [
    "AgenticFunction",
    "AskTimeoutError",
    "DecisionError",
    "Graph",
    "NestingError",
    "Node",
    "Question",
    "ReplyError",
    "Runtime",
    "Session",
    "SessionNodeWriter",
    "SessionStore",
    "agentic_function",
    "create_runtime",
    "decision",
    "session_scope",
    "set_cancellation_check",
    "set_session_id_provider",
    "to_openai_tools",
]
