"""Calls written as text, by a scripted model."""

import json

import pytest
from call_formats import Splitting
from langchain_core.messages import AIMessage
from model_kit import PLUS, READY_TOOLS, calls_of, first_reply, streamed, text_of

from glassloop import ScriptedModel, create_agent, format_trace

SUM = [("plus", {"a": 1, "b": 2})]
TURKU = [("forecast", {"town": "Turku"})]
TAGGED = f"<tool_call>{PLUS}</tool_call>"

CALLS = [
    ("[save(path='a', text='1\n\\t2')]", [("save", {"path": "a", "text": "1\n\t2"})]),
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
    (f"<function-call> {PLUS}", SUM),
    (f"One moment.\n<function>\n{PLUS}\n</function>", SUM),
    (f"<tools>\n```json\n{PLUS}\n```\n</tools>", SUM),
    (f"<response>[{PLUS}]</response>", SUM),
    (f"[TOOL_REQUEST]{PLUS}[END_TOOL_REQUEST]", SUM),
    ('<function name="plus">{"a": 1, "b": 2}</function>', SUM),
    ("<tool_call>ping</tool_call>", [("ping", {})]),
    ('<tool_call>plus\n{"a": 1, "b": 2}</tool_call>', SUM),
    ('plus\n{"a": 1, "b": 2}', SUM),
    ("<|tool_call>call:ping{}<tool_call|>", [("ping", {})]),
    ('<|tool_call>call:forecast{town: "Turku"<tool_call|>', TURKU),
    (' to=functions.plus<|channel|>commentary json<|message|>{"a": 1, "b": 2}', SUM),
    (
        "<|channel|>commentary<|message|>One moment.<|end|><|start|>assistant<|channel|>commentary"
        ' to=functions.plus<|channel|>commentary<|message|>{"a": 1, "b": 2}<|call|>',
        SUM,
    ),
    ('<tool_call>{"name": "ping<|channel|>commentary", "arguments": ""}', [("ping", {})]),
    ('<|tool_call>call:forecast(town="Turku")<tool_call|>', TURKU),
    ('<tool_call:forecast{town:<|"|>Turku<|"|>}<tool_call|>', TURKU),
    ("<tool_call>forecast<arg_key>town</arg_key>Turku</arg_value></tool_call>", TURKU),
    ('<function name="forecast"><param name="town">Turku</param></function>', TURKU),
    (
        '<｜｜DSML｜｜tool_calls> <｜｜DSML｜｜invoke name="ping"></｜｜DSML｜｜invoke>',
        [("ping", {})],
    ),
    (f"One moment.<|message_sep|>\n\nfunction call<|role_sep|>\n{PLUS}", SUM),
    ('plus[ARGS]{"a": 1, "b": 2}', SUM),
    ("plus{a:1,b:2}", SUM),
    ("```tool_code\nprint(plus(a=1, b=2))\n```", SUM),
    ("```tool_code\nprint(default_api.plus(1, 2))\nprint(ping())\n```", [*SUM, ("ping", {})]),
    ("One moment.\n```tool_code\nplus(a=1, b=2)\n```", SUM),
    (f"One moment.\n\n```tool_call\n{PLUS}\n```\n```tool_code\nplus(1, 2)\n```<eos>", SUM * 2),
    ("One moment.\n```tool_code\nplus(1, 2)\n```\n```tool_output\n4\n```\nIt is 4.", SUM),
    ('>>>all\nOne moment.\n>>>plus\n{"a": 1, "b": 2}', SUM),
    ('One moment.\n>>>plus\n{"a": 1, "b": 2}\n>>>forecast\n{"town": "Turku"}', SUM + TURKU),
    ('One moment.plus{"a": 1, "b": 2}forecast{"town": "Turku"}', SUM + TURKU),
    ('One moment.\n\nplus[ARGS]{"a": 1, "b": 2}', SUM),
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
    "Calls go between <tool_call> and </tool_call>",
    "Gemma opens a call with <|tool_call> and a thought with <|channel>thought, as a rule.",
    "The <|channel|> token names a channel, and a turn ends with <|im_end|>",
    "<|im_end|> is the token that ends a turn.",
    "<tools>\n<tool>hammer</tool>\n</tools>",
    '<tools>[{"name": "plus", "description": "Add.", "parameters": {}}]</tools>',
    '<json>{"name": "Bo", "arguments": {}}</json>',
    "<forecast>Rain all week.</forecast>",
    "<Tooltip>a < b</Tooltip>",
    "<tools><tool>plus</tool><tool>ping</tool></tools>",
    "Call: plus takes a and b.",
    "functools is a module.",
    "forecast\nRain all week.",
    "See [Tool use](plus.md), which has plus and a [1]",
    "[Action items]\nAsk plus for a sum.",
    "For example:\n[TOOL: plus(a=1, b=2)]",
    "analysis shows that it rains.",
    ">>> plus(1, 2)\n3",
    "f <|x is a pipe, and plus takes a list [a]",
    "print(plus(1, 2))",
    "dict(a=1, b=2)",
    '```tool_code\nprint("hello")\n```',
    "For example:\n```tool_code\nplus(a=1, b=2)\n```",
    "Gemma writes:\n```tool_code\nplus(a=1, b=2)\n```\nThen it waits.",
    "Gemma writes:\n```tool_code\nplus(a=..., b=...)\n```\nThen it waits.",
    "Gemma writes:\n````\n```tool_code\nplus(a=1, b=2)\n```\n````",
    'Mistral writes plus{"a": 1, "b": 2}',
    'Mistral writes:\nplus{"a": 1, "b": 2}',
    'Two forms:\n1. plus{"a": 1, "b": 2}',
    'It is short. plus{"a": 1, "b": 2} is all of it.',
    'It is short. plus{"a": ...} is all of it.',
    "div.forecast{color:red}",
    '{"name": "resize", "parameters": {"width": 3}}',
    '```json\n{"name": "get_forecast", "parameters": {"town": "Turku"}}\n```',
    f"It sends:\n```\nhm\n</think>\n{TAGGED}\n```\nStrip it so:\n```sh\nsed 1,2d\n```",
    f"It sends:\n> hm</think>\n> {TAGGED}",
    f"It sends:\n> <think>hm</think>{TAGGED}",
    "It sends:\n```\n<think>\nhm\n</think>\nThree.",
    "Run `sed 's,.*</think>,,'` on `out.txt`.",
    "Run this:\n\n    sed 's,.*</think>,,'",
    'Kimi writes "◁think▷" and EXAONE ends with </thought> instead.',
]
STRANGE = [
    '<action name="plus" a="1" b="2"/>',
    "[TOOL: plus(a=1, b=2)]",
    '[Calling tool: forecast with {"town": "Turku"}]',
    "call:forecast{town:Turku}",
    '<tool>plus</tool><args>{"a": 1, "b": 2}</args>',
    '<|open|>call tool="plus"<|sep|><|open|>argument key="a"<|sep|>1<|close|>call<|sep|>',
]
BROKEN = [
    *STRANGE,
    'analysisAdd them.assistantcommentary to=functions.plus json{"a": 1, "b": 2}',
    "<tool_call>forecasttown</arg_key><arg_value>Turku</arg_value></tool_call>",
    "<|tool_call>call:forecast{town='Turku'}<tool_call|>",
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
    "<tool_use>\n<name>plus</name>\n<a>1</a>\n</tool_use>",
    "<|tool_calls_begin|>plus|1|2<|tool_calls_end|>",
    "<forecast>\n<town>Turku</town>\n</forecast>",
    '<forecast town="Turku"/>',
    '<plus>{"a": 1, "b": 2}</plus>',
    "<ping/>",
    "<|start|>assistant to=functions.plus<|channel|>comm",
    f"<draft>{PLUS}</draft>",
    '<tools>{"name": "plus", "arguments": {"a": 1, "b',
    '<function name="plus"><arg name="a">1</arg></function>',
    "<function=save><parameter=path>a<parameter=text>b</parameter></function>",
    "<tool_call>save<arg_key>path</arg_key><arg_value>a<arg_key>text</arg_key><arg_value>b</arg_value>",
    '<|tool_call>call:forecast{town:<|"|>Tur}<tool_call|>',
    "<|channel|>commentary to=functions.plus<|message|>one and two",
    "```tool_code\nx = plus(a=1, b=2)\nprint(x)\n```",
    "```tool_code\nplus(a=1, b=2)\nimport os\n```",
    '```tool_code\nprint(get_forecast(town="Turku"))\n```',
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
    "<|channel>thought\nhm\n<channel|>Three.<turn|>",
    "hm<channel|>Three.",
    "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Three.<|return|>",
    "<|START_THINKING|>hm<|END_THINKING|><|START_RESPONSE|>Three.<|END_RESPONSE|>",
    "<seed:think>hm</seed:think>Three.",
    "<|inner_prefix|>hm<|inner_suffix|>Three.",
    "<|think|>hm<|end|><|begin|>assistant<|content|>Three.<|end|>",
    "<think>hm</think>Three.<eos>",
    f"<thought>\nhm\n{TAGGED}\nNo.\n</thought>\nThree.",
    f"hm\n{TAGGED}\nNo.\n</thought>\nThree.",
    f"◁think▷hm\n{TAGGED}\nNo.◁/think▷Three.",
    "◁think▷hm◁/think▷Three.",
]
UNTIDY_ENDS = [
    "Plain text, no ```yaml block.\n</think>\n\n",
    "A start:\n```python\nx = 1\nEnough.\n</think>\n\n",
    "A start:\n~~~\nx = 1</think>",
    "One ` is enough.</think>",
    "I will say:\n> Here it is.</think>",
    "The `</think>` tag is next, after ```sh\n</think>\n",
]
DOUBTFUL_ENDS = [
    "Better to answer </think> ",
    "Steps:\n- </think>\n",
    "Like so:\n\n    x = 1</think>",
    "No <think> tag is needed.\n</think>\n",
    f"No.</think>Or rather\n{TAGGED}\nNo.</think>",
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
    assert "recovered" in reply.response_metadata
    assert reply.text in ("", "One moment.", 'On "it"', "I will use the tool")


@pytest.mark.parametrize("text", ANSWERS)
def test_what_only_looks_like_a_call_stays_the_answer(text):
    reply = first_reply(text)
    assert (reply.content, reply.tool_calls) == (text, [])
    assert text_of(streamed(create_agent(ScriptedModel([text]), READY_TOOLS))) == text


@pytest.mark.parametrize("text", BROKEN)
def test_a_cut_off_or_garbled_call_is_asked_for_again(text):
    model = ScriptedModel([text, "Sorry."])
    assert text_of(streamed(create_agent(model, READY_TOOLS))) == "Sorry."
    assert "cut off" in model.inputs[1][-1].text


@pytest.mark.parametrize("markup", STRANGE)
def test_markup_of_no_dialect_is_asked_for_again_after_a_sentence_too(markup):
    model, text = Splitting(), f"One moment.\n{markup}"
    shown, reply = model.play(create_agent(model, READY_TOOLS), text, range(len(text)))
    assert (shown.split("Done.")[0].strip(), reply.text) == ("One moment.", "Done.")


@pytest.mark.parametrize("markup", ["\n```tool_code\nplus(1, x)\n```", 'plus{"a": 1, "b": }'])
def test_a_garbled_call_with_no_markers_is_asked_for_again_after_a_sentence(markup):
    assert first_reply(f"One moment.{markup}").content == "asked again"


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "get_forecast", "parameters": {"place": "Turku"}}',
        '{"name": "weather", "parameters": {"town": "Turku"}}',
        '[weather(town="Turku")]',
    ],
)
def test_a_bare_call_with_the_wrong_name_is_told_the_right_ones(text):
    messages = create_agent(ScriptedModel([text, "Sorry."]), READY_TOOLS).invoke("Go.")["messages"]
    assert (messages[2].status, messages[-1].text) == ("error", "Sorry.")
    assert "plus" in messages[2].text


