"""An unchanged graph never differs from a thread that it made, whatever people did to it."""

import contextlib
import os
import random
import runpy
import uuid
from collections import Counter
from pathlib import Path
from typing import Annotated

import pytest
from kit import THREAD, add, call
from langchain import agents
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt

from glassloop import (
    AgentState,
    ApprovalNode,
    Budget,
    Limits,
    ScriptedModel,
    Threads,
    ToolsNode,
    as_node,
    as_tool,
    build_graph,
    create_agent,
    durable,
    open_checkpointer,
    reliable,
    replay,
)

SEEDS = int(os.environ.get("REPLAY_SEEDS", 21))
OWN_FILE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "by_hand.py"))

store = {}
"""The checkpointer of the thread that is being made, for a model during which a person steers."""


class ModelDown(Exception):
    pass


class State(AgentState):
    mood: str


def lowest(table: dict) -> str:
    """Sort the rows in place."""
    table["rows"].sort()
    return f"{table['rows'][0]} {uuid.uuid4()}"


def check(value: float) -> str:
    """Fail."""
    raise ValueError(f"{value} {uuid.uuid4()}")


def ask() -> str:
    """Ask a person."""
    return str(interrupt("Well?"))


def cheer(call_id: Annotated[str, InjectedToolCallId]) -> Command:
    """Write to the state."""
    result = ToolMessage("Cheered.", tool_call_id=call_id)
    return Command(update={"mood": uuid.uuid4().hex, "messages": [result]})


@tool(return_direct=True)
def finish() -> str:
    """Give the answer."""
    return uuid.uuid4().hex


def hand_over(runtime: ToolRuntime) -> Command:
    """Hand over to the helper."""
    said = [*runtime.state["messages"], ToolMessage("Over.", tool_call_id=runtime.tool_call_id)]
    return Command(graph=Command.PARENT, goto="helper", update={"messages": said})


TOOLS = [add, lowest, check, ask, cheer, finish]


def model_of(chance, *more):
    """A scripted model that replies at random. With no `chance`, any call of it fails the test."""

    seed, asked = chance and chance.random(), Counter()

    def reply(sent):
        asked[place := (sent[0].text[:20], len(sent))] += 1
        chance = random.Random(f"{seed} {place} {asked[place]}")  # whichever branch comes first
        calls = [
            call("add", a=chance.randrange(3), b=1),
            call("add", a=chance.randrange(3), b=1),
            call("add", a="many"),
            call("lowest", table={"rows": [3, 1, 2]}),
            call("check", value=float("nan")),
            *map(call, ["ask", "cheer", "finish", "no_such_tool"]),
            *more,
        ]
        if chance.random() < 0.1:
            Threads(store["saver"]).steer("t", f"Mind {chance.random()}.")
        if (luck := chance.random()) < 0.06:
            raise ModelDown
        return f"Answer {luck}." if luck < 0.45 else chance.choices(calls, k=chance.randint(1, 3))

    return ScriptedModel([reply] if chance else [], loop=bool(chance))


def standard(chance, options, *more):
    return create_agent(model_of(chance), [*TOOLS, *more], **options)


def with_a_critic(chance, options):
    critic = reliable(
        ScriptedModel([lambda _: uuid.uuid4().hex] if chance else [], loop=bool(chance))
    )
    points = {key: options[key] for key in options if key.startswith("interrupt")}
    graph = build_graph(model_of(chance), TOOLS, **{k: options[k] for k in options.keys() - points})
    graph.insert_before(END, "critic", lambda _: {"mood": critic.invoke("Good?").text})
    return graph.compile(**points)


def the_users_file(chance, options):
    most, approve = options["limits"].max_steps, options["approve"] or ()
    return OWN_FILE["build"](model_of(chance), TOOLS, max_steps=most, approve=approve)


def with_two_tool_nodes(chance, options):
    model = reliable(model_of(chance), record=options["record"]).bind_tools(TOOLS)
    most = options["limits"].max_steps

    def agent(state):
        count = 0 if state["messages"][-1].type == "human" else state.get("step_count", 0)
        reply = model.invoke(state["messages"])
        return {"messages": [reply], "step_count": count + 1, "stop_reason": None}

    def route(state):
        if not getattr(state["messages"][-1], "tool_calls", None):
            return END
        return "guard" if state["step_count"] >= most else "approve"

    def guard(state):
        calls = state["messages"][-1].tool_calls
        results = [ToolMessage("Not run.", tool_call_id=one["id"]) for one in calls]
        return {"messages": [*results, AIMessage("Stopped.")], "stop_reason": "max_steps"}

    graph = StateGraph(State).add_node(agent).add_node(guard).add_edge(START, "agent")
    graph.add_node("approve", ApprovalNode(options["approve"] or (), TOOLS))
    graph.add_conditional_edges("agent", route, ["approve", "guard", END])
    for name, tools in {"a": TOOLS[:2], "b": TOOLS[2:]}.items():
        graph.add_node(name, ToolsNode(tools)).add_edge("approve", name).add_edge(name, "agent")
    return durable(graph.compile())


