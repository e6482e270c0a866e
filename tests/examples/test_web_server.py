"""examples/web_server.py, with a scripted model. tests/threads/test_soak.py serves it for real."""

import json
import runpy
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from kit import call

from glassloop import ScriptedModel

SERVER = Path(__file__).parents[2] / "examples" / "web_server.py"


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSLOOP_DB", str(tmp_path / "threads.db"))
    server = runpy.run_path(str(SERVER))
    model = ScriptedModel([call("refund", order="A1", amount=5), "Paid.\n\nevent: back"])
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


@pytest.mark.parametrize(
    ("action", "body"),
    [("messages", {"text": " "}), ("decisions", [{"type": "approve"}]), ("finish", None)],
)
def test_a_request_that_makes_no_sense_gets_an_error_event(client, action, body):
    assert [kind for kind, _ in post(client, action, body)] == ["error"]
    assert client.get("/threads/t").json()["messages"] == []
