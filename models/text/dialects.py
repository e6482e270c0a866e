"""What each family of models writes around its calls, its thinking and its answer. Data only."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from glassloop.models.text.shapes import NAME


class Dialect(NamedTuple):
    """After a marker comes a head and its arguments, or else whole calls in JSON or Python."""

    name: str
    markers: tuple[str, ...] = ()
    """Besides any tag with "tool call" in its name. After a newline, one has to start a line."""
    head: str = ""
    """A pattern whose group is the tool's name. The arguments follow, as an object or as tags."""
    key: str = ""
    """For arguments as tags, a pattern for what precedes a value, with the key as its group."""
    value_end: str = ""
    call_end: str = ""


_PREFIX = r"(?:\w++:|｜++DSML｜++)?"
_HARMONY = "<|start|>assistant"

DIALECTS = (
    Dialect("hermes", ("[TOOL_CALL]", "[TOOL_REQUEST]", "<|action_start|>", "<|plugin|>")),
    Dialect("llama", ("<|python_tag|>", "<|python_start|>", "<|tool_call_start|>")),
    Dialect("cohere", ("<|START_ACTION|>",)),
    Dialect("apertus", ("<|tools_prefix|>",)),
    Dialect("gigachat", ("\nfunction call<|role_sep|>",)),
    Dialect("react", ("\nAction:", "\n**Action:", "\n**Action**:")),
    Dialect(
        "mistral",
        ("[TOOL_CALLS]",),
        head=rf"\[TOOL_CALLS\]\s*+({NAME})(?:\[CALL_ID\]\w++)?(?:\[ARGS\])?(?=\s*+\{{)",
    ),
    Dialect(
        "harmony",
        (_HARMONY, "<|channel|>", "\nto=functions.", "\n to=functions."),
        head=rf"\w*+\s*+to=({NAME})[^{{\n]{{0,99}}?<\|message\|>",
    ),
    Dialect("gemma", head=rf"(?:\s*+call|<tool_call):({NAME})(?=\s*+[{{(])"),
    Dialect(
        "deepseek",
        head=rf"\s*+(?:function<｜tool▁sep｜>|(?={NAME}<｜tool▁sep))({NAME})(?:<｜tool▁sep｜>)?",
    ),
    Dialect("kimi", head=rf"\s*+({NAME}):\d++\s*+<\|tool_call_argument_begin\|>"),
    Dialect(
        "kimi_k3",
        ("<|open|>tools<|sep|>", "<|open|>call tool="),
        head=rf'\s*+<\|open\|>call tool="({NAME})"(?: index="\d++")?<\|sep\|>'
        r'(?:\s*+<\|open\|>json type="object"<\|sep\|>)?',
        key=r'<\|open\|>argument key="([^"\n]++)"(?: type="\w++")?<\|sep\|>',
        value_end=r"<\|close\|>argument<\|sep\|>",
        call_end=r"<\|close\|>call<\|sep\|>",
    ),
    Dialect(
        "solar",
        ("<|begin|>assistant",),
        head=rf"[\w-]*+<\|tool_call:name\|>({NAME})<\|tool_call:args\|>",
    ),
    Dialect(
        "xml",
        head=rf"""\s*+<function=["']?({NAME})["']?>""",
        key=r"<parameter=([^<>\n]++)>\n?",
        value_end=r"\n?</parameter>|\n?(?=</function>\s*+(?:</tool_call>\s*+)?(?:<tool_call>|<function=|\Z))",
        call_end=r"</function>|</tool_call>",
    ),
    Dialect(
        "minicpm",
        head=rf'\s*+<function name="({NAME})">(?=\s*+<param )',
        key=r'<param name="([^"<>\n]++)">(?:<!\[CDATA\[)?',
        value_end=r"(?:\]\]>)?</param>",
        call_end=r"</function>",
    ),
    Dialect(
        "invoke",
        head=r"\s*+(?:function<｜tool_sep｜>\s*+)?"
        rf"""<{_PREFIX}(?:invoke|function|tool|tool_call) name=["']({NAME})["']>""",
        key=rf"""<{_PREFIX}parameter name=["']([^"'<>\n]++)["'](?: string="\w++")?>""",
        value_end=rf"</{_PREFIX}parameter>",
        call_end=rf"</{_PREFIX}(?:invoke|function|tool|tool_call)>",
    ),
    Dialect(
        "glm",
        head=rf"(?:\s*+(?={NAME}\s*+<arg_key>)|\n?)({NAME})(?=\s*+(?:<arg_key>|</tool_call>|\{{))",
        key=r"<arg_key>([^<>\n]++)</arg_key>(?:\s*+<arg_value>|(?=[^\s<]))",
        value_end=r"</arg_value>",
        call_end=r"</tool_call>",
    ),
)
MARKERS = {marker: dialect.name for dialect in DIALECTS for marker in dialect.markers}


