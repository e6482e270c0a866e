"""A picture in Graphviz's language, from which the SVG and the PNG are made too."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from langgraph.graph import START

from glassloop.diagrams.formats import palette
from glassloop.diagrams.picture import DrawnNode, Edge, Picture

FONT = "DejaVu Sans"
LABEL_WIDTH = 36
LARGE = 150
"""With more edges than this, Graphviz is told to spend less time on the layout."""


def to_dot(picture: Picture, horizontal: bool) -> str:
    ids = picture.ids()
    graph: dict[str, object] = {
        "rankdir": "LR" if horizontal else "TB",
        "bgcolor": palette.PAGE.light,
        "fontname": FONT,
        "compound": "true",
        "pad": 0.25,
        "nodesep": 0.45,
        "ranksep": 0.4,
    }
    if sum(len(level.edges) for level in picture.levels()) > LARGE:
        graph |= {"nslimit": 2, "mclimit": 0.2, "splines": "line"}
    if picture.caption:
        rows = [_row(line, 11, palette.TONES["plain"].light) for line in [" ", *picture.caption]]
        graph |= {"label": _table(rows), "labelloc": "b"}
    node = {"shape": "box", "style": "rounded,filled", "margin": "0.2,0.1", "penwidth": 1.4}
    lines = [
        f"graph {_attributes(graph)}",
        f"node {_attributes({'fontname': FONT, **node})}",
        f"edge {_attributes({'fontname': FONT, 'fontsize': 11, 'arrowsize': 0.75})}",
        *_level(picture, ids),
    ]
    return "\n  ".join(["digraph {", *lines]) + "\n}\n"


class _Html(str):
    """An attribute's value that is markup of ours, around escaped text."""


def _level(picture: Picture, ids: dict[DrawnNode, str]) -> Iterator[str]:
    returns = set(_returns(picture))
    yield from _nodes(picture, ids)
    for edge in picture.edges.values():
        yield _edge(edge, ids, (edge.source, edge.target) in returns)


def _nodes(picture: Picture, ids: dict[DrawnNode, str]) -> Iterator[str]:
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
            yield from (f"  {line}" for line in _level(node.inside, ids))
            yield "}"
            continue
        if is_terminal:
            style |= {"height": 0.34, "margin": "0.12,0.03", "penwidth": 1}
        if any(note.tone == "pause" for note in node.notes):
            style |= {"peripheries": 2}
        yield f"{ids[node]} {_attributes(style)}"


def _returns(level: Picture) -> Iterator[tuple[DrawnNode, DrawnNode]]:
    """The ways between a box and another node that lead back towards START.

    Left to itself, Graphviz breaks such a circle inside a box, and puts a worker above its boss.
    """
    onward = defaultdict(list)
    for edge in level.edges.values():
        onward[edge.source].append(edge.target)
    path = {level.nodes[START]: iter(onward[level.nodes[START]])} if START in level.nodes else {}
    seen = set(path)
    while path:  # depth first
        source = next(reversed(path))
        if (target := next(path[source], None)) is None:
            del path[source]
        elif target not in seen:
            seen.add(target)
            path[target] = iter(onward[target])
        elif target in path and target is not source and (source.inside or target.inside):
            yield source, target


def _edge(edge: Edge, ids: dict[DrawnNode, str], is_return: bool) -> str:
    line, ink, width = palette.LINE, palette.TONES["plain"], 1.3
    if edge.taken:
        line, ink, width = palette.TONES["run"], palette.TONES["run"], 2.2
    elif edge.taken == 0:
        line, ink = palette.FAINT, palette.FAINT_INK
    style: dict[str, object] = {"id": f"{ids[edge.source]}--{ids[edge.target]}"}
    style |= {"color": line.light, "penwidth": width}
    if edge.label:
        rows = [_row(line, 11, ink.light) for line in _wrapped(edge.label)]
        style["label"] = _table(rows, padding=4 if len(rows) == 1 else 1)
    if edge.conditional:
        style["style"] = "dashed"
    if is_return:
        edge, style["dir"] = replace(edge, source=edge.target, target=edge.source), "back"
    if edge.source is not edge.target:
        boxes = {"ltail": edge.source, "lhead": edge.target}
        style |= {end: f"cluster_{ids[node]}" for end, node in boxes.items() if node.inside}
        if edge.source.inside or edge.target.inside:
            style["minlen"] = 2  # the box's edge takes up some of the line
    source, target = edge.ends
    return f"{ids[source]} -> {ids[target]} {_attributes(style)}"


def _wrapped(label: str) -> list[str]:
    if len(label) <= LABEL_WIDTH:
        return [label]
    return [
        line
        for reason in re.split(" (?=/ )", label)
        for line in textwrap.wrap(
            reason, LABEL_WIDTH, break_long_words=False, break_on_hyphens=False
        )
    ]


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
