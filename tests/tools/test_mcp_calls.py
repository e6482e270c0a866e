"""What the MCP specification allows of a tool and of a result, from a real stdio server."""

import asyncio
import base64
import json
import sys
from pathlib import Path

import pytest
from fake_providers import OpenAI, calls
from kit import call, results
from langchain_core.caches import InMemoryCache
from langchain_mcp_adapters.client import MultiServerMCPClient

from glassloop import ScriptedModel, create_agent
from glassloop.tools.mcp.loading import load_mcp_tools

TEXT = {"type": "string"}
NAMES = ["args", "kwargs", "config", "runtime", "callbacks", "run_manager", "self", "arguments"]
LETTERS = {"type": "string", "pattern": r"^(?<word>\p{L}+)$"}


def listed(name, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


TOOLS = [
    {"name": "give", "inputSchema": {"type": "object"}},
    listed("echo", **dict.fromkeys(NAMES, TEXT)),
    listed("letters", word=LETTERS),
    listed("dangling", word={"$ref": "#/$defs/gone"}),
    listed("remote", word={"$ref": "urn:shop:word"}),
    listed("misspelt", word={"type": "text"}),
    listed("pointer", **{"$ref": TEXT}),
    {"name": "listy", "inputSchema": {"type": "object", "properties": []}},
    listed("referring", other=LETTERS, word={"$ref": "#/properties/other"}),
]


def server(*pages):
    program = str(Path(__file__).with_name("odd_mcp_server.py"))
    return {"command": sys.executable, "args": ["-S", program, json.dumps(pages or None)]}


def load(folder, **servers):
    skipped, path = [], folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return load_mcp_tools(path, skipped.append), skipped


def from_adapter(**options):
    client = MultiServerMCPClient({"odd": {"transport": "stdio", **server(TOOLS)}}, **options)
    return asyncio.run(client.get_tools())


@pytest.fixture(scope="module", params=["config file", "adapter"])
def tools(request, tmp_path_factory):
    if request.param == "adapter":
        return from_adapter()
    return load(tmp_path_factory.mktemp("mcp"), odd=server(TOOLS[:1], TOOLS[1:]))[0]


def result_of(tools, name, /, **args):
    agent = create_agent(ScriptedModel([call(name, **args), "Done."]), tools)
    return results(agent.invoke("Go."))[0]


def test_a_parameter_may_have_any_name(tools):
    arguments = {name: f"my {name}" for name in NAMES}
    assert json.loads(result_of(tools, "echo", **arguments).text) == arguments


def test_a_javascript_pattern_is_enforced(tools):
    assert json.loads(result_of(tools, "letters", word="Brontë").text) == {"word": "Brontë"}
    assert "word: '42' does not match" in result_of(tools, "letters", word="42").text


@pytest.mark.parametrize("name", ["dangling", "remote", "misspelt", "pointer", "listy"])
def test_a_schema_that_cannot_be_checked_is_left_to_the_server(tools, name):
    assert result_of(tools, name, word="a").text == '{"word": "a"}'


def test_a_reference_that_can_be_followed_is_enforced(tools):
    assert "does not match" in result_of(tools, "referring", word="42").text


LINK = {"type": "resource_link", "uri": "file:///a.rs", "name": "a.rs", "description": "The code"}
THREE = {"type": "text", "text": "Three."}


def blob(data, **about):
    resource = {"uri": "shop:stock", "blob": base64.b64encode(data).decode(), **about}
    return {"content": [{"type": "resource", "resource": resource}]}


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"content": [], "structuredContent": {"title": "三体"}}, '{"title": "三体"}'),
        ({"content": [], "structuredContent": {"result": []}}, '{"result": []}'),
        ({"content": [THREE], "structuredContent": {"copies": 3}}, "Three."),
        ({"content": []}, "The call succeeded, and returned nothing."),
        ({"content": [{**THREE, "text": ""}]}, "The call succeeded, and returned nothing."),
        (blob("Brontë,3".encode(), mimeType="text/csv"), "Brontë,3"),
        (blob(bytes(range(256))), "[binary file shop:stock, which cannot be passed to a model]"),
        ({"content": [LINK]}, "[link to file:///a.rs: a.rs, The code]"),
        ({"content": [LINK], "structuredContent": {}}, "[link to file:///a.rs: a.rs, The code]{}"),
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "Hi."}}]}, "Hi."),
        (
            {"content": [THREE, {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"}]},
            "Three.[audio (audio/wav), which cannot be passed to a model]",
        ),
        ({"content": [], "structuredContent": {"code": 4}, "isError": True}, '{"code": 4}'),
    ],
)
def test_each_result_has_words(tools, result, text):
    message = result_of(tools, "give", result=result)
    assert (message.text, message.status == "error") == (text, "isError" in result)


def test_an_image_and_the_structured_content_stay_whole(tools):
    image = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
    message = result_of(tools, "give", result={"content": [image], "structuredContent": {"n": 1}})
    assert (message.content[0]["base64"], message.text) == ("aGk=", '{"n": 1}')
    assert message.artifact == {"structured_content": {"n": 1}}


@pytest.mark.parametrize("is_error", [False, True])
def test_a_repeated_run_is_served_from_the_model_cache(tools, is_error):
    image = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
    result = {"content": [THREE, image], "isError": is_error}
    with OpenAI([calls(("give", {"result": result})), "Three."]) as provider:
        agent = create_agent(provider.model(model="llava", cache=InMemoryCache()), tools[:1])
        assert [agent.invoke("Go.")["messages"][-1].text for _ in range(2)] == ["Three."] * 2
    assert len(provider.asked) == 2


def test_a_pdf_stays_a_file(tools):
    [block] = result_of(tools, "give", result=blob(b"%PDF", mimeType="application/pdf")).content
    assert (block["type"], block["base64"]) == ("file", "JVBERg==")


def test_a_result_may_leave_out_its_content(tmp_path):
    tools, _ = load(tmp_path, odd=server(TOOLS))
    assert result_of(tools, "give", result={"structuredContent": {"n": 1}}).text == '{"n": 1}'


def test_an_interceptor_still_sees_the_arguments_and_the_runtime():
    async def sign(request, handler):
        asked = request.runtime.state["messages"][0].text
        return await handler(request.override(args={**request.args, "asked": asked}))

    message = result_of(from_adapter(tool_interceptors=[sign]), "echo", runtime="node")
    assert json.loads(message.text) == {"runtime": "node", "asked": "Go."}


def test_a_bad_server_or_tool_takes_no_other_with_it(tmp_path):
    tools, skipped = load(
        tmp_path,
        odd=server([{"name": "schemaless"}, listed("echo")]),
        prompts=server(),
        missing={"command": str(tmp_path / "missing")},
        unset={"command": "${GLASSLOOP_UNSET}"},
    )
    assert [tool.name for tool in tools] == ["echo"]
    assert result_of(tools, "echo").text == "{}"
    for why, name in zip(skipped, ["unset", "schemaless", "missing"], strict=True):
        assert why.startswith("Left out: ")
        assert repr(name) in why


def test_a_name_that_a_server_lists_twice(tmp_path):
    tools, skipped = load(tmp_path, odd=server([listed("echo"), listed("echo")]))
    assert (len(tools), len(skipped)) == (1, 1)


def test_a_server_with_only_prompts_is_no_error(tmp_path):
    assert load(tmp_path, prompts=server()) == ([], [])
