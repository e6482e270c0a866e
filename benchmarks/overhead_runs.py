"""The kinds of work that overhead.py measures. Each checks that its subjects did the work."""

import asyncio
import gc
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from overhead_subjects import (
    SUBJECTS,
    WINDOW,
    Rounds,
    Talker,
    make_tools,
    saver_for,
    sliding_window,
)

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("scripts", "tests")]
from local_postgres import private_postgres

QUESTION = {"messages": "Fetch the pages."}

MOST_PLAYED = 500
"""Turns. A longer thread gets nearly all of its messages as one input."""

COLD_START = """
import time
from {module} import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import StructuredTool

def fetch(page: int) -> str: ...

tools = [StructuredTool.from_function(fetch, None, f"fetch_{{n}}", "Get.") for n in range({tools})]
create_agent(GenericFakeChatModel(messages=iter(())), tools)
print(time.process_time())
"""

NEW_PROCESS = multiprocessing.get_context("forkserver")
"""It starts from one that has imported the libraries, and has never run a turn."""
NEW_PROCESS.set_forkserver_preload([__name__])


@dataclass(frozen=True)
class Cost:
    cpu: float = 0
    wall: float = 0
    stall: float = 0
    """The longest time for which the event loop was held up."""
    stored: float = 0
    memory: float = 0


RunOnce = Callable[[str], Awaitable[Cost]]
"""What a work's `prepare` gives: it does the work once with the subject of this name."""


@dataclass(frozen=True)
class Turns:
    rounds: int = 1
    store: str | None = None
    tools: int = 1
    parallel: int = 1
    turn: int = 1
    at_once: int = 1
    model_seconds: float = 0
    has_window: bool = False
    is_first: bool = False
    """The first turn of its process. Building the agent is then timed too."""
    is_async: bool = False
    is_traced: bool = False
    """For its peak memory. That makes a run several times as slow, so it has no times."""

    def __str__(self) -> str:
        words = [
            f"{self.at_once:,} turns at once" * (self.at_once > 1),
            f"turn {self.turn:,}" * (self.turn > 1),
            f"{self.rounds} round{'s' * (self.rounds > 1)}" * (self.turn == self.at_once == 1),
            f"{self.tools} tools" * (self.tools > 1),
            f"{self.parallel} calls at once" * (self.parallel > 1),
            f"{self.model_seconds:g} s a reply" * (self.model_seconds > 0),
            "sliding window" * self.has_window,
            self.store,
            "new process" * self.is_first,
            "async" * self.is_async,
            "peak" * self.is_traced,
        ]
        return ", ".join(filter(None, words))

    async def prepare(self, subjects: list[str], folder: str, stack: AsyncExitStack) -> RunOnce:
        files = {name: f"{folder}/{name}.db" for name in subjects}
        if self.turn > 1 and not self.is_first:
            return await later_turns(self, files, stack)
        if self.turn > 1:
            async with AsyncExitStack() as until_copied:
                await later_turns(self, files, until_copied)
        if self.store == "Postgres":
            server = stack.enter_context(private_postgres(fsync="on"))

        async def once(name: str) -> Cost:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                where = self.store and f"{scratch}/run.db"
                if self.store == "Postgres":
                    where = server.new_database()
                elif self.turn > 1:
                    shutil.copy(files[name], f"{scratch}/run.db")
                if not self.is_first:
                    return await first_turn(name, self, where)
                with ProcessPoolExecutor(1, NEW_PROCESS) as process:
                    return process.submit(run_first_turn, name, self, where).result()

        return once


@dataclass(frozen=True)
class StreamedReply:
    words: int = 1000
    tools: int = 50

    def __str__(self) -> str:
        return f"{self.words:,} streamed tokens, {self.tools} tools"

    async def prepare(self, subjects: list[str], *_: object) -> RunOnce:
        model, tools = Talker(words=self.words), make_tools(self.tools)
        agents = {name: SUBJECTS[name](model, tools) for name in subjects}

        async def read(name: str) -> None:
            stream = agents[name].astream(QUESTION, stream_mode="messages")
            pieces = [chunk.text async for chunk, _ in stream]
            check(len("".join(pieces).split()) == self.words < len(pieces) * 1.25, self)

        for name in subjects:
            await read(name)
        return lambda name: timed(partial(read, name))


@dataclass(frozen=True)
class ColdStart:
    tools: int = 50

    def __str__(self) -> str:
        return f"import and create_agent, {self.tools} tools"

    async def prepare(self, *_: object) -> RunOnce:
        async def once(name: str) -> Cost:
            module = {"glassloop": "glassloop", "create_agent": "langchain.agents"}[name]
            program = COLD_START.format(module=module, tools=self.tools)
            return Cost(float(subprocess.check_output([sys.executable, "-c", program])))

        return once


