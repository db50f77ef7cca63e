"""Runtimes, the registry and its exports."""
