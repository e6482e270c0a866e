"""What passes through `as_node` and `as_tool` alike, at any depth. The models are scripted."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send
from nesting_kit import ask, asking_tool, echo, parent_of, relay, stream, texts

from glassloop import (
    Limits,
    ScriptedModel,
    as_node,
    as_tool,
    build_graph,
    create_agent,
    final_answer,
    open_checkpointer,
)

LAYERS = ["node", "tool", "node node node", "tool tool tool", "node tool node", "tool node tool"]
every_nesting = pytest.mark.parametrize("layers", LAYERS)
both_styles = pytest.mark.parametrize("is_async", [False, True])


def nest(agent, layers, **options):
    """The agent under these layers, outermost first. The options are the outermost graph's."""
    outer, _, inner = layers.partition(" ")
    child = nest(agent, inner) if inner else agent
    if outer == "node":
        return parent_of(as_node(child), **options)
    return create_agent(relay(call("child", task="Go")), [as_tool(child, name="child")], **options)


@every_nesting
@both_styles
@pytest.mark.parametrize("subgraphs", [False, True])
def test_tokens_reach_the_top_once(layers, is_async, subgraphs):
    agent = create_agent(ScriptedModel(["one two three"]))
    top = nest(agent, layers)
    chunks = stream(top, ask("Go"), is_async, stream_mode="messages", subgraphs=subgraphs)
    messages = [(chunk[1] if subgraphs else chunk)[0] for chunk in chunks]
    first = next(message for message in messages if message.text)
    assert [m.text for m in messages if m.id == first.id] == ["one ", "two ", "three"]


@both_styles
def test_relayed_tokens_belong_to_the_parents_node_and_name_their_agent(is_async):
    child = create_agent(ScriptedModel(["from below"]))
    model = ScriptedModel([call("clerk", task="Go"), "from above"])
    boss = create_agent(model, [as_tool(child, name="clerk")])
    chunks = stream(boss, "Go", is_async, stream_mode="messages")
    assert [
        (chunk.text, meta["langgraph_node"], meta.get("lc_agent_name") == "clerk")
        for chunk, meta in chunks
        if chunk.text
    ] == [
        ("from ", "tools", True),
        ("below", "tools", True),
        ("from below", "tools", False),
        ("from ", "agent", False),
        ("above", "agent", False),
    ]


@both_styles
def test_a_node_streams_its_calls_results_and_answer_in_order(is_async):
    agent = create_agent(ScriptedModel([call("add", a=1, b=2), "It is."]), [add])
    chunks = stream(nest(agent, "node"), ask("Go"), is_async, stream_mode="messages")
    assert [chunk.text for chunk, _ in chunks] == ["", "3", "It ", "is."]
    assert {meta["langgraph_node"] for _, meta in chunks} == {"child"}


def test_a_nostream_tag_or_a_plain_subgraph_keeps_the_tokens_back():
    quiet = create_agent(echo()).with_config(tags=["nostream"])
    for top in (
        parent_of(as_node(quiet, output=lambda _: None)),
        parent_of(parent_of(as_node(create_agent(echo()), output=lambda _: None))),
    ):
        assert list(top.stream(ask("a b"), stream_mode="messages")) == []


@every_nesting
async def test_tokens_reach_astream_events(layers):
    top = nest(create_agent(ScriptedModel(["one two"]).with_config(tags=["inner"])), layers)
    events = top.astream_events(ask("Go"), include_tags=["inner"])
    tokens = [e["data"]["chunk"].text async for e in events if e["event"] == "on_chat_model_stream"]
    assert tokens == ["one ", "two"]


@every_nesting
def test_context_store_and_settings_pass_down(run, layers):
    @dataclass
    class Context:
        user: str

    def note(runtime: ToolRuntime[Context]) -> str:
        """Note who is here."""
        runtime.store.put(("visits",), runtime.context.user, {"seen": True})
        return runtime.config["configurable"]["shop"]

    store = InMemoryStore()
    top = nest(
        create_agent(relay(call("note")), [note]), layers, store=store, context_schema=Context
    )
    state = run(top, ask("Go"), {"configurable": {"shop": "north"}}, context=Context("u1"))
    assert texts(state)[-1] == "north"
    assert store.get(("visits",), "u1").value == {"seen": True}


