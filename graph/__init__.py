"""Wiring: the builder, the routers, the compiled agent, checkpointers and embedding."""