@pytest.mark.parametrize("text", THOUGHT_OUT)
def test_thinking_is_kept_as_reasoning(text):
    reply = first_reply(text)
    assert (reply.content, reply.tool_calls) == ("Three.", [])
    assert reply.additional_kwargs["reasoning_content"].startswith("hm")


@pytest.mark.parametrize("end", UNTIDY_ENDS + DOUBTFUL_ENDS)
@pytest.mark.parametrize("answer", ["three", "Run `ls`:\n```\nls\n```"])
def test_a_draft_never_runs_however_the_thinking_ends(end, answer):
    reply = first_reply(f"Perhaps\n{TAGGED}\nNo. {end}{answer}")
    assert (reply.content, reply.tool_calls) == (answer, [])


@pytest.mark.parametrize("end", UNTIDY_ENDS)
def test_what_follows_untidy_thinking_is_the_reply(end):
    for call in (TAGGED, PLUS):
        reply = first_reply(f"hm. {end}{call}")
        assert (reply.content, calls_of(reply)) == ("", SUM)
    answer = "Run `ls`:\n```\nls\n```"
    assert first_reply(f"hm. {end}{answer}").content == answer


def test_a_draft_that_ends_the_thinking_does_not_join_the_call_after_it():
    assert calls_of(first_reply(f"{TAGGED.replace('2', '5')}\n</think>\n\n{TAGGED}")) == SUM


