"""Calls written as text, by a scripted model."""

import json
import random

import pytest
from langchain_core.messages import AIMessage
from model_kit import PLUS, TOOLS, calls_of, first_reply, streamed, text_of

from glassloop import ScriptedModel, create_agent, format_trace
from glassloop.base.metadata_keys import RECOVERED
from glassloop.models.text.gate import Gate
from glassloop.models.text.reader import read
from glassloop.models.toolbox import Toolbox
from glassloop.tools.convert import as_tools

SUM = [("plus", {"a": 1, "b": 2})]
TURKU = [("forecast", {"town": "Turku"})]
TAGGED = f"<tool_call>{PLUS}</tool_call>"
BOX = Toolbox(as_tools(TOOLS))

CALLS = [
    (TAGGED, SUM),
    (f"<tool_call>\n{PLUS}", SUM),
    (f"<tool_call>{PLUS}<tool_call>{PLUS}", SUM * 2),
    (f"<tool_call>[{PLUS}, {PLUS}]</tool_call>", SUM * 2),
    (f"<tool_call>\n```json\n{PLUS}\n```\n</tool_call>\n{TAGGED}", SUM * 2),
    (f"One moment. {TAGGED} I will be back.", SUM),
    (f'On "it"{TAGGED}', SUM),
    (f"I will use the tool {TAGGED}", SUM),
    (f"{TAGGED}\n<tool_response>3</tool_response>\n{TAGGED}", SUM),
    (f"<tool_call>{PLUS[:-1]}</tool_call>", SUM),
    ("<tool_call>{name: 'plus', arguments: {a: 1, b: 2,},}</tool_call>", SUM),
    ('<tool_call>{"name": "plus" "arguments": {"a": 1 "b": 2}}</tool_call>', SUM),
    ('<tool_call>{"name": "plus", "a": 1, "b": 2}</tool_call>', SUM),
    ('<tool_call>{"name": "ping"}</tool_call>', [("ping", {})]),
    ('<tool_call>{"name": "nope", "arguments": {}}</tool_call>', [("nope", {})]),
    ("<tool_call>plus(a=1, b=2)</tool_call>", SUM),
    ("<function=plus><parameter=a>1</parameter><parameter=b>2</parameter></function>", SUM),
    ("<tool_call>\n<function=plus>\n<parameter=a>\n1\n<parameter=b>\n2\n</function>", SUM),
    ("<function=forecast>\n<parameter=town>\nTurku\n</parameter>", TURKU),
    ("<function=ping>\n</function>", [("ping", {})]),
    ('<function=plus>{"a": 1, "b": 2}</function>', SUM),
    ('[TOOL_CALLS]plus[ARGS]{"a": 1, "b": 2}[TOOL_CALLS]forecast{"town": "Turku"}', SUM + TURKU),
    (f"<|python_tag|>{PLUS}; {PLUS}<|eom_id|>", SUM * 2),
    ('<|python_tag|>forecast.call(town="Turku")', TURKU),
    ("plus(1, 2)", SUM),
    ("```tool_code\nplus(a=1, b=2)\n```", SUM),
    (f"{PLUS}\n{PLUS}", SUM * 2),
    (f"```\n[{PLUS}]\n```", SUM),
    (f"<think>Add them.</think>\n\n{PLUS}", SUM),
    (f'{{"type": "function", "function": {PLUS}}}', SUM),
    ('{"name": "functions.plus", "parameters": {"a": 1, "b": 2}}', SUM),
    ('{"action": "forecast", "action_input": "Turku"}', TURKU),
    ('Thought: hm\nAction:\n```json\n{"action": "forecast", "action_input": "Turku"}\n```', TURKU),
    ("Action: forecast\nAction Input: Turku\nObservation: sun\nFinal Answer: sun", TURKU),
    ('**Action:** `forecast`\n**Action Input:** "Turku"', TURKU),
    ("Action: plus\nAction Input: a=1, b=2", SUM),
    ("Action: ping\nAction Input: None", [("ping", {})]),
    ('Thought: hm\nAction: forecast(town="Turku")', TURKU),
    ("Thought: hm\nAction: forecast[Turku]\nObservation: sun", TURKU),
    ('Action: `plus {"a": 1, "b": 2}`', SUM),
    ('Action: plus()\nAction Input: {"a": 1, "b": 2}', SUM),
    ('Action: forecast\nAction Input: "Turku"\n\nI will wait.', TURKU),
    ("Action: plus\nAction Input: a=1, b=2\n\nI will wait.", SUM),
    ("Action: forecast\nAction Input: ```\nA\n\nB\n```", [("forecast", {"town": "A\n\nB"})]),
    (f"{TAGGED} and {TAGGED}", SUM * 2),
    (f"{TAGGED}, {TAGGED} please wait", SUM * 2),
    (f"{TAGGED} <think>or {TAGGED}", SUM),
    ("<tool_call>{name: plus, // it adds\n arguments: {a: 1 /* one */ b: 2}}", SUM),
    (f"<tool_call>[{PLUS} {PLUS}]", SUM * 2),
    ("<tool_call>{“name”: “forecast”, “arguments”: {“town”: “Turku”}}", TURKU),
    ('{"action": "forecast", "action_input": "{a + b}"}', [("forecast", {"town": "{a + b}"})]),
]
ANSWERS = [
    f"Write `{TAGGED}` to add.",
    f"Like this:\n```xml\n{TAGGED}\n```",
    f"~~~\n{TAGGED}\n~~~",
    f"Like this:\n\n    {TAGGED}\n",
    f"The log says:\n> {TAGGED}",
    'It wrote "<tool_call><function=ping></function></tool_call>".',
    "Like this:\n\n    <tool_call>\n    <function=ping>\n    </function>",
    f"> {TAGGED}",
    f'The model wrote "{TAGGED}".',
    f"You would send {TAGGED} to add them.",
    f"{PLUS} is what a call looks like.",
    f"A call looks like {PLUS}",
    "The <tool_call> tag opens a call, and </tool_call> ends it.",
    "<tool_call> is the tag that opens a call.",
    "Models put their thinking between <think> and </think> tags.",
    "Use `<think>` and `</think>`.",
    "```python\nplus(a=1, b=2)\n```",
    "plus(a, b)",
    "plus(a=1, b=2) gives 3.",
    "print(1)",
    "plus(a=__import__('os').getpid(), b=2)",
    '{"name": "plus"}',
    '{"name": "plus", "description": "Add.", "parameters": {"type": "object"}}',
    f'[{PLUS}, {{"name": "Bo", "arguments": {{}}}}]',
    json.dumps({"example": TAGGED, "tag": "</think>"}),
    "[]",
    "[1] See the notes (above",
    "Action: call your bank.\nThen wait.",
    "Work it out.\nFinal Answer: 3",
    "  Spaces stay.\n",
    f"For example: {TAGGED} is how a call looks.",
    f"For example: {TAGGED}",
    f"Syntax: {TAGGED}.",
    f"A call ({TAGGED}) has two tags.",
    f"{TAGGED} is how a call looks.",
    f"Write {TAGGED} or {TAGGED}",
    f"To add you would write:\n{TAGGED}\n{TAGGED}\nBut I will not.",
    "It looks like this:\nAction: forecast\nAction Input: Turku",
    f"Like this: ```xml\n{TAGGED}\n```",
    "Tags:\n- <think>: opens the thinking\n- other",
    "Two tags:\n1. <think> opens\n2. </think> closes\nThat's all.",
    "Two tags:\n<think> opens\n</think> closes",
    "| tag | use |\n| <think> | opens |\n| </think> | closes |",
    "The opener: <think>\nThe rest follows.",
    "Wrap it as <think>reasoning</think> first.",
    "It ends its reasoning with </think>",
    "A call ends with </tool_call>",
    "Action: plus(1, 2) is the next step.",
    "Action: none\nStatus: closed",
]
BROKEN = [
    "<tool_call>",
    '<tool_call>{"name": "plus", "arguments": {"a": 1, "b": 2',
    '<tool_call>{"name": "plus", "arguments": {"a": 1, "b":</tool_call>',
    '<tool_call>{"name": "plus", "arguments": {"a": 1, "b": }}</tool_call>',
    '<tool_call>{"name": "save", "arguments": {"path": "a", "text": "Dear</tool_call>',
    '<tool_call>{"name": "plus", "arguments": "{\\"a\\": 1, \\"b\\": 2"}</tool_call>',
    "<tool_call>add them please</tool_call>",
    f'{TAGGED}\n<tool_call>{{"name": "save", "arguments": {{"path": "a',
    "<function=save>\n<parameter=path>\na\n</parameter>\n<parameter=text>\nDear",
    "<function=save>",
    '[TOOL_CALLS] [{"name": "plus", "argu',
    '{"name": "save", "arguments": {"path": "a", "text": "Dear',
    f"[{PLUS}, ",
    '[save(path="a", text="Dear',
    "[plus(a=1, b=2), plus(a=1",
    'Action: save\nAction Input: {"path": "a',
    'Action: forecast\nAction Input: "Tur',
    "Action: forecast\nAction Input:",
    '{"action": "plus", "action_input": 3}',
    "[TOOL_CALLS] forec",
    "[TOOL_CALLS] forecast[AR",
    '[forecast("Tur',
    "[forec",
    "forecast(to",
    '{"name": "forec',
    "[plus(a=1, b=17 * 23)]",
    "</tool_call>",
    "</function>\n</tool_call>\n",
    "<tool_",
    "[TOOL_CA",
    f"{TAGGED}\n<tool_",
    "Thought: hm\nAction: forec",
    'Thought: hm\nAction: forecast(town="Tur',
    'Action: forecast(town="Turku")\nAction Input: Oslo',
    "Action: forecast\nAction Input: Turku\n\nI will wait for the result.",
    '<tool_call>{"name": "forecast", "arguments": {"town": "Turku"}, "days": 3}',
    '<tool_call>{"name": "forecast", "arguments": {"town": "Turku"}}, "days": 3}}',
]
THOUGHT_OUT = [
    "<think>hm</think>\n\nThree.",
    "  <thinking>hm</thinking>Three.",
    "[THINK]hm[/THINK]Three.",
    "hm\n</think>\nThree.",
    f"hm\n{TAGGED}\nNo need.\n</think>\nThree.",
    f"<think>hm {TAGGED}</think>Three.",
    "Three.\n<think>hm",
    "Thought: hm\nFinal Answer: Three.",
    '<think>hm</think>{"action": "Final Answer", "action_input": "Three."}',
    "Three. <think>hm</think>",
    "hm. </think> Three.",
    "Thought: hm\nAction: None\nAction Input: None\nFinal Answer: Three.",
    "Thought: hm\nAction: N/A\n\nThree.",
]
SLOPPY_VALUES = [
    ('"l1\nl2\n"', "l1\nl2\n"),
    ('" \\d+\n"', " \\d+\n"),
    ('"d = {"a": 1, "b": 2}"', 'd = {"a": 1, "b": 2}'),
    ('"He said "yes", then left"', 'He said "yes", then left'),
    ("'N'Djamena'", "N'Djamena"),
    ("'it's fine, really'", "it's fine, really"),
    (r'"a\/b \u00e9 \\n"', "a/b é \\n"),
    (r'r"\bone\d"', r"\bone\d"),
    (r'"C:\admin"', r"C:\admin"),
    ('"http://a.example/#b"', "http://a.example/#b"),
    ("New York", "New York"),
    ("[True, null, -1.5e-3, (1, 2),]", [True, None, -0.0015, [1, 2]]),
]
UNCLEAR_VALUES = [
    *("17 * 23", "2 + 3", "7*2", "10-3", "7 // 2\n", "1 000", "1,000", "[1,000]", "(1+2)*3"),
    *('"a" + "b"', '"a"+x+"b"', '["a" "b"]', "[1 2]", "5 km", "len(x)", "undefined"),
    *('"say "hi"', "'the dogs' bowl'", r'"C:\new\dir"'),
]


