"""LangChain's middleware, mostly beside the prebuilt. The models are scripted."""

from typing import NotRequired

import pytest
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain.agents import create_agent as prebuilt
from langchain.agents import middleware as lc
from langchain.agents.structured_output import (
    MultipleStructuredOutputsError,
    ProviderStrategy,
    StructuredOutputValidationError,
    ToolStrategy,
)
from langchain_core.exceptions import ModelRateLimitError
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from glassloop import Limits, ScriptedModel, UsageError, create_agent, final_answer


def one_round():
    return ScriptedModel([call("add", a=1, b=2), "It is 3."], loop=True)


class Recorder(lc.AgentMiddleware):
    """Notes each hook as it runs, sync or async."""

    def __init__(self, name, log):
        self._name, self.log = name, log

    @property
    def name(self):
        return self._name

    def before_agent(self, state, runtime):
        self.log.append(f"{self.name}.before_agent")

    def before_model(self, state, runtime):
        self.log.append(f"{self.name}.before_model")

    def after_model(self, state, runtime):
        self.log.append(f"{self.name}.after_model")

    def after_agent(self, state, runtime):
        self.log.append(f"{self.name}.after_agent")

    def wrap_model_call(self, request, handler):
        self.log.append(f"{self.name}.wrap {type(request).__name__}")
        return handler(request)

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)

    wrap_tool_call, awrap_tool_call = wrap_model_call, awrap_model_call


@tool(return_direct=True)
def receipt() -> str:
    """Print a receipt."""
    return "Receipt 7"


@pytest.mark.parametrize(
    "script", [[call("add", a=1, b=2), "3"], [call("receipt")]], ids=["answer", "direct"]
)
def test_hooks_run_as_in_the_prebuilt(run, script):
    ours, theirs = [], []
    for factory, log in ((create_agent, ours), (prebuilt, theirs)):
        stack = [Recorder("a", log), Recorder("b", log)]
        run(factory(ScriptedModel(script), [add, receipt], middleware=stack), {"messages": "go"})
    assert ours == theirs
    assert len(ours) > 10


def test_node_hooks_are_nodes_and_jumps_are_edges():
    agent = create_agent(one_round(), [add], middleware=[lc.ModelCallLimitMiddleware(run_limit=1)])
    before = "ModelCallLimitMiddleware.before_model"
    assert {e.target for e in agent.get_graph().edges if e.source == before} == {"agent", "__end__"}


def test_a_jump_to_the_end_leaves_a_valid_thread(run):
    @lc.after_model(can_jump_to=["end"])
    def block(state, runtime):
        return {"messages": [AIMessage("Blocked.")], "jump_to": "end"}

    state = run(create_agent(one_round(), [add], middleware=[block]), "go")
    assert (final_answer(state), state["stop_reason"]) == ("Blocked.", "done")
    assert "not run" in results(state)[0].content
    assert_valid(state["messages"])


@pytest.mark.parametrize("hook", [lc.after_model, lc.after_agent])
def test_endless_jumps_to_the_model_meet_the_limits(run, hook):
    again = hook(can_jump_to=["model"], name="again")(lambda state, runtime: {"jump_to": "model"})
    agent = create_agent(
        ScriptedModel(["Hi"], loop=True), middleware=[again], limits=Limits(max_steps=9)
    )
    assert run(agent, "go")["stop_reason"] == "max_steps"
    for limit in range(5, 12):
        assert run(agent, "go", {"recursion_limit": limit})["stop_reason"] == "recursion_limit"


def test_their_state_and_their_tools(run):
    todos = [{"content": "Add", "status": "pending"}]
    model = ScriptedModel([call("write_todos", todos=todos), "Planned."])
    stack = [lc.TodoListMiddleware(), lc.ModelCallLimitMiddleware(run_limit=5)]
    state = run(create_agent(model, middleware=stack, system_prompt="Be brief."), "go")
    assert set(state) == {"messages", "todos", "step_count", "stop_reason"}
    assert state["todos"] == todos
    assert model.inputs[0][0].text.startswith("Be brief.")


def test_a_model_wrapper_changes_the_request_and_updates_the_state():
    class Noted(lc.AgentState):
        note: NotRequired[str]

    other = ScriptedModel(["From the other."])

    @lc.wrap_model_call(state_schema=Noted)
    def swap(request, handler):
        response = handler(request.override(model=other, tools=[]))
        return lc.ExtendedModelResponse(response, Command(update={"note": "swapped"}))

    stack = [lc.dynamic_prompt(lambda request: "Be kind."), swap]
    state = create_agent(one_round(), [add], middleware=stack).invoke("go")
    assert (final_answer(state), state["note"], other.offered) == (
        "From the other.",
        "swapped",
        [[]],
    )
    assert other.inputs[0][0].content == "Be kind."


def test_tool_retry_sees_the_exception_and_what_it_gives_up_on_is_a_result(run):
    attempts = []

    def flaky() -> str:
        """Fail."""
        attempts.append(1)
        raise OSError("down")

    retry = lc.ToolRetryMiddleware(max_retries=2, initial_delay=0, on_failure="error")
    state = run(
        create_agent(ScriptedModel([call("flaky"), "Sorry."]), [flaky], middleware=[retry]), "go"
    )
    assert (len(attempts), results(state)[0].status, state["stop_reason"]) == (3, "error", "done")


def test_a_tool_wrappers_own_exception_stops_the_run():
    @lc.wrap_tool_call
    def forbid(request, handler):
        raise PermissionError("not today")

    with pytest.raises(PermissionError):
        create_agent(one_round(), [add], middleware=[forbid]).invoke("go")


