"""A picture as a Mermaid flowchart."""

import re
from collections import defaultdict
from collections.abc import Iterator

from glassloop.diagrams.formats import palette
from glassloop.diagrams.picture import DrawnNode, Edge, Picture

# Even in quotes Mermaid reads HTML, Markdown, math, icons, entities and "direction TB". So only
# what is known to be harmless stays as it is.
_NOT_PLAIN = re.compile(
    r"[^\w ,.()=/?×…-]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) |^-|(?<=\d)[.)] "
)
# Math, line breaks and icons are looked for after entities are read. An unseen joiner parts them.
_READ_LATE = re.compile(r"\$(?=\$)|\\(?=n)|:(?=fa-)")


def to_mermaid(picture: Picture, horizontal: bool) -> str:
    ids = picture.ids()
    edges = [edge for level in picture.levels() for edge in level.edges.values()]
    lines = [*_nodes(picture, ids), *(_edge(edge, ids) for edge in edges)]
    if picture.caption:
        lines.append(f'caption["{"<br>".join(map(_text, picture.caption))}"]')
        lines.append("style caption fill:none,stroke:none")
    lines += [*_node_styles(ids), *_edge_styles(edges)]
    return "\n  ".join([f"flowchart {'LR' if horizontal else 'TD'}", *lines]) + "\n"


def _nodes(picture: Picture, ids: dict[DrawnNode, str]) -> Iterator[str]:
    for node in picture.nodes.values():
        title, notes = _text(node.title), [_text(note.text) for note in node.notes]
        if node.inside:  # a box has room for one line
            yield f'subgraph {ids[node]}["{" · ".join([title, *notes])}"]'
            yield from (f"  {line}" for line in _nodes(node.inside, ids))
            yield "end"
        elif node.kind == "terminal":
            yield f'{ids[node]}(["{"<br>".join([title, *notes])}"])'
        else:
            yield f'{ids[node]}("{"<br>".join([f"<b>{title}</b>", *notes])}")'


def _edge(edge: Edge, ids: dict[DrawnNode, str]) -> str:
    source, target = edge.ends
    label = f'|"{_text(edge.label)}"|' if edge.label else ""
    return f"{ids[source]} {'-.->' if edge.conditional else '-->'}{label} {ids[target]}"


def _node_styles(ids: dict[DrawnNode, str]) -> Iterator[str]:
    members = defaultdict(list)
    for node in ids:
        members["skipped" if node.skipped else "box" if node.inside else node.kind].append(node)
    for name, nodes in members.items():
        fill, border, ink = palette.colours(nodes[0])
        # A box is left open, so that the lines in it keep the contrast of the page's theme.
        style = "fill:none" if name == "box" else f"fill:{fill},color:{ink}"
        yield f"classDef {name} {style},stroke:{border}"
        yield f"class {','.join(ids[node] for node in nodes)} {name}"


def _edge_styles(edges: list[Edge]) -> Iterator[str]:
    if taken := [str(index) for index, edge in enumerate(edges) if edge.taken]:
        _, blue = palette.KINDS["model"]
        yield f"linkStyle {','.join(taken)} stroke:{blue.light},stroke-width:3px"


def _text(text: str) -> str:
    text = _READ_LATE.sub("\\g<0>\u2060", text)
    return _NOT_PLAIN.sub(lambda found: "".join(f"#{ord(c)};" for c in found[0]), text)
