"""Runs LangChain's `AgentMiddleware` and output strategies on our graph.

This is an adapter at the edge. Only `build_graph` imports it, and only when it is needed.
"""

from glassloop.base.errors import require

require("langchain.agents", "langchain")
