"""What a picture shows, in no format yet. All of its text is plain; each format escapes it."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from langgraph.graph import END, START

from glassloop.base.text import one_line

Kind = Literal["terminal", "model", "tools", "guard", "plain"]
Tone = Literal["plain", "pause", "run", "bad"]

WIDTH = 44
"""Characters in a line of a node, where the text can be wrapped or cut."""
MAX_REASONS = 3


class Note(NamedTuple):
    text: str
    tone: Tone = "plain"


@dataclass(eq=False)
class DrawnNode:
    name: str
    kind: Kind = "plain"
    notes: list[Note] = field(default_factory=list)
    inside: "Picture | None" = None
    skipped: bool = False
    """The run never came here."""

    @property
    def title(self) -> str:
        return {START: "START", END: "END"}.get(self.name) or plain(self.name, 120) or '" "'

    def note(self, text: str, tone: Tone = "plain") -> None:
        self.notes.append(Note(plain(text), tone))


@dataclass
class Edge:
    source: DrawnNode
    target: DrawnNode
    conditional: bool = False
    reasons: list[str] = field(default_factory=list)
    taken: int | None = None
    """How often the run took it. None if no run is shown."""

    @property
    def label(self) -> str:
        count = f"×{self.taken}" if self.taken else ""
        reasons = [plain(one, 120) for reason in self.reasons for one in reason.split(" / ")]
        if len(reasons) > MAX_REASONS + 1:
            reasons[MAX_REASONS:] = [f"or {len(reasons) - MAX_REASONS} more"]
        return f"{' / '.join(reasons)} {count}".strip()

    @property
    def ends(self) -> tuple[DrawnNode, DrawnNode]:
        """The nodes that the line joins: a box is left at its END and entered at its START."""
        source, target = self.source.inside, self.target.inside
        return (
            source.nodes.get(END, source.nodes[START]) if source else self.source,
            target.nodes[START] if target else self.target,
        )


@dataclass
class Picture:
    nodes: dict[str, DrawnNode] = field(default_factory=dict)
    edges: dict[tuple[str, str], Edge] = field(default_factory=dict)
    caption: list[str] = field(default_factory=list)

    def node(self, name: str) -> DrawnNode:
        """The node of that name, which is added if it is new."""
        if name not in self.nodes:
            self.nodes[name] = DrawnNode(name, "terminal" if name in (START, END) else "plain")
        return self.nodes[name]

    def connect(self, source: str, target: str, reason: str | None = None) -> Edge:
        """Add a way between two nodes. One with a reason, even an empty one, is conditional."""
        new = Edge(self.node(source), self.node(target), conditional=True)
        edge = self.edges.setdefault((source, target), new)
        edge.conditional &= reason is not None
        if reason and reason not in edge.reasons:
            edge.reasons.append(reason)
        return edge

    def reach(self, start: str, without: Collection[str]) -> set[str]:
        """The nodes that one edge or more lead to, on ways that avoid some nodes."""
        found, latest = set[str](), {start}
        while latest := {to for at, to in self.edges if at in latest} - {*found, *without}:
            found |= latest
        return found

    def of_kind(self, kind: Kind) -> list[str]:
        return [name for name, node in self.nodes.items() if node.kind == kind]

    def levels(self) -> Iterator["Picture"]:
        """This picture, and all that are nested in it."""
        yield self
        for node in self.nodes.values():
            if node.inside:
                yield from node.inside.levels()

    def ids(self) -> dict[DrawnNode, str]:
        """For each node at any depth, a readable identifier that is no format's keyword."""
        uses: Counter[str] = Counter()
        ids = {}
        for level in self.levels():
            for node in level.nodes.values():
                word = "_".join(re.findall("[A-Za-z0-9]+", node.title))[:30]
                uses[word] += 1
                ids[node] = f"n{uses[word] if uses[word] > 1 else ''}_{word}"
        return ids


def plain(text: object, width: int = 200) -> str:
    """Text on one line, without the characters that a terminal or XML would not take."""
    return re.sub("[\ufffe\uffff]", "\ufffd", one_line(text, width))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"
