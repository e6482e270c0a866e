"""Tool calling through constrained decoding, on a fake Ollama."""

import json
from typing import Literal

import jsonschema
import pytest
from fake_ollama import calls, listed
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_ollama import ChatOllama
from langgraph.checkpoint.memory import InMemorySaver
from model_kit import PLUS, TOOLS, calls_of, streamed, text_of
from pydantic import BaseModel

from glassloop import Limits, ScriptedModel, UsageError, by_hand, create_agent, final_answer, replay
from glassloop.base.io import SYNC, run_now
from glassloop.base.metadata_keys import NOT_RUN, RECOVERED, UNKNOWN
from glassloop.models.caller import ModelCaller, Options
from glassloop.models.request import Request
from glassloop.models.resolve import resolve_model
from glassloop.nodes.tools.convert import as_tools

SUM = ("plus", {"a": 1, "b": 2})
RAIN = ("forecast", {"town": "Turku"})


@pytest.fixture
def plain(serve):
    """Serves a model that has no native tools."""
    return lambda *replies: serve(*replies, capabilities=["completion"])


def test_calls_are_constrained_and_the_answer_is_not(plain, run):
    server = plain(listed(SUM, RAIN), "[]", "Three, and rain.")
    result = run(create_agent("m", TOOLS, system_prompt="Be brief."), "Go.")

    _, asking, three, _, answer = result["messages"]
    assert (asking.content, calls_of(asking), three.content) == ("", [SUM, RAIN], "3")
    assert RECOVERED not in asking.response_metadata
    assert (answer.text, answer.usage_metadata["total_tokens"]) == ("Three, and rain.", 30)
    assert result["step_count"] == 2

    assert ["format" in chat for chat in server.chats] == [True, True, False]
    for chat in server.chats:
        assert "tools" not in chat
        assert chat["messages"][0]["content"].startswith("Be brief.")
        assert "tool" not in [message["role"] for message in chat["messages"]]
    assert "plus(a=1, b=2): 3" in server.chats[2]["messages"][-1]["content"]


def test_the_schema_admits_only_valid_calls(plain):
    kids = {"items": {"$ref": "#/$defs/Tree"}}
    tree = {"type": "object", "properties": {"age": {"type": "integer"}, "kids": kids}}
    schema = {"properties": {"tree": {"$ref": "#/$defs/Tree"}}, "$defs": {"Tree": tree}}
    grow = StructuredTool(name="grow", description="Grow.", args_schema=schema, func=dict)
    server = plain("[]", "Hi.")
    create_agent("m", [*TOOLS, grow]).invoke("Go.")
    validator = jsonschema.Draft202012Validator(server.chats[0]["format"])

    def admits(*pairs):
        return validator.is_valid(json.loads(listed(*pairs)))

    assert admits()
    assert admits(SUM, ("ping", {}), ("grow", {"tree": {"kids": [{}]}}))
    assert not admits(("grow", {"tree": {"age": "old"}}))
    assert not admits(("plus", {"a": 1}))
    assert not admits(("nope", {}))


def test_only_new_calls_run_and_nothing_new_means_answer(plain):
    spelled_out = ("forecast", {"town": "Turku", "days": 1})
    plain(listed(SUM, SUM), listed(SUM, RAIN), listed(spelled_out, SUM), "Done.")
    messages = create_agent("m", TOOLS).invoke("Go.")["messages"]
    assert [calls_of(m) for m in messages if m.type == "ai"] == [[SUM], [RAIN], []]


@pytest.mark.parametrize(
    ("results", "replies"), [(["10%", "60%", "over"], 4), (["10%", "10%"], 4), (["booked"], 2)]
)
def test_a_call_is_repeated_if_the_model_insists_and_while_its_result_changes(
    plain, results, replies
):
    left = list(results)

    def status() -> str:
        """Say how far the job is."""
        return left.pop(0)

    def model(body):
        if "format" not in body:
            return "Done."
        return "[]" if len(server.chats) > replies else listed(("status", {}))

    server = plain(*[model] * 7)
    result = create_agent("m", [status]).invoke("Go.")
    assert [m.text for m in result["messages"] if m.type == "tool"] == results
    assert "must have changed, call answer" in server.chats[2]["messages"][-1]["content"]
    assert "must have changed" not in server.chats[-1]["messages"][-1]["content"]
    assert final_answer(result) == "Done."


