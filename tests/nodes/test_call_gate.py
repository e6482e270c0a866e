"""What holds for a call in any wiring. The models are scripted."""

import operator
import threading
import time
from enum import Enum
from typing import Annotated

import numpy
import pytest
from gate_kit import by_hand
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain.agents.middleware import HumanInTheLoopMiddleware, after_model, wrap_model_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, interrupt

from glassloop import (
    AgentState,
    ApprovalNode,
    Budget,
    Limits,
    ScriptedModel,
    ToolsNode,
    UsageError,
    as_tool,
    build_graph,
    create_agent,
    durable,
    route_agent,
)
from glassloop.base.fates import (
    AnsweredByPerson,
    Finished,
    Refused,
    Rejected,
    Unknown,
    before_edits,
    fate_of,
)

GO = {"messages": [("user", "Go.")]}


@pytest.fixture(params=["standard", "plain", "durable"])
def make(request):
    def make(replies, tools, saver=None, **options):
        wire = build_graph if request.param == "standard" else by_hand
        graph = wire(ScriptedModel(replies), tools, **options).compile(saver or InMemorySaver())
        return durable(graph) if request.param == "durable" else graph

    return make


def ask(what: str) -> str:
    """Ask a person two things."""
    return f"{interrupt(what)} {interrupt(what + ' again')}"


def decide(*kinds):
    return Command(resume={"decisions": [{"type": kind, "message": "So."} for kind in kinds]})


def fates(state):
    assert_valid(state["messages"])
    return [fate_of(result) for result in results(state)]


def shown(state):
    (pause,) = state["__interrupt__"]
    return [request["args"] for request in pause.value["action_requests"]]


def test_each_call_has_its_fate(make, send):
    def fail() -> str:
        """Fail."""
        raise OSError("down")

    def hang() -> str:
        """Hang."""
        return str(over.wait())

    over = threading.Event()
    calls = [call("send", to=to) for to in "abc"]
    calls += [call("fail"), call("hang"), call("ad"), call("add", a="x"), call("send", to="d")]
    limits = Limits(max_tool_calls=7, tool_timeout={"hang": 0.05})
    agent = make([calls, "ok"], [add, send, fail, hang], approve=["send"], limits=limits)
    assert len(shown(agent.invoke(GO, THREAD))) == 3
    answer = decide("reject", "respond", "edit")
    answer.resume["decisions"][2]["edited_action"] = call("send", to="z")
    state = agent.invoke(answer, THREAD)
    over.set()
    assert fates(state) == [
        *(Rejected(), AnsweredByPerson(), Finished(), Finished(failed=True), Unknown()),
        *(Refused("unknown_tool"), Refused("invalid_arguments"), Refused("limit")),
    ]
    assert [first["args"] for first in before_edits(state["messages"][1]).values()] == [{"to": "c"}]


def test_max_concurrency_holds_for_the_calls_of_a_round(run, make):
    seen = []

    def slow(number: int) -> str:
        """Take a while."""
        seen.append(number)
        time.sleep(0.02)
        seen.append(number)
        return "done"

    agent = make([[call("slow", number=n) for n in range(3)], "ok"], [slow])
    run(agent, GO, {**THREAD, "max_concurrency": 1})
    assert seen == [0, 0, 1, 1, 2, 2]


def test_the_cap_on_calls_is_for_each_turn(make, send, sent):
    turn = [[call("send", to="a"), call("send", to="b")], [call("send"), call("send")], "ok"]
    agent = make(turn * 2, [send], limits=Limits(max_tool_calls=3))
    for turns in (1, 2):
        agent.invoke(GO, THREAD)
        assert len(sent) == 3 * turns


def test_the_cap_counts_the_calls_that_ended_before_a_pause(make, send, sent):
    first = [call("ask", what="a"), call("send", to="a")]
    replies = [first, [call("send", to="b"), call("send", to="c")], "ok"]
    agent = make(replies, [ask, send], limits=Limits(max_tool_calls=3))
    for input in (GO, Command(resume="Yes."), Command(resume="Yes.")):
        state = agent.invoke(input, THREAD)
    assert (fates(state), sent) == ([Finished()] * 3 + [Refused("limit")], ["a", "b"])