def any_of(signs: Iterable[str]) -> str:
    return "|".join(map(re.escape, signs))


def _channels(*headers: str) -> list[str]:
    return [f"{role}<|channel|>{h}<|message|>" for h in headers for role in (_HARMONY, "")]


THINKING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "<thought>": "</thought>",
    "◁think▷": "◁/think▷",
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
    **dict.fromkeys([*_channels("analysis"), "<|think|>"], "<|end|>"),
}
LONE_CLOSERS = (
    *("</think>", "</seed:think>", "</thought>", "◁/think▷"),
    *("<channel|>", "<|END_THINKING|>", "<|close|>think<|sep|>"),
)
"""These end thinking that the model's template opened, so that the reply has no opening tag."""
LONE_CLOSER = re.compile(any_of(LONE_CLOSERS))
PREFACES = (
    *_channels("final", "final <|constrain|>json", "commentary"),
    *("<|START_RESPONSE|>", "<|START_TEXT|>", "<|begin|>assistant<|content|>", "<|content|>"),
    *(">>>all\n", "<|open|>response<|sep|>"),
)
ENDINGS = (
    *("<|end|>", "<|return|>", "<turn|>", "<end_of_turn>", "<|im_end|>", "<|eot_id|>"),
    *("<|END_RESPONSE|>", "<|END_TEXT|>", "<|END_OF_TURN_TOKEN|>", "<|message_sep|>"),
    *("<eos>", "<|endoftext|>", "<|eom_id|>", "<｜end▁of▁sentence｜>"),
    *("<|close|>response<|sep|>", "<|close|>message<|sep|>", "<|end_of_msg|>"),
)
RESULTS = (
    *("\nObservation:", "<tool_response>", "<tool_result>", "<|tool_response>"),
    *("[TOOL_RESULTS]", "<|observation|>", "<｜tool▁outputs▁begin｜>"),
)
"""A model that writes one of these after its call is making up the result."""
CALL_FENCES = ("tool_code", "tool_call")
"""The labels of code fences that are meant for calls."""
CALL_CLOSERS = ("</tool_call>", "</tool_calls>", "</function_call>", "</function>", "<tool_call|>")

CLOSING_TAG = (
    rf"(?!{LONE_CLOSER.pattern})"
    r"(?:</[\w:｜-]++>|<\w++\|>|<\|call\|>|\[(?:/|END_)\w++\]|<\|close\|>\w++<\|sep\|>"
    r"|<[\w:▁|｜]{0,30}?(?i:(?<![a-z])(?:end|eom|suffix)(?![a-z]))[\w▁|｜]*+>)"
)
_CALL_TAG = (
    rf"(?!{CLOSING_TAG})<[\w:|｜]{{0,20}}?"
    r"(?i:(?:tool|function)[_▁-]?(?:calls?|use|request)(?![a-z]))"
    r"(?::[\w.-]{1,64}+)?[\w▁|｜]{0,20}+[> {]"
    rf"|<function=|<{_PREFIX}(?:invoke|function|tool) name="
)
STRANGE = re.compile(
    r"<[|｜]\w|<{1,2}+(?i:tool|func|call|action)|\ncall:"
    r"|\[{1,2}+(?i:tool|func|call|action)[\w ]{0,12}+(?::|\](?=[^(]))"
)
"""How a call may begin in a dialect that is not listed here."""


MARKER = f"{any_of(MARKERS)}|{_CALL_TAG}"
_AFTER_SENTENCE = r"(?<=[^\W\d][.!?。])"
_KINDS = {
    "thinking": any_of(THINKING),
    "lone_closer": LONE_CLOSER.pattern,
    "preface": any_of(PREFACES),
    "ending": any_of(ENDINGS),
    "result": any_of(RESULTS),
    "marker": MARKER,
    "bare": rf"\n(?=```(?:{any_of(CALL_FENCES)})\s|>>>{NAME}\r?\n\{{)"
    rf'|{_AFTER_SENTENCE}(?=\s{{0,2}}{NAME}(?:\[ARGS\])?\{{\s*+["}}])(?s:.)',
    "wrapper": r"<[\w:|-]{1,60}+>(?=[\s\[]{0,9}+(?:```\w{0,9}+[\s\[]{0,9}+)?\{)",
    "tag": r"<[\w.-]{1,64}+[> /]",
    "strange": f"(?={STRANGE.pattern})(?s:.)",
}
_ANY_KIND = "|".join(f"(?P<{kind}>{sign})" for kind, sign in _KINDS.items())
SIGN = re.compile(rf"(?:(?=[<>\[◁\n])|{_AFTER_SENTENCE})(?:{_ANY_KIND})")
"""All of the above. `lastgroup` tells the kind.

A `wrapper` is any other tag before JSON. `bare` is where a call with no marker may follow text.
"""
