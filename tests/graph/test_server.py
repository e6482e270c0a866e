"""The project's langgraph.json on LangGraph's own server, with a scripted Ollama behind it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from fake_ollama import FakeOllama, calls
from langgraph_sdk import get_sync_client

ROOT = Path(__file__).parents[2]
PATIENCE = 180


@contextmanager
def dev_server(folder, ollama_url):
    """`langgraph dev` on a copy of the project's files, since it writes beside them."""
    shutil.copy(ROOT / "langgraph.json", folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    # Built from nothing: with a key, a proxy or an exporter in it, the server would call out.
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "OLLAMA_HOST": ollama_url,
        "GLASSLOOP_MODEL": "scripted",
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "1",
        "LANGSMITH_TRACING": "false",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--no-reload"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True)
    try:
        yield wait_for(server, f"http://127.0.0.1:{port}")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def wait_for(server, url):
    give_up = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < give_up:
        with suppress(httpx.TransportError):
            if httpx.get(f"{url}/ok", trust_env=False).is_success:
                return url
        time.sleep(0.2)
    raise AssertionError("langgraph dev did not start; its output is below.")


def test_streams_two_turns_of_a_thread_and_resumes_an_interrupt(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    sums = [calls(("calculator", {"expression": f"{n} * 2"})) for n in range(12)]
    script = [sums[0], "It is zero.", *sums[1:], "Now it is 22."]
    with (
        FakeOllama(script) as ollama,
        dev_server(tmp_path, ollama.url) as url,
        get_sync_client(url=url, api_key=None, timeout=PATIENCE) as client,
    ):
        thread = client.threads.create()["thread_id"]

        def stream(**request):
            """The tokens of a run, and the thread's state after it."""
            parts = list(
                client.runs.stream(thread, "agent", stream_mode="messages-tuple", **request)
            )
            assert [part.data for part in parts if part.event == "error"] == []
            chunks = [part.data[0] for part in parts if part.event == "messages"]
            tokens = [c["content"] for c in chunks if c["type"] != "tool" and c["content"]]
            return tokens, client.threads.get_state(thread)

        tokens, state = stream(input={"messages": [{"role": "user", "content": "0 * 2?"}]})
        assert "".join(tokens) == "It is zero."
        assert len(tokens) > 1
        assert (state["values"]["step_count"], state["values"]["stop_reason"]) == (2, "done")

        _, state = stream(input={"messages": [{"role": "user", "content": "Go on."}]})
        (pause,) = state["interrupts"]
        assert (pause["value"]["limit"], pause["value"]["step_count"]) == ("max_steps", 10)

        tokens, state = stream(command={"resume": True})
        assert "".join(tokens) == "Now it is 22."
        assert (state["values"]["step_count"], state["values"]["stop_reason"]) == (12, "done")
        messages = state["values"]["messages"]
        assert [m["content"] for m in messages if m["type"] == "human"] == ["0 * 2?", "Go on."]
        assert [m["content"] for m in messages if m["type"] == "tool"] == [
            str(n * 2) for n in range(12)
        ]
        assert len(ollama.chats) == len(script)

        nodes = {node["id"] for node in client.assistants.get_graph("agent")["nodes"]}
        assert nodes == {"__start__", "agent", "tools", "guard", "__end__"}
        schemas = client.assistants.get_schemas(client.assistants.search()[0]["assistant_id"])
        assert list(schemas["input_schema"]["properties"]) == ["messages"]
        assert "stop_reason" in schemas["state_schema"]["properties"]
