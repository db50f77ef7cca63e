"""Agentic functions: nested Python calls as model context."""
