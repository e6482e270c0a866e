"""Keeping an event loop responsive while it has many runs.

A loop runs all that is ready before it looks at its sockets again. Runs that started together
would stay in step, and each of their steps would hold up the loop for as long as all of them take.
What a step allocates would also live that long, and cost the garbage collector twice the time.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from weakref import WeakValueDictionary

FEWEST_RUNS, MOST_RUNS = 2, 16
"""That go on in one pass of the loop."""

SECONDS_FOR_A_RUN = 0.01
"""A pass that took long wakes more of them, so that a loop with other work does not starve them."""

_lines: WeakValueDictionary[object, deque[asyncio.Future[None]]] = WeakValueDictionary()
"""For each event loop, the runs that wait to go on. Its next `_wake_some` keeps the line alive."""


def wake_in_turn(runs: Iterable[asyncio.Future[None]]) -> None:
    """End these waits after those that came before, a few in each pass of the loop."""
    loop = asyncio.get_running_loop()
    if line := _lines.get(loop):
        line.extend(runs)
    else:
        _lines[loop] = line = deque(runs)
        loop.call_soon(_wake_some, line, time.monotonic())


async def give_way() -> None:
    """Go on in a later pass of the loop, as one of a few."""
    wake_in_turn([woken := asyncio.get_running_loop().create_future()])
    await woken


def _wake_some(line: deque[asyncio.Future[None]], since: float) -> None:
    now = time.monotonic()
    for _ in range(min(len(line), MOST_RUNS, FEWEST_RUNS + int((now - since) / SECONDS_FOR_A_RUN))):
        if not (run := line.popleft()).cancelled():
            run.set_result(None)
    if line:
        asyncio.get_running_loop().call_soon(_wake_some, line, now)