@pytest.mark.parametrize("layers", ["node", "tool"])
def test_a_child_keeps_its_own_store_when_the_parent_has_none(run, layers):
    def recall(runtime: ToolRuntime) -> str:
        """Look something up."""
        return runtime.store.get(("facts",), "shop").value["name"]

    store = InMemoryStore()
    store.put(("facts",), "shop", {"name": "north"})
    agent = create_agent(relay(call("recall")), [recall], store=store)
    assert texts(run(nest(agent, layers), ask("Go")))[-1] == "north"


@every_nesting
def test_an_approval_is_given_at_the_top(run, layers):
    agent = create_agent(relay(call("add", a=1, b=2)), [add], approve=["add"])
    top = nest(agent, layers, checkpointer=InMemorySaver())
    (pause,) = run(top, ask("Go"), THREAD)["__interrupt__"]
    assert pause.value["action_requests"][0]["name"] == "add"
    assert texts(run(top, Command(resume={"decisions": [{"type": "approve"}]}), THREAD))[-1] == "3"


@every_nesting
def test_parallel_interrupts_reach_the_top_and_resume_without_repeating_work(run, layers, tmp_path):
    done = []

    def work() -> str:
        """Do something that must happen once."""
        done.append("work")
        return "worked"

    model = relay(call("work"), call("confirm", what="a"), call("confirm", what="b"))
    agent = create_agent(model, [work, asking_tool(done)])

    def go(input):
        with open_checkpointer(tmp_path / "threads.db") as saver:
            return run(nest(agent, layers, checkpointer=saver), input, THREAD)

    ids = {pause.value: pause.id for pause in go(ask("Go"))["__interrupt__"]}
    waiting = go(Command(resume={ids["b"]: "no"}))["__interrupt__"]
    assert [pause.value for pause in waiting] == ["a"]
    state = go(Command(resume={ids["a"]: "yes"}))
    assert texts(state)[-1] == "worked + a: yes + b: no"
    assert (done, len(model.inputs)) == (["work", "b", "a"], 2)
    assert_valid(state["messages"])


def test_interrupts_in_parallel_calls_of_one_tool_keep_apart(run):
    done, model = [], relay(lambda text: call("confirm", what=text))
    tool = as_tool(create_agent(model, [asking_tool(done)]), name="child")
    calls = [call("child", task=text) for text in "abc"]
    boss = create_agent(relay(*calls), [tool], checkpointer=InMemorySaver())
    pauses = run(boss, "Go", THREAD)["__interrupt__"]
    state = run(boss, Command(resume={pause.id: pause.value.upper() for pause in pauses}), THREAD)
    assert final_answer(state) == "a: A + b: B + c: C"
    assert (sorted(done), len(model.inputs)) == (["a", "b", "c"], 6)


@every_nesting
def test_a_person_at_the_top_grants_a_child_more_steps(run, layers):
    model = runaway()
    agent = create_agent(model, [add], limits=Limits(max_steps=2, on_limit="ask"))
    top = nest(agent, layers, checkpointer=InMemorySaver())
    assert run(top, ask("Go"), THREAD)["__interrupt__"][0].value["step_count"] == 2
    assert run(top, Command(resume=1), THREAD)["__interrupt__"][0].value["step_count"] == 3
    assert "(max_steps)" in texts(run(top, Command(resume=False), THREAD))[-1]
    assert len(model.inputs) == 3


@pytest.mark.parametrize("layers", ["node", "node node node"])
def test_a_crash_below_resumes_where_it_was(run, layers):
    model = ScriptedModel([call("add", a=1, b=2), KeyError("down"), "Three."])
    top = nest(create_agent(model, [add]), layers, checkpointer=InMemorySaver())
    with pytest.raises(KeyError):
        run(top, ask("Go"), THREAD)
    assert texts(run(top, None, THREAD)) == ["Go", "", "3", "Three."]


