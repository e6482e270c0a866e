import pytest
from kit import add, call
from langchain_core.messages import AIMessage

from glassloop import ModelError, ScriptedModel, UsageError, sweep_questions
from glassloop.experiments import subjects
from glassloop.tools.bookshop import search_stock

USAGE = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}


def counting():
    """A scripted model for which the question is the number of rounds that it needs."""

    def reply(messages):
        question = next(message.text for message in messages if message.type == "human")
        done = sum(message.type == "tool" for message in messages)
        if not model.offered[-1] or done == int(question):
            return AIMessage(f"Did {done}.", usage_metadata=USAGE)
        calls = [{**call("add", a=done, b=1), "id": f"call_{done}"}]
        return AIMessage("Let me see.", tool_calls=calls, usage_metadata=USAGE)

    model = ScriptedModel([reply], loop=True)
    return model


def test_shares_tokens_and_the_least_limit(tmp_path):
    rows = sweep_questions(counting(), [add], ["0", "1", "2", "99"], max_steps="1..5")
    assert [score.answered for score in rows.by_limit()] == [0.25, 0.5, 0.75, 0.75, 0.75]
    assert [score.tokens for score in rows.by_limit()] == [18, 22, 25, 28, 30]
    assert rows.least_limit().max_steps == 3
    assert (rows[-1].outcome, rows[-1].got_answer, rows[-1].answer) == (
        "wrapped_up",
        True,
        "Did 5.",
    )
    rows.plot(tmp_path / "q.svg")
    assert "max_steps=3 (75%)" in (tmp_path / "q.svg").read_text(encoding="utf-8")


def test_no_limit_is_named_when_none_answers():
    rows = sweep_questions(counting(), [add], ["9"], recursion_limit="5,7")
    assert rows.least_limit() is None
    assert "answered no question" in rows.notes()[-1]


@pytest.mark.parametrize("build", [subjects.counter, subjects.prebuilt])
def test_what_another_graph_says_at_its_limit_is_no_answer(build):
    rows = sweep_questions(counting(), [add], ["2"], max_steps="2,3", build=build)
    assert [(row.outcome, row.answer) for row in rows] == [("stopped", ""), ("answered", "Did 2.")]


def test_a_notice_and_unusable_output_are_no_answers():
    for script in ([call("add", a=1, b=1)], [""]):
        (row,) = sweep_questions(ScriptedModel(script, loop=True), [add], ["Go"], max_steps=1)
        assert (row.outcome, row.got_answer) == ("stopped", False)


def test_a_later_failure_is_a_row_and_the_sweep_goes_on():
    model = ScriptedModel(["One.", ValueError("too long"), "Three."])
    rows = sweep_questions(model, [], ["a", "b", "c"], max_steps=1, system_prompt="Be brief.")
    assert [row.outcome for row in rows] == ["answered", "crashed", "answered"]
    assert "ValueError: too long" in rows.notes()[0]
    assert [message.text for message in model.inputs[2]] == ["Be brief.", "c"]


def test_a_model_that_cannot_be_reached_ends_the_sweep():
    with pytest.raises(ModelError, match="Ollama"):
        sweep_questions("qwen3:4b", [add], ["Go"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    file = tmp_path / "q.txt"
    file.write_bytes("Où est le café ?\r\n\r\n  Et la bibliothèque ?  ".encode(encoding))
    rows = sweep_questions(ScriptedModel(["Ici."], loop=True), [], file, max_steps=1)
    assert [row.question for row in rows] == ["Où est le café ?", "Et la bibliothèque ?"]


def test_bad_input(tmp_path):
    file = tmp_path / "q.txt"
    file.write_text("1\n")
    for questions, options, message in [
        ([" "], {}, "no questions"),
        ([1], {}, "must be text"),
        (file, {"out": file}, "the sweep's input"),
        (file, {"build": subjects.plain}, "no parameter max_steps"),
        (file, {"build": subjects.counter, "system_prompt": "Hi"}, "no system prompt"),
    ]:
        with pytest.raises(UsageError, match=message):
            sweep_questions(counting(), [add], questions, **options)


@pytest.mark.ollama
def test_a_real_model(real_ollama):
    (row,) = sweep_questions(real_ollama, [search_stock], ["Do you have Dune?"], max_steps=1)
    assert (row.stop_reason, row.valid_thread) == ("max_steps", True)
    assert row.tool_calls > 0
    assert row.tokens > 0
