"""Pictures of any LangGraph graph, and of a run through it."""
