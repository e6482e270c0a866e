"""What the loop itself costs, beside the prebuilt: CPU time, wall time, bytes and memory.

    python benchmarks/overhead.py [--only WORDS] [--plot FILE]

The model is scripted and instant, and each tool result is 1 KB. The subjects take turns within
each row, and a figure is the median of its runs. Building the agent is not timed.
"""

import argparse
import asyncio
import gc
import shutil
import statistics
import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass, replace
from pathlib import Path

from overhead_subjects import SUBJECTS, Rounds, make_tools, saver_for

CONFIG = {"configurable": {"thread_id": "t"}}
PREBUILTS = ["create_agent", "hardened", "delta"]
QUESTION = {"messages": "Fetch the pages."}


@dataclass(frozen=True)
class Work:
    rounds: int
    sqlite: bool = False
    tools: int = 1
    parallel: int = 1
    turn: int = 1
    is_async: bool = False

    def __str__(self) -> str:
        words = [
            f"turn {self.turn}" * (self.turn > 1),
            f"{self.rounds} round{'s' * (self.rounds > 1)}",
            f"{self.tools} tools" * (self.tools > 1),
            f"{self.parallel} calls at once" * (self.parallel > 1),
            "SQLite" if self.sqlite else "no checkpointer",
            "async" * self.is_async,
        ]
        return ", ".join(filter(None, words))

    @property
    def runs(self) -> int:
        return {1: 41, 10: 15, 50: 13, 100: 17}.get(self.rounds, 3) if self.turn == 1 else 9


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    stored: float
    memory: float


_SYNC = [
    *(Work(rounds) for rounds in (1, 10, 100, 500)),
    Work(10, tools=20),
    Work(10, parallel=8),
    *(Work(rounds, sqlite=True) for rounds in (1, 10, 50, 500)),
    Work(1, sqlite=True, turn=200),
]
WORKS = [*_SYNC, *(replace(work, is_async=True) for work in _SYNC)]


async def play(subject: str, work: Work, path: Path | None, turns: int, trace: bool) -> Cost:
    """Play turns on the thread at `path`, and give the cost of the last."""
    model = Rounds(
        rounds=work.rounds, parallel=work.parallel, replies=10**4 * (work.rounds + 1) * turns
    )
    async with saver_for(subject, path, work.is_async) as saver:
        agent = SUBJECTS[subject](model, make_tools(work.tools), saver)
        for turn in range(turns):
            if turn == turns - 1:
                gc.collect()
            if trace:
                tracemalloc.start()
            cpu, wall = time.process_time(), time.perf_counter()
            state = (
                await agent.ainvoke(QUESTION, CONFIG)
                if work.is_async
                else agent.invoke(QUESTION, CONFIG)
            )
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
            memory = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    results = [m for m in state["messages"] if m.type == "tool" and len(m.content) == 1024]
    expected = work.rounds * work.parallel * (turns if turns > 1 else work.turn)
    if len(results) != expected or state["messages"][-1].content != "Done.":
        raise SystemExit(f"{subject} did not do the work of {work}.")
    return Cost(cpu, wall, path.stat().st_size if path else 0, memory)


def measure(work: Work, folder: Path) -> dict[str, Cost]:
    subjects = [name for name in SUBJECTS if not (work.sqlite and name == "while loop")]
    if work.turn > 1:
        for name in subjects:
            asyncio.run(play(name, work, folder / f"{name}.db", work.turn - 1, trace=False))

    def once(name: str, trace: bool = False) -> Cost:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = Path(scratch, "run.db")
            if work.turn > 1:
                shutil.copy(folder / f"{name}.db", path)
            return asyncio.run(play(name, work, path if work.sqlite else None, 1, trace))

    runs = [{name: once(name) for name in subjects} for _ in range(work.runs)]
    traced = {name: once(name, trace=True) for name in subjects}  # last, so no import counts
    return {
        name: replace(
            traced[name],
            cpu=statistics.median(run[name].cpu for run in runs),
            wall=statistics.median(run[name].wall for run in runs),
        )
        for name in subjects
    }


def table(costs: dict[Work, dict[str, Cost]], kind: str, unit: str, scale: float) -> str:
    """Our figure, then ours as a share of each peer's."""
    peers = PREBUILTS if kind == "stored" else [*SUBJECTS][1:]
    lines = [
        f"| work | glassloop, {unit} | {' | '.join(f'÷ {peer}' for peer in peers)} |",
        f"|---|{'--:|' * (len(peers) + 1)}",
    ]
    for work, row in costs.items():
        if ours := getattr(row["glassloop"], kind):
            shares = [ours / getattr(row[peer], kind) if peer in row else None for peer in peers]
            cells = [
                "" if s is None else f"{s:.2f}" if s >= 0.1 else f"1/{1 / s:.0f}" for s in shares
            ]
            lines.append(f"| {work} | {float(f'{ours * scale:.3g}'):g} | {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(costs: dict[Work, dict[str, Cost]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = [
        ("CPU ms a round, no checkpointer", False, lambda cost, rounds: 1e3 * cost.cpu / rounds),
        ("CPU ms a round, SQLite", True, lambda cost, rounds: 1e3 * cost.cpu / rounds),
        ("MB stored, SQLite", True, lambda cost, _: cost.stored / 1e6),
    ]
    names = ["glassloop", *PREBUILTS, "while loop"]
    colours = ["#0072b2", "#d55e00", "#cc79a7", "#009e73", "#777777"]
    for axes, (title, sqlite, height) in zip(figure.subplots(1, 3), panels, strict=True):
        works = [work for work in costs if work == Work(work.rounds, sqlite)]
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
    works = [work for work in WORKS if not options.only or str(work) in options.only]
    if not works:
        parser.error(f"no such row. There are: {'; '.join(map(str, WORKS))}")
    costs = {}
    for work in works:
        with tempfile.TemporaryDirectory() as folder:
            costs[work] = measure(work, Path(folder))
        times = ", ".join(f"{name} {cost.cpu * 1e3:.1f}" for name, cost in costs[work].items())
        print(f"{work}; CPU ms: {times}", file=sys.stderr)
    print("### CPU time", table(costs, "cpu", "ms", 1e3), sep="\n\n", end="\n\n")
    print("### Wall time", table(costs, "wall", "ms", 1e3), sep="\n\n", end="\n\n")
    print("### Bytes stored", table(costs, "stored", "MB", 1e-6), sep="\n\n", end="\n\n")
    print("### Peak memory", table(costs, "memory", "MB", 1e-6), sep="\n\n")
    if options.plot:
        plot(costs, options.plot)


if __name__ == "__main__":
    main()
