"""examples/web_server.py under uvicorn, with two workers, steers, stops, leaving and kill -9.

    python benchmarks/soak_web.py [--turns 2000] [--kills 1000] [--minutes 30] [--seed 0] [--json]

The model is scripted. All is on loopback. The exit status is 1 if anything was lost, repeated,
left locked or stopped unasked. It reads /proc, and so needs Linux.
"""

import argparse
import asyncio
import json
import math
import os
import random
import socket
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import count, zip_longest
from pathlib import Path

import httpx
import psycopg
import uvicorn
from soak import FORK, is_valid, lost, print_table, private_postgres, results, stored
from soak_subjects import Log, is_question, warm_up, web_agent

from glassloop import ThreadBusy, lock_thread, open_checkpointer

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import web_server

CLIENTS, TURNS_A_THREAD = 6, 10

MUST_BE_0 = (
    "lost turns",
    "invalid threads",
    "locked threads",
    "recorded calls run again",
    "recorded results dropped",
    "calls run twice with no kill",
    "accepted messages lost",
    "messages doubled",
    "messages out of order",
    "refused messages delivered",
    "stops that reached a later turn",
    "errors",
)

OUTCOMES = {True: "accepted", False: "refused", None: "cut off"}


class Workers:
    """Two uvicorn workers on one socket. An idle process forks them, so that they start at once."""

    def __init__(self, where, folder):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self._pipe, theirs = FORK.Pipe()
            self._keeper = FORK.Process(target=self._keep, args=(theirs, listener, where, folder))
            self._keeper.start()
        self.pids = self._pipe.recv()

    def kill(self, index):
        self._pipe.send(index)
        self.pids = self._pipe.recv()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pipe.send(None)
        self._keeper.join()

    def _keep(self, pipe, listener, where, folder):
        os.environ["GLASSLOOP_DB"] = where
        web_server.build = lambda _, checkpointer: web_agent(checkpointer, folder)
        config = uvicorn.Config(web_server.app, log_level="warning")
        config.load()
        self._pipe.close()

        def start():
            worker = FORK.Process(target=uvicorn.Server(config).run, args=([listener],))
            worker.start()
            return worker

        workers = [start(), start()]
        try:
            while pipe.send([w.pid for w in workers]) or (index := pipe.recv()) is not None:
                workers[index].kill()
                workers[index].join()
                workers[index] = start()
        finally:
            for worker in workers:
                worker.kill()
                worker.join()


