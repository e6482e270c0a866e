"""What the loop itself costs, beside the prebuilt: CPU time, wall time, bytes and memory.

    python benchmarks/overhead.py [--only WORK...] [--plot FILE]

The model is scripted and instant, and each tool result is 1 KB. The subjects take turns within
each row, and a figure is the median of its runs.
"""

import argparse
import sys
import time
from pathlib import Path

from overhead_runs import Cost, Work, measure, warm_up
from overhead_subjects import SUBJECTS

ALL = [*SUBJECTS]
STORED = [name for name in ALL if name not in ("while loop", "no timeout")]
MAIN = ["glassloop", "create_agent", "bare graph"]

ROWS: dict[Work, tuple[list[str], int]] = {
    Work(1): (ALL, 21),
    Work(10): (ALL, 11),
    Work(100): (ALL, 7),
    Work(500): (MAIN, 3),
    Work(10, tools=20): (ALL, 7),
    Work(10, parallel=8): (ALL, 5),
    Work(tools=500, is_first=True): (MAIN, 3),
    Work(1, is_async=True): (ALL, 21),
    Work(10, is_async=True): (ALL, 11),
    Work(500, is_async=True): (MAIN, 3),
    Work(1, "SQLite"): (STORED, 21),
    Work(10, "SQLite"): (STORED, 11),
    Work(50, "SQLite"): (STORED, 5),
    Work(500, "SQLite"): ([*MAIN, "delta"], 3),
    Work(1, "SQLite", is_async=True): (STORED, 21),
    Work(50, "SQLite", is_async=True): (STORED, 3),
    Work(store="SQLite", turn=5): (STORED, 9),
    Work(store="SQLite", turn=200): ([*MAIN, "delta"], 21),
    Work(store="SQLite", turn=200, is_first=True): (MAIN, 7),
    Work(store="SQLite", turn=2000): (MAIN, 5),
    Work(store="SQLite", turn=150, has_window=True): (MAIN, 21),
    Work(store="SQLite", at_once=1000, is_async=True): (MAIN, 3),
    Work(store="Postgres", at_once=1000, is_async=True): (MAIN, 3),
}
"""Each work's subjects, and its runs."""

TRACED = [Work(1), Work(100), Work(50, "SQLite")]
"""Tracing memory makes a run several times as slow."""

TABLES = [
    ("CPU time", "cpu", "ms", 1e3),
    ("Wall time", "wall", "ms", 1e3),
    ("The event loop's longest stall", "stall", "ms", 1e3),
    ("Bytes stored", "stored", "MB", 1e-6),
    ("Peak memory", "memory", "MB", 1e-6),
]


def table(costs: dict[Work, dict[str, Cost]], kind: str, unit: str, scale: float) -> str:
    """Our figure, then ours as a share of each peer's."""
    rows = {
        work: {name: figure for name, cost in row.items() if (figure := getattr(cost, kind))}
        for work, row in costs.items()
    }
    peers = [name for name in ALL[1:] if any(name in row for row in rows.values())]
    lines = [
        f"| work | glassloop, {unit} | {' | '.join(f'÷ {peer}' for peer in peers)} |",
        f"|---|{'--:|' * (len(peers) + 1)}",
    ]
    for work, row in rows.items():
        if ours := row.get("glassloop"):
            shares = [ours / row[peer] if peer in row else None for peer in peers]
            cells = [
                "" if s is None else f"{s:.2f}" if s >= 0.1 else f"1/{1 / s:.0f}" for s in shares
            ]
            lines.append(f"| {work} | {float(f'{ours * scale:.3g}'):g} | {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(costs: dict[Work, dict[str, Cost]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = [
        ("CPU ms a round, no checkpointer", None, lambda cost, rounds: 1e3 * cost.cpu / rounds),
        ("CPU ms a round, SQLite", "SQLite", lambda cost, rounds: 1e3 * cost.cpu / rounds),
        ("MB stored, SQLite", "SQLite", lambda cost, _: cost.stored / 1e6),
    ]
    names = ["glassloop", "create_agent", "hardened", "delta", "bare graph"]
    colours = ["#0072b2", "#d55e00", "#cc79a7", "#009e73", "#777777"]
    for axes, (title, store, height) in zip(figure.subplots(1, 3), panels, strict=True):
        works = [work for work in costs if work == Work(work.rounds, store)]
        for name, colour, marker in zip(names, colours, "os^Dx", strict=True):
            points = [
                (w.rounds, height(costs[w][name], w.rounds)) for w in works if name in costs[w]
            ]
            if points:
                width = 2.5 if name == "glassloop" else 1.2
                axes.plot(*zip(*points, strict=True), marker=marker, c=colour, lw=width, label=name)
        axes.set(title=title, xlabel="rounds in the turn", xscale="log")
        axes.set_xticks([w.rounds for w in works], [str(w.rounds) for w in works])
        axes.set_yscale("log") if "MB" in title else axes.set_ylim(0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=5,
        frameon=False,
    )
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="WORK", help="rows, named as in the tables")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    options = parser.parse_args()
    works = {str(work): work for work in ROWS}
    if unknown := set(options.only or ()) - works.keys():
        parser.error(f"there is no row {min(unknown)!r}. There are: {'; '.join(works)}")
    warm_up()
    costs = {}
    for work in map(works.__getitem__, options.only or works):
        started = time.monotonic()
        costs[work] = measure(work, *ROWS[work], trace=work in TRACED)
        times = ", ".join(f"{name} {cost.cpu * 1e3:.1f}" for name, cost in costs[work].items())
        print(f"{work} ({time.monotonic() - started:.0f} s); CPU ms: {times}", file=sys.stderr)
    for title, *columns in TABLES:
        print(f"### {title}", table(costs, *columns), sep="\n\n", end="\n\n")
    if options.plot:
        plot(costs, options.plot)


if __name__ == "__main__":
    main()
