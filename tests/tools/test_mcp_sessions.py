"""`mcp_tools` with real servers: a session's life, and each way in which it fails."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import uvicorn
from kit import call, results
from mcp.server.mcpserver import Context, MCPServer
from mcp_kit import listed, server
from starlette.responses import JSONResponse, Response

from glassloop import Limits, ScriptedModel, UsageError, create_agent
from glassloop.tools import mcp_tools

NAMES = ["note", "notes", "pid", "spawn", "die", "meet", "give"]
ODD = server([listed(name) for name in NAMES])
KEY = "k3y-0f-the-sh0p"


def turn(tools, *steps, is_async=False, **options):
    agent = create_agent(ScriptedModel([*steps, "Done."]), tools, **options)
    return results(asyncio.run(agent.ainvoke("Go.")) if is_async else agent.invoke("Go."))


def use(tools, name, /, **arguments):
    [tool] = (tool for tool in tools if tool.name == name)
    return tool.invoke({"type": "tool_call", "id": "1", "name": name, "args": arguments}).text


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


def test_one_session_serves_every_thread_and_loop():
    with mcp_tools({"odd": ODD}) as tools, ThreadPoolExecutor() as pool:
        turn(tools, call("note", text="sync"))
        turn(tools, call("note", text="async"), is_async=True)
        pool.submit(use, tools, "note", text="thread").result()
        assert json.loads(use(tools, "notes")) == ["sync", "async", "thread"]


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_run_in_parallel(is_async):
    with mcp_tools({"odd": ODD}) as tools:
        met = turn(tools, [call("meet"), call("meet")], is_async=is_async)
    assert [result.text for result in met] == ['"met"'] * 2


async def test_no_process_outlives_the_block_and_a_later_call_is_explained():
    async with mcp_tools({"mcpServers": {"odd": ODD}}) as tools:
        pid, child = use(tools, "pid"), use(tools, "spawn")
        unanswered = asyncio.create_task(tools[NAMES.index("meet")].ainvoke({}))
        await asyncio.sleep(0.05)
        assert not has_ended(child)
    assert has_ended(pid)
    eventually(lambda: has_ended(child))
    with pytest.raises(UsageError, match="Run the agent inside the block"):
        await unanswered
    with pytest.raises(UsageError, match="Run the agent inside the block"):
        use(tools, "pid")


async def test_a_start_that_is_cancelled_leaves_no_process(tmp_path):
    mark = tmp_path / "pid"
    silent = {"command": "sh", "args": ["-c", f"echo $$ > {mark}; cat > /dev/null"]}
    starting = asyncio.create_task(mcp_tools({"silent": silent}).__aenter__())
    await asyncio.to_thread(eventually, lambda: mark.exists() and mark.read_text())
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert has_ended(mark.read_text().strip())


@pytest.mark.parametrize("before", ["pid", "spawn"])  # A child keeps the server's pipes open.
def test_a_server_that_dies_costs_one_result_and_its_state(before):
    with mcp_tools({"odd": ODD}) as tools:
        *_, died, notes = turn(
            tools, call("note", text="a"), call(before), call("die"), call("notes")
        )
    assert died.status == "error"
    assert "'odd' was lost: its process exited with status 3" in died.text
    assert "earlier calls is gone" in died.text
    assert (notes.status, notes.text) == ("success", "[]")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_that_times_out_is_cancelled_on_the_server(is_async):
    with mcp_tools({"odd": ODD}) as tools:
        [result] = turn(tools, call("meet"), is_async=is_async, limits=Limits(tool_timeout=1))
        assert "timed out" in result.text
        eventually(lambda: use(tools, "notes") == '["cancelled"]')


def test_a_bad_server_or_tool_takes_no_other_with_it(tmp_path):
    skipped = []
    servers = {
        "odd": server([{"name": "schemaless"}, listed("echo")]),
        "prompts": server(),
        "missing": {"command": tmp_path / "missing"},
        "unset": {"command": "${GLASSLOOP_UNSET}"},
    }
    with mcp_tools(servers, on_skip=skipped.append) as tools:
        assert [tool.name for tool in tools] == ["echo"]
        assert use(tools, "echo") == "{}"
    for why, name in zip(skipped, ["unset", "schemaless", "missing"], strict=True):
        assert why.startswith("Left out: ")
        assert repr(name) in why


def test_tools_that_share_a_name_or_are_switched_off(caplog):
    servers = {
        "uk": server([listed("price"), listed("echo"), listed("echo")]),
        "us-east": {**server([listed("price"), listed("give")]), "disabledTools": ["give"]},
        "prompts": server(),
    }
    with mcp_tools(servers) as tools:
        assert [tool.name for tool in tools] == ["uk_price", "uk_echo", "us_east_price"]
        assert turn(tools, call("give"))[0].status == "error"
    assert "a second tool named 'uk_echo'" in caplog.text


@pytest.mark.parametrize("key", ["disabledTools", "disabled_tools", "excludeTools"])
def test_a_tool_is_not_left_switched_on_in_silence(key):
    said = []
    config = {"odd": {**ODD, "tools": ["*"], key: ["die", "spwan"]}}
    with mcp_tools(config, on_skip=said.append) as tools:
        assert {"die", "spawn"} & {tool.name for tool in tools} == {"spawn"}
    assert ["'spwan'. Did you mean 'spawn'?" in sentence for sentence in said] == [True]


@pytest.mark.parametrize(
    ("choice", "offered"),
    [
        ({"includeTools": ["spawn", "die", "spwan"], "excludeTools": ["die"]}, ["spawn"]),
        ({"tools": ["spawn", "spwan"]}, ["spawn"]),
        ({"enabled_tools": []}, []),
    ],
)
def test_only_the_tools_that_are_included_are_offered(choice, offered):
    said = []
    with mcp_tools({"odd": {**ODD, **choice}}, on_skip=said.append) as tools:
        assert [tool.name for tool in tools] == offered
    assert ["Did you mean 'spawn'?" in sentence for sentence in said] == [True] * len(offered)


def test_a_server_with_only_prompts_is_no_error():
    with mcp_tools({"prompts": server()}) as tools:
        assert tools == []


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["glassloop-missing"], r"No such file.*Check that 'glassloop-missing' runs"),
        ([sys.executable, "-c", "input(); exit(4)"], "its process exited with status 4"),
    ],
)
def test_why_a_server_did_not_start(command, reason):
    config = {"shop": {"command": command[0], "args": command[1:]}}
    with pytest.raises(UsageError, match=f"'shop' did not start: .*{reason}"), mcp_tools(config):
        pass


def test_a_server_that_never_answers(monkeypatch):
    monkeypatch.setattr("glassloop.tools.mcp.server.START_SECONDS", 0.2)
    config = {"shop": {"command": "sh", "args": ["-c", "cat > /dev/null"]}}
    with pytest.raises(UsageError, match=r"no answer in 0\.2 seconds"), mcp_tools(config):
        pass


def test_a_key_from_the_servers_environment_is_in_no_error(capsys):
    loud = {"command": "sh", "args": ["-c", 'echo "bad $SHOP_KEY" >&2'], "env": {"SHOP_KEY": KEY}}
    refusal = {"content": [{"type": "text", "text": f"{KEY} has expired"}], "isError": True}
    with mcp_tools({"odd": {**ODD, "env": {"SHOP_KEY": KEY}}, "loud": loud}) as tools:
        assert turn(tools, call("give", result=refusal))[0].text == "*** has expired"
    eventually(lambda: "bad ***" in capsys.readouterr().err)


def test_a_key_is_in_no_error_whatever_its_setting_is_called():
    env = {
        "BOT": "xoxb-1234567890-abc",
        "DB": "postgres://me:hunter22x@db/shop",
        "ZONE": "eu-west-1",
    }
    odd = {**ODD, "args": [*ODD["args"], "--verbose", "--api-key", KEY], "env": env}
    said = f"eu-west-1 refused xoxb-1234567890-abc, hunter22x and {KEY}"
    refusal = {"content": [{"type": "text", "text": said}], "isError": True}
    with mcp_tools({"odd": odd}) as tools:
        [result] = turn(tools, call("give", result=refusal))
    assert result.text == "eu-west-1 refused ***, *** and ***"


class Shop:
    """The SDK's own server on loopback. Set `status` to have it refuse every message."""

    def __init__(self, kind):
        self.kind, self.status = kind, None
        shop = MCPServer("shop", log_level="CRITICAL")

        @shop.tool()
        def whoami(context: Context) -> str:
            return context.request_context.request.headers["authorization"]

        @shop.tool()
        def catalogue() -> str:
            return "x" * 2_000_000

        path = f"/{KEY}/tools"
        is_sse = kind == "sse"
        self.app = (
            shop.sse_app(sse_path=path)
            if is_sse
            else shop.streamable_http_app(streamable_http_path=path)
        )

    async def __call__(self, scope, receive, send):
        app = self.app
        if scope.get("method") == "POST":
            version = dict(scope["headers"]).get(b"mcp-protocol-version")
            if self.status:
                app = Response(status_code=self.status)
            elif self.kind == "no handshake" and version != b"2026-07-28":
                error = {"code": -32601, "message": "Method not found"}
                app = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)
        await app(scope, receive, send)

    @contextmanager
    def serving(self):
        settings = uvicorn.Config(self, log_config=None, ws="none", timeout_graceful_shutdown=0)
        web = uvicorn.Server(settings)
        with socket.create_server(("127.0.0.1", 0)) as listening:
            thread = threading.Thread(target=web.run, args=([listening],))
            thread.start()
            try:
                url = f"http://127.0.0.1:{listening.getsockname()[1]}/{KEY}/tools?k={KEY}"
                yield {"shop": {"type": "http", "url": url, "headers": {"Authorization": "Key a"}}}
            finally:
                web.should_exit = True
                thread.join()