def test_model_retry_counts_each_attempt_itself(run):
    model = ScriptedModel([ModelRateLimitError("busy")], loop=True)
    retry = lc.ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure="continue")
    assert "2 attempts" in final_answer(run(create_agent(model, middleware=[retry]), "go"))
    assert len(model.inputs) == 2


def test_a_rate_limit_that_no_wrapper_handles_is_still_waited_out():
    model = ScriptedModel([ModelRateLimitError("busy"), "Hello"])
    agent = create_agent(model, middleware=[lc.dynamic_prompt(lambda request: "Be kind.")])
    assert final_answer(agent.invoke("go")) == "Hello"


def test_a_refusal_reaches_the_middleware():
    refusal = AIMessage(
        [], response_metadata={"model_provider": "anthropic", "stop_reason": "refusal"}
    )
    with pytest.raises(Exception, match="refused"):
        create_agent(ScriptedModel([refusal]), middleware=[lc.ModelRefusalMiddleware()]).invoke(
            "go"
        )


def test_a_refusal_in_a_block_leads_to_the_fallback():
    refusal = AIMessage([{"type": "refusal", "refusal": "No."}])
    stack = [lc.ModelFallbackMiddleware(ScriptedModel(["Yes."])), lc.ModelRefusalMiddleware()]
    agent = create_agent(ScriptedModel([refusal]), middleware=stack)
    assert final_answer(agent.invoke("go")) == "Yes."


def test_a_refusal_raises_only_under_a_strategy_that_raises():
    def refusing(response_format):
        model = ScriptedModel([AIMessage("", additional_kwargs={"refusal": "No."})])
        return create_agent(model, response_format=response_format)

    schema = {"title": "Count", "type": "object"}
    assert refusing(schema).invoke("go")["stop_reason"] == "refused"
    with pytest.raises(StructuredOutputValidationError, match="No"):
        refusing(ProviderStrategy(schema)).invoke("go")


def test_the_wrap_up_is_redacted_too_in_the_thread_and_the_stream():
    @lc.after_model
    def shout(state, runtime):
        last = state["messages"][-1]
        return {"messages": [last.model_copy(update={"content": last.text.upper()})]}

    stack = [shout, lc.PIIMiddleware("email", apply_to_output=True)]
    agent = create_agent(
        runaway("Write to a@b.example now."), [add], middleware=stack, limits=Limits(max_steps=1)
    )
    chunks = list(agent.stream("go", stream_mode=["messages", "values"]))
    assert "a@b" not in repr(chunks).lower()
    assert final_answer(chunks[-1][1]) == "WRITE TO [REDACTED_EMAIL] NOW."


def test_human_in_the_loop(run):
    review = lc.HumanInTheLoopMiddleware({"add": True})
    agent = create_agent(one_round(), [add], middleware=[review], checkpointer=InMemorySaver())
    assert run(agent, "go", THREAD)["stop_reason"] is None
    state = run(agent, Command(resume={"decisions": [{"type": "reject"}]}), THREAD)
    assert (results(state)[0].status, state["stop_reason"], state["step_count"]) == (
        "error",
        "done",
        2,
    )


def test_summarization_rewrites_a_delta_thread(run):
    summary = lc.SummarizationMiddleware(
        ScriptedModel(["The gist."], loop=True), trigger=("messages", 6), keep=("messages", 2)
    )
    agent = create_agent(
        runaway(),
        [add],
        middleware=[summary],
        limits=Limits(max_steps=6),
        checkpointer=InMemorySaver(),
    )
    state = run(agent, "go", THREAD)
    assert (state["step_count"], "The gist." in state["messages"][0].text) == (6, True)
    assert agent.get_state(THREAD).values["messages"] == state["messages"]
    assert_valid(state["messages"])


class Sum(BaseModel):
    total: int


@pytest.mark.parametrize(
    ("strategy", "reply", "error"),
    [
        (ProviderStrategy(Sum), "three", StructuredOutputValidationError),
        (
            ToolStrategy(Sum, handle_errors=False),
            call("Sum", total="x"),
            StructuredOutputValidationError,
        ),
        (
            ToolStrategy(Sum, handle_errors=False),
            [call("Sum", total=1)] * 2,
            MultipleStructuredOutputsError,
        ),
    ],
)
def test_an_explicit_strategy_raises_as_in_langchain(run, strategy, reply, error):
    with pytest.raises(error):
        run(create_agent(ScriptedModel([reply]), response_format=strategy), "go")


def test_a_tool_strategys_own_words(run):
    strategy = ToolStrategy(Sum, handle_errors="A number, please.", tool_message_content="Thanks.")
    model = ScriptedModel([call("Sum", total="x"), call("Sum", total=3)])
    state = run(create_agent(model, response_format=strategy, middleware=[Recorder("a", [])]), "go")
    assert [r.content for r in results(state)] == ["A number, please.", "Thanks."]
    assert state["structured_response"] == Sum(total=3)


@pytest.mark.parametrize("stack", [[print], [lc.TodoListMiddleware], [lc.TodoListMiddleware()] * 2])
def test_a_bad_list_is_refused(stack):
    with pytest.raises(UsageError, match="middleware"):
        create_agent(one_round(), middleware=stack)


@pytest.mark.parametrize("hook", [lc.after_model, lc.after_agent])
def test_a_hook_can_send_a_structured_result_back(run, hook):
    @hook(can_jump_to=["model"])
    def check(state, runtime):
        if state["structured_response"].total < 2:
            return {"messages": [("user", "Too low.")], "jump_to": "model"}
        return None

    model = ScriptedModel([call("Sum", total=1), call("Sum", total=2)])
    state = run(create_agent(model, response_format=Sum, middleware=[check]), "go")
    assert state["structured_response"] == Sum(total=2)
    assert [m.text for m in state["messages"]].count("Too low.") == 1
