"""Stored threads as turns and steps, without the graph that wrote them."""
