"""Graphs to draw where the user has none at hand: no model is ever called."""

from collections.abc import Sequence
from typing import Any

from langgraph.graph import END

from glassloop.diagrams.picture import Picture
from glassloop.diagrams.structure import compiled, picture_of
from glassloop.graph.factory import create_agent
from glassloop.models.scripted import ScriptedModel
from glassloop.nodes.limits import DEFAULT_LIMITS, Limits
from glassloop.threads.reading import StoredTurn
from glassloop.tools import bookshop

DEMO_TOOLS: Sequence[Any] = bookshop.TOOLS


def default_agent(tools: Sequence[Any] = (), limits: Limits = DEFAULT_LIMITS) -> Any:
    """What `create_agent` builds, by default around the demo's tools."""
    return create_agent(ScriptedModel([]), tools or DEMO_TOOLS, limits=limits)


def picture_for(turn: StoredTurn) -> Picture:
    """A picture for a turn whose graph is unknown. Its tools and limits are unknown too."""
    picture = picture_of(compiled(default_agent()), depth=0)
    ways = {(visit.node, target) for visit in turn.visits for target in visit.went_to}
    if ways <= picture.edges.keys():
        for node in picture.nodes.values():
            node.notes.clear()
        picture.caption = ["No graph was given: this is the default agent's."]
        return picture
    picture = Picture(caption=["No graph was given: this is only what ran."])
    for visit in turn.visits:
        picture.node(visit.node)
        for target in visit.went_to or ([END] if visit.status == "finished" else []):
            picture.connect(visit.node, target)
    return picture