class Trial:
    """Clients take turns on threads of their own, and note what they were told."""

    def __init__(self, name, http, agent, folder, chance):
        self.name, self.http, self.agent = name, http, agent
        self.folder, self.chance = folder, chance
        self.counts = Counter(dict.fromkeys(MUST_BE_0, 0))
        self.answered, self.recorded = {}, {}
        self.counts.update({f"{a}s {o}": 0 for a in ("steer", "stop") for o in OUTCOMES.values()})
        self.steers, self.stops = defaultdict(dict), defaultdict(dict)
        """For each thread, whether a message, or a turn's stop, was accepted. None: no answer."""
        self.seconds = 0.2
        """How long a request has taken lately."""

    async def clients(self, goes_on, *, leave):
        async def client(number):
            for turn in count():
                if not goes_on():
                    return
                self.counts["turns"] += 1
                thread = f"{self.name}-{number}-{turn // TURNS_A_THREAD}"
                await asyncio.gather(
                    self.turn(thread, f"q{turn}", leave), self.meddle(thread, turn)
                )

        await asyncio.gather(*map(client, range(CLIENTS)))

    async def turn(self, thread, question, leave):
        """Ask, and approve. After a cut, finish the turn or leave it to the next question."""
        answered, request = self.answered.setdefault(thread, []), ("messages", {"text": question})
        while True:
            events = await self.post(thread, *request, leave and self.chance.random() < 0.6)
            if "approval" in events and "end" in events:
                request = "decisions", [{"type": "approve"}]
            elif "end" in events:
                return answered.append(question)
            elif question in await self.note_stored(thread) and self.chance.random() < 0.5:
                request = "finish", None
            else:
                return None

    async def meddle(self, thread, turn):
        """Steer or stop at random moments: before the turn starts, within it and after its end."""
        for number in range(self.chance.randrange(3)):
            await asyncio.sleep(self.chance.uniform(0, 0.7 * self.seconds))
            if self.chance.random() < 0.25:
                self.stops[thread][turn] = await self.send(thread, "stop", None)
                return
            text = f"mind {turn}.{number}"
            self.steers[thread][text] = await self.send(thread, "steer", {"text": text})

    async def send(self, thread, action, body):
        try:
            response = await self.http.post(f"/threads/{thread}/{action}", json=body)
            is_accepted = response.raise_for_status().json()["accepted"]
        except httpx.TransportError:
            self.counts["errors"] += self.name != "kills"
            is_accepted = None
        self.counts[f"{action}s {OUTCOMES[is_accepted]}"] += 1
        return is_accepted

    async def post(self, thread, action, body, leaves):
        """The names of the events that arrived."""
        events, started = [], time.monotonic()
        try:
            async with (
                asyncio.timeout(self.chance.uniform(0, self.seconds) if leaves else None),
                self.http.stream("POST", f"/threads/{thread}/{action}", json=body) as response,
            ):
                async for line in response.raise_for_status().aiter_lines():
                    if events[-1:] == ["error"] and line:
                        print(f"{thread}: {line}", file=sys.stderr)
                    events += [line.removeprefix("event: ")] * line.startswith("event: ")
        except TimeoutError:
            self.counts["clients that left"] += 1
        except httpx.TransportError:
            self.counts["requests cut off" if self.name == "kills" else "errors"] += 1
        else:
            self.counts["errors"] += "end" not in events
            if not leaves:
                self.seconds += (time.monotonic() - started - self.seconds) / 10
        return events

    async def note_stored(self, thread):
        """Note how often each call with a recorded result has run. Give the stored questions."""
        messages = await asyncio.to_thread(stored, self.agent, thread)
        runs = Counter(Log(self.folder / thread).names("started"))
        for call_id in results(messages):
            self.recorded.setdefault(thread, {}).setdefault(call_id, runs[call_id])
        return [message.text for message in messages if is_question(message)]

    async def inspect(self):
        """With the workers still up, so that a lock which one of them forgot is still held."""
        for thread, answered in self.answered.items():
            try:
                async with lock_thread(self.agent, thread, timeout=10):
                    asked = await self.note_stored(thread)
                    config = {"configurable": {"thread_id": thread}}
                    returned = (await self.agent.ainvoke("last", config))["messages"]
            except ThreadBusy:
                self.counts["locked threads"] += 1
                continue
            messages, log = stored(self.agent, thread), Log(self.folder / thread)
            runs, recorded = Counter(log.names("started")), self.recorded.get(thread, {})
            returns = Counter(log.names("finished"))
            stopped = cancelled_turns(messages)
            answered = [question for question in answered if int(question[1:]) not in stopped]
            self.counts.update(harm_to_messages(messages, self.steers[thread]))
            twice = sum(times > 1 for times in runs.values())
            self.counts.update(
                {
                    "lost turns": lost(messages, answered, asked),
                    "invalid threads": not is_valid(messages) or messages != returned,
                    "recorded calls run again": sum(runs[id] > n for id, n in recorded.items()),
                    "recorded results dropped": len(recorded.keys() - results(messages)),
                    "calls run twice with no kill": 0 if self.name == "kills" else twice,
                    "stops that reached a later turn": unasked(stopped, self.stops[thread]),
                    "turns stopped": len(stopped),
                    "calls": len(runs),
                    "calls cut off from their record, and run to the end twice": sum(
                        times > 1 for times in returns.values()
                    ),
                }
            )
        return self.counts


