"""Budgets, rate limits and the decision to admit a call."""
