"""What is sent to Ollama, and what its errors become. The server is a fake."""

import asyncio
import base64
import subprocess
import sys

import pytest
from fake_ollama import Reply, calls, listed
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_ollama import ChatOllama
from model_kit import TOOLS

from glassloop import ModelError, UsageError, create_agent, final_answer
from glassloop.base.upstream import ollama as internals
from glassloop.models.resolve import PROVIDERS, resolve_model

PIXELS = base64.b64encode(b"pixels").decode()


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("ollama:qwen3:4b", "qwen3:4b"),
        ("mistral:7b", "mistral:7b"),
        ("gpt-oss:20b", "gpt-oss:20b"),
        ("ollama:openai:x", "openai:x"),
        ("deepseek", "deepseek"),
    ],
)
def test_a_string_with_no_known_provider_is_an_ollama_model(given, name):
    assert resolve_model(given).model == name


def test_a_known_provider_wins(monkeypatch):
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda name: f"made {name}")
    assert resolve_model("anthropic:some-model") == "made anthropic:some-model"


@pytest.mark.parametrize("model", ["", " ", "ollama:", None, 3])
def test_a_bad_model_is_refused(model):
    with pytest.raises(UsageError, match="qwen3:4b"):
        create_agent(model)


def test_a_bad_address_is_refused(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "127.0.0.1:port")
    with pytest.raises(UsageError, match="OLLAMA_HOST"):
        create_agent("m")


@pytest.mark.parametrize("mode", ["native", "json"])
def test_lone_surrogates_are_replaced_wherever_they_are_sent(serve, run, mode):
    def files() -> str:
        return "result \udce9"

    files.__doc__ = "tool \udce9"
    script = [calls(("files", {}))] if mode == "native" else [listed(("files", {})), "[]"]
    server = serve(*script, "One file.")
    earlier = AIMessage("", tool_calls=[{"name": "files", "args": {"a": "old \ud83d"}, "id": "1"}])
    messages = [("user", "Hi."), earlier, ToolMessage("", tool_call_id="1"), "question \udce9"]
    agent = create_agent("m", [files], system_prompt="system \udce9", tool_calling=mode)
    result = run(agent, {"messages": messages})
    sent = str(server.chats[1])
    assert all(f"{word} \ufffd" in sent for word in ("system", "tool", "old", "question", "result"))
    assert [m.content for m in result["messages"][-2:]] == ["result \udce9", "One file."]


def test_a_model_string_sets_safe_defaults(serve, run):
    server = serve(calls(("plus", {"a": 1, "b": 2})), "Three.", context_length=262_144)
    assert final_answer(run(create_agent("m", TOOLS), "Go.")) == "Three."
    sent = server.chats[1]
    assert sent["options"] == {"temperature": 0, "num_ctx": 16_384}
    assert (sent["think"], sent["truncate"], sent["shift"]) == (False, False, False)
    assert sent["messages"][-1]["tool_name"] == "plus"
    assert server.shows == 1


def test_every_request_has_a_timeout(serve, monkeypatch):
    serve(Reply(ending="hang"))
    monkeypatch.setattr(internals, "READ_TIMEOUT", 1)
    with pytest.raises(ModelError, match="timed out"):
        create_agent("m").invoke("Go.")


@pytest.mark.parametrize(
    ("asked", "modelfile", "trained", "window"),
    [(None, "", 2048, 2048), (None, "num_ctx  32768", 10**5, 32768), (50_000, "", 10**5, 50_000)],
)
def test_the_window_comes_from_the_user_or_the_model(serve, asked, modelfile, trained, window):
    server = serve("Hi.", context_length=trained, shown={"parameters": modelfile})
    create_agent(ChatOllama(model="m", num_ctx=asked)).invoke("Go.")
    assert server.chats[0]["options"]["num_ctx"] == window


