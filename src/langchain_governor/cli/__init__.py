"""The `langchain-governor` command."""