@pytest.mark.parametrize("kind", ["http", "sse", "no handshake"])
def test_a_remote_server_of_any_age_is_reached_and_a_refusal_is_named(kind):
    shop = Shop(kind)
    with shop.serving() as config:
        with mcp_tools(config) as tools:
            assert len(use(tools, "catalogue")) == 2_000_000
            shop.status = 401
            assert use(tools, "whoami") == "MCP server 'shop' failed: HTTP 401 Unauthorized."
            shop.status = None
            assert use(tools, "whoami") == "Key a"
        shop.status = 401
        with (
            pytest.raises(UsageError, match="did not start: HTTP 401") as raised,
            mcp_tools(config),
        ):
            pass
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("kind", ["http", "sse"])
def test_a_remote_server_that_has_forgotten_the_session_gets_a_new_one(kind):
    shop = Shop(kind)
    with shop.serving() as config, mcp_tools(config) as tools:
        shop.status = 404
        assert re.search("was lost: HTTP 404.*is gone", use(tools, "whoami"))
        shop.status = None
        assert use(tools, "whoami") == "Key a"


def test_a_remote_server_that_goes_away():
    serving = Shop("http").serving()
    with mcp_tools(serving.__enter__()) as tools:
        serving.__exit__(None, None, None)
        lost, absent = turn(tools, call("whoami"), call("catalogue"))
    assert "was lost: Connection refused" in lost.text
    assert "did not start: Connection refused" in absent.text