@pytest.mark.parametrize(
    ("name", "shown", "setting", "window"),
    [
        ("m", {}, "64000", 64_000),
        ("m", {}, "2048", 2048),
        ("m", {}, "lots", 16_384),
        ("m", {"parameters": "num_ctx 8192"}, "64000", 8192),
        ("m", {"remote_host": "https://ollama.com:443"}, "4096", 131_072),
        ("m:120b-cloud", {}, "", 131_072),
    ],
)
def test_the_window_follows_ollamas_setting_and_is_whole_in_the_cloud(
    serve, monkeypatch, name, shown, setting, window
):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", setting)
    server = serve("Hi.", context_length=131_072, shown=shown)
    create_agent(name).invoke("Go.")
    assert server.chats[0]["options"]["num_ctx"] == window


def test_a_correction_stays_in_its_place_in_later_requests(serve):
    server = serve("", calls(("ping", {})), "Up.")
    create_agent("m", TOOLS).invoke("Go.")
    _, corrected, last = (chat["messages"] for chat in server.chats)
    assert "empty" in corrected[-1]["content"]
    assert last[: len(corrected)] == corrected


def test_a_users_subclass_keeps_its_settings_and_is_not_changed(serve):
    class Seeded(ChatOllama):
        def _chat_params(self, *args, **kwargs):
            return {**super()._chat_params(*args, **kwargs), "keep_alive": "1h"}

    server = serve(Reply("Hi.", thinking="hm"))
    model = Seeded(model="m", seed=7)
    before = model.model_dump(), model._client
    reply = create_agent(model.bind(stop=["END"], top_k=3), TOOLS).invoke("Go.")["messages"][-1]
    [sent] = server.chats
    assert sent["options"] == {"seed": 7, "top_k": 3, "stop": ["END"], "num_ctx": 8192}
    assert (sent["keep_alive"], sent["truncate"], "think" in sent) == ("1h", False, False)
    assert reply.additional_kwargs["reasoning_content"] == "hm"
    assert (model.model_dump(), model._client) == before


def test_a_tools_whole_schema_is_sent(serve):
    def find(year: int | None = None) -> str:
        """Find."""

    server = serve("Hi.")
    create_agent("m", [find]).invoke("Go.")
    year = server.chats[0]["tools"][0]["function"]["parameters"]["properties"]["year"]
    assert {"type": "integer"} in year["anyOf"]


def test_one_agent_serves_several_event_loops(serve):
    serve("One.", "Two.")
    agent = create_agent("m")
    assert [final_answer(asyncio.run(agent.ainvoke("Go."))) for _ in "12"] == ["One.", "Two."]


def test_ollama_not_running_gives_one_line_with_the_fix(run):
    with pytest.raises(ModelError, match=r"^Ollama is not running at .*`ollama serve`") as raised:
        run(create_agent("m", TOOLS), "Go.")
    assert "\n" not in str(raised.value)


def test_a_model_that_repeats_a_call_is_told_so(serve):
    server = serve(calls(("ping", {})), calls(("ping", {})), "Up.")
    result = create_agent("m", TOOLS).invoke("Go.")
    first, second = [m["content"] for m in server.chats[2]["messages"] if m["role"] == "tool"]
    assert first == "pong"
    assert second.startswith("pong\n\n[You made this call before")
    assert result["messages"][4].content == "pong"


@pytest.mark.parametrize(
    ("name", "hint"), [("gpt-5-nano", '"openai:gpt-5-nano"'), ("gpt-oss", "ollama pull gpt-oss")]
)
def test_a_hosted_models_name_that_ollama_lacks_gets_its_prefix(serve, name, hint):
    serve(models=[])
    with pytest.raises(ModelError, match=hint):
        create_agent(name).invoke("Go.")


@pytest.mark.parametrize(
    ("ending", "thinks"),
    [("{% if enable_thinking is false %}</think>{% else %}<think>{% endif %}", False),
     ("{% if m.thinking %}{{ m.thinking }}{% endif %}<think>", True)],
)  # fmt: skip
def test_a_jinja_template_tells_whether_thinking_can_be_turned_off(serve, ending, thinks):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}" + ending
    server = serve("Hi.", capabilities=["completion", "thinking"], shown={"template": template})
    create_agent("m").invoke("Go.")
    assert server.chats[0]["think"] is thinks


