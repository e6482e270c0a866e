"""Keeping an event loop responsive while it has many runs.

A loop runs all that is ready before it looks at its sockets again. Runs that started together
would stay in step, and each of their steps would hold up the loop for as long as all of them take.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from weakref import WeakValueDictionary

RUNS_AT_A_TIME = 16
"""Fewer would hold up the loop for less long, but make smaller batches and take more CPU time."""

_lines: WeakValueDictionary[object, deque[asyncio.Future[None]]] = WeakValueDictionary()
"""For each event loop, the runs that wait to go on. Its next `_wake_some` keeps the line alive."""


def wake_in_turn(runs: Iterable[asyncio.Future[None]]) -> None:
    """End these waits after those that came before, a few in each pass of the loop."""
    loop = asyncio.get_running_loop()
    if line := _lines.get(loop):
        line.extend(runs)
    else:
        _lines[loop] = line = deque(runs)
        loop.call_soon(_wake_some, line)


async def give_way() -> None:
    """Go on in a later pass of the loop, as one of a few."""
    wake_in_turn([woken := asyncio.get_running_loop().create_future()])
    await woken


def _wake_some(line: deque[asyncio.Future[None]]) -> None:
    for _ in range(min(len(line), RUNS_AT_A_TIME)):
        if not (run := line.popleft()).cancelled():
            run.set_result(None)
    if line:
        asyncio.get_running_loop().call_soon(_wake_some, line)