def harm_to_messages(messages, steers):
    """One whose sender got no answer may be there or not, but not twice."""
    found = [message.text for message in messages if message.text in steers]
    accepted = [text for text, is_accepted in steers.items() if is_accepted]
    in_order = [text for text in accepted if text in found]
    return {
        "accepted messages lost": len(accepted) - len(in_order),
        "messages doubled": len(found) - len(set(found)),
        "messages out of order": in_order != [text for text in found if text in accepted],
        "refused messages delivered": sum(steers[text] is False for text in found),
    }


def cancelled_turns(messages):
    """Their numbers. The turn "last" comes after all."""
    turns = set()
    for message in messages:
        if is_question(message):
            turn = math.inf if message.text == "last" else int(message.text[1:])
        elif message.response_metadata.get("stop_reason_of_turn") == "cancelled":
            turns.add(turn)
    return turns


def unasked(stopped, stops):
    """Each stopped turn needs a stop of its own, which was not refused and not sent before it."""
    sent = sorted((turn for turn in stops if stops[turn] is not False), reverse=True)
    pairs = zip_longest(sorted(stopped, reverse=True), sent, fillvalue=-1)
    return sum(turn > stop for turn, stop in pairs)


def usage(workers, where):
    """Of both workers together."""
    total = Counter()
    for pid in workers.pids:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        status = dict(line.split(":", 1) for line in lines)
        total["MB"] += int(status["VmRSS"].split()[0]) // 1024
        total["OS threads"] += int(status["Threads"])
        total["open files"] += len(os.listdir(f"/proc/{pid}/fd"))
    total["connections"] = 0
    if where.startswith("postgresql://"):
        with psycopg.connect(where) as connection:
            query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'glassloop'"
            total["connections"] = connection.execute(query).fetchone()[0]
    return total


async def leaving(trial, workers, where, turns, seconds):
    used, started = {}, time.time()

    def is_within(share):
        return trial.counts["turns"] < share * turns and time.time() < started + share * seconds

    for share, name in ((0.25, "after a quarter"), (0.5, "after half"), (1, "at the end")):
        await trial.clients(partial(is_within, share), leave=True)
        trial.name += "+"
        used |= {f"{key} {name}": value for key, value in usage(workers, where).items()}
    return {**await trial.inspect(), **dict(sorted(used.items(), key=lambda item: item[0][:4]))}


async def killing(trial, workers, kills, deadline):
    async def kill():
        while trial.counts["kills"] < kills and time.time() < deadline:
            await asyncio.sleep(trial.chance.uniform(0, 2 * min(trial.seconds, 1)))
            await asyncio.to_thread(workers.kill, trial.chance.randrange(2))
            trial.counts["kills"] += 1

    killer = asyncio.create_task(kill())
    await trial.clients(lambda: not killer.done(), leave=False)
    await killer
    return await trial.inspect()


async def soak(workers, where, folder, options):
    chance, limits = random.Random(options.seed), httpx.Limits(max_keepalive_connections=0)
    client = httpx.AsyncClient(base_url=workers.url, timeout=120, limits=limits, trust_env=False)
    async with open_checkpointer(where) as checkpointer, client as http:
        parts = http, web_agent(checkpointer, folder), folder, chance
        seconds = 60 * options.minutes
        first = Trial("leaving", *parts), workers, where, options.turns, seconds
        figures = {"leaving": await leaving(*first)}
        second = Trial("kills", *parts), workers, options.kills, time.time() + seconds
        return figures | {"kills": await killing(*second)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"turns": 2000, "kills": 1000, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--minutes", type=float, default=30, help="the most for each trial")
    parser.add_argument("--store", choices=["sqlite", "postgres"], action="append")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    warm_up()
    figures = {}
    for store in options.store or ["sqlite", "postgres"]:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            where = str(folder / "threads.db")
            if store == "postgres":
                where = stack.enter_context(private_postgres(fsync="on")).new_database()
            workers = stack.enter_context(Workers(where, folder))
            figures[store] = asyncio.run(soak(workers, where, folder, options))
    print(json.dumps(figures)) if options.json else print_table(figures)
    return int(any(c[name] for by in figures.values() for c in by.values() for name in MUST_BE_0))


if __name__ == "__main__":
    sys.exit(main())
