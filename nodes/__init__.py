"""What runs in the graph: the state, the agent, the tools and the guard."""
