"""What a timeline says of calls that were held back, cut short or decided by a person."""

import asyncio
import re
import time

import pytest
from kit import THREAD, add, call
from langchain import agents
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt
from picture_kit import around, graph_of, notes, taken

from glassloop import (
    AgentState,
    Limits,
    ScriptedModel,
    Threads,
    ToolsNode,
    UsageError,
    as_node,
    create_agent,
    draw,
    durable,
    format_trace,
    open_checkpointer,
    reliable,
)
from glassloop.diagrams.timeline import summary, timeline
from glassloop.threads.reading import read_turns


class Killed(BaseException):
    pass


class Dying(InMemorySaver):
    """Stores no error, as after `kill -9`."""

    def put_writes(self, config, writes, *args, **kwargs):
        if all(channel != "__error__" for channel, _ in writes):
            super().put_writes(config, writes, *args, **kwargs)


def entries(agent):
    return timeline(read_turns(agent.checkpointer, "t")[-1])


def lines(agent):
    return [(entry.node, entry.kind, entry.text) for entry in entries(agent)]


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_call_has_not_run_only_while_it_is_held_back(is_updated):
    def pay(cents: int) -> str:
        """Pay."""
        if cents == 1:
            time.sleep(0.2)
            return "paid"
        while not any(kind == "result" for _, kind, _ in lines(agent)):
            time.sleep(0.05)
        raise Killed

    model = ScriptedModel([[call("pay", cents=1), call("pay", cents=6)]])
    agent = create_agent(model, [pay], checkpointer=Dying(), interrupt_before=["tools"])
    agent.invoke("Pay.", THREAD)
    if is_updated:
        agent.update_state(THREAD, {"messages": agent.get_state(THREAD).values["messages"][-1:]})
    assert lines(agent)[-1] == ("tools", "pending", "pay(cents=6) was next, and has not run")
    with pytest.raises(Killed):
        agent.invoke(None, THREAD)
    *_, asked, result, pending = entries(agent)
    assert (asked.text, result.text) == ("pay(cents=6)", "pay: paid")
    assert result.at - asked.at > 0.19
    assert pending.text == "pay(cents=6) did not finish, and may have started"
    assert notes(agent, "tools", thread="t")[-1] == "did not finish"


async def test_a_cancelled_call_is_no_crash():
    began = asyncio.Event()

    async def hang() -> str:
        """Hang."""
        began.set()
        await asyncio.Event().wait()

    model = ScriptedModel([[call("hang"), call("hang")]])
    agent = create_agent(model, [hang], checkpointer=InMemorySaver(), approve=lambda _: False)
    running = asyncio.create_task(agent.ainvoke("Go.", THREAD))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    assert lines(agent)[-3:] == [
        ("approve", "route", "to tools"),
        *[("tools", "stop", "hang() was cancelled")] * 2,
    ]
    assert notes(agent, "tools", thread="t")[-1] == "cancelled here"


def test_an_edit_is_not_put_in_the_models_mouth():
    model = ScriptedModel([call("add", a=1, b=2), "Done."])
    agent = create_agent(model, [add], checkpointer=InMemorySaver(), approve=["add"])
    agent.invoke("Add.", THREAD)
    edit = {"type": "edit", "edited_action": call("add", a=4, b=5)}
    agent.invoke(Command(resume={"decisions": [edit]}), THREAD)
    assert [line for line in lines(agent) if line[1] != "route"][1:4] == [
        ("agent", "call", "add(a=1, b=2)"),
        ("approve", "person", "edited add(a=1, b=2) to add(a=4, b=5)"),
        ("tools", "result", "add: 9"),
    ]


def summed_up(graph, turn=-1):
    return "\n".join(summary(read_turns(graph.checkpointer, "t")[turn]))


def asking(replies, **options):
    options = {"approve": ["add"], "checkpointer": InMemorySaver(), **options}
    return create_agent(ScriptedModel(replies), [add], **options)


def decide(*decisions):
    return Command(resume={"decisions": list(decisions)})


