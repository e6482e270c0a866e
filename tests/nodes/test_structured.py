"""`response_format`. The models are scripted."""

import json
import typing
from dataclasses import dataclass

import pytest
from kit import THREAD, add, assert_valid, call, results
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from glassloop import ScriptedModel, UsageError, create_agent, final_answer


class Pydantic(BaseModel):
    total: int


@dataclass
class Dataclass:
    total: int


class Part(typing.TypedDict):
    name: str


class Typed(typing.TypedDict):
    total: int
    parts: typing.NotRequired[list[Part] | None]


JSON_SCHEMA = {
    "title": "Json",
    "type": "object",
    "properties": {"total": {"type": "integer"}},
    "required": ["total"],
}

every_schema = pytest.mark.parametrize(
    ("schema", "name", "expected"),
    [
        (Pydantic, "Pydantic", Pydantic(total=3)),
        (Dataclass, "Dataclass", Dataclass(3)),
        (Typed, "Typed", {"total": 3}),
        (JSON_SCHEMA, "Json", {"total": 3}),
        (("Be exact.", Pydantic), "Pydantic", Pydantic(total=3)),
    ],
)


def native(*replies):
    return ScriptedModel(replies, profile={"structured_output": True})


@every_schema
def test_through_a_tool_after_a_correction(run, schema, name, expected):
    model = ScriptedModel([call("add", a=1, b=2), call(name, total="many"), call(name, total=3)])
    state = run(create_agent(model, [add], response_format=schema), "go")
    assert (state["structured_response"], state["stop_reason"]) == (expected, "done")
    assert json.loads(final_answer(state)) == {"total": 3}
    assert model.offered[0] == ["add", name]
    assert "total: " in model.inputs[2][-1].content
    assert_valid(state["messages"])


@every_schema
def test_natively_after_a_correction(run, schema, name, expected):
    model = native(call("add", a=1, b=2), '{"total": "many"}', '{"total": 3}')
    state = run(create_agent(model, [add], response_format=schema), "go")
    assert state["structured_response"] == expected
    assert model.offered[0] == ["add"]
    assert "total: " in model.inputs[2][-1].content
    assert [m.type for m in state["messages"]].count("human") == 1


@pytest.mark.parametrize("tools", [[], [add]])
@pytest.mark.parametrize(
    "reply",
    ["Three.", call("Pydantic"), [call("Pydantic", total=1), call("Pydantic", total=2)]],
    ids=["missing", "invalid", "two"],
)
def test_it_is_asked_for_again_twice_and_no_more(run, reply, tools):
    model = ScriptedModel([reply], loop=True)
    state = run(create_agent(model, tools, response_format=Pydantic), "go")
    assert (state["stop_reason"], len(model.inputs)) == ("bad_output", 3)
    assert state["structured_response"] is None
    assert_valid(state["messages"])


def test_a_result_beside_an_ordinary_call(run):
    bad, good = ([call("add", a=1, b=2), call("Pydantic", total=total)] for total in ("x", 3))
    state = run(create_agent(ScriptedModel([bad, good]), [add], response_format=Pydantic), "go")
    assert [r.status for r in results(state)] == ["success", "error", "success", "success"]
    assert (state["structured_response"], state["stop_reason"]) == (Pydantic(total=3), "done")
    assert_valid(state["messages"])


def test_a_union_offers_each_schema(run):
    agent = create_agent(
        ScriptedModel([call("Dataclass", total=3)]), response_format=Pydantic | Dataclass
    )
    assert run(agent, "go")["structured_response"] == Dataclass(3)


def test_a_turn_never_shows_the_result_of_an_earlier_one(run):
    model = ScriptedModel([call("Json", total=3), "No.", "No.", "No."])
    agent = create_agent(model, response_format=JSON_SCHEMA, checkpointer=InMemorySaver())
    run(agent, "go", THREAD)
    assert run(agent, "again", THREAD)["structured_response"] is None


def test_something_that_is_no_schema_is_refused():
    with pytest.raises(UsageError, match="pydantic model"):
        create_agent(ScriptedModel([]), response_format="json")
