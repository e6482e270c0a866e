import json
from pathlib import Path

import pytest

from glassloop import UsageError
from glassloop.tools import mcp_tools
from glassloop.tools.mcp.config import read_servers


def read(config):
    return read_servers(config, pytest.fail)


@pytest.fixture
def config(tmp_path):
    def save(text=None, encoding="utf-8", **servers):
        path = tmp_path / "mcp.json"
        path.write_text(json.dumps({"mcpServers": servers}) if text is None else text, encoding)
        return path

    return save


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
    [shop] = read(config(text, encoding)).values()
    assert (shop.command, shop.args) == ("shop", ["a//b,]", "80", "café"])
    assert shop.env == {"KEY": "k", "DEBUG": "true"}


def test_a_dict_or_a_bare_map_means_the_same_as_the_file(config):
    shop = {"command": "shop", "args": ["data"], "env": None}
    in_python = {"command": Path("shop"), "args": (Path("data"),)}
    same = [config(json.dumps({"shop": shop})), {"mcpServers": {"shop": shop}}, {"shop": in_python}]
    assert [read(given) for given in same] == [read(config(shop=shop))] * 3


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
    assert read(path)["shop"].args == [meant.format(project=tmp_path / "project")]


def test_an_env_file_gives_way_to_env(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text("A=file\nB=file\n")
    path = config(shop={"command": "shop", "envFile": "${workspaceFolder}/.env", "env": {"B": "b"}})
    assert read(path)["shop"].env == {"A": "file", "B": "b"}


def test_a_pasted_header_loses_its_stray_white_space():
    shop = {"url": "https://shop.test", "headers": {"Authorization": "Bearer\xa0key\n"}}
    assert read({"shop": shop})["shop"].headers == {"Authorization": "Bearer key"}


def test_a_server_that_is_turned_off_may_be_unfinished(config):
    path = config(on={"command": "x", "enabled": True}, off={"enabled": False, "args": "?"})
    assert list(read(path)) == ["on"]


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        ({"url": "https://shop.test/mcp"}, "http"),
        ({"url": "https://shop.test/sse"}, "sse"),
        ({"url": "https://shop.test/sse", "type": "streamable-http"}, "http"),
        ({"serverUrl": "https://shop.test/", "transport": "sse"}, "sse"),
    ],
)
def test_the_transport_that_is_tried_first(config, entry, transport):
    assert read(config(shop=entry))["shop"].transports()[0] == transport


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "not valid JSON at line 1"),
        ('/* two\nlines */ {\n"mcpServers" {}}', "line 3, column 14"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ('{"a": {"url": "shop.test/mcp"}}', '"url" must be like https://'),
        ('{"a": {"url": "http://shop.test", "headers": {"Key": "…"}}}', "'Key' must be plain"),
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
    with pytest.raises(UsageError, match=reason), mcp_tools(config(text)):
        pass
