"""Kill agents at random moments, and let processes race, on SQLite and on a private Postgres.

    python benchmarks/soak.py [--kills 200] [--processes 8] [--turns 25] [--seed 0] [--json]

The model is scripted. The exit status is 1 if glassloop lost or repeated anything.
"""

import argparse
import json
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count, product
from pathlib import Path

from soak_subjects import Log, answer_to, ask, open_agent, warm_up

from glassloop import Threads
from glassloop.base.metadata_keys import NOT_RUN

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("scripts", "tests")]
from local_postgres import private_postgres

FORK = multiprocessing.get_context("fork")  # so that a worker need not import anything

MUST_BE_0 = (
    "lost turns",
    "invalid threads",
    "recorded calls run again",
    "recorded results dropped",
    "started calls reported as not run",
    "errors",
)


class Child:
    """A function in a process of its own. This process opens no store, so it is safe to fork."""

    def __init__(self, function, *args):
        self._answers, answer = FORK.Pipe(duplex=False)
        self.process = FORK.Process(target=lambda: answer.send(function(*args)), daemon=True)
        self.process.start()
        answer.close()

    def result(self):
        result = self._answers.recv()
        self.process.join()
        return result


# What a thread should hold


def stored(agent, thread):
    """The thread's messages, with the results that are recorded beside its last checkpoint."""
    threads = Threads(agent)
    config = {"configurable": {"thread_id": thread}}
    return threads.messages(thread) if agent.checkpointer.get_tuple(config) else []


def is_valid(messages):
    """Whether each call has one result, directly after it."""
    waiting = set()
    for message in messages:
        if message.type == "tool" and message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
        elif message.type == "tool" or waiting:
            return False
        else:
            waiting = {call["id"] for call in getattr(message, "tool_calls", ())}
    return not waiting


def results(messages):
    return {m.tool_call_id for m in messages if m.type == "tool" and m.text == "worked"}


def lost(messages, answered, asked=()):
    """The turns that lack their question, or an answer that was given."""
    texts = {message.text for message in messages}
    no_answer = {question for question in answered if answer_to(question) not in texts}
    return len(no_answer | ({*answered, *asked} - texts))


# Kills


def work_until_killed(subject, where, log, thread, is_async, ready):
    with open_agent(subject, where, log) as agent:
        for turn in count():
            ask(agent, thread, question := f"q{turn}", is_async=is_async)
            log.add("answered", question)
            ready.set()


def recover(subject, where, log, thread, resumes):
    """Go on after a kill, with `invoke(None)` or with a new message, and count the harm."""
    with open_agent(subject, where, log) as agent:
        before = stored(agent, thread)
        started, finished = log.names("started"), set(log.names("finished"))
        ask(agent, thread, None if resumes else "new")
        after = agent.get_state({"configurable": {"thread_id": thread}}).values["messages"]
    again = set(log.names("started")[len(started) :])
    asked = [message.text for message in before if message.type == "human"]
    answered = [*log.names("answered"), *(asked if resumes else ["new"])]
    not_run = {m.tool_call_id for m in after if NOT_RUN in m.response_metadata}
    return {
        "kills": 1,
        "kills during a call": int(bool(set(started) - finished)),
        "lost turns": lost(after, answered, asked),
        "invalid threads": int(not is_valid(after)),
        "recorded calls run again": len(again & results(before)),
        "recorded results dropped": len(results(before) - results(after)),
        "started calls reported as not run": len(not_run & set(started)),
        "finished but unrecorded calls run again": len(again & finished - results(before)),
    }


def kills(subject, where, folder, options):
    chance, total = random.Random(options.seed), Counter()
    for number in range(options.kills):
        thread, ready = f"kill-{number}", FORK.Event()
        log = Log(folder / thread)
        worker = Child(work_until_killed, subject, where, log, thread, number % 4 >= 2, ready)
        while not ready.wait(1):
            assert worker.process.is_alive(), "the worker died before its kill"
        time.sleep(chance.uniform(0, 0.15))
        died = not worker.process.is_alive()
        worker.process.kill()
        worker.process.join()
        total.update(Child(recover, subject, where, log, thread, number % 2 == 0).result())
        total["errors"] += died
    return total


# Races


def take_turns(subject, where, log, thread, worker, turns, start):
    errors = 0
    with open_agent(subject, where, log) as agent:
        start.wait()
        for turn in range(turns):
            try:
                ask(agent, thread, question := f"w{worker}t{turn}", is_async=worker % 2 == 1)
                log.add("answered", question)
            except Exception as error:
                print(f"{subject}: {error!r}", file=sys.stderr)
                errors += 1
    return {"turns": turns, "errors": errors}


def inspect(subject, where, log, thread):
    with open_agent(subject, where, log) as agent:
        messages = stored(agent, thread)
    started = log.names("started")
    return {
        "lost turns": lost(messages, log.names("answered")),
        "invalid threads": int(not is_valid(messages)),
        "recorded calls run again": len(started) - len(set(started)),
    }


def races(subject, where, folder, options, *, shared):
    threads = ["shared" if shared else f"own-{n}" for n in range(options.processes)]
    start, total = FORK.Barrier(options.processes, timeout=300), Counter()
    workers = [
        Child(take_turns, subject, where, Log(folder / thread), thread, n, options.turns, start)
        for n, thread in enumerate(threads)
    ]
    for worker in workers:
        total.update(worker.result())
    for thread in set(threads):
        total.update(Child(inspect, subject, where, Log(folder / thread), thread).result())
    return total


def soak(subject, where, folder, options):
    return {
        "kills": kills(subject, where, folder, options),
        "one shared thread": races(subject, where, folder, options, shared=True),
        "separate threads": races(subject, where, folder, options, shared=False),
    }


def print_table(figures):
    first = next(iter(figures.values()))
    print(f"| | {' | '.join(figures)} |\n|---|{'---:|' * len(figures)}")
    for trial, counts in first.items():
        for name in counts:
            cells = (str(column[trial].get(name, 0)) for column in figures.values())
            print(f"| {trial}: {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"kills": 200, "processes": 8, "turns": 25, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--store", choices=["sqlite", "postgres"], action="append")
    parser.add_argument("--subject", choices=["glassloop", "prebuilt"], action="append")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    stores = options.store or ["sqlite", "postgres"]

    warm_up()
    figures = {}
    with ExitStack() as stack:
        server = stack.enter_context(private_postgres(fsync="on")) if "postgres" in stores else None
        for subject, store in product(options.subject or ["glassloop", "prebuilt"], stores):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            where = server.new_database() if store == "postgres" else str(folder / "threads.db")
            figures[f"{subject}, {store}"] = soak(subject, where, folder, options)
    print(json.dumps(figures)) if options.json else print_table(figures)
    ours = [c for name, by in figures.items() if "glassloop" in name for c in by.values()]
    return int(any(counts[name] for counts in ours for name in MUST_BE_0))


if __name__ == "__main__":
    sys.exit(main())
