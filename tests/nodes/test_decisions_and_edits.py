"""A decision is used once, and an edit loses nothing that has run. The models are scripted."""

import asyncio
import operator
import time
from typing import Annotated

import pytest
from gate_kit import by_hand
from kit import THREAD, assert_valid, call, results
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, interrupt

from glassloop import (
    AgentState,
    Limits,
    ScriptedModel,
    as_tool,
    build_graph,
    create_agent,
    durable,
    open_checkpointer,
    reliable,
    replay,
)

GO = {"messages": [("user", "Go.")]}
YES = Command(resume={"decisions": [{"type": "approve"}]})


def shown(state):
    pauses = state["__interrupt__"]
    return [request["args"] for pause in pauses for request in pause.value["action_requests"]]


def edit(**args):
    return {"decisions": [{"type": "edit", "edited_action": call("send", **args)}]}


class OwnToolNode(ToolNode):
    pass


# Used once


def delete_the_result(state):
    return Command(update={"messages": [RemoveMessage(state["messages"][-1].id)]}, goto="tools")


@pytest.mark.parametrize("wiring", ["plain", "standard", "replaced"])
def test_a_call_whose_result_was_deleted_needs_a_new_approval(run, wiring, send, sent):
    model = ScriptedModel([call("send", to="a")])
    if wiring == "plain":
        graph = by_hand(model, [send], approve=["send"])
        graph.edges.remove(("tools", "agent"))
        graph.add_node("again", delete_the_result).add_edge("tools", "again")
    else:
        tools = [send] if wiring == "standard" else OwnToolNode([send])
        graph = build_graph(model, tools, approve=["send"])
        graph.insert_after("tools", "again", delete_the_result)
    agent = graph.compile(InMemorySaver()).with_config(recursion_limit=30)
    run(agent, GO, THREAD)
    for approvals in (1, 2):
        assert (shown(run(agent, YES, THREAD)), sent) == ([{"to": "a"}], ["a"] * approvals)


# An edit where the reply cannot be replaced


class Appending(AgentState):
    messages: Annotated[list, operator.add]


@pytest.mark.parametrize("as_tools", [list, OwnToolNode])
def test_an_edit_under_a_reducer_of_ones_own(run, as_tools, send, sent):
    model = ScriptedModel([call("send", to="a"), "ok"])
    agent = create_agent(
        model,
        as_tools([send]),
        approve=["send"],
        state_schema=Appending,
        checkpointer=InMemorySaver(),
    )
    run(agent, GO, THREAD)
    _, reply, result, _ = run(agent, Command(resume=edit(to="z")), THREAD)["messages"]
    assert (sent, reply.tool_calls[0]["args"]) == (["z"], {"to": "a"})
    assert result.text == 'sent to z\n\nA person changed this call. What ran: send with {"to": "z"}'


@pytest.mark.parametrize("count", [1, 2])
def test_an_edit_at_a_pause_in_the_tools_node(run, count, send, sent):
    model = ScriptedModel([[call("send", to="a")] * count, "ok"])
    graph = by_hand(model, [send], approve=["send"])
    graph.branches.clear()
    agent = graph.add_conditional_edges("agent", tools_condition).compile(InMemorySaver())
    run(agent, GO, THREAD)
    decisions = [*edit(to="z")["decisions"], {"type": "approve"}][:count]
    state = run(agent, Command(resume={"decisions": decisions}), THREAD)
    assert sorted(sent, reverse=True) == ["z", "a"][:count]
    assert ["A person changed" in r.text for r in results(state)] == [True, False][:count]


# `update_state` while a tool is paused


class Desk(AgentState):
    note: str
    log: Annotated[list, operator.iadd]
    lines: Annotated[list, DeltaChannel(lambda old, writes: sum(writes, old))]


def ask() -> str:
    """Ask a person."""
    return interrupt("Sure?")


def write(line: str, runtime: ToolRuntime) -> Command:
    """Write to the log."""
    done = ToolMessage("written", tool_call_id=runtime.tool_call_id)
    return Command(update={"log": [line], "lines": [line], "note": line, "messages": [done]})


@pytest.fixture(params=["standard", "plain"])
def paused(request, send):
    """An agent whose first call has paused, and whose other two have finished."""
    model = ScriptedModel(
        [[call("ask"), call("send", to="a"), call("write", line="x")], "ok", "ok"]
    )
    wire = build_graph if request.param == "standard" else by_hand
    agent = durable(wire(model, [ask, send, write], state_schema=Desk).compile(InMemorySaver()))
    agent.invoke(GO, THREAD)
    return agent