@dataclass(frozen=True)
class LiveThreads:
    """The memory that a stored thread holds while its run waits for the model."""

    turn: int = 51
    threads: int = 5

    def __str__(self) -> str:
        return f"a live thread, turn {self.turn}, SQLite"

    async def prepare(self, _: list[str], folder: str, __: object) -> RunOnce:
        async def once(name: str) -> Cost:
            file = tempfile.mkdtemp(dir=folder) + "/run.db"
            model, work = Rounds(rounds=1, parallel=1), Turns(is_async=True)
            async with saver_for(name, file, is_async=True) as saver:
                agent = SUBJECTS[name](model, make_tools(1), checkpointer=saver)
                for thread in range(self.threads):
                    await agent.ainvoke({"messages": earlier_turns(self.turn - 2)}, on(thread))
                model.barrier.append(barrier := asyncio.Barrier(self.threads + 1))
                gc.collect()
                tracemalloc.start()
                turns = (take_turn(agent, work, self.turn, n) for n in range(self.threads))
                running = asyncio.gather(*turns)
                while barrier.n_waiting < self.threads and not running.done():
                    await asyncio.sleep(0.01)
                await asyncio.sleep(0.5)  # the prebuilt stores in the background
                gc.collect()
                held, _ = tracemalloc.get_traced_memory()
                tracemalloc.stop()
                await (running if running.done() else asyncio.gather(barrier.wait(), running))
            return Cost(memory=held / self.threads)

        return once


Work = Turns | StreamedReply | ColdStart | LiveThreads


def check(is_done: bool, work: Work) -> None:
    if not is_done:
        raise SystemExit(f"A subject did not do the work of {work}.")


def build(subject: str, work: Turns, tools: list[Any], saver: Any) -> Any:
    model = Rounds(rounds=work.rounds, parallel=work.parallel, seconds=work.model_seconds)
    middleware = [sliding_window] if work.has_window else []
    return SUBJECTS[subject](model, tools, checkpointer=saver, middleware=middleware)


def on(thread: int) -> dict[str, Any]:
    return {"configurable": {"thread_id": str(thread)}}


def earlier_turns(count: int) -> list[Any]:
    """The messages of so many turns, and one more question."""
    loop, messages = build("while loop", Turns(), make_tools(1), None), []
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


async def take_turn(agent: Any, work: Turns, number: int, thread: int = 0) -> None:
    config = on(thread)
    state = (
        await agent.ainvoke(QUESTION, config) if work.is_async else agent.invoke(QUESTION, config)
    )
    expected = (2 + work.rounds * (work.parallel + 1)) * number
    *_, result, answer = messages = state["messages"]
    expected = min(expected, WINDOW + 3) if work.has_window else expected
    check((len(messages), len(result.content), answer.content) == (expected, 1024, "Done."), work)


async def timed(work: Callable[[], Awaitable[Any]]) -> Cost:
    gc.collect()
    cpu, wall = time.process_time(), time.perf_counter()
    stall = await work()
    return Cost(time.process_time() - cpu, time.perf_counter() - wall, stall or 0)


async def longest_stall(running: asyncio.Future[Any]) -> float:
    longest = 0.0
    while not running.done():
        before = time.perf_counter()
        await asyncio.sleep(0.005)
        longest = max(longest, time.perf_counter() - before - 0.005)
    await running
    return longest


async def first_turn(subject: str, work: Turns, where: str | None) -> Cost:
    """The work's turn, by an agent and a saver that are new."""
    tools = make_tools(work.tools)

    async def turns() -> float | None:
        agent = built or build(subject, work, tools, saver)
        if work.at_once == 1:
            return await take_turn(agent, work, work.turn)
        each = (take_turn(agent, work, 1, thread) for thread in range(work.at_once))
        return await longest_stall(asyncio.gather(*each))

    async with saver_for(subject, where, work.is_async) as saver:
        built = None if work.is_first else build(subject, work, tools, saver)
        if work.at_once > 1:  # as in a server that is up
            await take_turn(built, work, 1, thread=-1)
        if work.is_traced:
            tracemalloc.start()
            await turns()
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            return Cost(memory=peak)
        cost = await timed(turns)
    return replace(cost, stored=os.path.getsize(where) if where and work.store == "SQLite" else 0)


def run_first_turn(*args: Any) -> Cost:
    return asyncio.run(first_turn(*args))


async def later_turns(work: Turns, files: dict[str, str], stack: AsyncExitStack) -> RunOnce:
    """Play each subject's thread up to the work's turn. Each run is then one more turn."""
    agents, turn = {}, dict.fromkeys(files, work.turn - 1)
    given = work.turn - 4 if work.turn > MOST_PLAYED else 0
    for name, file in files.items():
        saver = await stack.enter_async_context(saver_for(name, file, work.is_async))
        agents[name] = agent = build(name, work, make_tools(work.tools), saver)
        if given:
            agent.invoke({"messages": earlier_turns(given - 1)}, on(0))
        for number in range(given + 1, work.turn):
            await take_turn(agent, work, number)

    async def once(name: str) -> Cost:
        turn[name] += 1
        return await timed(partial(take_turn, agents[name], work, turn[name]))

    return once
