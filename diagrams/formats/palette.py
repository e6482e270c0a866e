"""The colours of a picture. Each has a twin, which an SVG shows on a dark page."""

from typing import NamedTuple

from glassloop.diagrams.picture import DrawnNode, Kind, Tone


class Colour(NamedTuple):
    light: str
    dark: str


PAGE = Colour("#ffffff", "#0d1117")
BOX = Colour("#fafbfc", "#131922")
INK = Colour("#1f2328", "#f0f6fc")
LINE = Colour("#6e7781", "#9198a1")
FAINT = Colour("#c4cad1", "#3d444d")
FAINT_INK = Colour("#7d8690", "#7d8691")

TONES: dict[Tone, Colour] = {
    "plain": Colour("#424a53", "#c9d1d9"),
    "pause": Colour("#8250df", "#d2a8ff"),
    "run": Colour("#0550ae", "#79c0ff"),
    "bad": Colour("#cf222e", "#ff8f88"),
}

KINDS: dict[Kind, tuple[Colour, Colour]] = {
    "terminal": (Colour("#eaeef2", "#262c36"), LINE),
    "model": (Colour("#ddf0ff", "#12294b"), Colour("#2f7de1", "#4493f8")),
    "tools": (Colour("#dff7e6", "#102f1e"), Colour("#2c974b", "#3fb950")),
    "guard": (Colour("#fff3d1", "#38290c"), Colour("#c28a06", "#d29922")),
    "plain": (Colour("#f3f0fb", "#221e36"), Colour("#8b7fb8", "#9b8fd0")),
}
"""A node's fill and border."""

ALL = [
    PAGE,
    BOX,
    INK,
    FAINT,
    FAINT_INK,
    *TONES.values(),
    *(c for two in KINDS.values() for c in two),
]


def colours(node: DrawnNode) -> tuple[str, str, str]:
    """A node's fill, border and title, on a light page."""
    fill, border = (BOX, LINE) if node.inside else KINDS[node.kind]
    if node.skipped:
        return BOX.light, FAINT.light, FAINT_INK.light
    return fill.light, border.light, INK.light
