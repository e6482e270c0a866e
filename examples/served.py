"""The agent that langgraph.json serves. The server brings its own checkpointer and store."""

import os

from glassloop import Limits, create_agent
from glassloop.tools import calculator, current_time

agent = create_agent(
    os.environ.get("GLASSLOOP_MODEL") or "qwen3:4b-instruct",
    [calculator, current_time],
    limits=Limits(max_steps=10, on_limit="ask"),  # a long turn pauses, and the client decides
)
