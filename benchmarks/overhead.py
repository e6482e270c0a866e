"""What the loop itself costs, beside the prebuilt: CPU time, wall time, bytes and memory.

    python benchmarks/overhead.py [--only ROW...] [--patience FACTOR] [--plot FILE]

The model is scripted, and instant in all rows but one. Each tool result is 1 KB. The subjects take
turns until a row's seconds are spent, and a ratio is the median of those turns' own ratios. It
exits with 1 if a row misses its target.
"""

import argparse
import asyncio
import gc
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from overhead_runs import ColdStart, Cost, LiveThreads, StreamedReply, Turns, Work
from overhead_subjects import SUBJECTS

ALL = [name for name in SUBJECTS if name != "own file"]
STORED = [name for name in ALL if name not in ("while loop", "no timeout")]
PAIR = ["glassloop", "create_agent"]
MAIN = [*PAIR, "bare graph"]
OWN_FILE = ["own file", "create_agent"]

MOST_RUNS = 21

Runs = dict[str, list[Cost]]
"""Each subject's costs, in the order of its runs."""


class Row(NamedTuple):
    work: Work
    subjects: list[str]
    """The first is ours, and the others are its peers."""
    seconds: float
    """No run starts that would end later, but for the first."""
    target: float | None = None
    """The most that glassloop may cost, as a multiple of `create_agent`."""

    @property
    def name(self) -> str:
        return (
            f"{self.work}, the file of glassloop new"
            if self.subjects is OWN_FILE
            else f"{self.work}"
        )


ROWS = [
    Row(Turns(1), ALL, 2),
    Row(Turns(10), ALL, 3),
    Row(Turns(100), ALL, 15, target=1.1),
    Row(Turns(500), MAIN, 8),
    Row(Turns(10, tools=20), ALL, 3),
    Row(Turns(100), OWN_FILE, 6),
    Row(Turns(10, parallel=8), ALL, 4),
    Row(Turns(tools=500, is_first=True), MAIN, 5),
    Row(Turns(1, is_async=True), ALL, 2),
    Row(Turns(10, is_async=True), ALL, 3),
    Row(Turns(500, is_async=True), PAIR, 22, target=1.1),
    Row(Turns(1, "SQLite"), STORED, 3),
    Row(Turns(10, "SQLite"), STORED, 4),
    Row(Turns(10, "SQLite"), OWN_FILE, 4),
    Row(Turns(50, "SQLite"), STORED, 7),
    Row(Turns(500, "SQLite"), [*PAIR, "delta"], 12),
    Row(Turns(1, "SQLite", is_async=True), STORED, 3),
    Row(Turns(50, "SQLite", is_async=True), STORED, 7),
    Row(Turns(store="SQLite", turn=200), [*PAIR, "delta"], 17),
    Row(Turns(store="SQLite", turn=200, is_first=True), PAIR, 14),
    Row(Turns(store="SQLite", turn=2000), PAIR, 14, target=0.45),
    Row(Turns(store="SQLite", turn=150, has_window=True), PAIR, 7),
    Row(Turns(store="SQLite", at_once=200, is_async=True), PAIR, 24, target=1.0),
    Row(Turns(store="Postgres", at_once=200, is_async=True), PAIR, 30, target=1.0),
    Row(Turns(store="SQLite", at_once=200, model_seconds=1, is_async=True), PAIR, 30),
    Row(StreamedReply(), PAIR, 4, target=1.9),
    Row(ColdStart(), PAIR, 12, target=1.0),
    Row(Turns(1, is_traced=True), PAIR, 0),
    Row(Turns(100, is_traced=True), PAIR, 0),
    Row(Turns(50, "SQLite", is_traced=True), PAIR, 0),
    Row(LiveThreads(), PAIR, 0, target=1.75),
]

TABLES = [
    ("CPU time", "cpu", "ms", 1e3),
    ("Wall time", "wall", "ms", 1e3),
    ("The event loop's longest stall", "stall", "ms", 1e3),
    ("Bytes stored", "stored", "MB", 1e-6),
    ("Memory", "memory", "MB", 1e-6),
]