@pytest.mark.parametrize("how", ["approve", "middleware", "prebuilt"])
def test_a_call_that_a_person_answered_or_rejected_neither_ran_nor_failed(how):
    model = ScriptedModel([[call("add", a=n, b=1) for n in range(3)], "Done."])
    create = agents.create_agent if how == "prebuilt" else create_agent
    middleware = {"middleware": [HumanInTheLoopMiddleware({"add": True})]}
    options = {"approve": ["add"]} if how == "approve" else middleware
    agent = create(model, [add], checkpointer=InMemorySaver(), **options)
    agent.invoke({"messages": "Add."}, THREAD)
    answers = {"type": "reject"}, {"type": "respond", "message": "7"}, {"type": "approve"}
    traced = format_trace(agent.invoke(decide(*answers), THREAD))
    kinds = sorted(line[:8].strip() for line in traced.splitlines() if "add:" in line)
    assert kinds == ["not run", "person", "result"]
    assert "Done after 2 steps. 1 tool call, " in summed_up(agent)
    assert "failed" not in draw(agent, thread="t")


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_malformed_answer_leaves_the_thread_paused_with_its_question(is_nested):
    agent = asking([call("add", a=1, b=2), "Done."], checkpointer=None)
    graph = (around(agent).compile() if is_nested else agent).copy(
        {"checkpointer": InMemorySaver()}
    )
    graph.invoke({"messages": ["Add."]}, THREAD)
    with pytest.raises(UsageError):
        graph.invoke(Command(resume="yes"), THREAD)
    told = [line[1:] for line in lines(graph)]
    assert ("asks", "add(a=1, b=2)") in told
    assert any(text.startswith("An answer was refused") for _, text in told)
    assert re.match(r'(?s)Paused in .*Go on with invoke\(Command\(resume=\{"dec', summed_up(graph))
    assert Threads(graph).list()[0].status == "paused"
    graph.invoke(decide({"type": "approve"}), THREAD)
    assert "crash" not in [kind for _, kind, _ in lines(graph)]
    assert summed_up(graph).splitlines()[0].endswith("with its pauses.")


def test_a_crash_after_an_answer_is_no_pause_in_the_list_either():
    agent = asking([call("add", a=1, b=2), RuntimeError("gone")], checkpointer=None)
    graph = around(agent).compile(InMemorySaver())
    graph.invoke({"messages": ["Add."]}, THREAD)
    with pytest.raises(RuntimeError):
        graph.invoke(decide({"type": "approve"}), THREAD)
    assert re.match(r"(?s)Crashed in inner.*Go on with invoke\(None, config\)", summed_up(graph))
    assert Threads(graph).list()[0].status == "unfinished"


@pytest.mark.parametrize("options", [{}, {"approve": None, "interrupt_before": ["tools"]}])
def test_a_pause_that_a_later_message_closed_does_not_wait(options):
    agent = asking([call("add", a=1, b=2), "Then not."], **options)
    agent.invoke("Add.", THREAD)
    assert "Go on with" in summed_up(agent)
    agent.invoke("Never mind.", THREAD)
    assert "closed by a later message" in summed_up(agent, 0)
    assert "Go on with" not in summed_up(agent, 0)
    assert timeline(read_turns(agent.checkpointer, "t")[0])[-1].kind == "closed"


def test_an_approval_has_each_call_whole_and_pruning_keeps_its_edit_apart():
    long, edited = call("add", a="x" * 300, b="eve@example.com"), call("add", a=4, b=5)
    with open_checkpointer(":memory:") as saver:
        agent = asking([long, "Done."], checkpointer=saver)
        agent.invoke("Add.", THREAD)
        assert lines(agent)[-2][2].endswith('b="eve@example.com")')
        agent.invoke(decide({"type": "edit", "edited_action": edited}), THREAD)
        Threads(agent).prune()
        asked, edit = [line[1:] for line in lines(agent)[1:3]]
        assert (asked[0], edit) == ("call", ("edit", "add(a=4, b=5)"))
        assert asked[1].startswith('add(a="xxx')
        (one,) = next(step.calls for step in read_turns(saver, "t")[0].steps if step.calls)
        assert (one.original["args"], one.call["args"]) == (long["args"], edited["args"])


def test_a_turn_takes_as_long_as_the_clock_says():
    def nap() -> str:
        """Sleep."""
        time.sleep(0.1)
        return "Rested."

    model = ScriptedModel([[call("nap")] * 4, "Done."])
    agent = create_agent(model, [nap], checkpointer=InMemorySaver())
    agent.invoke("Go.", {**THREAD, "max_concurrency": 1})
    (turn,) = read_turns(agent.checkpointer, "t")
    agent.update_state(THREAD, {"messages": [("ai", "Later.")]})
    assert 0.4 <= turn.seconds == read_turns(agent.checkpointer, "t")[0].seconds


