"""A picture in Graphviz's language, from which the SVG and the PNG are made too."""

import re
from collections.abc import Iterator

from glassloop.diagrams.formats import palette
from glassloop.diagrams.picture import Edge, Node, Picture

FONT = "DejaVu Sans"
LARGE = 150
"""With more edges than this, Graphviz is told to spend less time on the layout."""


def to_dot(picture: Picture, horizontal: bool) -> str:
    ids = picture.ids()
    edges = [edge for level in picture.levels() for edge in level.edges.values()]
    graph: dict[str, object] = {
        "rankdir": "LR" if horizontal else "TB",
        "bgcolor": palette.PAGE.light,
        "fontname": FONT,
        "compound": "true",
        "pad": 0.25,
        "nodesep": 0.45,
        "ranksep": 0.4,
    }
    if len(edges) > LARGE:
        graph |= {"nslimit": 2, "mclimit": 0.2, "splines": "line"}
    if picture.caption:
        rows = [_row(line, 11, palette.TONES["plain"].light) for line in [" ", *picture.caption]]
        graph |= {"label": _table(rows), "labelloc": "b"}
    node = {"shape": "box", "style": "rounded,filled", "margin": "0.2,0.1", "penwidth": 1.4}
    lines = [
        f"graph {_attributes(graph)}",
        f"node {_attributes({'fontname': FONT, **node})}",
        f"edge {_attributes({'fontname': FONT, 'fontsize': 11, 'arrowsize': 0.75})}",
        *_nodes(picture, ids),
        *(_edge(edge, ids) for edge in edges),
    ]
    return "\n  ".join(["digraph {", *lines]) + "\n}\n"


class _Html(str):
    """An attribute's value that is markup of ours, around escaped text."""


def _nodes(picture: Picture, ids: dict[Node, str]) -> Iterator[str]:
    for node in picture.nodes.values():
        fill, border, ink = palette.colours(node)
        is_terminal = node.kind == "terminal"
        rows = [_row(node.title, 10 if is_terminal else 14, ink, bold=True)]
        rows += [
            _row(text, 11, ink if node.skipped else palette.TONES[tone].light)
            for text, tone in node.notes
        ]
        style: dict[str, object] = {"id": ids[node], "label": _table(rows)}
        style |= {"fillcolor": fill, "color": border}
        if node.inside:
            style |= {"style": "rounded,filled", "labelloc": "t", "labeljust": "l", "margin": 14}
            yield f"subgraph cluster_{ids[node]} {{"
            yield f"  graph {_attributes(style)}"
            yield from (f"  {line}" for line in _nodes(node.inside, ids))
            yield "}"
            continue
        if is_terminal:
            style |= {"height": 0.34, "margin": "0.12,0.03", "penwidth": 1}
        if any(note.tone == "pause" for note in node.notes):
            style |= {"peripheries": 2}
        yield f"{ids[node]} {_attributes(style)}"


def _edge(edge: Edge, ids: dict[Node, str]) -> str:
    line, ink, width = palette.LINE, palette.TONES["plain"], 1.3
    if edge.taken:
        line, ink, width = palette.TONES["run"], palette.TONES["run"], 2.2
    elif edge.taken == 0:
        line, ink = palette.FAINT, palette.FAINT_INK
    style: dict[str, object] = {"id": f"{ids[edge.source]}--{ids[edge.target]}"}
    style |= {"color": line.light, "penwidth": width}
    if edge.label:
        style["label"] = _table([_row(edge.label, 11, ink.light)], padding=4)
    if edge.conditional:
        style["style"] = "dashed"
    if edge.source is not edge.target:
        boxes = {"ltail": edge.source, "lhead": edge.target}
        style |= {end: f"cluster_{ids[node]}" for end, node in boxes.items() if node.inside}
        if edge.source.inside or edge.target.inside:
            style["minlen"] = 2  # the box's edge takes up some of the line
    source, target = edge.ends
    return f"{ids[source]} -> {ids[target]} {_attributes(style)}"


def _row(text: str, size: int, colour: str, *, bold: bool = False) -> str:
    # Graphviz expands \N and its like even here, and takes a lone ] for the end of a section.
    text = re.sub(r"""[&<>"'\]]""", lambda c: f"&#{ord(c[0])};", text.replace("\\", "\\\\")) or " "
    text = f"<b>{text}</b>" if bold else text
    return f'<tr><td><font point-size="{size}" color="{colour}">{text}</font></td></tr>'


def _table(rows: list[str], padding: int = 1) -> _Html:
    return _Html(
        f'<table border="0" cellspacing="0" cellpadding="{padding}">{"".join(rows)}</table>'
    )


def _attributes(values: dict[str, object]) -> str:
    pairs = (f"{k}=<{v}>" if isinstance(v, _Html) else f'{k}="{v}"' for k, v in values.items())
    return f"[{', '.join(pairs)}]"