@pytest.mark.parametrize(("text", "calls"), CALLS)
def test_a_call_in_text_is_run(text, calls):
    reply = first_reply(text)
    assert calls_of(reply) == calls
    assert RECOVERED in reply.response_metadata
    assert reply.text in ("", "One moment.", 'On "it"', "I will use the tool")


@pytest.mark.parametrize("text", ANSWERS)
def test_what_only_looks_like_a_call_stays_the_answer(text):
    reply = first_reply(text)
    assert (reply.content, reply.tool_calls) == (text, [])
    assert text_of(streamed(create_agent(ScriptedModel([text]), TOOLS))) == text


@pytest.mark.parametrize("text", BROKEN)
def test_a_cut_off_or_garbled_call_is_asked_for_again(text):
    model = ScriptedModel([text, "Sorry."])
    assert text_of(streamed(create_agent(model, TOOLS))) == "Sorry."
    assert "cut off" in model.inputs[1][-1].text


@pytest.mark.parametrize("text", THOUGHT_OUT)
def test_thinking_is_kept_as_reasoning(text):
    reply = first_reply(text)
    assert (reply.content, reply.tool_calls) == ("Three.", [])
    assert reply.additional_kwargs["reasoning_content"].startswith("hm")


def with_value(source):
    return f'<tool_call>{{"name": "f", "arguments": {{"v": {source}, "w": 1,}}}}</tool_call>'


