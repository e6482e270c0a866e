"""`draw`: any LangGraph graph as a file, with no network."""

import os
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START

from glassloop.base.errors import UsageError
from glassloop.diagrams.default_graphs import default_agent
from glassloop.diagrams.formats.dot import to_dot
from glassloop.diagrams.formats.images import to_png, to_svg
from glassloop.diagrams.formats.mermaid import to_mermaid
from glassloop.diagrams.formats.outline import to_outline
from glassloop.diagrams.overlay import lay_over, outcome, what_ran
from glassloop.diagrams.picture import Picture, plain
from glassloop.diagrams.retrace import retrace
from glassloop.diagrams.structure import compiled, picture_of
from glassloop.threads.reading import Saver, choose_turn, read_turns
from glassloop.threads.records import StoredTurn

FORMATS: dict[str, Callable[[Picture, bool], str | bytes]] = {
    "mmd": to_mermaid,
    "dot": to_dot,
    "svg": to_svg,
    "png": to_png,
    "txt": lambda picture, _: to_outline(picture),
}
_ALIASES = {"mermaid": "mmd", "gv": "dot", "text": "txt"}


def draw(
    graph: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    depth: int | None = None,
    horizontal: bool = False,
    run: Any = None,
    thread: str | None = None,
    turn: int | None = None,
    checkpointer: Saver | None = None,
) -> Any:
    """Draw a graph. Returns the `Path` written, or with no `path` the text (for a PNG, bytes).

    Args:
        graph: Any LangGraph graph, compiled or not. With `thread` it may be None.
        path: The file, whose ending chooses the format: .mmd, .dot, .svg, .png or .txt.
        format: One of those, without the dot, in place of an ending. The default is "txt".
        depth: How many levels of subgraphs to open. The default is all.
        horizontal: Lay the graph out from left to right.
        run: What an agent's `invoke` returned, to lay over the graph.
        thread: The id of a stored thread, to lay a turn of it over the graph.
        turn: Which one: 1 is the first, and -1, the default, is the latest.
        checkpointer: Where the thread is stored. The default is the graph's own.
    """
    render = FORMATS[choose_format(path, format)]
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise UsageError(f"depth is {depth!r}. Give 0 or more, or leave it out to open all levels.")
    if thread is None and (turn is not None or checkpointer is not None):
        raise UsageError("A turn or a checkpointer needs a thread. Give the thread's id too.")
    if thread is not None and run is not None:
        raise UsageError("A picture shows one run. Give run= or thread=, not both.")

    if thread is not None:
        picture = _with_thread(graph, depth, str(thread), turn, checkpointer)
    else:
        picture = picture_of(compiled(graph), depth)
    if run is not None:
        retraced = retrace(picture, run)
        lay_over(picture, [retraced])
        picture.caption = _caption("Run", retraced)
    content = render(picture, horizontal)
    return content if path is None else _write(Path(path), content)


def choose_format(path: str | os.PathLike[str] | None, format: str | None) -> str:
    given = format or ("txt" if path is None else Path(path).suffix)
    name = given.lower().removeprefix(".")
    if (name := _ALIASES.get(name, name)) not in FORMATS:
        what = f"the format {format!r}" if format else f"the file ending of {str(path)!r}"
        known = ", ".join(f".{ending}" for ending in FORMATS)
        raise UsageError(f"Cannot draw with {what}. Use one of: {known}.")
    return name


def _with_thread(
    graph: Any, depth: int | None, thread: str, number: int | None, saver: Any
) -> Picture:
    graph = None if graph is None else compiled(graph)
    saver = getattr(graph, "checkpointer", None) if saver is None else saver
    if not isinstance(saver, BaseCheckpointSaver):
        raise UsageError(
            "There is no checkpointer to read the thread from. Pass "
            "checkpointer=open_checkpointer('threads.db'), or with the command, --db FILE."
        )
    turns = read_turns(saver, thread)
    turn = turns[index := choose_turn(turns, number)]
    if not any(visit.node == START for visit in turn.visits):
        raise UsageError(
            f"The steps of turn {index + 1} are not stored: it was pruned, or ran with "
            "durability='exit'. "
            "`glassloop trace` still shows its messages."
        )
    picture = _picture_for([turn]) if graph is None else picture_of(graph, depth)
    lay_over(picture, [turn])
    picture.caption[:0] = _caption(f"Thread {plain(thread, 40)}, turn {index + 1}", turn)
    return picture


def _picture_for(turns: list[StoredTurn]) -> Picture:
    """A picture for turns whose graph is unknown. Its tools and limits are unknown too."""
    picture, ran = picture_of(compiled(default_agent()), depth=0), what_ran(turns)
    if not (all(turn.is_ours for turn in turns) and ran.edges.keys() <= picture.edges.keys()):
        ran.caption = ["No graph was given: this is only what ran."]
        return ran
    for node in picture.nodes.values():
        node.notes.clear()
    picture.caption = ["No graph was given: this is the default agent's."]
    return picture


def _caption(title: str, turn: StoredTurn) -> list[str]:
    question = next((f": {plain(m.text, 60)}" for m in turn.messages if m.type == "human"), "")
    return [title + question, *textwrap.wrap(f"{outcome(turn)}.", 80)]


def _write(path: Path, content: str | bytes) -> Path:
    path = path.expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    return path