def with_value(source):
    return f'<tool_call>{{"name": "f", "arguments": {{"v": {source}, "w": 1,}}}}</tool_call>'


@pytest.mark.parametrize(("source", "value"), SLOPPY_VALUES)
def test_repair_keeps_a_value_as_it_was_written(source, value):
    assert calls_of(first_reply(with_value(source))) == [("f", {"v": value, "w": 1})]


@pytest.mark.parametrize("source", UNCLEAR_VALUES)
def test_a_value_that_would_have_to_be_guessed_is_not_repaired(source):
    assert first_reply(with_value(source)).content == "asked again"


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
    "text",
    [
        ">>>all\nThree.",
        "Three.\n</tool_call>",
        "Action: None\nAction Input: None\nFinal Answer: Three.",
    ],
)
def test_markup_with_no_call_in_it_is_left_out_of_the_answer(text):
    assert first_reply(text).content == "Three."
    assert text_of(streamed(create_agent(ScriptedModel([text]), READY_TOOLS))).strip() == "Three."


@pytest.mark.parametrize("size", [1, 7])
def test_however_it_is_split_a_stream_shows_the_clean_text(size):
    model = Splitting()
    agent = create_agent(model, READY_TOOLS)
    texts = [text for text, _ in CALLS] + ANSWERS + BROKEN
    for text in texts + [text for text in THOUGHT_OUT if not text.startswith("hm")]:
        shown, reply = model.play(agent, text, range(0, len(text), size))
        assert shown.strip() == reply.text.strip(), text


