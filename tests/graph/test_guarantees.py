"""Every guarantee in every wiring: the table of docs/customizing.md. The models are scripted."""

import asyncio
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from types import MethodType, SimpleNamespace

import pytest
from kit import THREAD, call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from glassloop import (
    AgentState,
    ApprovalNode,
    Limits,
    ScriptedModel,
    ToolsNode,
    as_tool,
    build_graph,
    create_agent,
    durable,
    reliable,
    replay,
    route_agent,
)
from glassloop.base.fates import Finished, Rejected, Unknown, fate_of
from glassloop.base.messages import is_paired

SIXTY_TOKENS = {"input_tokens": 50, "output_tokens": 10, "total_tokens": 60}

# The wirings


def standard(model, tools, *, checkpointer, **options):
    return build_graph(model, tools, **options).compile(checkpointer)


def with_a_critic(model, tools, *, checkpointer, **options):
    def critic(state):
        judge.invoke(state["messages"][-1].text or "A call.")

    judge = reliable(ScriptedModel([AIMessage("Good.", usage_metadata=SIXTY_TOKENS)], loop=True))
    graph = build_graph(model, tools, **options)
    return graph.insert_after("agent", "critic", critic).compile(checkpointer)


def own_agent_node(model, tools, *, checkpointer, **options):
    graph = build_graph(model, tools, **options)
    return graph.replace_node("agent", _asking(model, tools)).compile(checkpointer)


def two_tools_nodes(model, tools, *, checkpointer, **options):
    def route(state):
        return ["tools", "risky"] if (way := route_agent(state)) == "tools" else way

    graph = build_graph(model, tools, **options)
    graph.add_node("risky", ToolsNode(tools[1:])).add_edge("risky", "agent")
    return graph.replace_router(route, ["tools", "risky", "guard", END]).compile(checkpointer)


def plain_graph(model, tools, *, checkpointer, approve, limits):
    def route(state):
        return "approve" if state["messages"][-1].tool_calls else END

    graph = StateGraph(AgentState).add_node("agent", _asking(model, tools))
    graph.add_node("approve", ApprovalNode(approve, tools)).add_edge("approve", "tools")
    graph.add_node("tools", ToolsNode(tools, limits=limits)).add_edge("tools", "agent")
    graph.add_edge(START, "agent").add_conditional_edges("agent", route, ["approve", END])
    return durable(graph.compile(checkpointer))


def new_file(model, tools, *, limits, **options):
    return _NEW_FILE["build"](model, tools, **options).with_config(configurable={"limits": limits})


def _asking(model, tools):
    model = reliable(model).bind_tools(tools)
    return lambda state: {"messages": [model.invoke(state["messages"])]}


_NEW_FILE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "by_hand.py"))

WIRINGS = [standard, with_a_critic, own_agent_node, two_tools_nodes, plain_graph, new_file]

# Where the agent runs


def on_its_own(wire, saver):
    return wire(checkpointer=saver)


def in_a_node(wire, saver):
    parent = StateGraph(MessagesState).add_node("clerk", wire(checkpointer=None))
    return durable(parent.add_edge(START, "clerk").compile(saver))


def in_a_tool(wire, saver):
    def pass_on(sent):
        return call("clerk", task=sent[-1].text) if sent[-1].type == "human" else sent[-1].text

    clerk = as_tool(wire(checkpointer=None), name="clerk", description="Does the work.")
    boss = ScriptedModel([pass_on], loop=True)
    return create_agent(boss, [clerk], checkpointer=saver, handle_tool_errors=False)


# What the agent works on


class Crash(BaseException):
    """Nothing handles it, so it leaves the thread as the end of the process would."""


class Busy(Exception):
    status_code, response = 429, SimpleNamespace(headers={"retry-after": "0.001"})


class Trial:
    """One wiring in one place. What it did is read from the tools and from the model's input."""

    def __init__(self, wiring, place, is_async):
        self.wiring, self.place, self.is_async = wiring, place, is_async
        self.saver, self.done, self.over = InMemorySaver(), [], threading.Event()

    def build(self, *replies, approve=(), **limits):
        """A new agent on the same store, as after a restart."""
        self.model = ScriptedModel(replies)
        tools = [one.model_copy(update={"func": MethodType(one.func, self)}) for one in TOOLS]
        wire = partial(self.wiring, self.model, tools, approve=approve, limits=Limits(**limits))
        self.agent = self.place(wire, self.saver)

    def run(self, input="Go."):
        if self.is_async:
            return asyncio.run(self.agent.ainvoke(input, THREAD))
        return self.agent.invoke(input, THREAD)

    def fates(self):
        """Of the calls, as the model was last told them."""
        sent = self.model.inputs[-1]
        assert is_paired(sent)
        results = {message.tool_call_id: message for message in sent if message.type == "tool"}
        return [fate_of(results[c["id"]]) for m in sent if m.type == "ai" for c in m.tool_calls]


def _tool(function):
    return tool(function, args_schema={"properties": {"n": {"type": "integer"}}}, description="-")


@_tool
def look(trial, n=0):
    trial.done.append(f"look {n}")
    return "seen"


@_tool
def pay(trial, n=0):
    trial.done.append(f"pay {n}")
    return "paid"


@_tool
def fail(trial):
    raise OSError("down")


@_tool
def hang(trial):
    trial.over.wait()


@_tool
def ask(trial):
    return interrupt("Sure?")


@_tool
def crash(trial):
    trial.done.append("crash")
    if trial.done.count("crash") == 1:
        raise Crash
    return "survived"


TOOLS = [look, pay, fail, hang, ask, crash]


