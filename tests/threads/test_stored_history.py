"""A thread that is stored as its writes reads back as one that is stored whole, and as quickly."""

import gc
import random
import tracemalloc
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from kit import THREAD, call
from langchain.agents.middleware import after_agent, after_model, before_model, wrap_model_call
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, interrupt
from storage_kit import adder, calls_then_answer, on, texts

from glassloop import ScriptedModel, Threads, build_graph, create_agent, open_checkpointer
from glassloop.threads.stores import recent

LONG = [(role, f"{role} {n}") for n in range(60) for role in ("user", "ai")]


class Meddler:
    """Changes a thread, in place or by an update. Two with one seed do the same."""

    def __init__(self, seed):
        self.chance = random.Random(seed)

    def in_place(self, messages):
        message, mark = self.chance.choice(messages), self.chance.randrange(1000)
        match self.chance.randrange(16):
            case 0:
                message.content = f"redacted {mark}"
            case 1:
                message.additional_kwargs.setdefault("marks", []).append(mark)
            case 2:
                for made in getattr(message, "tool_calls", ()):
                    made["args"]["note"] = mark

    def __call__(self, state, *_):
        self.in_place(messages := state["messages"])
        questions = [index for index, message in enumerate(messages) if message.type == "human"]
        start = self.chance.choice(questions[:3] + questions[-1:])
        match self.chance.randrange(40):
            case 0:
                return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *messages[start:]]}
            case 1 | 2:
                return {"messages": [RemoveMessage(message.id) for message in messages[:start]]}
            case 3 | 4:
                return {"messages": [HumanMessage("reworded", id=messages[start].id)]}
        return None


def meddled_agent(saver, history, meddle, has_middleware):
    def look(runtime: ToolRuntime, note: int = 0) -> str:
        """Look at the thread."""
        meddle.in_place(runtime.state["messages"])
        return interrupt("Sure?") if meddle.chance.random() < 0.3 else "seen"

    @wrap_model_call
    def around(request, handler):
        meddle.in_place(request.state["messages"])
        return handler(request)

    def hook(state):
        return meddle(state)

    model = ScriptedModel(
        [lambda sent: call("look") if sent[-1].type == "human" else "ok"], loop=True
    )
    if has_middleware:
        kinds = {"before": before_model, "after": after_model, "end": after_agent}
        hooks = [kind(name=name)(lambda state, _: meddle(state)) for name, kind in kinds.items()]
        graph = build_graph(model, [look], middleware=[*hooks, around], history=history)
    else:
        graph = build_graph(model, [look], post_model_hook=hook, history=history)
        graph.insert_before("agent", "inserted", hook)
    return graph.compile(saver)


def shown(messages):
    """Without the ids and the times, which differ between two runs."""
    return [
        (m.type, m.content, m.additional_kwargs, [c["args"] for c in getattr(m, "tool_calls", ())])
        for m in messages
    ]


def walk(savers, history, seed):
    """What each step returned, and what every checkpoint holds at the end."""
    chance, meddle, thread = random.Random(seed), Meddler(seed), on(f"{history} {seed}")
    agents = [meddled_agent(saver, history, meddle, seed % 2) for saver in savers]
    seen = [agents[0].invoke([*LONG[: 120 if seed % 4 < 2 else 2], "first"], thread)]
    seen = [shown(seen[0]["messages"])]
    for number in range(10):
        agent, durability = chance.choice(agents), chance.choice(["sync", "sync", "exit"])
        state, input, config = agent.get_state(thread), f"question {number}", thread
        match chance.choice(["ask", "ask", "ask", "fork", "edit", "overwrite"]):
            case "fork":
                ends = [past for past in agent.get_state_history(thread) if not past.next]
                config = chance.choice(ends or [state]).config
            case "edit" if not state.next:
                edited = state.values["messages"][-1].model_copy(update={"content": "edited"})
                agent.update_state(thread, {"messages": [edited]})
            case "overwrite" if not state.next:
                agent.update_state(thread, {"messages": Overwrite(state.values["messages"])})
            case _ if state.interrupts:
                input = Command(resume="yes")
        returned = agent.invoke(input, config, durability=durability)
        if "__interrupt__" not in returned:
            assert agent.get_state(thread).values["messages"] == returned["messages"]
            assert Threads(agent).messages(f"{history} {seed}") == returned["messages"]
        seen.append(shown(returned["messages"]))
        returned["messages"][0].content = "changed by the caller, which is no part of a run"
    return seen, [shown(past.values["messages"]) for past in agent.get_state_history(thread)]


@pytest.mark.parametrize(
    ("where", "seed"),
    [("sqlite", 0), ("sqlite", 3), ("postgres", 1), ("postgres", 2)],
    indirect=["where"],
)
def test_any_walk_reads_back_as_from_full_checkpoints(where, saver, seed):
    with open_checkpointer(where) as other, open_checkpointer(":memory:") as full:
        assert walk([saver, other], "delta", seed) == walk([full, full], "full", seed)


@dataclass
class Login:
    password: str