def test_parallel_branches_are_named_by_their_input_and_each_counts():
    agent = create_agent(ScriptedModel(["Done."], loop=True))
    graph = graph_of("join").add_node("write", as_node(agent)).add_edge("write", "join")
    graph.add_conditional_edges(START, lambda _: [Send("write", t) for t in "ABC"], ["write"])
    graph = graph.compile(InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    answered = [node for node, kind, _ in lines(graph) if kind == "answer"]
    assert answered == [f"write[{topic}]/agent" for topic in "ABC"]
    assert taken(graph, thread="t", depth=0)["START", "write"] == 3


def test_a_steered_message_is_no_question():
    steered = HumanMessage("Briefly.", response_metadata={"steered": True})
    graph = graph_of().add_node("agent", lambda _: {"messages": [steered]}).add_edge(START, "agent")
    with open_checkpointer(":memory:") as saver:
        graph = graph.compile(saver)
        graph.invoke({"messages": ["Go."]}, THREAD)
        for _ in ("as stored", "pruned"):
            assert [line[1:] for line in lines(graph)] == [("user", "Go."), ("steer", "Briefly.")]
            assert [step.kind for step in read_turns(saver, "t")[0].steps] == ["input", "steer"]
            Threads(saver).prune()


def priced(text, tokens):
    usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
    return AIMessage(text, usage_metadata=usage)


def test_every_model_of_a_turn_counts_once_with_its_cost():
    judge = reliable(ScriptedModel([priced("Fine.", 500)], loop=True), price=(10, 10))
    theirs = agents.create_agent(reliable(ScriptedModel([priced("Yes.", 30)]), price=(1000, 0)))

    def check(state):
        judge.invoke("Well?")
        theirs.invoke({"messages": "Sure?"})

    model = reliable(ScriptedModel([priced("Hi.", 1000)]), price=(20, 0))
    agent = create_agent(model, post_model_hook=check, checkpointer=InMemorySaver())
    agent.invoke("Go.", THREAD)
    assert "1,530 tokens, $0.055" in summed_up(agent)
    assert "1,530 tokens, $0.055" in draw(agent, format="html", thread="t")
    assert "1,000 tokens in, 0 out, $0.020" in entries(agent)[1].cost


def test_a_failed_wrap_up_says_why():
    replies = [call("add", a=1, b=2), ValueError("no credit")]
    agent = asking(replies, approve=None, limits=Limits(max_steps=1))
    assert re.search(
        "note +The wrap-up failed: .*no credit", format_trace(agent.invoke("Go.", THREAD))
    )
    assert "The wrap-up failed" in draw(agent, format="html", thread="t")


def test_a_call_that_finished_in_a_paused_task_of_a_plain_graph_shows_once():
    def ask() -> str:
        """Ask a person."""
        return interrupt("Well?")

    model = reliable(ScriptedModel([[call("add", a=1, b=2), call("ask")], "Then not."]))
    graph = StateGraph(AgentState).add_node("run", ToolsNode([add, ask])).add_edge(START, "agent")
    graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_conditional_edges("agent", lambda s: "run" if s["messages"][-1].tool_calls else END)
    graph = durable(graph.add_edge("run", "agent").compile(InMemorySaver()))
    graph.invoke("Go.", THREAD)
    assert [line[1:] for line in lines(graph)[3:]] == [
        ("asks", "Well?"),
        ("result", "add: 3"),
        ("paused", "ask() waits for a person"),
    ]
    assert Threads(graph).messages("t")[-1].text == "3"
    graph.invoke("Never mind.", THREAD)
    assert [line[1] for line in lines(graph)] == ["unknown", "user", "answer"]


def workflow():
    """Alice hands off to Bob, who reaches his limit."""

    def to_bob():
        """Hand off."""
        return Command(goto="bob", graph=Command.PARENT)

    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    replies = [call("add", a=1, b=2), AIMessage("So far.", usage_metadata=usage)]
    bob = create_agent(ScriptedModel(replies), [add], limits=Limits(max_steps=1))
    alice = create_agent(ScriptedModel([call("to_bob")]), [to_bob])
    graph = graph_of().add_node("alice", alice, destinations=("bob",)).add_node("bob", as_node(bob))
    graph = graph.add_edge(START, "alice").compile(InMemorySaver())
    graph.invoke({"messages": ["Go."]}, THREAD)
    return graph


def test_a_trace_has_the_steps_of_nested_agents_once_and_their_books():
    graph = workflow()
    assert [line for line in lines(graph) if line[1] in ("call", "stop", "answer")] == [
        ("alice/agent", "call", "to_bob()"),
        ("bob/agent", "call", "add(a=1, b=2)"),
        ("bob/guard", "stop", "max_steps"),
        ("bob/guard", "answer", "So far."),
    ]
    total, alice, bob = summary(read_turns(graph.checkpointer, "t")[-1])
    assert "1 tool call, 10 tokens" in total
    assert re.fullmatch(r"  alice: 1 step, .* \(handed off\)", alice)
    assert re.fullmatch(r"  bob: 1 step, 1 tool call, 10 tokens, .* \(max_steps\)", bob)


def test_show_and_the_picture_name_nested_agents():
    graph = workflow()
    shown = Threads(graph).show("t")
    assert "agent   alice, in turn 1 (steps: 1, handed off)\n  user    Go." in shown
    assert "agent   bob, in turn 1 (steps: 1, tokens: 10, max_steps)" in shown
    closed = notes(graph, "bob", thread="t", depth=0)
    assert closed[-3:-1] == ["bob: 1 step, 10 tokens", "stopped: max_steps"]
    for subject in (graph, None):
        drawn = draw(subject, thread="t", checkpointer=graph.checkpointer)
        assert "handed off here" in drawn
        assert "stopped here: max_steps" in drawn