def decide(kind):
    return Command(resume={"decisions": [{"type": kind}]})


def shown(state):
    (pause,) = state["__interrupt__"]
    return [request["args"] for request in pause.value["action_requests"]]


def answer(state):
    assert is_paired(state["messages"])
    return state["messages"][-1].text


# The guarantees


def a_tools_error(trial):
    trial.build([call("fail"), call("look")], "Done.")
    assert answer(trial.run()) == "Done."
    assert trial.fates() == [Finished(failed=True), Finished()]


def a_timeout(trial):
    trial.build([call("hang"), call("look")], "Done.", tool_timeout={"hang": 0.01})
    assert answer(trial.run()) == "Done."
    assert trial.fates() == [Unknown(), Finished()]


def a_rejection(trial):
    trial.build([call("pay"), call("look")], approve=["pay"])
    assert (shown(trial.run()), trial.done) == ([{}], [])
    trial.build("Done.")  # whatever `approve=` says by then
    assert answer(trial.run(decide("reject"))) == "Done."
    assert (trial.fates(), trial.done) == ([Rejected(), Finished()], ["look 0"])


def an_approval_used_once(trial):
    trial.build(*[{**call("pay", n=5), "id": "same"}] * 2, approve=["pay"])
    trial.run()
    for input in (decide("approve"), None):
        assert (shown(trial.run(input)), trial.done) == ([{"n": 5}], ["pay 5"])


def no_finished_call_run_again(trial):
    trial.build([call("look"), call("pay"), call("ask")], call("crash"), "Done.")
    trial.run()
    with pytest.raises(Crash):
        trial.run(Command(resume="Yes."))
    assert answer(trial.run(None)) == "Done."
    assert sorted(trial.done) == ["crash", "crash", "look 0", "pay 0"]


def the_cap_on_calls(trial):
    calls = [call("pay", n=n) for n in range(4)]
    trial.build([call("look"), calls[1]], calls[2:], "Done.", max_tool_calls=3)
    assert is_paired(trial.run()["messages"])
    assert sorted(trial.done) == ["look 0", "pay 1", "pay 2"]


def the_cap_on_tokens(trial):
    calls = [{**call("pay", n=n), "id": str(n)} for n in range(3)]
    replies = [AIMessage("", tool_calls=[one], usage_metadata=SIXTY_TOKENS) for one in calls]
    trial.build(*replies, max_total_tokens=100, on_limit="stop")
    assert "max_total_tokens" in answer(trial.run())
    assert len(trial.model.inputs) == (1 if trial.wiring is with_a_critic else 2)


def a_call_written_as_text(trial):
    trial.build('<tool_call>{"name": "pay", "arguments": {"n": 5}}</tool_call>', "Done.")
    assert (answer(trial.run()), trial.done) == ("Done.", ["pay 5"])


def a_busy_server(trial):
    trial.build(Busy(), "Done.")
    assert answer(trial.run()) == "Done."


def racing_turns(trial):
    def slowly(_):
        if not has_begun.is_set():
            has_begun.set()
            trial.over.wait(0.05)  # time for the other turn to overtake, if nothing holds it
        return "Done."

    has_begun = threading.Event()
    trial.build(slowly, slowly)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(trial.run, "One.")
        assert has_begun.wait(30)
        trial.run("Two.")
    first.result()
    thread = trial.agent.get_state(THREAD).values["messages"]
    words = [message.text for message in thread if message.text and message.type != "tool"]
    assert words == ["One.", "Done.", "Two.", "Done."]


def healing_after_a_crash(trial):
    trial.build(call("pay"), call("crash"), "Done.")
    with pytest.raises(Crash):
        trial.run()
    state = trial.run("Again.")
    assert (answer(state), trial.done) == ("Done.", ["pay 0", "crash"])
    told = [fate_of(message) for message in state["messages"] if message.type == "tool"]
    if trial.place is in_a_tool:  # to its caller, each turn of the agent is one call
        assert told == [Unknown(), Finished()]
    else:
        assert told == trial.fates() == [Finished(), Unknown()]


def a_replay(trial):
    trial.build([call("pay"), call("look")], "Done.", approve=["pay"])
    trial.run()
    trial.run(decide("approve"))
    trial.build(approve=["pay"])
    assert (result := replay(trial.agent, trial.saver)).same, result
    trial.build()
    assert replay(trial.agent, trial.saver).difference.kind in ("pause", "route")
    assert sorted(trial.done) == ["look 0", "pay 0"]


GUARANTEES = [
    a_tools_error,
    a_timeout,
    a_rejection,
    an_approval_used_once,
    no_finished_call_run_again,
    the_cap_on_calls,
    the_cap_on_tokens,
    a_call_written_as_text,
    a_busy_server,
    racing_turns,
    healing_after_a_crash,
    a_replay,
]


def cells():
    """Each on its own and nested, sync and async. The two ways to nest take the styles in turn."""
    for (row, guarantee), (column, wiring) in product(enumerate(GUARANTEES), enumerate(WIRINGS)):
        nested = [in_a_node, in_a_tool] if (row + column) % 2 else [in_a_tool, in_a_node]
        for style, place in zip(["sync", "async"], nested, strict=True):
            yield from [(guarantee, wiring, on_its_own, style), (guarantee, wiring, place, style)]


@pytest.mark.parametrize(("guarantee", "wiring", "place", "style"), list(cells()))
def test_it_holds(guarantee, wiring, place, style):
    trial = Trial(wiring, place, style == "async")
    try:
        guarantee(trial)
    finally:
        trial.over.set()
