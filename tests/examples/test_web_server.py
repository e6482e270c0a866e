"""examples/web_server.py, with a scripted model. benchmarks/soak_web.py serves it for real."""

import json
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from kit import call

from glassloop import ScriptedModel

SERVER = Path(__file__).parents[2] / "examples" / "web_server.py"


@pytest.fixture
def script():
    return [call("refund", order="A1", amount=5), "Paid.\n\nevent: back"]


@pytest.fixture
def client(script, tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSLOOP_DB", str(tmp_path / "threads.db"))
    server = runpy.run_path(str(SERVER))
    model = ScriptedModel(script)
    server["show"].__globals__["build"] = lambda _, saver: server["build"](model, saver)
    with TestClient(server["app"]) as client:
        yield client


def post(client, action, body=None):
    blocks = client.post(f"/threads/t/{action}", json=body).raise_for_status().text.split("\n\n")
    fields = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks[:-1]]
    return [(event["event"], json.loads(event["data"])) for event in fields]


def test_a_refund_waits_for_a_sound_decision(client):
    *_, (kind, approval), end = post(client, "messages", {"text": "Refund A1."})
    assert (kind, end) == ("approval", ("end", {}))
    assert client.get("/threads/t").json()["approvals"] == [approval]
    assert [kind for kind, _ in post(client, "decisions", [{"type": "maybe"}])] == ["error"]

    events = post(client, "decisions", [{"type": "approve"}])
    assert "".join(data for kind, data in events if kind == "token") == "Paid.\n\nevent: back"
    thread = client.get("/threads/t").json()
    assert [data for kind, data in events if kind == "message"] == thread["messages"][2:]
    assert (thread["messages"][2]["text"], thread["is_finished"]) == (
        "Refunded 5.00 for order A1.",
        True,
    )


def test_a_paused_turn_is_steered_and_a_finished_one_is_not(client):
    def steer(text):
        return client.post("/threads/t/steer", json={"text": text})

    post(client, "messages", {"text": "Refund A1."})
    assert steer("Be brief.").json() == {"accepted": True}
    assert (steer(" ").status_code, steer("x" * 10**6).status_code) == (422, 422)
    events = post(client, "decisions", [{"type": "approve"}])
    assert [data["role"] for kind, data in events if kind == "message"] == ["tool", "human", "ai"]
    assert steer("Thanks.").json() == {"accepted": False}


ASKED, RELEASE = threading.Event(), threading.Event()


@pytest.mark.parametrize("script", [[lambda _: ASKED.set() or (RELEASE.wait(60) and "Late.")]])
def test_a_hung_turn_is_stopped(client):
    with ThreadPoolExecutor(1) as pool:
        turn = pool.submit(post, client, "messages", {"text": "Go."})
        try:
            assert ASKED.wait(60)
            assert client.post("/threads/t/stop").json() == {"accepted": True}
            assert ("stop_reason", "cancelled") in turn.result(30)
        finally:
            RELEASE.set()
    assert client.post("/threads/t/stop").json() == {"accepted": False}


def test_a_client_lowers_the_limits_of_a_whole_turn_and_never_raises_them(client):
    for more in ({"max_steps": 26}, {"max_steps": None}, {"max_seconds": 1e9}, {"on_limit": "ask"}):
        assert client.post("/threads/t/messages", json={"text": "Go.", **more}).status_code == 422
    post(client, "messages", {"text": "Refund A1.", "max_steps": 1})
    assert ("stop_reason", "max_steps") in post(client, "decisions", [{"type": "approve"}])


@pytest.mark.parametrize(
    ("action", "body"),
    [("messages", {"text": " "}), ("decisions", [{"type": "approve"}]), ("finish", None)],
)
def test_a_request_that_makes_no_sense_gets_an_error_event(client, action, body):
    assert [kind for kind, _ in post(client, action, body)] == ["error"]
    assert client.get("/threads/t").json()["messages"] == []
