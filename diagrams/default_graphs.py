"""Graphs to draw where the user has none at hand: no model is ever called."""

from collections.abc import Sequence
from typing import Any

from glassloop.graph.factory import create_agent
from glassloop.models.scripted import ScriptedModel
from glassloop.tools import bookshop

DEMO_TOOLS: Sequence[Any] = bookshop.TOOLS


def default_agent(tools: Sequence[Any] = ()) -> Any:
    """What `create_agent` builds, by default around the demo's tools."""
    return create_agent(ScriptedModel([]), tools or DEMO_TOOLS)
