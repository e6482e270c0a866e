"""A tool cannot kill a run. The models are scripted."""

import asyncio
import concurrent.futures
import subprocess
import sys
import threading

import pytest
from kit import THREAD, add, assert_valid, call, results
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException
from langgraph.types import Command
from pydantic import BaseModel, model_validator

from glassloop import Limits, ScriptedModel, create_agent, final_answer, open_checkpointer


def failing(error):
    def fail() -> str:
        """Fail."""
        raise error

    return fail


def first_result(run, reply, tools, **options):
    """The result of the reply's first call, in a turn that must go on to its answer."""
    model = ScriptedModel([reply, "Sorry."])
    state = run(create_agent(model, tools, **options), "go")
    assert (final_answer(state), state["stop_reason"]) == ("Sorry.", "done")
    assert_valid(state["messages"])
    assert model.inputs[1][2] == results(state)[0]
    return results(state)[0]


@pytest.mark.parametrize(
    "error",
    [
        KeyError("shelf"),
        ToolException("shelf"),
        SystemExit("shelf"),
        StopIteration("shelf"),
        TimeoutError("shelf"),
        asyncio.CancelledError("shelf"),
        concurrent.futures.CancelledError("shelf"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("limits", [Limits(), None])
def test_an_exception_is_a_result_and_its_traceback_is_logged(run, caplog, error, limits):
    result = first_result(run, call("fail"), [failing(error)], limits=limits)
    assert (result.status, result.name) == ("error", "fail")
    assert "shelf" in result.content
    assert "Traceback" not in result.content
    assert "raise error" in caplog.text


def test_an_async_tool_that_cancels_itself(run):
    async def fail() -> str:
        """Fail."""
        raise asyncio.CancelledError

    assert first_result(run, call("fail"), [fail]).status == "error"


def test_a_huge_error_is_clipped(run):
    result = first_result(run, call("fail"), [failing(ValueError("x" * 10**6 + "the point"))])
    assert len(result.content) < 2500
    assert "the point" in result.content


def test_an_unknown_name_lists_the_valid_ones(run):
    result = first_result(run, call("sum"), [add, failing(None)], handle_tool_errors=False)
    assert result.status == "error"
    assert "add, fail" in result.content


def test_invalid_arguments_name_the_field(run):
    result = first_result(run, call("add", a=1, b="many"), [add], handle_tool_errors=False)
    assert result.status == "error"
    assert "b: Input should be a valid integer" in result.content


def test_arguments_are_checked_against_a_json_schema(run):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    count = StructuredTool(name="count", args_schema=schema, func=lambda n: n)
    assert (
        "n: 'many' is not of type 'integer'"
        in first_result(run, call("count", n="many"), [count]).content
    )


class Range(BaseModel):
    low: int
    high: int

    @model_validator(mode="after")
    def ordered(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


def test_a_fault_of_the_arguments_as_a_whole_is_named(run):
    span = StructuredTool(name="span", args_schema=Range, func=lambda low, high: high - low)
    assert "low is above high" in first_result(run, call("span", low=2, high=1), [span]).content


def test_a_pydantic_error_in_the_body_is_not_blamed_on_the_arguments(run):
    def load() -> str:
        """Load a range."""
        return Range(low="x", high=1)

    assert "ValidationError" in first_result(run, call("load"), [load]).content
    with pytest.raises(ValueError, match="Range"):
        first_result(run, call("load"), [load], handle_tool_errors=False)


@pytest.mark.parametrize("call_id", ["c1", None])
def test_an_unparseable_call_is_answered(run, call_id):
    broken = {"name": "add", "args": '{"a": 1,', "id": call_id, "error": None}
    result = first_result(run, AIMessage("", invalid_tool_calls=[broken]), [add])
    assert result.status == "error"
    assert "valid JSON" in result.content


def test_calls_with_no_id_or_one_id_each_get_a_result(run):
    calls = [{**call("add", a=a, b=0), "id": id} for a, id in enumerate(["x", "x", None])]
    state = run(create_agent(ScriptedModel([AIMessage("", tool_calls=calls), "ok"]), [add]), "go")
    assert [r.content for r in results(state)] == ["0", "1", "2"]
    assert_valid(state["messages"])


def test_a_reply_that_reuses_an_id_follows_the_earlier_one(run):
    model = ScriptedModel(
        [
            AIMessage("", id="m", tool_calls=[{**call("add", a=1, b=1), "id": "c"}]),
            AIMessage("2", id="m"),
        ]
    )
    assert [m.content for m in run(create_agent(model, [add]), "go")["messages"]] == [
        "go",
        "",
        "2",
        "2",
    ]


@pytest.mark.parametrize(
    "output",
    [Command(update={}), Command(), ToolMessage("mine", tool_call_id="another")],
    ids=["update", "bare", "other id"],
)
def test_a_tool_that_returns_no_proper_result_leaves_a_valid_thread(run, output):
    def odd():
        """Return something odd."""
        return output

    assert first_result(run, call("odd"), [odd]).name == "odd"


@pytest.mark.parametrize(
    "output", ["half a pair: \ud83d", object(), b"\xff", None], ids=lambda o: type(o).__name__
)
def test_an_odd_result_is_stored(run, output):
    def odd():
        """Return something odd."""
        return output

    with open_checkpointer(":memory:") as saver:
        agent = create_agent(ScriptedModel([call("odd"), "ok"]), [odd], checkpointer=saver)
        run(agent, "go", THREAD)
        assert [m.type for m in agent.get_state(THREAD).values["messages"]] == [
            "human",
            "ai",
            "tool",
            "ai",
        ]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "error", [SystemExit(2), BaseExceptionGroup("jobs", [asyncio.CancelledError()])], ids=repr
)
def test_an_error_that_would_end_an_event_loop_is_a_result(run, error, is_async):
    def blocking():
        raise error

    async def awaited():
        raise error

    body = {"coroutine": awaited} if is_async else {"func": blocking}
    fail = StructuredTool.from_function(name="fail", description="Fail.", **body)
    assert type(error).__name__ in first_result(run, call("fail"), [fail]).text


def own_result():
    return ToolMessage("Saved.", tool_call_id="c")


@pytest.mark.parametrize(
    "output",
    [
        [{"type": "text", "text": "Saved.", "cursor": threading.Lock()}],
        Command(update={"messages": [own_result(), RemoveMessage("no such id")]}),
        Command(update={"messages": [own_result()]}, goto=3),
    ],
    ids=["block", "removal", "goto"],
)
def test_an_output_that_the_graph_could_not_take_is_the_tools_own_error(run, output):
    def save():
        """Save something."""
        return output

    with open_checkpointer(":memory:") as saver:
        model = ScriptedModel([{"name": "save", "id": "c"}, "Sorry."])
        agent = create_agent(model, [save], checkpointer=saver)
        assert final_answer(run(agent, "go", THREAD)) == "Sorry."
        (result,) = results(agent.get_state(THREAD).values)
    assert "it ran, but its result cannot be kept" in result.text


def test_a_wrapper_that_hangs_times_out_as_its_tool_would(run):
    release = threading.Event()

    class Hangs(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            release.wait()

        async def awrap_tool_call(self, request, handler):
            await asyncio.sleep(3600)

    options = {"middleware": [Hangs()], "limits": Limits(tool_timeout=0.05)}
    try:
        result = first_result(run, call("add", a=1, b=2), [add], **options)
    finally:
        release.set()
    assert "timed out after 0.05 seconds" in result.text


def only_key_errors(error: KeyError) -> str:
    return f"No {error}"


@pytest.mark.parametrize(
    ("handling", "text"),
    [
        ("Try later.", "Try later."),
        (KeyError, "KeyError"),
        ((OSError, KeyError), "KeyError"),
        (only_key_errors, "No 'k'"),
    ],
)
def test_the_forms_of_handle_tool_errors(run, handling, text):
    assert (
        text
        in first_result(
            run, call("fail"), [failing(KeyError("k"))], handle_tool_errors=handling
        ).content
    )


@pytest.mark.parametrize("handling", [False, KeyError, only_key_errors])
def test_an_exception_that_is_not_handled_is_raised(run, handling):
    with pytest.raises(OSError, match="disk"):
        first_result(run, call("fail"), [failing(OSError("disk"))], handle_tool_errors=handling)


@pytest.mark.parametrize("timeout", [0.05, {"hang": 0.05}])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_hung_tool_times_out_with_an_unknown_outcome(run, timeout, is_async):
    release = threading.Event()

    def blocking():
        release.wait()

    async def sleeping():
        await asyncio.sleep(3600)

    body = {"coroutine": sleeping} if is_async else {"func": blocking}
    hang = StructuredTool.from_function(name="hang", description="Hang.", **body)
    try:
        result = first_result(
            run, call("hang"), [hang], limits=Limits(tool_timeout=timeout), handle_tool_errors=False
        )
    finally:
        release.set()
    assert result.status == "error"
    assert "timed out after 0.05 seconds" in result.content
    assert "unknown" in result.content


HUNG = '''
import asyncio, threading
from glassloop import Limits, ScriptedModel, create_agent

def hang() -> str:
    """Hang."""
    threading.Event().wait()

model = ScriptedModel([[{"name": "hang"}, {"name": "hang"}], "ok"], loop=True)
agent = create_agent(model, [hang], limits=Limits(tool_timeout=0.05))
print(agent.invoke("go")["stop_reason"], asyncio.run(agent.ainvoke("go"))["stop_reason"])
'''


def test_a_hung_tool_does_not_keep_the_process_alive():
    done = subprocess.run([sys.executable, "-c", HUNG], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("done done\n", "")


def test_an_error_that_cannot_be_printed_is_a_result(run):
    class Unprintable(Exception):
        def __str__(self):
            return self.missing

    def fail() -> str:
        """Fail."""
        raise Unprintable

    state = run(create_agent(ScriptedModel([call("fail"), "Sorry."]), [fail]), "Go.")
    assert "Unprintable: (its message cannot be read)" in results(state)[0].text


def test_a_tool_that_a_model_function_left_out_does_not_run(run):
    refunds = []

    def refund() -> str:
        """Pay the customer back."""
        refunds.append("paid")

    model = ScriptedModel([[call("add", a=1, b=2), call("refund")], "Sorry."])
    state = run(create_agent(lambda *_: model.bind_tools([add]), [add, refund]), "Go.")
    assert [result.text for result in results(state)] == [
        "3",
        "This call was not run: that tool is not offered in this step.",
    ]
    assert refunds == []
