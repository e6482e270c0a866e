import asyncio
import json
import socket
import sys
from pathlib import Path

import pytest
import uvicorn
from mcp.server.fastmcp import Context, FastMCP

from glassloop.base.errors import UsageError
from glassloop.tools.mcp import loading as mcp
from glassloop.tools.mcp.config import read_connections
from glassloop.tools.mcp.loading import load_mcp_tools

SHOP = {"command": sys.executable, "args": [str(Path(__file__).with_name("shop_mcp_server.py"))]}


@pytest.fixture
def config(tmp_path):
    def save(text=None, encoding="utf-8", **servers):
        path = tmp_path / "mcp.json"
        path.write_text(json.dumps({"mcpServers": servers}) if text is None else text, encoding)
        return path

    return save


def test_two_real_servers_with_the_same_tool_names(config):
    path = config(uk={**SHOP, "env": {"CURRENCY": " GBP"}}, us=SHOP)

    async def load_inside_a_loop():
        return {tool.name: tool for tool in load_mcp_tools(path)}

    tools = asyncio.run(load_inside_a_loop())
    assert list(tools) == ["uk_price", "uk_die", "us_price", "us_die"]
    assert asyncio.run(tools["uk_price"].ainvoke({"title": "Dune"}))[0]["text"] == "9 GBP"


async def test_a_real_server_over_http_and_sse_gets_its_headers(config, monkeypatch):
    shop = FastMCP("shop", log_level="CRITICAL")

    @shop.tool()
    def whoami(context: Context) -> str:
        return context.request_context.request.headers["authorization"]

    app = shop.streamable_http_app()
    app.routes.extend(shop.sse_app().routes)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    monkeypatch.setenv("SHOP_KEY", "k")
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        signed = {"headers": {"Authorization": "Bearer $SHOP_KEY"}}
        path = config(new={"url": f"{url}/mcp", **signed}, old={"url": f"{url}/sse", **signed})
        serving = asyncio.create_task(server.serve([listening]))
        try:
            tools = await asyncio.to_thread(load_mcp_tools, path)
            said = {tool.name: (await tool.ainvoke({}))[0]["text"] for tool in tools}
        finally:
            server.should_exit = True
            await serving
    assert said == {"new_whoami": "Bearer k", "old_whoami": "Bearer k"}


def test_a_command_that_does_not_exist(config, tmp_path):
    with pytest.raises(UsageError, match=r"'shop' did not start.*Check that '.*missing'"):
        load_mcp_tools(config(shop={"command": str(tmp_path / "missing")}))


def test_a_server_that_exits_at_once(config):
    with pytest.raises(UsageError, match="'shop' did not start"):
        load_mcp_tools(config(shop={"command": sys.executable, "args": ["-c", "input()"]}))


def test_a_server_that_never_answers(config, monkeypatch):
    monkeypatch.setattr(mcp, "START_SECONDS", 0.2)
    silent = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    with pytest.raises(UsageError, match=r"no answer in 0\.2 seconds"):
        load_mcp_tools(config(shop=silent))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_an_editor_saves_it(config, encoding, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "k")
    monkeypatch.delenv("SHOP_MODE", raising=False)
    text = """{ // ours
        "servers": {
            "shop": {"command": "shop", "args": ["a//b,]", 80, "${SHOP_MODE:-café}",],
                     "env": {"KEY": "${env:SHOP_KEY}", "DEBUG": true}, "autoApprove": []},
            /* for "later" */ "old": {"command": "old", "disabled": true},
        }}"""
    assert read_connections(config(text, encoding)) == {
        "shop": {
            "transport": "stdio",
            "command": "shop",
            "args": ["a//b,]", "80", "café"],
            "env": {"KEY": "k", "DEBUG": "true"},
            "cwd": None,
        }
    }


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${workspaceFolder}${/}data", "{project}/data"),
        ("${workspaceFolderBasename}", "project"),
        ("${userHome}", str(Path.home())),
        ("$SHOP_KEY", "k"),
        ("$SHOP_KEY/bin", "k/bin"),
        ("Bearer $SHOP_KEY", "Bearer k"),
        ("${input:shop-key}", "typed"),
        ("${input:region}", "eu"),
        ("pa$SHOP_KEY", "pa$SHOP_KEY"),
        ("echo $SHOP_KEY", "echo $SHOP_KEY"),
        ("$2b$12$hash", "$2b$12$hash"),
    ],
)
def test_the_variables_of_other_clients(tmp_path, monkeypatch, written, meant):
    monkeypatch.setenv("SHOP_KEY", "k")
    monkeypatch.setenv("MCP_SHOP_KEY", "typed")
    path = tmp_path / "project" / ".vscode" / "mcp.json"
    path.parent.mkdir(parents=True)
    servers = {"shop": {"command": "shop", "args": [written]}}
    path.write_text(json.dumps({"servers": servers, "inputs": [{"id": "region", "default": "eu"}]}))
    assert read_connections(path)["shop"]["args"] == [meant.format(project=tmp_path / "project")]


def test_an_env_file_gives_way_to_env(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text("A=file\nB=file\n")
    path = config(shop={"command": "shop", "envFile": "${workspaceFolder}/.env", "env": {"B": "b"}})
    assert read_connections(path)["shop"]["env"] == {"A": "file", "B": "b"}


def test_a_server_that_is_turned_off_may_be_unfinished(config):
    path = config(on={"command": "x", "enabled": True}, off={"enabled": False, "args": "?"})
    assert list(read_connections(path)) == ["on"]


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        ({"url": "https://shop.test/mcp"}, "streamable_http"),
        ({"url": "https://shop.test/sse"}, "sse"),
        ({"url": "https://shop.test/sse", "type": "streamable-http"}, "streamable_http"),
        ({"serverUrl": "https://shop.test/", "transport": "sse"}, "sse"),
    ],
)
def test_the_transport_of_a_url(config, entry, transport):
    assert read_connections(config(shop=entry))["shop"]["transport"] == transport


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "not valid JSON at line 1"),
        ('/* two\nlines */ {\n"mcpServers" {}}', "line 3, column 14"),
        ("[]", "names no servers"),
        ('{"mcpServers": {}}', "names no servers"),
        ('{"mcpServers": {"a": "python"}}', "'a'.*must be an object"),
        ('{"mcpServers": {"a": {}}}', "'a'.*needs a \"command\""),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', '"args".*valid list'),
        ('{"mcpServers": {"a": {"type": "pigeon"}}}', "'pigeon' is unknown"),
        ('{"mcpServers": {"a": {"command": "${GLASSLOOP_UNSET}"}}}', "Set that environment"),
        ('{"mcpServers": {"a": {"command": "$GLASSLOOP_UNSET"}}}', "Set that environment"),
        ('{"servers": {"a": {"command": "${input:my-key}"}}}', "input:my-key.*variable MCP_MY_KEY"),
    ],
)
def test_a_bad_config_is_explained(config, text, reason):
    with pytest.raises(UsageError, match=reason):
        load_mcp_tools(config(text))