async def measure(row: Row, patience: float = 1) -> Runs:
    """The subjects take turns, forwards and then backwards, so that none always comes first."""
    deadline = time.monotonic() + row.seconds * patience
    runs: Runs = {name: [] for name in row.subjects}
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        once = await row.work.prepare(row.subjects, folder, stack)
        for number in range(MOST_RUNS):
            started = time.monotonic()
            for name in reversed(row.subjects) if number % 2 else row.subjects:
                runs[name].append(await once(name))
            now = time.monotonic()
            if now + (now - started) > deadline:
                break
    return runs


def figure_of(costs: list[Cost], kind: str) -> float:
    return median(getattr(cost, kind) for cost in costs)


def ours(runs: Runs) -> list[Cost]:
    return next(iter(runs.values()))


def ratio(runs: Runs, peer: str, kind: str) -> float:
    pairs = zip(ours(runs), runs[peer], strict=True)
    return median(getattr(own, kind) / getattr(theirs, kind) for own, theirs in pairs)


def table(results: dict[str, Runs], kind: str, unit: str, scale: float) -> str:
    """Our figure, then ours as a share of each peer's. Empty if no row has such a figure."""
    rows = {work: runs for work, runs in results.items() if figure_of(ours(runs), kind)}
    peers = [name for name in ALL[1:] if any(name in runs for runs in rows.values())]
    lines = [
        f"| work | glassloop, {unit} | {' | '.join(f'÷ {peer}' for peer in peers)} |",
        f"|---|{'--:|' * (len(peers) + 1)}",
    ]
    for work, runs in rows.items():
        shares = [ratio(runs, peer, kind) if peer in runs else None for peer in peers]
        cells = ["" if s is None else f"{s:.2f}" if s >= 0.1 else f"1/{1 / s:.0f}" for s in shares]
        own = float(f"{figure_of(ours(runs), kind) * scale:.3g}")
        lines.append(f"| {work} | {own:g} | {' | '.join(cells)} |")
    return "\n".join(lines) if rows else ""


def plot(costs: dict[Work, Runs], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = [
        ("CPU ms a round, no checkpointer", None, "cpu", lambda rounds: 1e3 / rounds),
        ("CPU ms a round, SQLite", "SQLite", "cpu", lambda rounds: 1e3 / rounds),
        ("MB stored, SQLite", "SQLite", "stored", lambda _: 1e-6),
    ]
    names = ["glassloop", "create_agent", "hardened", "delta", "bare graph"]
    colours = ["#0072b2", "#d55e00", "#cc79a7", "#009e73", "#777777"]
    for axes, (title, store, kind, scale) in zip(figure.subplots(1, 3), panels, strict=True):
        works = [work for work in costs if work == Turns(getattr(work, "rounds", 0), store)]
        for name, colour, marker in zip(names, colours, "os^Dx", strict=True):
            rows = [(w.rounds, costs[w][name]) for w in works if name in costs[w]]
            points = [(rounds, figure_of(runs, kind) * scale(rounds)) for rounds, runs in rows]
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


def warm_up() -> None:
    """So that no row pays for an import, and no collection has to look at the libraries."""
    for is_async in (False, True):
        asyncio.run(measure(Row(Turns(store="SQLite", is_async=is_async), STORED, 0)))
    gc.collect()
    gc.freeze()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="ROW", help="named as in the tables")
    parser.add_argument("--patience", type=float, default=1, help="multiplies each row's seconds")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    options = parser.parse_args()
    rows = {row.name: row for row in ROWS}
    if unknown := set(options.only or ()) - rows.keys():
        parser.error(f"there is no row {min(unknown)!r}. There are: {'; '.join(rows)}")
    warm_up()
    results, has_missed = {}, False
    for name in options.only or rows:
        row, started = rows[name], time.monotonic()
        results[name] = runs = asyncio.run(measure(row, options.patience))
        found = ratio(runs, "create_agent", "cpu" if ours(runs)[0].cpu else "memory")
        line = f"{name}: {found:.2f} × create_agent"
        if row.target:
            has_missed |= found > row.target
            line += f", {'MISSES' if found > row.target else 'meets'} its target of {row.target}"
        took = f"runs: {len(ours(runs))}, {time.monotonic() - started:.0f} s"
        print(f"{line} ({took})", file=sys.stderr)
    for title, *columns in TABLES:
        if text := table(results, *columns):
            print(f"#### {title}", text, sep="\n\n", end="\n\n")
    if options.plot:
        plot(
            {rows[n].work: runs for n, runs in results.items() if "glassloop" in runs}, options.plot
        )
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
