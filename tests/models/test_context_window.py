"""Threads that outgrow the window of a fake Ollama."""

import random
from itertools import pairwise

import pytest
from fake_ollama import calls, listed
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from glassloop import Limits, ModelError, create_agent, final_answer, format_trace
from glassloop.models.ollama.window import LEFT_OUT, fit_window, message_tokens

PAGE = "some words on a page " * 30


def page(number: int, copies: int = 1) -> str:
    """Read a page."""
    return f"start {PAGE * copies} end"


def contents(chat):
    return [message["content"] for message in chat["messages"]]


def test_old_results_go_first_in_rare_steps_and_the_thread_keeps_them(serve):
    rounds = [calls(("page", {"number": number})) for number in range(40)]
    server = serve(*rounds, "Read.", context_length=4096)
    agent = create_agent("m", [page], system_prompt="Be brief.", limits=Limits(max_steps=50))
    result = agent.invoke("Read it all.")

    assert len(server.chats) == 41
    assert all(contents(chat)[:2] == ["Be brief.", "Read it all."] for chat in server.chats)
    assert all(contents(chat)[-1] == page(0) for chat in server.chats[1:])
    assert LEFT_OUT in contents(server.chats[-1])
    sent = [chat["messages"] for chat in server.chats]
    assert 1 <= sum(after[: len(before)] != before for before, after in pairwise(sent)) <= 5
    assert [m.content for m in result["messages"] if m.type == "tool"] == [page(0)] * 40
    assert "old tool results" in format_trace(result["messages"])


def test_old_turns_go_whole(serve):
    server = serve(*[PAGE] * 12, context_length=1024)
    agent = create_agent("m", system_prompt="Be brief.", checkpointer=InMemorySaver())
    for number in range(12):
        result = agent.invoke(f"Question {number}", {"configurable": {"thread_id": "1"}})
    system, oldest, *_, newest = contents(server.chats[-1])
    assert (system, newest) == ("Be brief.", "Question 11")
    assert oldest.startswith("Question")
    assert oldest != "Question 0"
    assert len(result["messages"]) == 24
    assert "old messages" in format_trace(result["messages"])


@pytest.mark.parametrize("mode", ["native", "json"])
def test_one_huge_result_is_clipped_with_a_note(serve, run, mode):
    huge = ("page", {"number": 1, "copies": 500})
    script = [calls(huge)] if mode == "native" else [listed(huge), "[]"]
    server = serve(*script, "Read.", context_length=2048)
    result = run(create_agent("m", [page], tool_calling=mode), "Read it.")
    sent = contents(server.chats[-1])[-1]
    assert all(part in sent for part in ("start some", "Result clipped", "page  end"))
    assert result["messages"][2].content == page(1, 500)
    assert "clipped 1 long tool result." in format_trace(result["messages"])


def test_when_the_server_counts_more_tokens_less_is_sent(serve):
    huge = calls(("page", {"number": 1, "copies": 8}))
    server = serve(huge, "Read.", context_length=2048, chars_per_token=1)
    assert final_answer(create_agent("m", [page]).invoke("Read it.")) == "Read."
    assert len(server.chats) > 2
    assert "Result clipped" in contents(server.chats[-1])[-1]


@pytest.mark.parametrize("copies", [8, 800])
def test_a_question_that_cannot_fit_is_refused_and_the_thread_goes_on(serve, run, copies):
    serve("Hi.", context_length=1024)
    agent = create_agent("m", checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    with pytest.raises(ModelError, match=r"does not fit the 1024-token context window .*num_ctx"):
        run(agent, PAGE * copies, thread)
    assert final_answer(run(agent, "Hello?", thread)) == "Hi."


def random_thread(rng):
    thread = [SystemMessage("Be brief.")]
    for turn in range(rng.randint(1, 6)):
        thread += [AIMessage("word " * rng.randrange(300))] if turn else []
        thread.append(HumanMessage(f"Question {turn} " * rng.randint(1, 20)))
        for step in range(rng.randrange(8)):
            ids = [f"{turn}.{step}.{number}" for number in range(rng.randint(1, 3))]
            thread.append(
                AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": i} for i in ids])
            )
            sizes = rng.choices([1, 40, 300, 4000], k=len(ids))
            texts = [rng.choice(["word ", "12 ", "語"]) * size for size in sizes]
            thread += [ToolMessage(t, tool_call_id=i) for t, i in zip(texts, ids, strict=True)]
    return thread


def test_any_thread_fits_and_keeps_its_question_and_its_pairs():
    rng = random.Random(5)
    for _ in range(150):
        thread, budget = random_thread(rng), rng.randint(500, 4000)
        sent = fit_window(thread, budget).messages
        assert sum(map(message_tokens, sent)) <= budget
        assert [message.type for message in sent[:2]] == ["system", "human"]
        assert [m for m in sent if m.type == "human"][-1] is [
            m for m in thread if m.type == "human"
        ][-1]
        asked = [call["id"] for m in sent if m.type == "ai" for call in m.tool_calls]
        assert asked == [m.tool_call_id for m in sent if m.type == "tool"]
        assert getattr(sent[-1], "tool_call_id", None) == getattr(thread[-1], "tool_call_id", None)
        if sum(map(message_tokens, thread)) <= budget:
            assert sent == thread
