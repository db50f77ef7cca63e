"""Everything that knows a quirk of LangChain, LangGraph or a provider package."""