def test_the_trace_says_that_a_call_was_recovered():
    result = create_agent(ScriptedModel([TAGGED, "Three."]), READY_TOOLS).invoke("Go.")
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


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>I need the sum.\n{TAGGED}",
        f"<think>I need the sum.\n{TAGGED}</think>",
        f"I need the sum.\n{TAGGED}\n</think>",
        f"{PLUS}\n</think>",
        "<|channel>thought\n<|tool_call>call:plus{a:1,b:2}<tool_call|><channel|>",
        AIMessage("", additional_kwargs={"reasoning_content": f"I need the sum.\n{TAGGED}"}),
    ],
)
def test_a_call_only_in_the_thinking_is_not_run_but_asked_for(reply):
    model = ScriptedModel([reply, "Sorry."])
    result = create_agent(model, READY_TOOLS).invoke("Go.")
    assert [message.text for message in result["messages"]] == ["Go.", "Sorry."]
    assert "Make the call" in model.inputs[1][-1].text


@pytest.mark.parametrize(
    "name",
    ["ping<|channel|>commentary", "functions.ping:0", "[TOOL_CALLS]ping", "ping\n</tool_call>"],
)
def test_markup_stuck_to_a_native_calls_name_is_taken_off(name):
    assert calls_of(first_reply({"name": name})) == [("ping", {})]


@pytest.mark.parametrize("name", ["pings", "other.ping", "forecast<arg_key>town</arg_key>Oslo"])
def test_a_name_that_says_more_than_a_tools_name_is_not_guessed_at(name):
    assert first_reply({"name": name}).tool_calls[0]["name"] not in ("ping", "forecast")


@pytest.mark.parametrize(
    ("name", "written", "calls"),
    [
        ("ping", "", [("ping", {})]),
        ("forecast", '{"town": "A\nB"}', [("forecast", {"town": "A\nB"})]),
        ("forecast", '{"town": "Tur', []),
    ],
)
def test_a_native_calls_arguments_are_read_if_they_have_one_meaning(name, written, calls):
    invalid = {"name": name, "args": written, "id": "1", "error": "not JSON"}
    reply = first_reply(AIMessage("", invalid_tool_calls=[invalid]))
    assert [call for call in calls_of(reply) if call[1] or name == "ping"] == calls


@pytest.mark.parametrize("unit", ['so.plus{"', 'so.analysis{"a": 1} ', "`a</think>` "])
def test_a_reply_that_goes_round_in_circles_stays_the_answer(unit):
    text = f"Well {unit * 30_000} and so on."
    assert first_reply(text).content == text


def test_content_blocks_other_than_text_are_kept():
    signed = {"type": "thinking", "thinking": "hm", "signature": "abc"}
    reply = first_reply(AIMessage([signed, {"type": "text", "text": f"Wait.\n{TAGGED}"}]))
    assert reply.content == [signed, {"type": "text", "text": "Wait."}]
    assert calls_of(reply) == SUM


@pytest.mark.parametrize("prefix", ["", "<tool_call>", "plus(a=", "Action: plus\nAction Input: "])
@pytest.mark.parametrize("unit", ["[", "{", '{"a":', "(", "`", " ", "<tool_call>", "<function=a>"])
def test_a_megabyte_of_openings_makes_no_call(prefix, unit):
    assert first_reply(prefix + unit * (2**20 // len(unit))).tool_calls == []


@pytest.mark.parametrize("opening", ["<|open|>think<|sep|>", ""])
def test_kimi_k3s_channels_come_apart(opening):
    said = f"{opening}Hm.<|close|>think<|sep|><|open|>response<|sep|>Yes.<|close|>response<|sep|>"
    made = (
        '<|open|>tools<|sep|><|open|>call tool="ping" index="1"<|sep|><|close|>call<|sep|>'
        "<|close|>tools<|sep|>"
    )
    for markup, expected in (("", []), (made, [("ping", {})])):
        reply = first_reply(f"{said}{markup}<|close|>message<|sep|><|end_of_msg|>")
        assert (reply.text, calls_of(reply)) == ("Yes.", expected)
        assert reply.additional_kwargs["reasoning_content"] == "Hm."
