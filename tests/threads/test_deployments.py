"""Workers that are forked, and a pooler before Postgres."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress

import psycopg
import pytest
from kit import THREAD
from storage_kit import adder, on, python, run_in_progress, sql, texts, until

from glassloop import ThreadBusy, open_checkpointer

FORKS = """
import asyncio, os, sys
from glassloop import StorageError, open_checkpointer
from storage_kit import adder, on, texts

with open_checkpointer(sys.argv[1]) as saver:
    agent = adder(saver)
    asyncio.run(agent.ainvoke("before", on("t")))
    if os.fork() == 0:
        for use in (
            lambda: agent.invoke("child", on("t")),
            lambda: asyncio.run(agent.ainvoke("child", on("t"))),
            lambda: agent.get_state(on("t")),
            lambda: asyncio.run(agent.aget_state(on("t"))),
        ):
            try:
                use()
            except StorageError as error:
                print("before this process was forked" in str(error))
        sys.exit()
    os.wait()
    print(*texts(agent.invoke("after", on("t")), "human"))
"""


def test_a_forked_child_is_refused_and_its_end_leaves_the_parent_alone(where):
    with python(FORKS, where) as parent:
        assert parent.stdout.read().split() == ["True"] * 4 + ["before", "after"]


@pytest.fixture(params=["transaction", "session"])
def pooled(request, postgres):
    """The address of an empty database, behind a real PgBouncer."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not (program or os.environ.get("CI")):
        pytest.skip("PgBouncer is not installed")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    (postgres.folder / "users").write_text(f'"owner" "{postgres.password}"\n')
    (postgres.folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"pool_mode = {request.param}\nauth_type = scram-sha-256\nauth_file = users\n"
    )
    address = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")

    def is_up():
        with suppress(psycopg.OperationalError):
            return sql(address, "SELECT 1")

    user = ["--user", "nobody"] * (os.geteuid() == 0)
    command = [program, "--quiet", *user, "pgbouncer.ini"]
    with subprocess.Popen(command, cwd=postgres.folder) as pooler:
        try:
            until(is_up)
            yield address
        finally:
            pooler.kill()


HOLDS = """
import sys, time
from glassloop import lock_thread, open_checkpointer

with lock_thread(open_checkpointer(sys.argv[1]), "t"):
    print("held", flush=True)
    time.sleep(600)
"""


def test_runs_take_turns_behind_a_pooler(pooled):
    hasty = on("t", lock_timeout=0)
    with open_checkpointer(pooled) as one, open_checkpointer(pooled) as other:
        for holder, waiter in ((one, other), (other, one)):
            with run_in_progress(holder):
                adder(waiter).invoke("meanwhile", on("u"))
                with pytest.raises(ThreadBusy):
                    adder(waiter).invoke("refused", hasty)
                busy = "SELECT backend_xmin FROM pg_stat_activity WHERE state LIKE '%in trans%'"
                assert sql(pooled, busy) == [(None,)]  # so it holds up no vacuum
        assert sql(pooled, busy) == []
        with python(HOLDS, pooled) as process:
            assert process.stdout.readline() == "held\n"
            with pytest.raises(ThreadBusy):
                adder(one).invoke("refused", hasty)
        assert texts(adder(one).invoke("last", THREAD), "human") == ["slow", "slow", "last"]
