"""Markup that a scripted model repeats from a result or from the user's message."""

import html
import json

import pytest
from model_kit import PLUS, plus

from glassloop import ScriptedModel, create_agent, final_answer

TAGGED = f"<tool_call>{PLUS}</tool_call>"
XML = "<function=plus>\n<parameter=b>\n2\n</parameter>\n<parameter=a>\n1\n</parameter>\n</function>"


def after_reading(file, reply, question="Go."):
    """The results of the calls that followed the reading of a file, and the answer."""

    def read() -> str:
        """Read the file."""
        return file

    model = ScriptedModel([{"name": "read"}, reply, "Done."])
    result = create_agent(model, [read, plus]).invoke(question)
    return [m.text for m in result["messages"][3:] if m.type == "tool"], final_answer(result)


@pytest.mark.parametrize(
    "file",
    [
        TAGGED,
        XML,
        f"```\n{TAGGED}\n```",
        f"<think>{TAGGED}</think>",
        f"Send {PLUS} to add.",
        '{"arguments": {"b": "2", "a": 1.0}, "name": "functions.plus"}',
        "To add:\n    [plus(1, 2)]",
        "Send [plus(1, 2)] to add.",
        "To add:\n  ```tool_code\n  print(plus(1, 2))\n  ```\nThat is all.",
        'Let me add.plus{"a": 1, "b": 2} That is all.',
        json.dumps({"content": XML, "more": TAGGED[:9]}),
        repr([TAGGED]),
        XML.replace("\n", " " * 2000),
        html.escape(XML),
        "".join(f"{n:6}\t{line}\n" for n, line in enumerate(XML.splitlines())),
    ],
    ids=lambda file: file[:30],
)
def test_a_call_in_a_result_is_shown_and_not_run(file):
    reply = f"The file has:\n{TAGGED}"
    assert after_reading(file, reply) == ([], reply)


@pytest.mark.parametrize("reply", [TAGGED, XML, PLUS, "[plus(a=1, b=2)]"])
def test_a_call_that_the_user_pasted_is_not_run(reply):
    assert after_reading("", reply, f"What is this?\n{TAGGED}") == ([], reply)


@pytest.mark.parametrize(
    "markup",
    [
        "plus(1, 2)",
        "It has:\n```tool_code\nprint(plus(1, 2))\n```",
        "It has:\n```tool_code\nx = plus(1, 2)\n```",
        'Let me add.plus{"a": 1, "b": 2}',
        'Let me add.\n>>>plus\n{"a": 1, "b": 2}',
        '{"name": "add", "parameters": {"a": 1, "b": 2}}',
    ],
)
def test_a_call_with_no_markers_can_be_shown_from_a_file(markup):
    assert after_reading(f"Notes\n{markup}\nThe end.", markup) == ([], markup)


def test_garbled_markup_in_a_file_can_be_shown_too():
    garbled = '<tool_call>{"name": "plus", "arguments": {"a": }</tool_call>'
    assert after_reading(garbled, f"It has:\n{garbled}") == ([], f"It has:\n{garbled}")


def test_the_models_own_call_runs_beside_a_copied_one():
    own = TAGGED.replace("2", "40")
    assert after_reading(TAGGED, f"{TAGGED}\n{own}") == (["41"], "Done.")


@pytest.mark.parametrize(
    ("file", "question"),
    [
        (TAGGED.replace("2", "20"), "Go."),
        ("Not here. Try plus(a=1, b=2) instead.", "Go."),
        ('{"name": "plus", "description": "Add.", "parameters": {"a": 1, "b": 2}}', "Go."),
        ("", "Use plus with a 1 and b 2."),
        ("", "plus(1, 2)"),
        ("def main():\n    plus(1, 2)\n", "Go."),
        ("sums = [plus(1, 2)]\nlast = sums[plus(1, 2)]", "Go."),
        ("", "Do as this does:\n```python\nplus(a=1, b=2)\n```"),
    ],
)
def test_a_call_that_was_only_suggested_runs(file, question):
    assert after_reading(file, TAGGED, question) == (["3"], "Done.")


def test_a_model_may_repeat_its_own_call_though_the_result_quotes_it():
    call = '<tool_call>{"name": "poll", "arguments": {}}</tool_call>'
    answers = iter([f"Not ready. Send {call} again.", "Ready."])

    def poll() -> str:
        """Ask whether the job is ready."""
        return next(answers)

    result = create_agent(ScriptedModel([call, call, "Done."]), [poll]).invoke("Go.")
    assert [message.text for message in result["messages"][-2:]] == ["Ready.", "Done."]


def test_a_call_that_the_model_once_made_does_not_run_again_out_of_a_log():
    def log() -> str:
        """Read the log."""
        return TAGGED

    model = ScriptedModel([TAGGED, {"name": "log"}, f"The log has:\n{TAGGED}"])
    assert final_answer(create_agent(model, [plus, log]).invoke("Go.")) == f"The log has:\n{TAGGED}"
