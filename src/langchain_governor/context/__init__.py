"""Token counts, context budgets and trimming plans."""
