"""An agent as a part of something larger: a node of any graph, or another agent's tool."""

from glassloop.graph.embedding.node import as_node
from glassloop.graph.embedding.tool import as_tool

__all__ = ["as_node", "as_tool"]
