"""The sweeps' pictures. Colour is never the only sign, and an opaque ground suits any page."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from glassloop.base.errors import UsageError, check_choice, require
from glassloop.base.text import one_line
from glassloop.experiments.rows import File, check_writable, grouped

INK, FAINT = "#1f2328", "#59636e"
CELL = 0.3
"""The side of a cell, in inches."""


class Look(NamedTuple):
    meaning: str
    sign: str
    fill: str
    ink: str = INK


# The hues are from Okabe and Ito's palette for colour-blind readers.
LOOKS = {
    "answered": Look("answered", "✓", "#0072b2", "white"),
    "wrapped_up": Look("stopped, with its best answer so far", "≈", "#a6d8f5"),
    "stopped": Look("stopped, with no answer", "–", "#f0e442"),
    "paused": Look("paused for a person", "?", "#d9d9d9"),
    "crashed": Look("crashed", "✕", "#d55e00", "white"),
    "runaway": Look("still running, so cut off", "∞", "#3d3d3d", "white"),
}
_HUES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BROKEN = "left a tool call without a result"


def check_plot(path: File) -> None:
    check_choice("plot ending", Path(path).suffix.lower(), [".png", ".svg", ".pdf"])
    check_writable(path)
    require("matplotlib", "draw")


def outcome_grid(panels: Mapping[str, Mapping[str, Sequence[Any]]], axis: str, path: File) -> None:
    """A panel for each scenario, with a line for each subject and a cell for each limit."""
    subjects = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    cells = [row for lines in panels.values() for line in lines.values() for row in line]
    limits = sorted({getattr(row, axis) for row in cells})
    across = min(len(panels) + 1, 3 if len(limits) <= 14 else 2 if len(limits) <= 30 else 1)
    down = math.ceil((len(panels) + 1) / across)
    labels = [one_line(name, 40) for name in subjects]
    width = max(CELL * len(limits), 2.9) + 0.085 * max(map(len, labels), default=0) + 0.3
    height = max(CELL * len(subjects), 1.2) + 0.95
    figure = _figure(path, cells, width * across, height * down + 0.45)
    _title(figure, f"Who gets an answer at each {axis}? (scripted model)")

    for index, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, index)
        for y, subject in enumerate(subjects):
            for row in lines.get(subject, ()):
                x = limits.index(getattr(row, axis))
                _cell(axes, x, y, LOOKS[row.outcome], not row.valid_thread)
        axes.set(xlim=(-0.5, len(limits) - 0.5), ylim=(len(subjects) - 0.5, -0.5))
        axes.set_xticks(range(len(limits)), limits, fontsize=9 if limits[-1] < 1000 else 6)
        axes.set_yticks(range(len(subjects)), labels, parse_math=False)
        _dress(axes, title, axis)

    keys = [(look, False) for name, look in LOOKS.items() if any(r.outcome == name for r in cells)]
    if not all(row.valid_thread for row in cells):
        keys.append((Look(BROKEN, "", "#eeeeee"), True))
    _key(figure.add_subplot(down, across, len(panels) + 1), keys)
    _save(figure, path)


def outcome_bars(
    shares: Mapping[str, Mapping[str, float]],
    costs: Mapping[str, Sequence[float]],
    title: str,
    path: File,
) -> None:
    """For each limit, a bar of the outcomes' shares, and beside it a bar for each cost."""
    figure = _figure(path, shares, 11, 1.7 + 0.36 * len(shares))
    _title(figure, title)
    first, *others = figure.subplots(1, 1 + len(costs), sharey=True, width_ratios=[3, 1, 1])
    _stack(first, shares, LOOKS, "Share of the questions")
    for axes, (name, amounts) in zip(others, costs.items(), strict=True):
        axes.bar_label(axes.barh(list(shares), amounts, color=FAINT), fmt="{:,g}", padding=3)
        axes.set(xticks=[], xlim=(0, 1.4 * max(amounts) or 1))
        _dress(axes, name)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    _save(figure, path)


def score_lines(
    results: Sequence[Any], spent: Mapping[str, Sequence[float]], title: str, path: File
) -> None:
    """Against the limit: the share that is right, and what was spent. Each graph is a line."""
    limits = list(dict.fromkeys(str(result.setting) for result in results))
    graphs = grouped(range(len(results)), lambda index: results[index].graph)
    figure = _figure(path, results, 11, 4.6)
    _title(figure, one_line(title, 95))
    left, right = figure.subplots(1, 2, sharex=True)
    ((name, amounts),) = spent.items()
    for number, (graph, own) in enumerate(graphs.items()):
        style = {"color": _HUES[number % len(_HUES)], "marker": "os^Dv"[number % 5]}
        aside = 0.3 * (number - (len(graphs) - 1) / 2) / len(graphs)  # so that none hides another
        x = {index: limits.index(str(results[index].setting)) + aside for index in own}
        scored = [index for index in own if results[index].interval]
        label = one_line(graph, 40).replace("$", r"\$")
        left.plot([x[i] for i in scored], [results[i].score for i in scored], **style)
        for index in scored:
            left.vlines(x[index], *results[index].interval, color=style["color"], alpha=0.45)
        right.plot([x[i] for i in own], [amounts[i] for i in own], label=f" {label}", **style)
    names = {limit.rpartition("=")[0] for limit in limits}
    shared = names.pop() if len(names) == 1 else ""
    ticks = [limit.removeprefix(f"{shared}=") for limit in limits]
    is_long = sum(map(len, ticks)) > 45
    left.set_ylim(-0.03, 1.03)
    left.yaxis.set_major_formatter("{x:.0%}")
    right.set_ylim(0, 1.1 * max(amounts) or 1)
    for axes, heading in ((left, "Share right, with its 95% interval"), (right, name)):
        axes.set_xticks(range(len(ticks)), ticks, rotation=90 if is_long else 0)
        axes.grid(axis="y", color="#e4e7eb")
        _dress(axes, heading, shared)
    if len(graphs) > 1:
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
    _save(figure, path)