@pytest.mark.parametrize("edits", [1, 2])
def test_an_update_keeps_the_calls_that_had_finished(run, paused, sent, edits):
    for _ in range(edits):
        paused.update_state(THREAD, {"note": "Seen."})
    state = run(paused, Command(resume="Yes."), THREAD)
    assert [r.text for r in results(state)] == ["Yes.", "sent to a", "written"]
    assert (sent, state["log"], state["note"]) == (["a"], ["x"], "Seen.")
    stored = paused.get_state(THREAD).values
    assert (stored["messages"], stored["lines"]) == (state["messages"], ["x"])


def test_an_update_that_clears_the_tasks_applies_their_changes_once(paused):
    paused.update_state(THREAD, None, as_node=END)
    state = paused.get_state(THREAD).values
    assert (state["log"], state["lines"], state["note"]) == (["x"], ["x"], "x")


@pytest.mark.parametrize("earlier_edits", [0, 1])
def test_an_update_may_answer_the_paused_call_itself(run, paused, sent, earlier_edits):
    for _ in range(earlier_edits):
        paused.update_state(THREAD, {"note": "Seen."})
    asked = paused.get_state(THREAD).values["messages"][1].tool_calls[0]
    answer = ToolMessage("Yes.", tool_call_id=asked["id"])
    paused.update_state(THREAD, {"messages": [answer]}, as_node="tools")
    for state in (paused.get_state(THREAD).values, run(paused, None, THREAD)):
        assert [r.text for r in results(state)] == ["Yes.", "sent to a", "written"]
        assert (sent, state["log"], state["lines"]) == (["a"], ["x"], ["x"])


def answering_the_first_call(wire, calls, *replies, tools, **options):
    """The agent, once a first call has paused and an update has answered it."""

    def ask() -> str:
        """Ask a person."""
        return interrupt("Well?")

    seen = []
    graph = wire(ScriptedModel([[call("ask"), *calls], *replies]), [ask, *tools], **options)
    graph.add_node("other", lambda _: seen.append("other")).add_edge("other", END)
    agent = durable(graph.compile(InMemorySaver()))
    asked = agent.invoke(GO, THREAD)["messages"][1].tool_calls[0]
    answer = ToolMessage("Yes.", tool_call_id=asked["id"])
    agent.update_state(THREAD, {"messages": [answer]}, as_node="tools")
    return agent, seen


@pytest.mark.parametrize("wire", [build_graph, by_hand])
def test_such_a_round_counts_toward_the_cap_on_calls(wire, send, sent):
    calls = [call("send", to=name) for name in "abc"]
    limits = Limits(max_tool_calls=3)
    agent, _ = answering_the_first_call(
        wire, calls[:1], calls[1:], "ok", tools=[send], limits=limits
    )
    agent.invoke(None, THREAD)
    assert sent == ["a", "b"]


@pytest.mark.parametrize("wire", [build_graph, by_hand])
def test_and_follows_a_finished_calls_goto(wire):
    def jump(runtime: ToolRuntime) -> Command:
        """Go elsewhere."""
        result = ToolMessage("Gone.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [result]}, goto="other")

    agent, seen = answering_the_first_call(wire, [call("jump")], "ok", tools=[jump])
    agent.invoke(None, THREAD)
    assert seen == ["other"]


async def test_or_answer_a_finished_call_in_its_place(paused):
    calls = paused.get_state(THREAD).values["messages"][1].tool_calls
    answers = [ToolMessage("Mine.", tool_call_id=call["id"]) for call in calls[:2]]
    await paused.aupdate_state(THREAD, {"messages": answers}, as_node="tools")
    assert [r.text for r in results(paused.invoke(None, THREAD))] == ["Mine.", "Mine.", "written"]


@pytest.mark.parametrize("wire", [build_graph, by_hand])
def test_or_answer_the_call_that_crashed(wire, send, sent):
    def crash() -> str:
        """Fail once the other call has ended."""
        while not sent:
            time.sleep(0.01)
        raise KeyError("broken")

    model = ScriptedModel([[call("send", to="a"), call("crash")], "ok"])
    agent = durable(wire(model, [send, crash], handle_tool_errors=False).compile(InMemorySaver()))
    with pytest.raises(KeyError):
        agent.invoke(GO, THREAD)
    crashed = agent.get_state(THREAD).values["messages"][1].tool_calls[1]
    answer = ToolMessage("Mended.", tool_call_id=crashed["id"])
    agent.update_state(THREAD, {"messages": [answer]}, as_node="tools")
    assert [r.text for r in results(agent.invoke(None, THREAD))] == ["sent to a", "Mended."]
    assert sent == ["a"]


def test_but_a_call_that_it_changes_runs_anew(paused, sent):
    reply = paused.get_state(THREAD).values["messages"][1]
    reply.tool_calls[1]["args"] = {"to": "z"}
    paused.update_state(THREAD, {"messages": [reply]})
    state = paused.invoke(Command(resume="Yes."), THREAD)
    assert (results(state)[1].text, sent, state["log"]) == ("sent to z", ["a", "z"], ["x"])


def test_a_new_message_after_the_update_keeps_their_results(paused, sent):
    paused.update_state(THREAD, {"note": "Seen."})
    state = paused.invoke(GO, THREAD)
    assert_valid(state["messages"])
    assert ([r.text for r in results(state)[1:]], sent) == (["sent to a", "written"], ["a"])
    assert state["log"] == ["x"]


@pytest.mark.parametrize("wire", [build_graph, by_hand])
def test_and_what_they_said_beside_their_results(wire):
    def show(runtime: ToolRuntime) -> Command:
        """Show a chart."""
        done = ToolMessage("shown", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [done, ("user", "The chart.")]})

    def thread_after_new_message(edits):
        model = ScriptedModel([[call("show"), call("ask")], "ok"])
        agent = durable(wire(model, [show, ask]).compile(InMemorySaver()))
        agent.invoke(GO, THREAD)
        for _ in range(edits):
            agent.update_state(THREAD, {"messages": []})
        return [message.text for message in agent.invoke(GO, THREAD)["messages"]]

    assert "The chart." in (edited := thread_after_new_message(1))
    assert edited == thread_after_new_message(0)


