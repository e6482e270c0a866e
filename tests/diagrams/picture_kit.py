"""Graphs and readers that the tests of pictures share."""

import itertools
import re
from xml.etree import ElementTree

from langgraph.graph import END, START, MessagesState, StateGraph

from glassloop import draw

AWKWARD = [
    'say "hi"',
    "it's [a] (b) {c}",
    "<script>alert(1)</script>",
    "end",
    "subgraph",
    "検索する",
    "a --> b; %% c",
    "&amp; &lt; & #35; #quot;",
    "back\\slash \\N \\n \\",
    "`code` **bold** _it_",
    "direction TB",
    "$$x^2$$",
    "1. first",
    "- item",
    "]",
    "%%{init}%%",
]


def nothing(state):
    return None


def graph_of(*names):
    graph = StateGraph(MessagesState)
    for name in names:
        graph.add_node(name, nothing)
    return graph


def chain(*names):
    graph = graph_of(*names)
    for source, target in itertools.pairwise([START, *names, END]):
        graph.add_edge(source, target)
    return graph


def around(inner, name="inner"):
    graph = graph_of("before")
    graph.add_node(name, inner)
    return graph.add_edge(START, "before").add_edge("before", name).add_edge(name, END)


def awkward_graph():
    """Each awkward text is a node's name, an edge's label, and part of a box's name."""
    graph = graph_of(*AWKWARD)
    graph.add_conditional_edges(START, nothing, {f"if {name}": name for name in AWKWARD})
    return around(graph.compile(), " ".join(AWKWARD[:4]))


def big_graph(size=200):
    """A chain in which every tenth node can also loop, or go back."""
    names = [f"step {number}" for number in range(size)]
    graph = chain(*names)
    for index in range(10, size, 10):
        routes = {"again": names[index], "back": names[index - 7]}
        graph.add_conditional_edges(names[index], nothing, routes)
    return graph


def edges(graph, **options):
    """The outline's top level, as {(source, target): label}."""
    found, source = {}, None
    for line in draw(graph, **options).split("\n\n")[0].splitlines():
        if edge := re.fullmatch(r"  (?:-->|\.\.>) (.*?)(?:  \[(.*)\])?", line):
            found[source, edge[1]] = edge[2] or ""
        elif not line.startswith(" "):
            source = line
    return found


def taken(graph, **options):
    counts = {way: re.search(r"×(\d+)$", label) for way, label in edges(graph, **options).items()}
    return {way: int(count[1]) for way, count in counts.items() if count}


def notes(graph, node, **options):
    block = re.search(rf"^{re.escape(node)}\n((?:  .*\n)*)", draw(graph, **options), re.M)[1]
    return re.findall(r"^  \((.*)\)$", block, re.M)


def svg_texts(svg):
    texts = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return [text.text.replace("\xa0", " ") for text in texts]
