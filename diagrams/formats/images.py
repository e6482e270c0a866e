"""A picture as SVG or PNG, laid out by the Graphviz that comes inside pygraphviz."""

import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from glassloop.base.errors import GlassloopError, require
from glassloop.base.text import one_line
from glassloop.diagrams.formats import fonts, palette
from glassloop.diagrams.formats.dot import FONT, to_dot
from glassloop.diagrams.formats.outline import to_outline
from glassloop.diagrams.picture import Picture

MAX_SECONDS = 120

# In a process of its own, Graphviz takes our fonts, and can neither crash nor hang the caller.
_GRAPHVIZ = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot", args=sys.argv[2]))
"""


def to_svg(picture: Picture, horizontal: bool) -> str:
    """It has a background of its own, and follows the viewer's light or dark setting."""
    svg = _graphviz(to_dot(picture, horizontal), "svg").decode()
    svg = re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", svg[svg.index("<svg") :], flags=re.S)
    dark = "".join(
        f'[{part}="{colour.light}"]{{{part}:{colour.dark}}}'
        for colour in palette.ALL
        for part in ("fill", "stroke")
    )
    # Verdana, which Windows and macOS have, is as wide as the font that the layout measured.
    style = f'text{{font-family:"{FONT}",Verdana,sans-serif}}'
    style += f"@media (prefers-color-scheme:dark){{{dark}}}"
    return svg.replace(">", f">\n<style>{style}</style>", 1)


def to_png(picture: Picture, horizontal: bool) -> bytes:
    png = _graphviz(to_dot(picture, horizontal), "png", "-Gdpi=144 -Gsize=110,110")
    if lacking := fonts.lacking(to_outline(picture)):
        warnings.warn(
            f"No installed font has {one_line(lacking, 20)!r}, so the PNG shows boxes there. "
            "Install one that does, such as Noto Sans CJK, or draw an .svg, which uses the "
            "viewer's fonts.",
            stacklevel=3,
        )
    return png


def _graphviz(dot: str, format: str, arguments: str = "") -> bytes:
    require("pygraphviz", "draw")
    instead = "Draw fewer levels with depth, or use .mmd, .dot or .txt."
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "fonts.conf")
        config.write_text(fonts.fontconfig(), encoding="utf-8")
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-c", _GRAPHVIZ, format, arguments],
                input=dot.encode(),
                capture_output=True,
                env={**os.environ, "FONTCONFIG_FILE": str(config)},
                timeout=MAX_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise GlassloopError(f"The layout took over {MAX_SECONDS} s. {instead}") from None
    if done.returncode or not done.stdout:
        cause = one_line(done.stderr.decode(errors="replace")[-200:]) or "it crashed"
        raise GlassloopError(f"Graphviz could not lay the graph out: {cause}. {instead}")
    return done.stdout