def test_a_fork_from_before_a_finished_round_runs_it_again(paused, sent):
    before = paused.get_state(THREAD).config
    paused.invoke(Command(resume="Yes."), THREAD)
    paused.invoke(None, paused.update_state(before, {"note": "Again."}))
    assert sent == ["a", "a"]


@pytest.mark.parametrize("as_node", [None, END])
def test_an_update_keeps_the_tokens_of_paused_and_finished_calls(as_node):
    usage = {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100}
    helper = reliable(ScriptedModel([AIMessage("Hm.", usage_metadata=usage)], loop=True))

    def think(pause: bool) -> str:
        """Ask a model, and then perhaps a person."""
        return helper.invoke("Think.").text + (interrupt("Sure?") if pause else "")

    calls = [{**call("think", pause=pause), "id": str(pause)} for pause in (True, False)]
    model = ScriptedModel([AIMessage("", tool_calls=calls, usage_metadata=usage), "ok"])
    spent = []
    limits = Limits(stop_when=lambda _, so_far: spent.append(so_far.total_tokens))
    agent = create_agent(model, [think], limits=limits, checkpointer=InMemorySaver())
    agent.invoke(GO, THREAD)
    agent.update_state(THREAD, None if as_node else {"messages": []}, as_node)
    agent.invoke(Command(goto="agent") if as_node else Command(resume="Yes."), THREAD)
    assert spent[-1] == (300 if as_node else 400)  # the paused call asks its model again


def test_an_update_that_comes_with_the_answer_keeps_a_nested_agents_steps(send, sent):
    clerk = create_agent(ScriptedModel([call("send", to="a"), call("ask"), "Sent."]), [send, ask])
    model = ScriptedModel([call("clerk", task="Send."), "ok"])
    tools = [as_tool(clerk, name="clerk", description="Send letters.")]
    agent = create_agent(model, tools, state_schema=Desk, checkpointer=InMemorySaver())
    agent.invoke(GO, THREAD)
    state = agent.invoke(Command(resume="Yes.", update={"note": "Seen."}), THREAD)
    assert (results(state)[0].text, state["note"], sent) == ("Sent.", "Seen.", ["a"])


@pytest.mark.parametrize("wire", [build_graph, by_hand])
def test_what_an_update_has_kept_outlasts_the_process(wire, send, sent, tmp_path):
    model = ScriptedModel([[call("ask"), call("send", to="a"), call("write", line="x")], "ok"])
    graph = wire(model, [ask, send, write], state_schema=Desk)
    with open_checkpointer(tmp_path / "threads.db") as saver:
        (agent := durable(graph.compile(saver))).invoke(GO, THREAD)
        asyncio.run(agent.aupdate_state(THREAD, {"note": "Seen."}))
    with open_checkpointer(tmp_path / "threads.db") as saver:
        state = durable(graph.compile(saver)).invoke(Command(resume="Yes."), THREAD)
    assert [r.text for r in results(state)] == ["Yes.", "sent to a", "written"]
    assert (sent, state["log"]) == (["a"], ["x"])


def test_an_edit_that_the_reply_does_not_show_is_replayed(send, sent):
    model, saver = ScriptedModel([call("send", to="a"), "ok"]), InMemorySaver()
    agent = create_agent(
        model, [send], approve=["send"], state_schema=Appending, checkpointer=saver
    )
    agent.invoke(GO, THREAD)
    agent.invoke(Command(resume=edit(to="z")), THREAD)
    assert (replay(agent, saver, "t").same, sent) == (True, ["z"])
