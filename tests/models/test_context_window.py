"""Threads that outgrow the window of a fake Ollama."""

import json
import random
from itertools import pairwise

import pytest
from fake_ollama import Reply, calls, listed
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from glassloop import Limits, ModelError, create_agent, final_answer, format_trace
from glassloop.models.clipping import message_tokens
from glassloop.models.window import LEFT_OUT, fit_window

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


def keep(data: str | list[int]) -> str:
    """Keep some data."""
    return f"kept {len(data)}"


@pytest.mark.parametrize("mode", ["native", "json"])
@pytest.mark.parametrize("data", [PAGE * 60, list(range(9000))], ids=["text", "list"])
def test_a_huge_argument_runs_whole_and_is_clipped_in_what_is_sent(serve, mode, data):
    call = ("keep", {"data": data})
    script = [calls(call)] if mode == "native" else [listed(call), "[]"]
    server = serve(*script, "Kept.", context_length=2048)
    result = create_agent("m", [keep], tool_calling=mode).invoke("Keep it.")
    sent = json.dumps(server.chats[-1]["messages"])
    assert final_answer(result) == "Kept."
    assert all(part in sent for part in ("Keep it.", "are not shown", f"kept {len(data)}"))
    assert len(sent) < 4 * 2048
    assert result["messages"][1].tool_calls[0]["args"] == {"data": data}
    assert "window: clipped 1 long message." in format_trace(result["messages"])


def test_long_text_before_a_call_is_clipped(serve):
    server = serve(Reply(PAGE * 20, [("page", {"number": 1})]), "Read.", context_length=2048)
    assert final_answer(create_agent("m", [page]).invoke("Read it.")) == "Read."
    question, said, result = contents(server.chats[-1])
    assert (question, result) == ("Read it.", page(1))
    assert "are not shown" in said


def test_of_too_many_parallel_calls_the_first_are_sent_and_the_model_is_told(serve):
    many = [("page", {"number": number, "copies": 4}) for number in range(60)]
    server = serve(calls(*many), "Read.", context_length=2048)
    result = create_agent("m", [page]).invoke("Read it.")
    question, reply, *results = server.chats[-1]["messages"]
    numbers = [call["function"]["arguments"]["number"] for call in reply["tool_calls"]]
    assert (question["content"], final_answer(result)) == ("Read it.", "Read.")
    assert numbers == list(range(len(results)))
    assert f"You made {60 - len(results)} more calls" in results[-1]["content"]
    assert f"left out {60 - len(results)} parallel calls." in format_trace(result["messages"])
    assert [m.content for m in result["messages"] if m.type == "tool"] == [page(0, 4)] * 60


def test_messages_in_a_row_are_one_question_that_outlasts_old_rounds(serve):
    rounds = [calls(("page", {"number": number})) for number in range(24)]
    server = serve(*rounds, "Read.", context_length=1024)
    create_agent("m", [page]).invoke({"messages": [("user", PAGE), ("user", "Compare.")]})
    assert len(server.chats[-1]["messages"]) < 40
    assert all(contents(chat)[:2] == [PAGE, "Compare."] for chat in server.chats)


def test_a_document_too_long_to_go_with_its_question_is_clipped_with_a_note(serve):
    server = serve("Words.", context_length=2048)
    messages = [("user", page(1, 30)), ("user", "Summarize the above.")]
    result = create_agent("m").invoke({"messages": messages})
    document, question = contents(server.chats[-1])
    assert question == "Summarize the above."
    assert all(part in document for part in ("start some", "are not shown", "page  end"))
    assert "window: clipped 1 long message." in format_trace(result["messages"])


def test_of_a_great_many_messages_in_a_row_the_last_are_sent():
    thread = [HumanMessage(f"Line {number}") for number in range(1000)]
    fitted = fit_window(thread, 500)
    assert 250 < fitted.tokens <= 500
    assert fitted.messages == thread[-len(fitted.messages) :]


def random_thread(rng):
    thread = [SystemMessage("Be brief.")]
    for turn in range(rng.randint(1, 6)):
        thread += [AIMessage("word " * rng.randrange(300))] if turn else []
        thread.append(HumanMessage(f"Question {turn} " * rng.randint(1, 20)))
        for step in range(rng.randrange(8)):
            ids = [f"{turn}.{step}.{number}" for number in range(rng.choice([1, 1, 2, 3, 3, 30]))]
            said, *given = ("word " * n for n in rng.choices([0, 3000], [19, 1], k=len(ids) + 1))
            asked = [
                {"name": "f", "args": {"text": text}, "id": i}
                for text, i in zip(given, ids, strict=True)
            ]
            thread.append(AIMessage(said, tool_calls=asked))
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
        newest = [m for m in thread if m.type != "tool"][-1]
        if newest.type == "ai":
            ids = [call["id"] for call in newest.tool_calls]
            assert sent[-1].tool_call_id in (ids if len(ids) > 3 else ids[-1:])
        if sum(map(message_tokens, thread)) <= budget:
            assert sent == thread
