"""Sweeps that know the right answer. The models are scripted."""

import csv
from itertools import cycle

import pytest
from kit import add, call
from langchain_core.messages import AIMessage

from glassloop import Limits, ScriptedModel, UsageError, create_agent, sweep_questions

USAGE = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}


def counting():
    """The question starts with the rounds that it needs. The answer says how many were made."""

    def reply(messages):
        needed = int(messages[0].text.split()[0])
        done = sum(message.type == "tool" for message in messages)
        if not model.offered[-1] or done == needed:
            return AIMessage(f"Made {done} rounds.", usage_metadata=USAGE)
        calls = [{**call("add", a=done, b=1), "id": f"call_{done}"}]
        return AIMessage("", tool_calls=calls, usage_metadata=USAGE)

    model = ScriptedModel([reply], loop=True)
    return model


def needing(*rounds):
    return [(f"{n} (question {i})", f"made {n}") for i, n in enumerate(rounds)]


def test_a_wrap_up_is_scored_and_the_least_limit_scores_as_the_best(tmp_path):
    rows = sweep_questions(counting(), [add], needing(1, 2, 3, 9), max_steps="1..4")
    assert [result.score for result in rows.by_limit()] == [0.25, 0.5, 0.75, 0.75]
    assert (rows[0].outcome, rows[0].score) == ("wrapped_up", 1)
    assert rows.least_limit().max_steps == 3
    assert "| max_steps=3 | 4 | 75% (30% to 95%) |" in str(rows.tables()[0])
    assert rows.notes() == [
        "The questions are too few to tell max_steps=3 apart from max_steps=1 or max_steps=2.",
        "The least limit that scores as well as the best is max_steps=3 (75%).",
    ]
    rows.plot(tmp_path / "q.svg")
    assert "Share right" in (tmp_path / "q.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(("questions", "doubts"), [(5, True), (6, False)])
def test_it_takes_six_questions_that_agree_to_tell_two_limits_apart(questions, doubts):
    rows = sweep_questions(counting(), [add], needing(*[2] * questions), max_steps="1,2")
    assert any("too few" in note for note in rows.notes()) == doubts


def test_the_default_score_takes_whole_words_in_any_case():
    cases = [
        ("It is PARIS.", "Paris", 1),
        ("**New\nYork**'s", "new york", 1),
        ("A Parisian.", "Paris", 0),
        ("I don't know.", "no", 0),
        ("It costs $7.50.", "7.50", 1),
        ("It costs $7.50.", "7", 0),
        ("391.0", 391, 1),
        ("1391", 391, 0),
        ("It is -5.", "5", 0),
        ("Pages 3-5.", "5", 1),
        ("Use C++.", "c++", 1),
        ("abc", "a.c", 0),
        ("STRASSE", "Straße", 1),
        ("首都は東京です。", "東京", 1),
        ("It is 0.", 0, 1),
    ]
    model = ScriptedModel([answer for answer, _, _ in cases])
    rows = sweep_questions(model, [], [("?", expected) for _, expected, _ in cases], max_steps=1)
    assert [(row.answer, row.expected, row.score) for row in rows] == cases


def test_a_scorers_error_costs_one_row_and_no_answer_scores_nothing(tmp_path):
    model = ScriptedModel(["0.5", "many", "7", "nan", ValueError("down"), "1"])
    questions, out = [(text, ("=1", 2)) for text in "abcdef"], tmp_path / "rows.csv"
    rows = sweep_questions(
        model, [], questions, max_steps=1, score=lambda answer, _: float(answer), out=out
    )
    assert [row.score for row in rows] == [0.5, None, None, None, 0, 1]
    assert rows[2].score_error == "ValueError: a score is from 0 to 1, not 7.0"
    assert rows.by_limit()[0].score == 0.5
    assert "Runs left out of the scores: 3" in rows.notes()[1]
    saved = list(csv.DictReader(out.read_text(encoding="utf-8").splitlines()))
    assert (saved[0]["score"], saved[0]["expected"]) == ("0.5", "('=1', 2)")


def test_repeats_narrow_the_interval_only_where_they_disagree():
    def width(answers, repeats):
        model = ScriptedModel([lambda _: next(answers)], loop=True)
        questions = [("a", "yes"), ("b", "yes")]
        rows = sweep_questions(model, [], questions, max_steps=1, repeats=repeats)
        assert [row.repeat for row in rows[::2]] == [*range(1, repeats + 1)]
        low, high = rows.by_limit()[0].interval
        return round(high - low, 2)

    assert width(cycle(["yes", "no"]), 1) == width(cycle(["yes", "no"]), 4) == 0.81
    assert width(cycle(["yes", "no", "no", "yes"]), 4) == 0.57


def test_a_reply_is_reused_across_limits_but_not_across_repeats():
    model = ScriptedModel(["yes", "no"])
    rows = sweep_questions(
        model, [], [("a", "yes")], max_steps="1,2", repeats=2, reuse_replies=True
    )
    assert [(row.score, row.reused) for row in rows] == [(1, 0), (0, 0), (1, 1), (0, 1)]


def test_graphs_are_compared_on_the_same_questions(tmp_path):
    def build(extra):
        return lambda model, tools, max_steps: create_agent(
            model, tools, limits=Limits(max_steps=max_steps + extra)
        )

    graphs = {"tight": build(0), "$roomy$": build(1)}
    rows = sweep_questions(counting(), [add], needing(2, 3), max_steps="1..3", build=graphs)
    scores = {name: [r.score for r in own.by_limit()] for name, own in rows.by_graph().items()}
    assert scores == {"tight": [0, 0.5, 1], "$roomy$": [0.5, 1, 1]}
    assert rows.least_limit().label == "$roomy$ at max_steps=2"
    rows.plot(tmp_path / "q.svg")
    assert "roomy" in (tmp_path / "q.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('question,expected\n"Un café, où ?",là\nEt 2 ?,"1,5"\n', "utf-8"),
        ("Question;Expected;\r\nUn café, où ?;là;\r\n;;\r\nEt 2 ?;1,5;\r\n", "cp1252"),
        ('My tests\n\nid,"expected", question\n1,là,"Un café, où ?"\n2,"1,5",Et 2 ?', "utf-8-sig"),
        ("question\texpected\nUn café, où ?\tlà\nquestion\texpected\nEt 2 ?\t1,5\n", "utf-16"),
    ],
)
def test_a_table_as_spreadsheets_save_it(tmp_path, text, encoding):
    (file := tmp_path / "q.csv").write_bytes(text.encode(encoding))
    rows = sweep_questions(ScriptedModel(["Là."], loop=True), [], file, max_steps=1)
    found = [(row.question, row.expected, row.score) for row in rows]
    assert found == [("Un café, où ?", "là", 1), ("Et 2 ?", "1,5", 0)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("question,answer\na,b\n", "no header with the columns question and expected"),
        ("Title\nquestion,expected\nOne, two?,3\n", "Line 3 .* more cells than the header"),
        ('question,expected\n"Open,3\nb,4\n', "unexpected end of data"),
        ("question,expected\na,1\nb,\n", "no expected answer for 'b'"),
        ("question,expected\n,1\n", "Line 2 .* no question"),
        ("question,expected\n", "holds no questions"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, text, words):
    (file := tmp_path / "q.csv").write_text(text)
    with pytest.raises(UsageError, match=words):
        sweep_questions(ScriptedModel([]), [], file)
