import pytest
from fake_ollama import calls, listed
from langchain_core.tools import StructuredTool
from langchain_ollama import ChatOllama
from model_kit import calls_of, first_reply, save
from pydantic import BaseModel

from glassloop import ScriptedModel, create_agent

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "given", "fitted"),
    [
        (WHOLE, "3", 3),
        (WHOLE, 3.0, 3),
        (WHOLE, "3.5", "3.5"),
        (WHOLE, "three", "three"),
        (WHOLE, True, True),
        ({"type": "number"}, " -2.5", -2.5),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "boolean"}, "False", False),
        ({"type": "boolean"}, "1", "1"),
        (TEXT, 1984, "1984"),
        (TEXT, "007", "007"),
        (TEXT, 2.0, 2.0),
        (TEXT, True, True),
        (TEXT, {"v": [3.1]}, {"v": [3.1]}),
        ({"type": "array", "items": TEXT}, "[3.10]", [3.1]),
        (WHOLE, 1e23, 1e23),
        (WHOLE, "9007199254740993.0", "9007199254740993.0"),
        (TEXT, None, None),
        (TEXT, '{"a":  1}', '{"a":  1}'),
        (TEXT, {"é": 1}, '{"é": 1}'),
        ({"type": "array", "items": WHOLE}, '["1", 2]', [1, 2]),
        ({"type": "array", "items": WHOLE}, "[1, 2", "[1, 2"),
        ({"type": "array", "prefixItems": [WHOLE, TEXT]}, ["1", 2], [1, "2"]),
        ({"type": "object", "additionalProperties": WHOLE}, "{'a': '1'}", {"a": 1}),
        ({"anyOf": [WHOLE, TEXT]}, "3", "3"),
        ({"anyOf": [WHOLE, {"type": "null"}]}, "null", None),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"enum": [1, 2]}, "2", 2),
        ({}, "3", "3"),
        ({"anyOf": [{"type": "array"}, {"type": "null"}]}, "", None),
        ({"type": "array"}, "", []),
        ({"type": ["string", "null"]}, "", ""),
        (WHOLE, "", ""),
    ],
)
def test_a_value_is_fitted_only_where_that_is_unambiguous(schema, given, fitted):
    args_schema = {"type": "object", "properties": {"value": schema}}
    tool = StructuredTool(name="take", description="Take.", args_schema=args_schema, func=dict)
    reply = first_reply({"name": "take", "args": {"value": given}}, tools=[tool])
    assert repr(calls_of(reply)) == repr([("take", {"value": fitted})])


def pin(version: str, channel: str | None = "stable") -> str:
    """Pin a version."""
    return f"pinned {version!r} {channel!r}"


def test_a_decimal_for_a_string_is_sent_back_and_not_respelled():
    call = '<tool_call>{"name": "pin", "arguments": {"version": %s}}</tool_call>'
    model = ScriptedModel([call % "1.20", call % '"1.20"', "Done."])
    first, second = create_agent(model, [pin]).invoke("Go.")["messages"][2::2]
    assert (first.status, second.text) == ("error", "pinned '1.20' 'stable'")


@pytest.mark.parametrize(
    ("call", "argument", "channel"),
    [
        ("<function=pin>%s</function>", "<parameter=%s>\nnull\n</parameter>", None),
        ("<tool_call>pin%s</tool_call>", "<arg_key>%s</arg_key><arg_value>null</arg_value>", None),
        ('<invoke name="pin">%s</invoke>', '<parameter name="%s">null</parameter>', None),
        (
            '<tool name="pin">%s</tool>',
            '<parameter name="%s" string="true">null</parameter>',
            "null",
        ),
        ('<function name="pin">%s</function>', '<param name="%s"><![CDATA[null]]></param>', "null"),
    ],
)
def test_null_between_tags_is_none_where_the_parameter_takes_none(call, argument, channel):
    reply = first_reply(call % (argument % "version" + argument % "channel"), tools=[pin])
    assert calls_of(reply) == [("pin", {"version": "null", "channel": channel})]


class Book(BaseModel):
    title: str
    sequels: list["Book"] = []


def shelve(books: list[Book] | None = None) -> str:
    """Shelve books."""
    return books[0].title


def test_values_inside_pydantic_models_are_fitted():
    reply = first_reply({"name": "shelve", "args": {"books": '[{"title": 1984}]'}}, tools=[shelve])
    assert calls_of(reply) == [("shelve", {"books": [{"title": "1984"}]})]


@pytest.mark.parametrize("text", ['{"port":  80}', "[1,2 ]", "{{}}", "{[]: 1}", "1.10", ""])
@pytest.mark.parametrize("reply", [calls, listed])
def test_text_that_looks_like_json_arrives_byte_for_byte(serve, run, reply, text):
    serve(reply(("save", {"path": "a", "text": text})), "[]", "Saved.")
    mode = "native" if reply is calls else "json"
    result = run(create_agent(ChatOllama(model="m"), [save], tool_calling=mode), "Go.")
    assert result["messages"][2].content == f"saved {text}"
