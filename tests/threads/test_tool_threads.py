"""Sync tools under `ainvoke` have a bound on their threads, and each tool has its own."""

import asyncio
import threading
import time

import pytest
from kit import add, call, results
from storage_kit import PATIENCE, calls_then_answer, texts, until

from glassloop import Limits, create_agent


@pytest.fixture
def hang():
    release = threading.Event()

    def hang(n: int) -> str:
        """Wait for the test."""
        hang.entered.append(n)
        release.wait(PATIENCE)
        return "at last"

    hang.entered, hang.release = [], release.set
    yield hang
    release.set()


def calling(tool, times, **limits):
    calls = [call(tool.__name__, n=n) for n in range(times)]
    return create_agent(calls_then_answer(*calls), [tool], limits=Limits(**limits))


async def test_calls_wait_their_turn_and_other_tools_do_not(hang):
    runs = asyncio.gather(*(calling(hang, 40).ainvoke("go") for _ in range(2)))
    await asyncio.to_thread(until, lambda: len(hang.entered) >= 64)
    other = create_agent(calls_then_answer(call("add", a=1, b=2)), [add])
    assert texts(await other.ainvoke("go"), "tool") == ["3"]
    assert len(hang.entered) == 64
    hang.release()
    assert [texts(state, "tool") for state in await runs] == [["at last"] * 40] * 2


async def test_calls_that_time_out_make_room_until_too_many_hang(hang):
    state = await calling(hang, 330, tool_timeout=0.05).ainvoke("go")
    timed_out = sum("timed out" in text for text in texts(state, "tool"))
    assert 256 <= timed_out < 256 + 64
    assert sum("still hang" in text for text in texts(state, "tool")) == 330 - timed_out
    await asyncio.to_thread(until, lambda: len(hang.entered) == timed_out)
    hang.release()
    deadline = time.monotonic() + PATIENCE
    while results(await calling(hang, 1).ainvoke("go"))[0].status == "error":
        assert time.monotonic() < deadline