@every_nesting
@pytest.mark.parametrize("own", [False, InMemorySaver])
def test_a_childs_own_checkpointer_does_not_get_in_the_way(run, layers, own):
    agent = create_agent(echo(), checkpointer=own and own())
    assert texts(run(nest(agent, layers), ask("Go")))[-1] == "Re: Go"
    stored = nest(agent, layers, checkpointer=InMemorySaver())
    assert texts(run(stored, ask("Go"), THREAD))[-1] == "Re: Go"


# Handing off


class Case(MessagesState):
    reason: str


def escalating(goto="desk", *, with_history=False):
    def escalate(runtime: ToolRuntime) -> Command:
        """Pass the customer on."""
        result = ToolMessage("Passed on.", tool_call_id=runtime.tool_call_id)
        messages = {"messages": [*runtime.state["messages"], result]} if with_history else {}
        return Command(graph=Command.PARENT, goto=goto, update={"reason": "refund", **messages})

    return create_agent(ScriptedModel([call("escalate")], loop=True), [escalate])


def desk(state):
    return {"messages": [("ai", f"The desk has your {state['reason']}.")]}


def workflow(node, **options):
    graph = StateGraph(Case).add_node("child", node).add_node(desk)
    return graph.add_edge(START, "child").compile(**options)


@pytest.mark.parametrize("with_history", [False, True])
@pytest.mark.parametrize("embed", [lambda a: a, as_node, lambda a: as_node(a, remember=True)])
def test_a_node_hands_off_to_its_parent(run, embed, with_history):
    top = workflow(embed(escalating(with_history=with_history)), checkpointer=InMemorySaver())
    for _ in range(2):
        state = run(top, ask("Help"), THREAD)
    middle = ["", "Passed on."] if with_history else []
    assert texts(state) == ["Help", *middle, "The desk has your refund."] * 2
    assert_valid(state["messages"])


@pytest.mark.parametrize("goto", ["desk", ["desk"], Send("desk", {"reason": "refund"})])
@pytest.mark.parametrize("with_history", [False, True])
def test_a_tool_hands_off_to_a_node_of_its_caller(run, goto, with_history):
    model = ScriptedModel([call("child", task="Go")], loop=True)
    tool = as_tool(escalating(goto, with_history=with_history), name="child")
    graph = build_graph(model, [tool], state_schema=Case).add_node(desk).add_edge("desk", END)
    boss = graph.compile(checkpointer=InMemorySaver())
    for _ in range(2):
        state = run(boss, "Help", THREAD)
    result = "Passed on." if with_history else "Handed off to desk."
    assert texts(state) == ["Help", "", result, "The desk has your refund."] * 2
    assert (state["stop_reason"], state["reason"], len(model.inputs)) == ("done", "refund", 2)
    assert_valid(state["messages"])


def test_parallel_hand_offs_each_get_a_result(run):
    model = ScriptedModel(
        [[call("child", task="a"), call("add", a=1, b=2), call("child", task="b")]]
    )

    class Latest(MessagesState):
        reason: Annotated[str, lambda _, new: new]

    tools = [as_tool(escalating(), name="child"), add]
    graph = build_graph(model, tools, state_schema=Latest)
    state = run(graph.add_node("desk", lambda state: desk(state)).compile(), "Help")
    assert final_answer(state) == "The desk has your refund."
    assert_valid(state["messages"])


@pytest.mark.parametrize(
    ("goto", "said"), [((), "Handed back."), ("agent", "Handed off to agent.")]
)
def test_a_command_to_no_node_or_to_the_agent_lets_the_caller_go_on(run, goto, said):
    state = run(nest(escalating(goto), "tool", state_schema=Case), "Help")
    assert (final_answer(state), state["reason"]) == (said, "refund")


@pytest.mark.parametrize("layers", ["tool", "tool tool"])
def test_a_hand_off_rises_through_tools_to_the_graph_that_has_the_node(run, layers):
    state = run(workflow(as_node(nest(escalating(), layers))), ask("Help"))
    assert texts(state) == ["Help", "The desk has your refund."]


def test_a_hand_off_to_nowhere_is_an_error_for_the_caller(run):
    (result,) = results(run(nest(escalating("nowhere"), "tool"), "Help"))
    assert result.status == "error"
    assert "Cannot hand off to 'nowhere'" in result.text
