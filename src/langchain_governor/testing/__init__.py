"""Fakes for your own tests: they need no key and no network."""

from langchain_governor.testing.reply import Reply
from langchain_governor.testing.scripted import ScriptedChatModel, ScriptedRequest

__all__ = ["Reply", "ScriptedChatModel", "ScriptedRequest"]