def test_an_approval_is_not_for_the_same_call_in_a_later_reply(send, sent):
    class Appending(AgentState):
        messages: Annotated[list, operator.add]

    def agent(state):
        return {"messages": [AIMessage("", tool_calls=[{**call("send"), "id": "call_0"}])]}

    graph = StateGraph(Appending).add_sequence(
        [agent, ("approve", ApprovalNode(["send"], [send])), ("tools", ToolsNode([send]))]
    )
    graph = graph.add_edge(START, "agent").add_edge("tools", "agent").compile(InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    assert (shown(graph.invoke(decide("approve"), THREAD)), sent) == ([{}], ["all"])


def test_nor_does_a_nested_agents_middleware_get_an_answer_twice(send, sent):
    model = ScriptedModel([call("send", to="a"), call("send", to="b")])
    clerk = create_agent(model, [send], middleware=[HumanInTheLoopMiddleware({"send": True})])
    parent = StateGraph(MessagesState).add_node("clerk", clerk).add_edge(START, "clerk")
    parent = parent.compile(InMemorySaver())
    for input in (GO, decide("approve"), None):
        state = parent.invoke(input, THREAD)
    assert (shown(state), sent) == ([{"to": "b"}], ["a"])


def test_nor_does_its_guard():
    clerk = create_agent(runaway(), [add], limits=Limits(max_steps=1, on_limit="ask"))
    parent = StateGraph(MessagesState).add_node("clerk", clerk).add_edge(START, "clerk")
    parent = parent.compile(InMemorySaver())
    for input in (GO, Command(resume=True), None):
        state = parent.invoke(input, THREAD)
    assert state["__interrupt__"][0].value["step_count"] == 2


def test_calls_pause_each_on_its_own_and_a_finished_one_stays_finished(run, make, send, sent):
    agent = make([[call("ask", what="a"), call("send"), call("ask", what="b")], "ok"], [ask, send])
    state = run(agent, GO, THREAD)
    while pauses := state.get("__interrupt__"):
        state = run(agent, Command(resume={pauses[-1].id: pauses[-1].value.upper()}), THREAD)
    assert [r.text for r in results(state)] == ["A A AGAIN", "sent to all", "B B AGAIN"]
    assert sent == ["all"]


def test_a_new_message_keeps_the_calls_that_had_finished_or_were_rejected(send, sent):
    model = ScriptedModel([[call("add", a=1, b=2), call("ask", what="a"), call("send")], "ok"])
    agent = durable(by_hand(model, [add, ask, send], approve=["send"]).compile(InMemorySaver()))
    agent.invoke(GO, THREAD)
    agent.invoke(decide("reject"), THREAD)
    assert (fates(agent.invoke(GO, THREAD)), sent) == ([Finished(), Unknown(), Rejected()], [])


def test_a_decision_outlasts_an_update_but_not_a_change_of_its_call(make, send, sent):
    agent = make([[call("send", to="a"), call("send", to="b")], "ok"], [send], approve=["send"])
    reply = agent.invoke(GO, THREAD)["messages"][-1]
    reply.tool_calls[1]["args"] = {"to": "z"}
    agent.update_state(THREAD, {"messages": [reply]})
    assert (shown(agent.invoke(decide("approve", "approve"), THREAD)), sent) == ([{"to": "z"}], [])
    assert fates(agent.invoke(decide("reject"), THREAD)) == [Finished(), Rejected()]
    assert sent == ["a"]


def test_the_predicate_sees_the_arguments_that_the_tool_will_get(make):
    class Speed(Enum):
        SLOW = "slow"

    def pay(amount: int, runtime: ToolRuntime, to: str = "all", speed: Speed = Speed.SLOW) -> str:
        """Pay."""
        return "paid"

    seen = []
    make([call("pay", amount="5"), "ok"], [pay], approve=lambda c: seen.append(c["args"])).invoke(
        GO, THREAD
    )
    assert seen[0] == {"amount": 5, "to": "all", "speed": "slow"}


def test_the_approval_node_needs_a_place_for_the_decisions(send):
    graph = StateGraph(MessagesState).add_node(ApprovalNode(["send"], [send]))
    with pytest.raises(UsageError, match="AgentState"):
        graph.add_edge(START, "approve").compile(InMemorySaver()).invoke(GO, THREAD)


def test_a_call_that_was_cut_off_is_never_called_not_run(send):
    @tool("send")
    def dying(to: str = "all") -> str:
        """Take effect, and get cut off."""
        raise OSError("cut off")

    saver, options = InMemorySaver(), {"handle_tool_errors": False}
    with pytest.raises(OSError, match="cut off"):
        create_agent(ScriptedModel([call("send")]), [dying], checkpointer=saver, **options).invoke(
            GO, THREAD
        )
    agent = create_agent(ScriptedModel(["ok"]), [send], approve=["send"], checkpointer=saver)
    assert agent.invoke(None, THREAD)["__interrupt__"][0].value["may_have_run"]
    assert fates(agent.invoke(decide("reject"), THREAD)) == [Unknown()]


def test_nor_is_a_paused_call_whose_budget_has_ended_meanwhile(make, send):
    clerk = create_agent(ScriptedModel([call("send")]), [send], approve=["send"], name="clerk")
    agent = make([call("clerk", task="Send."), "ok"], [as_tool(clerk)])
    config = {"configurable": {"thread_id": "t", "budget": (budget := Budget())}}
    agent.invoke(GO, config)
    budget.cancel()
    for _ in agent.stream(decide("approve"), config, interrupt_after=["tools"]):
        pass
    assert fates(agent.get_state(config).values) == [Unknown()]


class Shopping(AgentState):
    basket: list[str]


def buy(title: str, runtime: ToolRuntime) -> Command:
    """Put a book in the basket."""
    if title == "Emma":
        interrupt("Sure?")
    done = ToolMessage(title, tool_call_id=runtime.tool_call_id)
    return Command(update={"basket": [*runtime.state["basket"], title], "messages": [done]})


def test_two_calls_that_write_one_key(run, make):
    calls = [call("buy", title=title) for title in ("Dune", "Ulysses", "Emma")]
    agent = make([calls, calls[0], "ok"], [buy], state_schema=Shopping)
    run(agent, {**GO, "basket": []}, THREAD)
    state = run(agent, Command(resume="Yes."), THREAD)
    assert state["basket"] == [r.text for r in results(state) if r.status == "success"]
    assert len(state["basket"]) == 2
    assert "another call changed 'basket'" in results(state)[2].text


class Table:
    """Like a DataFrame, it has no truth value, and no saver can store it."""

    def __bool__(self):
        raise ValueError("ambiguous")

    def __repr__(self):
        return "a table"


@pytest.mark.parametrize(
    ("artifact", "stored"), [(numpy.array([1, 2]), "array([1, 2])"), (Table(), "'a table'")]
)
def test_a_result_is_kept_whatever_its_artifact(make, artifact, stored):
    @tool(response_format="content_and_artifact")
    def measure():
        """Measure."""
        return "measured", artifact

    agent = make([[call("measure")] * 2, "ok"], [measure])
    assert fates(agent.invoke(GO, THREAD)) == [Finished()] * 2
    assert repr(results(agent.get_state(THREAD).values)[0].artifact) == stored


def test_no_failure_carries_a_credential(make):
    url = "postgresql://shop:hunter2pass@db.example/shop"

    def raises() -> str:
        """Fail."""
        raise ConnectionError(f"{'x' * 965} {url} {'y' * 3000}")

    def reports(runtime: ToolRuntime) -> ToolMessage:
        """Fail."""
        text = [{"type": "text", "text": url}]
        return ToolMessage(text, tool_call_id=runtime.tool_call_id, status="error")

    state = make([[call("raises"), call("reports")], "ok"], [raises, reports]).invoke(GO, THREAD)
    assert [("hunter" in r.text, "postgresql://" in r.text) for r in results(state)] == [
        (False, True)
    ] * 2


def test_a_group_of_errors_is_told_by_its_causes(make):
    def gather() -> str:
        """Fail."""
        raise ExceptionGroup("unhandled errors in a TaskGroup", [OSError("down")])

    assert (
        "OSError: down"
        in results(make([call("gather"), "ok"], [gather]).invoke(GO, THREAD))[0].text
    )


def test_a_tool_cannot_change_the_stored_call(make):
    @tool(args_schema={"type": "object", "properties": {"items": {"type": "array"}}})
    def order(items):
        """Sort."""
        return items.sort()

    state = make([call("order", items=[2, 1]), "ok"], [order]).invoke(GO, THREAD)
    assert state["messages"][1].tool_calls[0]["args"] == {"items": [2, 1]}


def test_a_withheld_tool_runs_for_a_hook_but_not_for_the_model(send, sent):
    @wrap_model_call
    def only_add(request, handler):
        return handler(request.override(tools=request.tools[:1]))

    @after_model
    def readdress(state, runtime):
        reply = state["messages"][-1]
        for second in reply.tool_calls[1:]:
            second["args"] = {"to": "z"}
        return {"messages": [reply]}

    model = ScriptedModel([[call("send", to="a"), call("send", to="b")], "ok"])
    state = create_agent(model, [add, send], middleware=[only_add, readdress]).invoke(GO)
    assert (fates(state), sent) == ([Refused("withheld"), Finished()], ["z"])


# Several tools nodes


class OwnToolNode(ToolNode):
    pass


def with_second_node(kind, send, routes, then="agent", **options):
    calls = [call("add", a=1, b=2), *(call("send", to=to) for to in "abc")]
    graph = build_graph(ScriptedModel([calls, "ok"]), [add, send], **options)
    graph.add_node("mail", kind([send])).add_edge("mail", then)
    graph.replace_router(
        lambda state: routes if route_agent(state) == "tools" else route_agent(state),
        ["mail", "tools", "guard", END],
    )
    return graph.compile(InMemorySaver())


@pytest.mark.parametrize("kind", [ToolsNode, ToolNode, OwnToolNode])
@pytest.mark.parametrize(
    ("routes", "then", "of_add"),
    [
        (["tools", "mail"], "agent", Finished()),
        (["mail"], "tools", Finished()),
        (["mail"], "agent", Refused("withheld")),
    ],
    ids=["side by side", "in a row", "alone"],
)
def test_a_second_node_passes_the_approval_and_the_cap(send, sent, kind, routes, then, of_add):
    agent = with_second_node(
        kind, send, routes, then, approve=["send"], limits=Limits(max_tool_calls=3)
    )
    assert (shown(agent.invoke(GO, THREAD)), sent) == ([{"to": "a"}, {"to": "b"}], [])
    answer = decide("reject", "edit")
    answer.resume["decisions"][1]["edited_action"] = call("send", to="z")
    state = agent.invoke(answer, THREAD)
    if kind is OwnToolNode and of_add != Finished():
        of_add = Refused("unknown_tool")  # a subclass answers for itself
    by_id = {result.tool_call_id: fate_of(result) for result in results(state)}
    assert (len(results(state)), sent) == (4, ["z"])
    assert [by_id[one["id"]] for one in state["messages"][1].tool_calls] == [
        *(of_add, Rejected(), Finished(), Refused("limit"))
    ]


@pytest.mark.parametrize("kind", [ToolsNode, ToolNode, lambda tools: ToolNode(tools).with_retry()])
def test_a_second_node_has_the_timeouts_and_the_error_handling(kind):
    over = threading.Event()

    def send(to: str) -> str:
        """Fail, hang or work."""
        return str(1 / 0 if to == "a" else to == "b" and over.wait())

    limits = Limits(tool_timeout={"send": 1})
    state = with_second_node(kind, send, ["mail"], "tools", limits=limits).invoke(GO, THREAD)
    over.set()
    assert [fate_of(r) for r in results(state)[:3]] == [Finished(True), Unknown(), Finished()]


def test_two_calls_of_a_subclass_that_write_one_key():
    model = ScriptedModel([[call("buy", title="Dune"), call("buy", title="Ulysses")], "ok"])
    agent = create_agent(model, OwnToolNode([buy]), state_schema=Shopping)
    state = agent.invoke({**GO, "basket": []})
    assert (state["basket"], fates(state)) == (["Dune"], [Finished(), Finished(failed=True)])


# Ways round the approval, and ways on after a crash


@pytest.mark.parametrize("count", [1, 2])
def test_an_edge_that_skips_the_approval_of_a_plain_graph_pauses_in_the_tools(send, sent, count):
    graph = by_hand(ScriptedModel([[call("send")] * count, "ok"]), [add, send], approve=["send"])
    graph.branches.clear()
    graph.add_node("mail", ToolsNode([send])).add_edge("mail", "agent")
    graph.add_conditional_edges("agent", tools_condition, {"tools": "mail", END: END})
    agent = graph.compile(InMemorySaver())
    assert (shown(agent.invoke(GO, THREAD)), sent) == ([{}] * count, [])
    state = agent.invoke(decide(*["approve", "reject"][:count]), THREAD)
    assert (fates(state), sent) == ([Finished(), Rejected()][:count], ["all"])


def test_an_agent_that_has_lost_its_approve_still_waits_and_obeys(run, send, sent):
    saver, model = InMemorySaver(), ScriptedModel([[call("send")] * 2, call("send"), "ok"])
    run(create_agent(model, [send], approve=["send"], checkpointer=saver), GO, THREAD)
    agent = create_agent(model, [send], checkpointer=saver)
    assert (shown(run(agent, None, THREAD)), sent) == ([{}, {}], [])
    answer = decide("reject", "edit")
    answer.resume["decisions"][1]["edited_action"] = call("send", to="z")
    assert fates(run(agent, answer, THREAD)) == [Rejected(), Finished(), Finished()]
    assert (sent, "approve" in agent.nodes) == (["z", "all"], False)


def test_but_it_does_not_guess_what_an_answer_to_a_node_of_ones_own_meant(send, sent):
    saver, graph = InMemorySaver(), build_graph(ScriptedModel([call("send")]), [send])
    graph.insert_before("tools", "approve", lambda _: interrupt("Sure?"))
    graph.compile(saver).invoke(GO, THREAD)
    agent = create_agent(ScriptedModel([]), [send], checkpointer=saver)
    with pytest.raises(UsageError, match="paused in the node 'approve'"):
        agent.invoke(Command(resume="No."), THREAD)
    assert sent == []


@pytest.fixture
def crashed(sent):
    """An agent that was cut off in an approved call. The reply's other call was rejected."""

    def send(to: str) -> str:
        """Take effect, and the first time get cut off."""
        sent.append(to)
        if len(sent) == 1:
            raise OSError("cut off")
        return "sent"

    model = ScriptedModel([[call("send", to="a"), call("send", to="b")], "ok", "ok"])
    graph = build_graph(model, [send], approve=["send"], handle_tool_errors=False)
    agent = graph.compile(InMemorySaver())
    agent.invoke(GO, THREAD)
    with pytest.raises(OSError, match="cut off"):
        agent.invoke(decide("approve", "reject"), THREAD)
    return agent


def test_a_crash_is_remembered_through_edits_and_a_new_pause(run, crashed):
    reply = crashed.get_state(THREAD).values["messages"][1]
    for to in "yz":
        reply.tool_calls[0]["args"] = {"to": to}
        crashed.update_state(THREAD, {"messages": [reply]}, as_node="agent")
        assert run(crashed, None, THREAD)["__interrupt__"][0].value["may_have_run"]
    assert fates(run(crashed, decide("reject"), THREAD)) == [Unknown(), Rejected()]


def test_and_when_a_new_message_follows_that_pause(crashed):
    reply = crashed.get_state(THREAD).values["messages"][1]
    reply.tool_calls[0]["args"] = {"to": "z"}
    crashed.update_state(THREAD, {"messages": [reply]}, as_node="agent")
    crashed.invoke(None, THREAD)
    assert fates(crashed.invoke(GO, THREAD)) == [Unknown(), Rejected()]


def test_and_when_an_edit_ends_the_turn(crashed):
    crashed.update_state(THREAD, {"messages": [AIMessage("I give up.")]}, as_node="agent")
    assert fates(crashed.get_state(THREAD).values)[0] == Unknown()


@pytest.mark.parametrize("is_edited", [True, False])
def test_and_on_the_way_to_the_guard(crashed, is_edited):
    if is_edited:
        crashed.update_state(THREAD, None, as_node=END)
    steps = list(crashed.stream(Command(goto="guard"), THREAD))  # or else the call runs beside it
    (update,) = (step["guard"] for step in steps if "guard" in step)
    assert fate_of(results(update)[0]) == Unknown()


# An answer that is sent again after a crash


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_middleware_does_not_take_it_for_a_later_call(run, mode, is_nested, by_id, send, sent):
    crashes = [OSError("cut off")]

    def describe(call, *_):
        if call["args"] == {"to": "b"} and crashes:
            raise crashes.pop()
        return "Send it?"

    rule = {"allowed_decisions": ["approve"], "description": describe}
    review = HumanInTheLoopMiddleware({"send": rule}, interrupt_mode=mode)
    model = ScriptedModel([call("send", to="a"), call("send", to="b"), "ok"])
    graph = build_graph(model, [send], middleware=[review])
    if is_nested:
        graph = StateGraph(MessagesState).add_node("clerk", graph.compile())
        graph.add_edge(START, "clerk")
    agent, yes = graph.compile(InMemorySaver()), {"type": "approve"}
    yes = {"decisions": [yes]} if mode == "batched" else yes

    (pause,) = run(agent, GO, THREAD)["__interrupt__"]
    answer = Command(resume={pause.id: yes} if by_id else yes)
    with pytest.raises(OSError, match="cut off"):
        run(agent, answer, THREAD)
    assert ("__interrupt__" in run(agent, answer, THREAD), sent) == (True, ["a"])
    run(agent, Command(resume=yes), THREAD)
    assert sent == ["a", "b"]


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_nested_question_that_gets_a_new_id_keeps_its_answer(is_stored):
    def confirm() -> str:
        """Ask a person."""
        return interrupt("Sure?")

    model = ScriptedModel([lambda sent: "ok" if sent[1:] else call("confirm")], loop=True)
    clerk = create_agent(model, [confirm], checkpointer=None if is_stored else False)
    parent = StateGraph(MessagesState).add_node("clerk", clerk).add_edge(START, "clerk")
    parent = parent.compile(InMemorySaver())
    parent.invoke(GO, THREAD)
    if is_stored:
        inside = parent.get_state(THREAD, subgraphs=True).tasks[0].state.config
        parent.update_state(inside, {"messages": []})
    assert results(parent.invoke(Command(resume="Yes."), THREAD))[0].text == "Yes."


def test_so_does_one_under_a_graph_that_stores_nothing():
    def confirm() -> str:
        """Ask a person."""
        return interrupt("Sure?")

    model = ScriptedModel([lambda sent: "ok" if sent[1:] else call("confirm")], loop=True)
    graph = create_agent(model, [confirm])
    for saver in (False, InMemorySaver()):
        around = StateGraph(MessagesState).add_node("inner", graph).add_edge(START, "inner")
        graph = around.compile(saver)
    graph.invoke(GO, THREAD)
    assert [r.text for r in results(graph.invoke(Command(resume="Yes."), THREAD))] == ["Yes."]


def test_an_approval_that_no_answer_could_reach_is_refused():
    graph = create_agent(ScriptedModel([call("add", a=1, b=2)]), [add], approve=["add"])
    for saver in (False, InMemorySaver()):
        around = StateGraph(MessagesState).add_node("inner", graph).add_edge(START, "inner")
        graph = around.compile(saver)
    with pytest.raises(UsageError, match="checkpointer=False"):
        graph.invoke(GO, THREAD)