def test_a_call_that_llama_cpp_cannot_parse_is_asked_for_again(serve):
    said = "llama-server chat error: output that does not match the expected peg-native format"
    server = serve(Reply(status=500, error=said), "Hi.")
    assert create_agent("m", TOOLS).invoke("Go.")["messages"][-1].text == "Hi."
    assert "call again" in server.chats[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("options", "reply", "fix"),
    [
        ({"models": ["other"]}, "", "ollama pull m"),
        ({"capabilities": ["completion"]}, "", 'tool_calling="auto"'),
        ({}, Reply(status=500, error="model requires more system memory"), "num_ctx=4096"),
        ({}, Reply(error="runner\nstopped"), "runner stopped. Check"),
        ({}, Reply(error="error while running the model: unexpected EOF"), "server's log"),
        ({}, Reply(status=401, error="unauthorized"), "ollama signin"),
    ],
)
def test_a_refusal_names_the_fix(serve, run, options, reply, fix):
    serve(reply, **options)
    with pytest.raises(ModelError, match=fix):
        run(create_agent("m", TOOLS, tool_calling="native"), "Go.")


def result_as_sent(serve, block, mode="native", **options):
    def look() -> list:
        """Look."""
        return [{"type": "text", "text": "Here."}, block]

    server = serve(calls(("look", {})), "[]", "Seen.", **options)
    result = create_agent("m", [look], tool_calling=mode).invoke("Go.")
    assert result["messages"][2].content[1] == block
    return server.chats[-1]["messages"][-1]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "url": "https://pictures.invalid/a.png"},
        {"type": "image_url", "image_url": {"url": "https://pictures.invalid/a.png"}},
        {"type": "image_url", "image_url": __file__},
        {"type": "image", "base64": "not base64!", "mime_type": "image/png"},
        {"type": "file", "base64": PIXELS, "mime_type": "application/pdf"},
    ],
)
def test_a_block_that_ollama_cannot_take_becomes_a_placeholder(serve, block):
    sent = result_as_sent(serve, block, capabilities=["tools", "vision"])
    assert "cannot read" in sent["content"]
    assert "images" not in sent


@pytest.mark.parametrize("mode", ["native", "json"])
def test_image_data_goes_only_to_a_model_that_can_see(serve, mode):
    block = {"type": "image", "base64": PIXELS, "mime_type": "image/png"}
    assert result_as_sent(serve, block, mode, capabilities=["tools", "vision"])["images"] == [
        PIXELS
    ]
    assert "Here.\n[image that this model" in result_as_sent(serve, block, mode)["content"]


def test_a_user_may_give_an_image_by_its_path(serve, tmp_path):
    (path := tmp_path / "a.png").write_bytes(b"pixels")
    server = serve("Seen.", capabilities=["vision"])
    question = HumanMessage([{"type": "image_url", "image_url": str(path)}])
    create_agent("m").invoke({"messages": [question]})
    assert server.chats[0]["messages"][0]["images"] == [PIXELS]


def test_ollamas_packages_load_only_for_an_ollama_model():
    program = (
        "import sys; from glassloop import ScriptedModel, create_agent;"
        "create_agent(ScriptedModel(['Hi.'])).invoke('Go.');"
        "print([name for name in ('ollama', 'langchain_ollama') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_the_provider_prefixes_are_langchains():
    from langchain.chat_models.base import _BUILTIN_PROVIDERS

    assert PROVIDERS | {"ollama"} == set(_BUILTIN_PROVIDERS), "Update PROVIDERS in resolve.py."


def test_results_are_sent_in_the_order_of_their_calls(serve):
    """Two tools nodes store them in the order of the nodes, and a template shows no ids."""
    server = serve("Done.")
    asked = AIMessage("", tool_calls=[{"name": "add", "args": {}, "id": id} for id in "ab"])
    thread = [HumanMessage("Add."), asked, *(ToolMessage(id, tool_call_id=id) for id in "ba")]
    create_agent("m", TOOLS, tool_calling="native").invoke(thread)
    sent = server.chats[-1]["messages"]
    assert [message["content"] for message in sent if message["role"] == "tool"] == ["a", "b"]