@pytest.mark.parametrize(("source", "value"), SLOPPY_VALUES)
def test_repair_keeps_a_value_as_it_was_written(source, value):
    assert read(with_value(source), BOX).calls == [("f", {"v": value, "w": 1})]


@pytest.mark.parametrize("source", UNCLEAR_VALUES)
def test_a_value_that_would_have_to_be_guessed_is_not_repaired(source):
    reading = read(with_value(source), BOX)
    assert (reading.calls, reading.broken) == ([], True)


@pytest.mark.parametrize(
    "form",
    [
        '<tool_call>{"name": "forecast", "arguments": {"town": "%s"}}',
        "<tool_call>{'name': 'forecast', 'arguments': {town: '%s',}}",
        '[forecast(town="%s")]',
        "Action: forecast\nAction Input: '%s'",
    ],
)
def test_escaped_surrogates_are_joined_or_replaced(form):
    reply = first_reply(form % r"\ud83d\ude00 \ude00 \ud83d")
    assert calls_of(reply) == [("forecast", {"town": "😀 \ufffd \ufffd"})]


@pytest.mark.parametrize("said", ["Use ``` to fence code.", "Let me add:", "It looks like a sum:"])
@pytest.mark.parametrize("gap", ["\n", " "])
def test_a_call_that_is_announced_is_run(said, gap):
    reply = first_reply(f"{said}{gap}{TAGGED} I will be back.")
    assert (reply.content, calls_of(reply)) == (said, SUM)


