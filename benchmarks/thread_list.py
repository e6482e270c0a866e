"""How long `glassloop threads list` takes to its first rows, in a small and a large SQLite store.

python benchmarks/thread_list.py
"""

import sqlite3
import statistics
import tempfile
import time
from contextlib import closing

from glassloop import ScriptedModel, Threads, create_agent, open_checkpointer

FEW, MANY = 100, 100_000

COPY = """
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
    INSERT INTO {table} SELECT 'copy-' || n, {rest} FROM numbers, {table} WHERE thread_id = '0'
"""


def fill(path: str, threads: int) -> None:
    """A hundred threads are played. The others are copies of the oldest."""
    with open_checkpointer(path) as saver:
        agent = create_agent(ScriptedModel(["Hello."], loop=True), checkpointer=saver)
        for number in range(FEW):
            agent.invoke("Hi.", {"configurable": {"thread_id": str(number)}})
    with closing(sqlite3.connect(path)) as database, database:
        for table in ("checkpoints", "writes") if threads > FEW else ():
            _, *rest = (row[1] for row in database.execute(f"PRAGMA table_info({table})"))
            database.execute(COPY.format(table=table, rest=", ".join(rest)), [threads - FEW])


def seconds_for_20(path: str) -> float:
    started = time.perf_counter()
    with Threads(path) as threads:
        assert [thread.id for thread in threads.list(20)] == [str(99 - n) for n in range(20)]
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = {size: f"{folder}/{size}.db" for size in (FEW, MANY)}
        for size, path in paths.items():
            fill(path, size)
        runs = [{size: seconds_for_20(path) for size, path in paths.items()} for _ in range(21)]
    few, many = (statistics.median(run[size] for run in runs) for size in paths)
    print(f"the first 20 of {FEW}: {few * 1e3:.1f} ms; of {MANY:,}: {many / few:.2f} times that")


if __name__ == "__main__":
    main()
