"""A picture as plain text: each node, what it holds, and the edges that leave it."""

from collections import defaultdict
from collections.abc import Iterator

from glassloop.diagrams.picture import Picture


def to_outline(picture: Picture) -> str:
    caption = ["", *picture.caption] if picture.caption else []
    return "\n".join([*_lines(picture), *caption]) + "\n"


def _lines(picture: Picture) -> Iterator[str]:
    exits = defaultdict(list)
    for edge in picture.edges.values():
        exits[edge.source].append(edge)
    for node in picture.nodes.values():
        yield node.title
        yield from (f"  ({note.text})" for note in node.notes)
        if node.inside:
            yield from (f"  | {line}" for line in _lines(node.inside))
        for edge in exits[node]:
            arrow = "..>" if edge.conditional else "-->"
            yield f"  {arrow} {edge.target.title}" + (f"  [{edge.label}]" if edge.label else "")
