"""Keeping an event loop responsive while it has many runs.

A loop runs all that is ready before it looks at its sockets again. Runs that started together
would stay in step, and each of their steps would hold up the loop for as long as all of them take.
"""

import asyncio

from glassloop.base.workers import gate

RUNS_AT_A_TIME = 16


async def give_way() -> None:
    """Go on in a later pass of the loop, as one of a few."""
    async with gate(give_way, RUNS_AT_A_TIME):
        await asyncio.sleep(0)
