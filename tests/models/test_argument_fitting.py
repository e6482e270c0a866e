import pytest
from fake_ollama import calls, listed
from langchain_core.tools import StructuredTool
from langchain_ollama import ChatOllama
from model_kit import calls_of, first_reply, save
from pydantic import BaseModel

from glassloop import create_agent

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
    ],
)
def test_a_value_is_fitted_only_where_that_is_unambiguous(schema, given, fitted):
    args_schema = {"type": "object", "properties": {"value": schema}}
    tool = StructuredTool(name="take", description="Take.", args_schema=args_schema, func=dict)
    reply = first_reply({"name": "take", "args": {"value": given}}, tools=[tool])
    assert repr(calls_of(reply)) == repr([("take", {"value": fitted})])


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
