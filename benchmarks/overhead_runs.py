"""How overhead.py measures one row. The subjects take turns, and each one's work is checked."""

import asyncio
import gc
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from overhead_subjects import SUBJECTS, WINDOW, Rounds, make_tools, saver_for, sliding_window

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("scripts", "tests")]
from local_postgres import private_postgres

QUESTION = {"messages": "Fetch the pages."}

MOST_PLAYED = 500
"""Turns. A longer thread gets nearly all of its messages as one input."""

NEW_PROCESS = multiprocessing.get_context("forkserver")
"""It starts from one that has imported the libraries, and has never run a turn."""
NEW_PROCESS.set_forkserver_preload([__name__])


@dataclass(frozen=True)
class Work:
    rounds: int = 1
    store: str | None = None
    tools: int = 1
    parallel: int = 1
    turn: int = 1
    at_once: int = 1
    has_window: bool = False
    is_first: bool = False
    """The first turn of its process. Building the agent is then timed too."""
    is_async: bool = False

    def __str__(self) -> str:
        words = [
            f"{self.at_once:,} turns at once" * (self.at_once > 1),
            f"turn {self.turn:,}" * (self.turn > 1),
            f"{self.rounds} round{'s' * (self.rounds > 1)}" * (self.turn == self.at_once == 1),
            f"{self.tools} tools" * (self.tools > 1),
            f"{self.parallel} calls at once" * (self.parallel > 1),
            "sliding window" * self.has_window,
            self.store,
            "new process" * self.is_first,
            "async" * self.is_async,
        ]
        return ", ".join(filter(None, words))


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    stall: float = 0
    """The longest time for which the event loop was held up."""
    stored: float = 0
    memory: float = 0


def build(subject: str, work: Work, tools: list[Any], saver: Any) -> Any:
    model = Rounds(rounds=work.rounds, parallel=work.parallel)
    middleware = [sliding_window] if work.has_window else []
    return SUBJECTS[subject](model, tools, checkpointer=saver, middleware=middleware)


@asynccontextmanager
async def opened(subject: str, work: Work, where: str | None) -> AsyncIterator[Any]:
    async with saver_for(subject, where, work.is_async) as saver:
        yield build(subject, work, make_tools(work.tools), saver)


def on(thread: int) -> dict[str, Any]:
    return {"configurable": {"thread_id": str(thread)}}


def earlier_turns(count: int) -> list[Any]:
    """The messages of so many turns, and one more question."""
    loop, messages = build("while loop", Work(), make_tools(1), None), []
    _, call, result, answer = loop.invoke(QUESTION, None)["messages"]
    for number in range(count):
        id = f"call_1_{number}"
        messages += [
            HumanMessage(QUESTION["messages"]),
            AIMessage("", tool_calls=[{**call.tool_calls[0], "id": id}]),
            ToolMessage(result.content, tool_call_id=id, name=result.name),
            AIMessage(answer.content),
        ]
    return [*messages, HumanMessage(QUESTION["messages"])]


async def take_turn(agent: Any, work: Work, number: int, thread: int = 0) -> None:
    config = on(thread)
    state = (
        await agent.ainvoke(QUESTION, config) if work.is_async else agent.invoke(QUESTION, config)
    )
    expected = (2 + work.rounds * (work.parallel + 1)) * number
    *_, result, answer = messages = state["messages"]
    expected = min(expected, WINDOW + 3) if work.has_window else expected
    if (len(messages), len(result.content), answer.content) != (expected, 1024, "Done."):
        raise SystemExit(f"A subject did not do the work of {work}.")


async def timed(agent: Callable[[], Any], work: Work, number: int = 1) -> Cost:
    stalls = [0.0]

    async def tick(turns: asyncio.Future[Any]) -> None:
        while not turns.done():
            before = time.perf_counter()
            await asyncio.sleep(0.005)
            stalls.append(time.perf_counter() - before - 0.005)

    cpu, wall = time.process_time(), time.perf_counter()
    if work.at_once == 1:
        await take_turn(agent(), work, number)
    else:
        turns = asyncio.gather(*(take_turn(agent(), work, 1, n) for n in range(work.at_once)))
        await tick(turns)
        await turns
    return Cost(time.process_time() - cpu, time.perf_counter() - wall, max(stalls))


async def first_turn(subject: str, work: Work, where: str | None, trace: bool = False) -> Cost:
    """The work's turn, by an agent and a saver that are new."""
    tools = make_tools(work.tools)
    async with saver_for(subject, where, work.is_async) as saver:
        built = None if work.is_first else build(subject, work, tools, saver)
        gc.collect()
        if trace:
            tracemalloc.start()
        cost = await timed(lambda: built or build(subject, work, tools, saver), work, work.turn)
        memory = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    stored = os.path.getsize(where) if where and work.store == "SQLite" else 0
    return replace(cost, stored=stored, memory=memory)


def run_first_turn(*args: Any) -> Cost:
    return asyncio.run(first_turn(*args))


async def later_turns(work: Work, files: dict[str, str], runs: int) -> list[dict[str, Cost]]:
    """Play each subject's thread from its start, and time the turns around the work's."""
    async with AsyncExitStack() as stack:
        agents = {
            name: await stack.enter_async_context(opened(name, work, file))
            for name, file in files.items()
        }
        first = work.turn - runs // 2
        given = first - 4 if first > MOST_PLAYED else 0
        for agent in agents.values():
            if given:
                agent.invoke({"messages": earlier_turns(given - 1)}, on(0))
            for number in range(given + 1, first):
                await take_turn(agent, work, number)
        return [
            {name: await timed(lambda a=agent: a, work, number) for name, agent in agents.items()}
            for number in range(first, first + runs)
        ]


def measure(work: Work, subjects: list[str], runs: int, trace: bool) -> dict[str, Cost]:
    """Each subject's median cost. With `trace`, one more run gives its peak memory."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if work.store == "Postgres":
            server = stack.enter_context(private_postgres(fsync="on"))
        files = {name: f"{folder}/{name}.db" for name in subjects}

        def once(name: str, trace: bool = False) -> Cost:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                where = work.store and f"{scratch}/run.db"
                if work.store == "Postgres":
                    where = server.new_database()
                elif work.turn > 1:
                    shutil.copy(files[name], f"{scratch}/run.db")
                if not work.is_first:
                    return run_first_turn(name, work, where, trace)
                with ProcessPoolExecutor(1, NEW_PROCESS) as process:
                    return process.submit(run_first_turn, name, work, where).result()

        if work.turn > 1 and not work.is_first:
            costs = asyncio.run(later_turns(work, files, runs))
        else:
            if work.turn > 1:
                asyncio.run(later_turns(work, files, 0))
            costs = [{name: once(name) for name in subjects} for _ in range(runs)]
        medians = {}
        for name in subjects:
            each = zip(*(astuple(run[name]) for run in costs), strict=True)
            medians[name] = Cost(*map(statistics.median, each))
            if trace and name in subjects[:2]:
                medians[name] = replace(medians[name], memory=once(name, trace=True).memory)
        return medians


def warm_up() -> None:
    """So that no row pays for an import, and no collection has to look at the libraries."""
    for is_async in (False, True):
        measure(Work(store="SQLite", is_async=is_async), ["glassloop", "hardened"], 1, False)
    gc.collect()
    gc.freeze()
