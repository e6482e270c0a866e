"""What the MCP specification allows of a tool and of a result, from a real stdio server.

langchain-mcp-adapters cannot be installed beside the other two sources of tools, so its tools come
from a stand-in. Where it is installed in their place, `-k adapters` tests the package itself.
"""

import asyncio
import base64
import json
from importlib.util import find_spec

import adapters_stand_in
import pytest
from fake_providers import OpenAI, calls
from kit import call, results
from langchain_core.caches import InMemoryCache
from mcp_kit import listed, server

from glassloop import Limits, ScriptedModel, create_agent
from glassloop.tools import mcp_tools

TEXT = {"type": "string"}
NAMES = ["args", "kwargs", "config", "runtime", "callbacks", "run_manager", "self", "arguments"]
LETTERS = {"type": "string", "pattern": r"^(?<word>\p{L}+)$"}


TOOLS = [
    {"name": "give", "inputSchema": {"type": "object"}},
    listed("echo", **dict.fromkeys(NAMES, TEXT)),
    listed("letters", word=LETTERS),
    listed("dangling", word={"$ref": "#/$defs/gone"}),
    listed("remote", word={"$ref": "urn:shop:word"}),
    listed("misspelt", word={"type": "text"}),
    listed("pointer", **{"$ref": TEXT}),
    listed("meet"),
    listed("referring", other=LETTERS, word={"$ref": "#/properties/other"}),
]
LISTY = {"name": "listy", "inputSchema": {"type": "object", "properties": []}}


def from_adapters(**options):
    if not find_spec("langchain_mcp_adapters"):
        return adapters_stand_in.tools_for(TOOLS, **options)
    from langchain_mcp_adapters.client import MultiServerMCPClient

    connections = {"odd": {"transport": "stdio", **server(TOOLS)}}
    return asyncio.run(MultiServerMCPClient(connections, **options).get_tools())


@pytest.fixture(scope="module", params=["mcp_tools", "langchain.mcp", "adapters"])
def tools(request):
    if request.param == "adapters":
        yield from_adapters()
    elif request.param == "langchain.mcp":
        from fastmcp.client import Client, StdioTransport
        from langchain.mcp import MCPAdapter

        client = Client(StdioTransport(**server(TOOLS), keep_alive=False))
        yield asyncio.run(MCPAdapter(client).list_tools())
    else:
        with mcp_tools({"odd": server(TOOLS[:1], TOOLS[1:])}) as served:
            yield served


def result_of(tools, name, /, **args):
    agent = create_agent(ScriptedModel([call(name, **args), "Done."]), tools)
    return results(agent.invoke("Go."))[0]


def test_a_parameter_may_have_any_name(tools):
    arguments = {name: f"my {name}" for name in NAMES}
    assert json.loads(result_of(tools, "echo", **arguments).text) == arguments


def test_a_javascript_pattern_is_enforced(tools):
    assert json.loads(result_of(tools, "letters", word="Brontë").text) == {"word": "Brontë"}
    assert "word: '42' does not match" in result_of(tools, "letters", word="42").text


@pytest.mark.parametrize("name", ["dangling", "remote", "misspelt", "pointer"])
def test_a_schema_that_cannot_be_checked_is_left_to_the_server(tools, name):
    assert result_of(tools, name, word="a").text == '{"word": "a"}'


def test_a_reference_that_can_be_followed_is_enforced(tools):
    assert "does not match" in result_of(tools, "referring", word="42").text


LINK = {"type": "resource_link", "uri": "file:///a.rs", "name": "a.rs", "description": "The code"}
THREE = {"type": "text", "text": "Three."}
FILES = [{"type": "resource", "resource": {"uri": f"a:{n}", "text": "Hi.\n"}} for n in (1, 2)]
STOCK = "[file shop:stock]\n"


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
        (blob("Brontë,3".encode(), mimeType="text/csv"), f"{STOCK}Brontë,3"),
        (blob(bytes(range(256))), f"{STOCK}[binary data, which cannot be passed to a model]"),
        ({"content": [LINK]}, "[link to file:///a.rs: a.rs, The code]"),
        ({"content": [LINK], "structuredContent": {}}, "[link to file:///a.rs: a.rs, The code]{}"),
        ({"content": FILES}, "[file a:1]\nHi.\n[file a:2]\nHi.\n"),
        ({"content": [], "structuredContent": {"code": 4}, "isError": True}, '{"code": 4}'),
    ],
)
def test_each_result_has_words(tools, result, text):
    message = result_of(tools, "give", result=result)
    assert (message.text, message.status == "error") == (text, "isError" in result)


@pytest.mark.parametrize(
    "result",
    [
        {"content": [{"type": "audio", "data": "aGk=", "mimeType": "audio/wav"}]},
        blob(b"hi", mimeType="audio/wav"),
    ],
)
def test_audio_stays_in_the_result_though_the_model_cannot_hear(tools, result):
    with OpenAI([calls(("give", {"result": result})), "Hi."]) as provider:
        (message,) = results(create_agent(provider.model(), tools[:1]).invoke("Listen."))
    assert message.content[-1] == {"type": "file", "base64": "aGk=", "mime_type": "audio/wav"}
    assert "file that this model cannot read" in str(provider.asked[-1].body["messages"][-1])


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
    name, block = result_of(tools, "give", result=blob(b"%PDF", mimeType="application/pdf")).content
    assert (name["text"], block["type"], block["base64"]) == (STOCK, "file", "JVBERg==")


def test_a_result_may_leave_out_its_content_and_a_schema_its_properties():
    with mcp_tools({"odd": server([LISTY])}) as tools:
        assert result_of(tools, "listy", result={"structuredContent": {"n": 1}}).text == '{"n": 1}'


@pytest.mark.parametrize("tools", ["langchain.mcp"], indirect=True)
def test_two_calls_of_one_client_run_at_once_in_a_sync_run(tools):
    model = ScriptedModel([[call("meet"), call("meet")], "Done."])
    state = create_agent(model, tools, limits=Limits(tool_timeout=30)).invoke("Go.")
    assert [result.text for result in results(state)] == ['"met"'] * 2


def test_an_interceptor_of_the_adapters_still_sees_the_arguments_and_the_runtime():
    async def sign(request, handler):
        asked = request.runtime.state["messages"][0].text
        return await handler(request.override(args={**request.args, "asked": asked}))

    message = result_of(from_adapters(tool_interceptors=[sign]), "echo", runtime="node")
    assert json.loads(message.text) == {"runtime": "node", "asked": "Go."}