@pytest.mark.parametrize(
    "text", ["Three.\n</tool_call>", "Action: None\nAction Input: None\nFinal Answer: Three."]
)
def test_markup_with_no_call_in_it_is_left_out_of_the_answer(text):
    assert first_reply(text).content == "Three."
    assert text_of(streamed(create_agent(ScriptedModel([text]), TOOLS))).strip() == "Three."


@pytest.mark.parametrize("size", [1, 2, 7])
def test_however_it_is_split_a_stream_shows_only_the_start_of_the_clean_text(size):
    texts = [text for text, _ in CALLS] + ANSWERS + BROKEN
    for text in texts + [text for text in THOUGHT_OUT if not text.startswith("hm")]:
        gate = Gate(BOX)
        shown = "".join(gate.feed(text[at : at + size])[0] for at in range(0, len(text), size))
        assert read(text, BOX).text.strip().startswith(shown.strip()), text


def test_the_trace_says_that_a_call_was_recovered():
    result = create_agent(ScriptedModel([TAGGED, "Three."]), TOOLS).invoke("Go.")
    assert "plus(a=1, b=2)  [recovered: hermes]" in format_trace(result["messages"])


def test_recovery_can_be_turned_off():
    reply = first_reply(f"<think>hm</think>{TAGGED}", recover_calls=False)
    assert (reply.content, reply.tool_calls) == (TAGGED, [])


def test_an_agent_with_no_tools_recovers_nothing():
    assert first_reply(TAGGED, tools=[]).content == TAGGED


def test_a_call_written_both_ways_runs_once():
    call = {"name": "plus", "args": {"a": 1, "b": 2}, "id": "native"}
    reply = first_reply(AIMessage(TAGGED, tool_calls=[call]))
    assert (reply.content, [call["id"] for call in reply.tool_calls]) == ("", ["native"])


def test_content_blocks_other_than_text_are_kept():
    signed = {"type": "thinking", "thinking": "hm", "signature": "abc"}
    reply = first_reply(AIMessage([signed, {"type": "text", "text": f"Wait.\n{TAGGED}"}]))
    assert reply.content == [signed, {"type": "text", "text": "Wait."}]
    assert calls_of(reply) == SUM


