"""What runs in the graph: the state, the limits, the agent, the tools and the guard."""
