"""Putting the page together: the markup, the style, the scripts, the picture and the data."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Mapping
from functools import cache, partial
from importlib.resources import files
from string import Template

from glassloop.base.errors import GlassloopError
from glassloop.diagrams.formats import palette
from glassloop.diagrams.formats.images import to_svg
from glassloop.diagrams.formats.outline import to_outline
from glassloop.diagrams.page.content import Json
from glassloop.diagrams.page.rows import Rows
from glassloop.diagrams.page.wording import question_of
from glassloop.diagrams.picture import Picture, plain
from glassloop.diagrams.wording import agents_in, how_to_go_on, outcome, spent
from glassloop.threads.reading import Saver, StoredTurn, read_requests

_SCRIPTS = ("text", "request", "detail", "search", "steps", "choosing", "page")


def to_page(
    picture: Picture, horizontal: bool, saver: Saver, thread: str, turns: Mapping[int, StoredTurn]
) -> str:
    """The page for some of a thread's turns, which are given by their numbers."""
    rows, shown = Rows(picture, cache(partial(read_requests, saver, thread))), []
    for number, turn in turns.items():
        first = len(rows.rows)
        rows.add(turn)
        shown.append({"number": number, "first": first, "end": len(rows.rows), **_turn(turn)})
    content = rows.content
    data = {
        "turns": shown,
        "rows": rows.rows,
        "messages": content.messages,
        "toolsets": content.toolsets,
        "requests": content.requests,
    }
    style, script = (
        _file("page.css") + _colours(),
        "\n".join(_file(f"{name}.js") for name in _SCRIPTS),
    )
    caption, picture.caption = " ".join(picture.caption), []
    return Template(_file("page.html")).substitute(
        thread=html.escape(plain(thread, 80)),
        picture=_picture(picture, horizontal),
        caption=html.escape(caption),
        data=json.dumps(data, default=vars, separators=(",", ":")).replace("<", "\\u003c"),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
    )


def _turn(turn: StoredTurn) -> Json:
    is_bad = turn.status == "crashed" or turn.is_cut_short
    tone = "bad" if is_bad else "good" if turn.stop_reason else "pause"
    return {
        "question": plain(question_of(turn)),
        "outcome": outcome(turn),
        "next": how_to_go_on(turn),
        "agents": agents_in(turn),
        "tone": tone,
        "spent": spent(turn),
        "started": turn.started.isoformat(),
    }


def _picture(picture: Picture, horizontal: bool) -> str:
    """The SVG without its own style, or else the graph as text and why it is not drawn."""
    try:
        return re.sub(r"<style>.*?</style>", "", to_svg(picture, horizontal), count=1, flags=re.S)
    except GlassloopError as error:
        return f"<pre>{html.escape(to_outline(picture))}</pre><p>{html.escape(str(error))}</p>"


def _colours() -> str:
    """The picture's colours follow the page's theme, and only the chosen step's edges have one.

    A CSS filter would be shorter, but WebKit applies none inside an SVG.
    """
    rules = [("", light, f"light-dark({light},{dark})") for light, dark in palette.ALL]
    rules.append((".edge:not(.lit,.found)", palette.TONES["run"].light, "var(--soft)"))
    return "".join(
        f'#graph {within} [{part}="{drawn}"]{{{part}:{shown}}}\n'
        for within, drawn, shown in rules
        for part in ("fill", "stroke")
    )


def _file(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    """What lets one inline script or style, and nothing else, past the page's security policy."""
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