@pytest.mark.parametrize("repeatable", [[], ["sell"]])
def test_a_thing_that_another_call_has_changed_is_read_again(plain, repeatable):
    stock = [3]

    def count() -> int:
        """Count the copies."""
        return stock[0]

    def sell(copies: int) -> str:
        """Sell copies."""
        stock[0] -= copies
        return "sold"

    again = [listed(("count", {}))] * 2  # It is asked whether it means it.
    none, one = (listed(("sell", {"copies": copies})) for copies in (0, 1))
    plain(again[0], none, *again, one, *again, "[]", "Done.")
    agent = create_agent("m", [count, sell], limits=Limits(repeatable=repeatable))
    told = [m.text for m in agent.invoke("Go.")["messages"] if m.type == "tool"]
    assert told == ["3", "sold", "3", "sold", "2"]


def test_a_repeatable_tool_may_be_called_again(plain):
    plain(listed(SUM), listed(SUM), "[]", "Done.")
    result = create_agent("m", TOOLS, limits=Limits(repeatable=["plus"])).invoke("Go.")
    assert [m.text for m in result["messages"] if m.type == "tool"] == ["3", "3"]


@pytest.mark.parametrize(
    ("metadata", "after", "nudge", "runs_again"),
    [
        ({}, [HumanMessage("Again.")], None, True),
        ({NOT_RUN: True}, [], None, True),
        ({}, [], "Use the schema.", False),
    ],
)
def test_what_counts_as_already_made(plain, metadata, after, nudge, runs_again):
    plain(listed(SUM), "[]", "Done.")
    asked = AIMessage("", tool_calls=[{"name": "plus", "args": SUM[1], "id": "1"}])
    result = ToolMessage("3", tool_call_id="1", response_metadata=metadata)
    thread = [HumanMessage("Go."), asked, result, *after]
    request = Request(resolve_model("m"), thread, tools=as_tools(TOOLS), note=nudge)
    assert bool(run_now(ModelCaller(Options()).reply(request, SYNC)).tool_calls) is runs_again


def test_the_stream_shows_the_answer_and_the_calls_but_no_json(plain):
    plain(listed(SUM), listed(SUM), "[]", "It is three.")
    chunks = streamed(create_agent("m", TOOLS))
    assert [chunk.text for chunk in chunks if chunk.text] == ["It ", "is ", "thr", "ee."]
    assert [call for chunk in chunks for call in calls_of(chunk)] == [SUM]


def test_an_answer_that_only_repeats_a_call_is_asked_for_again(plain):
    plain(listed(SUM), "[]", PLUS, "[]", "Three.")
    messages = create_agent("m", TOOLS).invoke("Go.")["messages"]
    assert [message.text for message in messages] == ["Go.", "", "3", "Three."]


def test_a_model_with_native_tools_can_be_put_in_json_mode(serve):
    server = serve("[]", "Hi.")
    assert text_of(streamed(create_agent("m", TOOLS, tool_calling="json"))) == "Hi."
    assert "format" in server.chats[0]


def test_for_a_model_that_knows_tools_every_request_of_a_turn_begins_alike(serve):
    server = serve(listed(SUM), listed(RAIN), "[]", "Three, and rain.")
    create_agent("m", TOOLS, system_prompt="Be brief.", tool_calling="json").invoke("Go.")
    first, second, third, last = (chat["messages"] for chat in server.chats)
    assert (second[: len(first)], third[: len(second)], last[0]) == (first, second, first[0])
    assert third[-1]["content"].endswith("Do nothing that I did not ask for.")
    assert last[-1]["content"].endswith("not in JSON.")


@pytest.mark.parametrize(("own", "for_calls"), [(None, 1.0), (1.3, 1.3)])
def test_copying_a_value_into_a_call_is_not_penalized(plain, own, for_calls):
    server = plain("[]", "Hi.")
    create_agent(ChatOllama(model="m", repeat_penalty=own), TOOLS).invoke("Go.")
    assert [chat["options"].get("repeat_penalty") for chat in server.chats] == [for_calls, own]


def test_with_no_tools_there_is_one_plain_call(plain):
    server = plain("Hi.")
    assert final_answer(create_agent("m").invoke("Go.")) == "Hi."
    assert server.chats[0]["messages"] == [{"role": "user", "content": "Go."}]


def test_json_mode_needs_ollama():
    with pytest.raises(UsageError, match="needs an Ollama model"):
        create_agent(ScriptedModel(["Hi."]), TOOLS, tool_calling="json").invoke("Go.")


class Step(BaseModel):
    name: str
    arguments: dict


@pytest.mark.parametrize("tools", [TOOLS, []])
def test_structured_output_constrains_the_answer_and_is_never_a_call(plain, run, tools):
    server = plain(*(["[]"] if tools else []), PLUS)
    result = run(create_agent("m", tools, response_format=Step), "Go.")
    assert result["structured_response"] == Step(name="plus", arguments=SUM[1])
    assert server.chats[-1]["format"]["required"] == ["name", "arguments"]