@pytest.mark.parametrize("prefix", ["", "<tool_call>", "plus(a=", "Action: plus\nAction Input: "])
@pytest.mark.parametrize("unit", ["[", "{", '{"a":', "(", "`", " ", "<tool_call>", "<function=a>"])
def test_a_megabyte_of_openings_makes_no_call(prefix, unit):
    assert read(prefix + unit * (2**20 // len(unit)), BOX).calls == []


NAMES = ["find", "shop.stock.find", "web-search", "größe"]
PIECES = [
    *("a", "Z", " ", "\n", "\\", '"', "'", "é", "語", "🙂", "{", "}", "[", ")", ",", "7"),
    *("`", "```", "<tool_call>", "</tool_call>", "<think>", "</think>", "[TOOL_CALLS]"),
    *("<|python_tag|>", "\nAction: find", "\nObservation:", "<function=find>"),
    *("</parameter>a", "</function>a"),
]  # fmt: skip
SCHEMA = {"properties": {"text": {"type": "string"}, "data": {"type": "object"}}}
RANDOM_BOX = Toolbox([{"name": name, "parameters": SCHEMA} for name in NAMES])


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(6)))


def random_value(rng, depth=0):
    scalars = [random_text(rng), rng.randint(-99, 99), rng.uniform(-9, 9), True, False, None]
    if depth > 2 or rng.random() < 0.5:
        return rng.choice(scalars)
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if rng.random() < 0.5 else {random_text(rng): item for item in items}


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def objects(calls, name="name", arguments="arguments"):
    return [{name: call[0], arguments: call[1]} for call in calls]


def as_xml(name, args):
    values = {"text": args["text"], "data": dumps(args["data"])}
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def as_python(name, args):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in args.items())})"


def as_openai(name, args):
    return {"id": "1", "type": "function", "function": {"name": name, "arguments": dumps(args)}}


RENDERERS = {
    "hermes": lambda cs: "\n".join(f"<tool_call>\n{dumps(c)}\n</tool_call>" for c in objects(cs)),
    "hermes, as Python": lambda cs: "".join(f"<tool_call>{c}</tool_call>" for c in objects(cs)),
    "hermes, sloppy": lambda cs: "".join(
        f"<tool_call>{{name: {dumps(n)} arguments: {json.dumps(a)},}}" for n, a in cs
    ),
    "qwen": lambda cs: "\n".join(as_xml(*call) for call in cs),
    "mistral": lambda cs: f"[TOOL_CALLS] {dumps(objects(cs))}",
    "mistral, newer": lambda cs: "".join(f"[TOOL_CALLS]{n}[ARGS]{dumps(a)}" for n, a in cs),
    "llama": lambda cs: "<|python_tag|>" + "; ".join(map(dumps, objects(cs, "name", "parameters"))),
    "llama, tagged": lambda cs: "".join(f"<function={n}>{dumps(a)}</function>" for n, a in cs),
    "python": lambda cs: f"[{', '.join(as_python(*call) for call in cs)}]",
    "openai": lambda cs: dumps({"role": "assistant", "tool_calls": [as_openai(*c) for c in cs]}),
    "bare": lambda cs: json.dumps(objects(cs), indent=2),
    "fenced": lambda cs: f"```json\n{dumps(objects(cs))}\n```",
    "action": lambda cs: "\n".join(map(dumps, objects(cs, "action", "action_input"))),
    "react": lambda cs: "\n".join(f"Action: {n}\nAction Input: {dumps(a)}" for n, a in cs),
}


def random_calls(rng):
    return [
        (rng.choice(NAMES), {"text": random_text(rng), "data": {"v": random_value(rng)}})
        for _ in range(rng.randint(1, 3))
    ]


@pytest.mark.parametrize("dialect", RENDERERS)
def test_random_calls_come_back_exactly(dialect):
    rng = random.Random(dialect)
    for _ in range(200):
        calls = random_calls(rng)
        text = rng.choice(["", "<think>hm</think>\n"]) + RENDERERS[dialect](calls)
        reading = read(text, RANDOM_BOX)
        found = [(name, RANDOM_BOX.fit(name, args)) for name, args in reading.calls]
        assert (repr(found), reading.text, reading.broken) == (repr(calls), "", False), text


@pytest.mark.parametrize("dialect", RENDERERS)
def test_no_cut_of_a_call_yields_a_value_that_was_not_written(dialect):
    args = {"text": "dear friend", "data": {"v": [120, "ab"]}}
    text = RENDERERS[dialect]([("find", args)])
    for cut in range(len(text)):
        for name, found in read(text[:cut], RANDOM_BOX).calls:
            fitted = RANDOM_BOX.fit(name, found)
            assert fitted == {key: args[key] for key in fitted}, text[:cut]