def test_an_edit_inside_an_artifact_or_to_the_list_itself_is_stored(run):
    @tool(response_format="content_and_artifact")
    def log_in() -> tuple[str, Login]:
        """Log in."""
        return "in", Login("hunter2")

    @after_agent
    def tidy(state, _):
        state["messages"][2].artifact.password = "***"
        state["messages"].append(AIMessage("tidied", id="added in place"))

    with open_checkpointer(":memory:") as saver:
        model = calls_then_answer(call("log_in"))
        run(create_agent(model, [log_in], middleware=[tidy], checkpointer=saver), "hi", THREAD)
        stored = Threads(saver).messages("t")
    assert (stored[2].artifact, stored[-1].text) == ({"password": "***"}, "tidied")


def replayed(saver):
    """How many messages a load replays, on top of the latest whole copy."""
    if "messages" in (latest := saver.get_tuple(THREAD)).checkpoint["channel_values"]:
        return 0
    history = saver.get_delta_channel_history(config=latest.config, channels=["messages"])
    return sum(len(written) for _, _, written in history["messages"]["writes"])


def test_a_load_replays_little_and_whole_copies_are_few():
    with open_checkpointer(":memory:") as saver:
        agent = adder(saver)
        for turn in range(1, 41):
            agent.invoke("more", THREAD)
            assert replayed(saver) <= max(24, 4 * turn / 3) + 4
        values = [saved.checkpoint["channel_values"] for saved in saver.list(THREAD)]
    assert 3 <= sum("messages" in one for one in values) <= 7


def test_a_sliding_window_replays_no_more_than_it_holds():
    @before_model
    def trim(state, _):
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *state["messages"][-5:]]}

    with open_checkpointer(":memory:") as saver:
        agent = create_agent(calls_then_answer(), middleware=[trim], checkpointer=saver)
        for _ in range(10):
            agent.invoke("more", THREAD)
            assert replayed(saver) <= 5


def test_a_long_thread_is_read_once_and_then_only_what_anyone_has_added(where, saver, run):
    reads, read = [], saver.get_delta_channel_history
    agent = adder(saver)
    for input in ([*LONG, "first"], "second"):
        run(agent, input, THREAD)
    saver.get_delta_channel_history = lambda **where: reads.append(where) or read(**where)
    with open_checkpointer(where) as other:
        adder(other).invoke("elsewhere", THREAD)
        state = run(agent, "third", THREAD)
        assert (reads, texts(state, "human")[-3:]) == ([], ["second", "elsewhere", "third"])
        assert adder(other).get_state(THREAD).values == state
        Threads(other).delete("t")
        adder(other).invoke("anew", THREAD)
    assert texts(run(agent, "last", THREAD), "human") == ["anew", "last"]


def test_idle_threads_hold_no_more_memory_than_the_bound(monkeypatch):
    monkeypatch.setattr(recent, "MOST_BYTES", 3_000_000)
    with open_checkpointer(":memory:") as saver:
        agent = create_agent(calls_then_answer(), checkpointer=saver)
        for name in "abcdef":
            agent.invoke([f"{n:10000}" for n in range(100)], on(name))  # a megabyte
        tracemalloc.start()
        for name in "abcdef":
            create_agent(calls_then_answer(), checkpointer=saver).invoke("more", on(name))
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert 2_000_000 < held < 3_000_000


@pytest.mark.parametrize("how", ["renamed", "swapped"])
def test_a_message_that_got_its_id_in_place_is_replaced_by_a_write_of_it(how):
    def hook(state):
        if len(messages := state["messages"]) < 4:
            return None
        if how == "renamed":
            messages[0].id = "new"
            return {"messages": [messages[0]]}
        messages[0] = HumanMessage("for now", id="new")
        return {"messages": [HumanMessage("hi", id="new")]}

    state = adder(None, post_model_hook=hook).invoke("hi")
    assert texts(state, "human") == ["hi"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_command_can_be_the_first_input(saver, run, durability):
    agent, first = adder(saver), Command(update={"messages": [HumanMessage("hi")]}, goto="agent")
    run(agent, first, THREAD, durability=durability)
    state = run(agent, "again", THREAD)
    assert texts(state, "human") == ["hi", "again"]
    assert Threads(saver).messages("t") == state["messages"]


def test_a_thread_whose_first_command_was_stored_on_no_checkpoint_opens(saver, run):
    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(lambda old, new: sum(new, old))]

    builder = StateGraph(State).add_node("agent", lambda _: {"messages": [AIMessage("hello")]})
    first = Command(update={"messages": [HumanMessage("hi", id="1")]}, goto="agent")
    builder.add_edge(START, "agent").compile(saver).invoke(first, THREAD)

    assert texts(adder(saver).get_state(THREAD).values) == ["hi", "hello"]
    assert texts(run(adder(saver), "again", THREAD), "human") == ["hi", "again"]
    assert texts(Threads(saver).messages("t"), "human") == ["hi", "again"]
    Threads(saver).prune()
    assert texts(Threads(saver).messages("t"), "human") == ["hi", "again"]
