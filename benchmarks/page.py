"""What the page of a long thread costs to write and to open, beside that of a short one.

python benchmarks/page.py [ROUNDS]

The model is scripted. Times are CPU seconds, the least of three, so that load changes them little.
"""

import itertools
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from glassloop import Limits, ScriptedModel, create_agent, draw, open_checkpointer


def look_up(number: int) -> str:
    """Give about a kilobyte of text."""
    return "\n".join(f"Line {line} of entry {number}: some words." for line in range(30))


def written(rounds: int, folder: Path) -> tuple[Path, float]:
    numbers = itertools.count()
    script = [lambda _: {"name": "look_up", "args": {"number": next(numbers)}}]
    with open_checkpointer(folder / f"{rounds}.db") as saver:
        agent = create_agent(
            ScriptedModel(script, loop=True),
            [look_up],
            limits=Limits(max_steps=rounds, on_limit="stop"),
            record=True,
            checkpointer=saver,
        )
        agent.invoke("Go.", {"configurable": {"thread_id": "t"}})
        times = []
        for _ in range(3):
            start = time.process_time()
            file = draw(agent, folder / f"{rounds}.html", thread="t")
            times.append(time.process_time() - start)
    return file, min(times)


def opened(browser: Browser, file: Path) -> float:
    """The time of the page's main thread, until its first frame is drawn."""
    with browser.new_page() as page:
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(file.as_uri())
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        metrics = session.send("Performance.getMetrics")["metrics"]
    return next(float(metric["value"]) for metric in metrics if metric["name"] == "TaskDuration")


def main() -> None:
    if not (chromium := shutil.which("chromium")):
        raise SystemExit("This needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        pages = {n: written(n, Path(folder)) for n in (5, int(next(iter(sys.argv[1:]), 500)))}
        with sync_playwright() as playwright:
            arguments = ["--disable-background-networking"]
            browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
            opening = {n: min(opened(browser, pages[n][0]) for _ in range(3)) for n in pages}
        for rounds, (file, writing) in pages.items():
            print(
                f"{rounds:>4} rounds: {file.stat().st_size / 1e6:.2f} MB, written in "
                f"{writing:.2f} s, opened in {opening[rounds]:.2f} s "
                f"({opening[rounds] / opening[5]:.1f} × the short one)"
            )


if __name__ == "__main__":
    main()
