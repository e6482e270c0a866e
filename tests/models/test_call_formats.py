"""Seeded properties that hold for every dialect. The model is scripted."""

import random

import pytest
from call_formats import RENDERERS, TOOLS, Splitting, random_calls
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from model_kit import calls_of

from glassloop import ScriptedModel, create_agent
from glassloop.models.text.reader import read
from glassloop.models.toolbox import Toolbox

pytestmark = pytest.mark.parametrize("dialect", RENDERERS)

ROUNDS = 4
TOOLBOX = Toolbox(TOOLS)
CALL = ("find", {"text": "dear friend", "data": {"v": [120, "ab"]}})
THOUGHTS = [
    "",
    "<think>hm</think>\n",
    "<|channel>thought\nhm<channel|>",
    "<|channel|>analysis<|message|>hm<|end|>",
]
QUOTATIONS = [
    "It is written so:\n````text\n{}\n````",
    "For example:\n{}",
    "To find it you would write:\n{}\nBut I will not.",
    "<think>Perhaps\n{}\nNo.</think>No need.",
]
ONE_LINE_QUOTATIONS = ["Write `{}` for that.", 'It wrote "{}".', "Sending {} would find it."]


@pytest.fixture(scope="module")
def play():
    model = Splitting()
    agent = create_agent(model, TOOLS)
    return lambda *args, **kwargs: model.play(agent, *args, **kwargs)


def cuts(rng, text):
    share = rng.choice([0.05, 0.3, 1])
    return [at for at in range(min(len(text), 150)) if rng.random() < share]


def test_any_call_split_anywhere_arrives_with_the_same_values(play, dialect):
    rng = random.Random(dialect)
    for _ in range(ROUNDS):
        calls = random_calls(rng)
        text = rng.choice(THOUGHTS) + RENDERERS[dialect](calls)
        shown, reply = play(text, cuts(rng, text))
        assert (repr(calls_of(reply)), reply.text, shown) == (repr(calls), "", ""), text


def test_a_call_that_is_quoted_or_discussed_never_runs(play, dialect):
    rng = random.Random(dialect)
    markup = RENDERERS[dialect]([CALL, CALL])
    for form in QUOTATIONS + ONE_LINE_QUOTATIONS * ("\n" not in markup):
        text = form.format(markup)
        shown, reply = play(text, cuts(rng, text))
        answer = "No need." if form.startswith("<think>") else text
        assert (reply.tool_calls, reply.text, shown) == ([], answer, answer)


def calls_in(text):
    """Without the graph, for the properties that take many rounds."""
    return [(name, TOOLBOX.fit(name, args)) for name, args in read(text, TOOLBOX).calls]


def test_random_calls_come_back_exactly(dialect):
    rng = random.Random(dialect)
    for _ in range(60):
        calls = random_calls(rng)
        assert repr(calls_in(RENDERERS[dialect](calls))) == repr(calls)


def test_no_cut_of_a_call_yields_a_value_that_was_not_written(dialect):
    text = RENDERERS[dialect]([CALL])
    for cut in range(len(text)):
        for _, args in calls_in(text[:cut]):
            assert args == {key: CALL[1][key] for key in args}, text[:cut]


def test_a_call_in_a_result_does_not_run_when_it_is_repeated_in_any_dialect(dialect):
    rng = random.Random(dialect)
    reordered = (CALL[0], dict(reversed(CALL[1].items())))
    thread = [
        HumanMessage("Show me the file."),
        AIMessage("", tool_calls=[{"name": "web-search", "args": {}, "id": "1"}]),
        ToolMessage(f"Notes\n{RENDERERS[dialect]([CALL])}\nThe end.", tool_call_id="1"),
    ]
    copies = [RENDERERS[other]([reordered]) for other in (dialect, *rng.sample([*RENDERERS], 2))]
    agent = create_agent(ScriptedModel(copies), TOOLS)
    for copy in copies:
        assert [m.text for m in agent.invoke({"messages": thread})["messages"][3:]] == [copy]
