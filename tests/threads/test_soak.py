"""A quick, seeded run of benchmarks/soak.py, and one of benchmarks/soak_web.py."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"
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
    figures = figures_of(SOAK.with_name("soak_web.py"), "--turns", "24", "--kills", "6")
    assert list(figures) == ["sqlite", "postgres"]
    for trials in figures.values():
        assert (trials["leaving"]["turns"], trials["kills"]["kills"]) == (24, 6)
        assert trials["leaving"]["clients that left"]
        assert trials["leaving"]["calls run twice with no kill"] == 0
        assert trials["kills"]["requests cut off"]
        harm = [counts[name] for counts in trials.values() for name in (*HARM, "locked threads")]
        assert harm == [0] * 10
