"""`make soak`: short, seeded runs of soak.py and soak_web.py."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import soak_web
from langchain_core.messages import HumanMessage

SOAK = Path(__file__).with_name("soak.py")
HARM = ("lost turns", "invalid threads", "recorded calls run again", "errors")


def soak(*options):
    sizes = ["--kills", "8", "--processes", "3", "--turns", "3", "--seed", "1"]
    return figures_of(SOAK, *sizes, *options)


def figures_of(script, *options):
    command = [sys.executable, script, "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_nothing_is_lost_on_either_store():
    figures = soak("--subject", "glassloop")
    assert list(figures) == ["glassloop, sqlite", "glassloop, postgres"]
    for trials in figures.values():
        assert (trials["kills"]["kills"], trials["one shared thread"]["turns"]) == (8, 9)
        assert [counts[name] for counts in trials.values() for name in HARM] == [0] * 12


def test_the_soak_can_see_a_loss():
    figures = soak("--subject", "prebuilt", "--store", "sqlite", "--kills", "0", "--turns", "6")
    assert figures["prebuilt, sqlite"]["one shared thread"]["lost turns"] > 0


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_web_server_loses_nothing_to_clients_that_leave_or_to_kills():
    figures = figures_of(SOAK.with_name("soak_web.py"), "--turns", "60", "--kills", "12")
    assert list(figures) == ["sqlite", "postgres"]
    for trials in figures.values():
        assert (trials["leaving"]["turns"], trials["kills"]["kills"]) == (60, 12)
        assert trials["leaving"]["clients that left"]
        assert trials["kills"]["requests cut off"]
        for name in ("steers accepted", "steers refused", "turns stopped"):
            assert sum(counts[name] for counts in trials.values()), name
        assert not any(counts[name] for counts in trials.values() for name in soak_web.MUST_BE_0)


def test_the_web_soak_can_see_harm_to_messages_and_a_stop_that_came_late():
    steers = {"first": True, "second": True, "lost": True, "refused": False, "unsure": None}
    thread = map(HumanMessage, ["second", "first", "refused", "unsure", "unsure"])
    assert [*soak_web.harm_to_messages(thread, steers).values()] == [1, 1, 1, 1]
    assert soak_web.unasked({3, 7}, {3: True, 5: False, 7: None}) == 0
    assert soak_web.unasked({3, 4, 7}, {3: True, 4: False, 7: True})