def stored_bars(
    steps: Mapping[int, int], shares: Mapping[str, Mapping[str, float]], path: File
) -> None:
    """How many turns took each number of steps, and what each limit would have done to them."""
    figure = _figure(path, shares, 11, max(3.5, 1.7 + 0.3 * len(shares)))
    _title(figure, f"What limits would do to {sum(steps.values()):,} stored turns")
    left, right = figure.subplots(1, 2, width_ratios=[2, 3])
    left.bar_label(left.bar(list(steps), list(steps.values()), color=FAINT), padding=2)
    left.set(yticks=[], ymargin=0.12)
    left.locator_params(axis="x", integer=True, min_n_ticks=1)
    _dress(left, "Turns by their length", "steps")
    looks = {
        "fits": LOOKS["answered"]._replace(meaning="fits"),
        "unknown": LOOKS["paused"]._replace(meaning="unknown: it never finished"),
        "cut_off": LOOKS["crashed"]._replace(meaning="cut off"),
    }
    _stack(
        right,
        {one_line(k, 70).replace("$", r"\$"): v for k, v in shares.items()},
        looks,
        "Share of the turns",
    )
    figure.legend(loc="outside lower right", ncols=3, frameon=False)
    _save(figure, path)


def _figure(path: File, content: object, width: float, height: float) -> Any:
    """A figure of its own, which needs no display and leaves pyplot's state alone."""
    check_plot(path)
    if not content:
        raise UsageError("There are no rows to plot. Run a sweep first.")
    figure = require("matplotlib.figure", "draw").Figure
    return figure(figsize=(width, height), facecolor="white", layout="constrained")


def _title(figure: Any, text: str) -> None:
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    figure.suptitle(text, fontsize=14, fontweight="bold", color=INK, parse_math=False)


def _dress(axes: Any, title: str, below: str = "") -> None:
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", color=INK)
    axes.set_xlabel(below, fontsize=9, color=FAINT, labelpad=2)
    axes.tick_params(length=0, labelcolor=INK)
    axes.set_frame_on(False)


def _cell(axes: Any, x: float, y: float, look: Look, broken: bool) -> None:
    left, right, top, bottom = x - 0.46, x + 0.46, y - 0.46, y + 0.46
    axes.fill([left, right, right, left], [top, top, bottom, bottom], color=look.fill, lw=0)
    axes.text(x, y, look.sign, color=look.ink, ha="center", va="center", fontweight="bold")
    if broken:
        axes.fill([x + 0.04, right, right], [top, top, y - 0.04], color="black", lw=0)


def _key(axes: Any, keys: Iterable[tuple[Look, bool]]) -> None:
    keys = list(keys)
    for y, (look, broken) in enumerate(keys):
        _cell(axes, 0, y, look, broken)
        axes.text(0.8, y, look.meaning, va="center", color=INK, in_layout=False)
    lines = max(len(keys), 5)
    axes.set(xlim=(-0.5, 2 * lines), ylim=(lines - 0.5, -0.5), aspect="equal", anchor="W")
    axes.set_axis_off()


def _stack(
    axes: Any, shares: Mapping[str, Mapping[str, float]], looks: Mapping[str, Look], title: str
) -> None:
    starts = [0.0] * len(shares)
    for name, look in looks.items():
        widths = [parts.get(name, 0) for parts in shares.values()]
        if any(widths):
            label = f"{look.sign} {look.meaning}"
            bars = axes.barh(list(shares), widths, left=starts, color=look.fill, label=label)
            texts = [f"{look.sign} {width:.0%}" if width >= 0.1 else "" for width in widths]
            axes.bar_label(bars, texts, label_type="center", color=look.ink, fontsize=9)
            starts = [start + width for start, width in zip(starts, widths, strict=True)]
    axes.set(xlim=(0, 1), xticks=[], ylim=(len(shares) - 0.5, -0.5))
    _dress(axes, title)


def _save(figure: Any, path: File) -> None:
    figure.savefig(path, dpi=min(150, 8000 / max(figure.get_size_inches())), facecolor="white")
