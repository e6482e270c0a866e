"""What a person sees while a reply is written. The models are scripted, or on a fake Ollama."""

import asyncio

import pytest
from fake_ollama import Reply, listed
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from model_kit import PLUS, TOOLS, calls_of, streamed, text_of

from glassloop import ScriptedModel, create_agent

SCRIPT = [f"<think>secret plan</think>Wait. <tool_call>{PLUS}</tool_call>", "", "It is three."]
SUM = ("plus", {"a": 1, "b": 2})


def by_messages(agent):
    return [chunk.text for chunk in streamed(agent)]


def by_async_messages(agent):
    async def collect():
        stream = agent.astream("Go.", stream_mode="messages")
        return [message.text async for message, _ in stream if isinstance(message, AIMessage)]

    return asyncio.run(collect())


def by_events(agent):
    async def collect():
        events = [event async for event in agent.astream_events("Go.")]
        ends = [e["data"]["output"] for e in events if e["event"] == "on_chat_model_end"]
        assert not any(sign in text_of(ends) for sign in ("<think>", "{"))
        return [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]

    return asyncio.run(collect())


def by_content_blocks(agent):
    run = agent.stream_events({"messages": [("user", "Go.")]}, version="v3")
    return [delta for message in run.messages for delta in message.text]


WAYS = [by_messages, by_async_messages, by_events, by_content_blocks]
pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental)")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("source", ["scripted", "wrapped", "opaque", "ollama"])
def test_the_answer_streams_once_with_no_thinking_or_markup(serve, way, source):
    serve(*SCRIPT)
    scripted = ScriptedModel(SCRIPT)
    model = {
        "scripted": scripted,
        "wrapped": scripted.with_config(tags=["mine"]).with_retry(),
        "opaque": RunnableLambda(lambda messages: scripted.bind(stop=None).invoke(messages)),
        "ollama": "m",
    }[source]
    tokens = [token for token in way(create_agent(model, TOOLS)) if token]
    assert "".join(tokens) == "Wait. It is three."
    assert len(tokens) >= 4


@pytest.mark.parametrize("way", WAYS)
def test_json_mode_shows_only_the_answer(serve, way):
    serve(listed(SUM), "[]", "It is three.", capabilities=["completion"])
    assert "".join(way(create_agent("m", TOOLS))) == "It is three."


@pytest.mark.parametrize("way", WAYS)
def test_text_that_was_held_back_comes_at_the_end(way):
    text = "Write `<tool_call>` first, if a <"
    assert "".join(way(create_agent(ScriptedModel([text]), TOOLS))) == text


def test_a_token_is_shown_before_the_next_is_written():
    log = []

    class Logging(ScriptedModel):
        def _stream(self, *args, **kwargs):
            for chunk in super()._stream(*args, **kwargs):
                log.append("written")
                yield chunk

    class Viewer(BaseCallbackHandler):
        tap_output_iter = tap_output_aiter = staticmethod(lambda run_id, output: output)

        def on_llm_new_token(self, token, **_):
            log.append(token)

    create_agent(Logging(["It is three."]), TOOLS).invoke("Go.", {"callbacks": [Viewer()]})
    assert log == ["written", "It ", "written", "is ", "written", "three."]


def test_a_model_that_does_not_stream_is_shown_clean_and_once():
    messages = streamed(create_agent(ScriptedModel(SCRIPT, disable_streaming=True), TOOLS))
    assert [(m.text, calls_of(m)) for m in messages if m.text] == [
        ("Wait.", [SUM]),
        ("It is three.", []),
    ]


def test_the_chunks_of_a_reply_add_up_to_the_stored_one():
    agent = create_agent(ScriptedModel(SCRIPT), TOOLS)
    parts = list(agent.stream("Go.", stream_mode=["messages", "values"]))
    stored = parts[-1][1]["messages"][1]
    first, *rest = [p[0] for mode, p in parts if mode == "messages" and p[0].id == stored.id]
    whole = first + rest
    assert (whole.text.strip(), whole.tool_calls) == (stored.text, stored.tool_calls)
    assert whole.additional_kwargs["reasoning_content"] == "secret plan"
    assert [chunk.chunk_position for chunk in rest][-2:] == [None, "last"]


def test_the_servers_thinking_streams_as_reasoning(serve):
    serve(Reply("Three.", thinking="Add them."))
    chunks = streamed(create_agent("m"))
    assert "".join(c.additional_kwargs.get("reasoning_content", "") for c in chunks) == "Add them."
    assert text_of(chunks) == "Three."


@pytest.mark.parametrize("reply", ["secret plan\n</think>\n\nIt is three.", "It is three."])
def test_thinking_that_the_template_opens_is_not_shown(serve, reply):
    serve(reply, shown={"template": "{{ .Prompt }}<|im_start|>assistant\n<think>\n"})
    assert text_of(streamed(create_agent("m"))) == "It is three."


def test_a_model_seen_to_think_with_no_opening_tag_is_held_back_from_then_on():
    agent = create_agent(ScriptedModel(["secret plan</think>It is three."], loop=True))
    assert text_of(streamed(agent)).endswith("It is three.")
    assert text_of(streamed(agent)) == "It is three."


def test_a_tracer_still_sees_what_the_model_wrote():
    written = []

    class Tracer(BaseCallbackHandler):
        def on_llm_end(self, response, **_):
            written.append(response.generations[0][0].text)

    agent = create_agent(ScriptedModel(SCRIPT), TOOLS)
    list(agent.stream("Go.", {"callbacks": [Tracer()]}, stream_mode="messages"))
    assert written == SCRIPT
