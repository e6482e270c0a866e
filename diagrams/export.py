"""`draw`: any LangGraph graph as a file, with no network."""

import os
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START

from glassloop.base.errors import UsageError
from glassloop.diagrams.default_graphs import default_agent
from glassloop.diagrams.formats.dot import to_dot
from glassloop.diagrams.formats.images import to_png, to_svg
from glassloop.diagrams.formats.mermaid import to_mermaid
from glassloop.diagrams.formats.outline import to_outline
from glassloop.diagrams.overlay import fitting, lay_over, lay_route, what_ran
from glassloop.diagrams.page.document import to_page
from glassloop.diagrams.picture import Picture, plain
from glassloop.diagrams.retrace import retrace
from glassloop.diagrams.structure import compiled, picture_of
from glassloop.diagrams.wording import outcome
from glassloop.threads.reading import Saver, StoredTurn, branch_named, choose_turn, read_turns

FORMATS: dict[str, Callable[[Picture, bool], str | bytes]] = {
    "mmd": to_mermaid,
    "dot": to_dot,
    "svg": to_svg,
    "png": to_png,
    "txt": lambda picture, _: to_outline(picture),
}
_ENDINGS = (*FORMATS, "html")
_ALIASES = {"htm": "html", "mermaid": "mmd", "gv": "dot", "text": "txt"}


def draw(
    graph: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    depth: int | None = None,
    horizontal: bool = False,
    run: Any = None,
    thread: str | RunnableConfig | None = None,
    turn: int | None = None,
    checkpointer: Saver | None = None,
) -> Any:
    """Draw a graph. Returns the `Path` written, or with no `path` the text (for a PNG, bytes).

    Args:
        graph: Any LangGraph graph, compiled or not. With `thread` it may be None.
        path: The file, whose ending chooses the format: .mmd, .dot, .svg, .png or .txt; or
            .html, for a page on which to step through a thread.
        format: One of those, without the dot, in place of an ending. The default is "txt".
        depth: How many levels of subgraphs to open. The default is all.
        horizontal: Lay the graph out from left to right.
        run: What an agent's `invoke` returned, to lay over the graph.
        thread: The id of a stored thread, to lay a turn of it over the graph. Or its config,
            in which a `checkpoint_id` chooses the branch that ends there.
        turn: Which one: 1 is the first, and -1, the default, is the latest. A page has
            every turn by default.
        checkpointer: Where the thread is stored. The default is the graph's own.
    """
    ending = choose_format(path, format)
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise UsageError(f"depth is {depth!r}. Give 0 or more, or leave it out to open all levels.")
    if thread is None and (turn is not None or checkpointer is not None):
        raise UsageError("A turn or a checkpointer needs a thread. Give the thread's id too.")
    if thread is not None and run is not None:
        raise UsageError("A picture shows one run. Give run= or thread=, not both.")
    if ending == "html" and thread is None:
        raise UsageError("A page shows a stored thread. Give its id with thread=, or --thread.")

    graph = None if graph is None and thread is not None else compiled(graph)
    if thread is not None:
        saver = _saver_of(graph, checkpointer)
        content = _of_thread(graph, depth, horizontal, ending, saver, thread, turn)
    else:
        picture = picture_of(graph, depth)
        if run is not None:
            retraced = retrace(picture, run)
            lay_over(picture, [retraced])
            picture.caption = _caption("Run", retraced)
        content = FORMATS[ending](picture, horizontal)
    return content if path is None else _write(Path(path), content)


def choose_format(path: str | os.PathLike[str] | None, format: str | None) -> str:
    given = format or ("txt" if path is None else Path(path).suffix)
    name = given.lower().removeprefix(".")
    if (name := _ALIASES.get(name, name)) not in _ENDINGS:
        what = f"the format {format!r}" if format else f"the file ending of {str(path)!r}"
        known = ", ".join(f".{ending}" for ending in _ENDINGS)
        raise UsageError(f"Cannot draw with {what}. Use one of: {known}.")
    return name


def _saver_of(graph: Any, given: Saver | None) -> Saver:
    saver = getattr(graph, "checkpointer", None) if given is None else given
    if not isinstance(saver, BaseCheckpointSaver):
        raise UsageError(
            "There is no checkpointer to read the thread from. Pass "
            "checkpointer=open_checkpointer('threads.db'), or with the command, --db FILE."
        )
    return saver


def _of_thread(
    graph: Any,
    depth: int | None,
    horizontal: bool,
    ending: str,
    saver: Saver,
    given: str | RunnableConfig,
    number: int | None,
) -> str | bytes:
    thread, until = branch_named(saver, given)
    turns = read_turns(saver, thread, until)
    index = choose_turn(turns, number)
    shows_all = ending == "html" and number is None
    chosen = dict(enumerate(turns, 1)) if shows_all else {index + 1: turns[index]}
    shown = list(chosen.values())
    picture = _picture_for(shown) if graph is None else picture_of(graph, depth)
    if ending == "html":
        # Some turns may come from an earlier graph. If none fits this one, it is the wrong graph.
        if any(turn.visits for turn in shown):
            lay_route(picture, fitting(picture, shown) or shown)
        return to_page(picture, horizontal, saver, thread, chosen)

    if turns[index].input is None and all(visit.node != START for visit in turns[index].visits):
        raise UsageError(
            f"The steps of turn {index + 1} are not stored: it was pruned, or ran with "
            "durability='exit'. `glassloop trace` still shows its messages."
        )
    lay_over(picture, shown)
    picture.caption[:0] = _caption(f"Thread {plain(thread, 40)}, turn {index + 1}", turns[index])
    return FORMATS[ending](picture, horizontal)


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