def with_a_worker(chance, options):
    worker = as_tool(standard(chance, options), name="worker")
    model = model_of(chance, *(call("worker", task=task) for task in "AABC"))
    return create_agent(model, [*TOOLS, worker], **options)


def prebuilt(chance, options, *more):
    approval = [HumanInTheLoopMiddleware({"add": True})] if options["approve"] else []
    model = model_of(chance, *(call(one.__name__) for one in more * 4))
    return agents.create_agent(model, [add, ask, finish, *more], middleware=approval)


def supervised(chance, options):
    boss = create_agent(model_of(chance, *[call("hand_over")] * 4), [*TOOLS, hand_over], **options)
    graph = StateGraph(MessagesState).add_edge(START, "boss").add_edge("helper", "boss")
    boss = prebuilt(chance, options, hand_over) if options["history"] == "full" else boss
    graph.add_node("boss", boss, destinations=("helper", END))
    return graph.add_node("helper", standard(chance, options)).compile()


WIRINGS = [
    standard,
    with_a_critic,
    the_users_file,
    with_two_tool_nodes,
    with_a_worker,
    prebuilt,
    supervised,
]


def setting_for(seed):
    """What builds the seed's graph, for a model that replies or for one that must not be asked."""
    pick = random.Random(seed).choice
    wiring, nest = WIRINGS[seed % len(WIRINGS)], pick([None, None, as_node, lambda graph: graph])
    options = {
        "state_schema": State,
        "record": pick([True, True, False]),
        "history": pick(["delta", "delta", "full"]),
        "approve": pick([None, ["add"]]),
        "limits": Limits(
            max_steps=pick([2, 4]),
            max_tool_calls=pick([None, 3]),
            on_limit=pick(["wrap_up", "stop", "ask"]),
        ),
        **pick([{}, {}, {}, {"interrupt_before": ["tools"]}]),
    }

    def build(chance=None):
        graph = wiring(chance, options)
        if nest:
            outer = StateGraph(MessagesState).add_node("inner", nest(graph))
            graph = outer.add_edge(START, "inner").compile()
        return graph

    return build


def answer_to(question, pick):
    if not isinstance(question, dict) or "action_requests" not in question:
        return pick([True, False])
    edit = {"type": "edit", "edited_action": call("add", a=7, b=7)}
    kinds = [{"type": "approve"}, {"type": "reject"}, {"type": "respond", "message": "4"}, edit]
    return {"decisions": [pick(kinds) for _ in question["action_requests"]]}


def act(graph, chance):
    """One thing that a person might do to a thread."""
    state, pick = graph.get_state(THREAD), chance.choice
    question, messages = (
        {"messages": [("user", f"{chance.random()}?")]},
        state.values.get("messages"),
    )
    if (state.interrupts or state.next) and chance.random() < 0.8:
        if messages and chance.random() < 0.25:
            graph.update_state(
                THREAD, {"messages": [messages[0].model_copy(update={"name": "Bo"})]}
            )
            return graph.invoke(None, THREAD)
        answers = {pause.id: answer_to(pause.value, pick) for pause in state.interrupts}
        answers = dict.fromkeys(answers, "malformed") if chance.random() < 0.1 else answers
        return graph.invoke(Command(resume=answers) if answers else None, THREAD)
    match (
        pick(["ask", "ask", "budget", "fork", "fork", "edit", "remove", "prune"])
        if messages
        else ""
    ):
        case "fork":
            earlier = pick(list(graph.get_state_history(THREAD))).config
            return graph.invoke(pick([None, question]), earlier)
        case "edit":
            edited = pick(messages).model_copy(update={"content": "Edited."})
            return graph.update_state(THREAD, {"messages": [edited]})
        case "remove":
            return graph.update_state(THREAD, {"messages": [RemoveMessage(pick(messages).id)]})
        case "prune":
            return Threads(graph).prune()
        case "budget":
            shared = {"thread_id": "t", "budget": Budget(max_steps=2, max_tool_calls=2)}
            return graph.invoke(question, {"configurable": shared})
    return graph.invoke(question, THREAD)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_an_unchanged_graph_never_differs(seed):
    build, chance = setting_for(seed), random.Random(seed)
    with open_checkpointer(":memory:") as saver:
        store["saver"] = saver
        graph = build(random.Random(-seed)).copy({"checkpointer": saver})
        for _ in range(7):
            with contextlib.suppress(Exception):  # A turn that crashed is to replay as well.
                act(graph, chance)
        graph = build(random.Random(seed)).copy({"checkpointer": saver})
        with contextlib.suppress(Exception):  # so that at least one turn can be replayed
            graph.invoke({"messages": [("user", "And now?")]}, THREAD)
        result = replay(build(), saver, "t")
    assert result.same, result