def test_beside_native_tools_structured_output_is_a_tool(serve):
    server = serve(calls(("Step", {"name": "a", "arguments": {}})))
    result = create_agent("m", TOOLS, response_format=Step).invoke("Go.")
    assert result["structured_response"].name == "a"
    assert "format" not in server.chats[0]


def test_the_made_up_answer_tool_means_no_more_calls(plain):
    server = plain(listed(SUM, ("answer", {})), listed(("answer", {})), "Three.")
    messages = create_agent("m", TOOLS).invoke("Go.")["messages"]
    assert [calls_of(m) for m in messages if m.type == "ai"] == [[SUM], []]
    assert [m["role"] for m in server.chats[-1]["messages"]] == ["user"]


def test_a_users_own_answer_tool_is_still_called(plain):
    def answer(text: str) -> str:
        """Answer the phone."""
        return "answered"

    plain(listed(("answer", {"text": "Hi"})), listed(("answer_now", {})), "Done.")
    messages = create_agent("m", [answer]).invoke("Go.")["messages"]
    assert [message.text for message in messages] == ["Go.", "", "answered", "Done."]


def test_tools_are_described_with_their_types_and_notes(plain):
    def shelve(steps: list[Step], side: Literal["left", "right"] | None = None) -> str:
        """Shelve books.

        Args:
            steps: What to do.
        """

    server = plain("[]", "Hi.")
    create_agent("m", [shelve]).invoke("Go.")
    assert (
        '- shelve(steps: [{name: string, arguments: object}], side?: "left" | "right" | null): '
        "Shelve books.\n    steps: What to do.\n"
    ) in server.chats[0]["messages"][0]["content"]


@pytest.mark.parametrize(("parameters", "offered"), [(135e6, False), (1.7e9, True)])
def test_a_tiny_model_is_not_offered_the_answer_tool(serve, parameters, offered):
    server = serve("[]", "Hi.", shown={"model_info": {"general.parameter_count": parameters}})
    create_agent("m", TOOLS, tool_calling="json").invoke("Go.")
    assert ('"answer"' in json.dumps(server.chats[0]["format"])) is offered
    assert ("Mona Lisa" in json.dumps(server.chats[0]["messages"])) is offered


def test_the_example_of_a_chain_waits_for_the_turns_first_results(plain):
    server = plain(listed(SUM), "[]", "Three.")
    messages = create_agent("m", TOOLS).invoke("Go.")["messages"]
    shown = ["find_artist" in json.dumps(chat["messages"]) for chat in server.chats]
    assert shown == [False, True, False]
    assert [message.text for message in messages] == ["Go.", "", "3", "Three."]


@pytest.mark.parametrize(
    ("question", "reminder"), [("Add them.", "Add them."), ("Add. " * 100, "my request")]
)
def test_results_are_followed_by_a_short_question(plain, question, reminder):
    server = plain(listed(SUM), "[]", "Three.")
    create_agent("m", TOOLS).invoke(question)
    assert server.chats[1]["messages"][-1]["content"].endswith(f"Next calls for: {reminder}")


@pytest.mark.parametrize(
    ("error", "told"), [(ValueError("Too dark."), "Too dark."), (KeyError("x"), "KeyError: 'x'")]
)
def test_a_failure_is_told_bare_and_stored_whole(plain, error, told):
    def look() -> str:
        """Look around."""
        raise error

    server = plain(listed(("look", {})), "[]", "I cannot see.")
    stored = create_agent("m", [look]).invoke("Go.")["messages"][2].text
    assert stored.startswith(f"Error in look: {type(error).__name__}: ")
    assert f"look() failed: {told}\n\nTry again" in server.chats[1]["messages"][-1]["content"]


@pytest.mark.parametrize("mark", [NOT_RUN, UNKNOWN])
def test_a_rejected_or_uncertain_call_is_not_one_to_try_again(plain, mark):
    server = plain("[]", "Stopped.")
    asked = AIMessage("", tool_calls=[{"name": "plus", "args": SUM[1], "id": "1"}])
    result = ToolMessage("No.", tool_call_id="1", status="error", response_metadata={mark: True})
    create_agent("m", TOOLS).invoke([HumanMessage("Go."), asked, result])
    assert server.chats[0]["messages"][-1]["content"].endswith("No.\n\nNext calls for: Go.")


def test_a_node_of_your_own_is_replayed_though_its_reply_took_two_calls(plain):
    plain(listed(SUM), "[]", "Three.")
    agent = by_hand.build("m", TOOLS, checkpointer=(saver := InMemorySaver()))
    agent.invoke("Go.", {"configurable": {"thread_id": "t"}})
    played = replay(agent, saver, "t")
    assert played.same
    assert not any("took its place" in note for note in played.notes)
