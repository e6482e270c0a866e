"""`as_tool` on an agent with `checkpointer=True`. The models are scripted."""

import asyncio
import random
import threading

import pytest
from kit import THREAD, add, assert_valid, call, results
from langchain.agents import create_agent as langchain_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send
from nesting_kit import ask, asking_tool, echo, parent_of, relay, texts

from glassloop import (
    Limits,
    ScriptedModel,
    Threads,
    ToolsNode,
    UsageError,
    as_node,
    as_tool,
    create_agent,
    final_answer,
    open_checkpointer,
    replay,
)
from glassloop.threads.reading import read_turns

BUSY = "Error in a: it takes one call at a time"


class Crash(BaseException):
    pass


def recalling():
    """It answers with all that it has been asked."""
    return ScriptedModel(
        [lambda sent: "".join(m.text for m in sent if m.type == "human")], loop=True
    )


def scribe(name, model=None, tools=(), **options):
    return as_tool(
        create_agent(model or recalling(), tools, checkpointer=True, **options), name=name
    )


def dispatching():
    """For "a:1 b:2" it calls the tool a with the task 1, and b with 2."""

    def reply(sent):
        if sent[-1].type == "human":
            return [call(one[0], task=one[2:]) for one in sent[-1].text.split()]
        count = len(next(m for m in reversed(sent) if m.type == "ai").tool_calls)
        return " ".join(result.text for result in sent[-count:])

    return ScriptedModel([reply], loop=True)


def plain(node):
    def build(model, tools, checkpointer):
        graph = StateGraph(MessagesState).add_node("tools", node(tools))
        graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_edge(START, "agent").add_conditional_edges("agent", tools_condition)
        return graph.add_edge("tools", "agent").compile(checkpointer)

    return build


def nested(model, tools, checkpointer):
    return parent_of(create_agent(model, tools), checkpointer=checkpointer)


each_caller = pytest.mark.parametrize(
    "build",
    [create_agent, langchain_agent, nested, plain(ToolsNode), plain(ToolNode)],
    ids=["ours", "langchain", "nested", "ToolsNode", "ToolNode"],
)


def boss_of(*tools, **options):
    return create_agent(dispatching(), tools, **{"checkpointer": InMemorySaver(), **options})


@each_caller
def test_each_tool_has_one_conversation_on_each_thread(run, build):
    boss = build(dispatching(), [scribe("a"), scribe("b")], checkpointer=InMemorySaver())
    asked = ["a:1", "b:2 a:3", "a:4 b:5"]
    assert [final_answer(run(boss, ask(one), THREAD)) for one in asked] == ["1", "2 13", "134 25"]
    assert final_answer(run(boss, ask("a:6"), {"configurable": {"thread_id": "other"}})) == "6"


@each_caller
def test_a_pause_resumes_and_a_second_call_of_the_round_is_told_to_wait(run, build):
    done, model = [], relay(lambda text: call("confirm", what=text))
    tools = [scribe("a", model, [asking_tool(done)]), scribe("b")]
    boss = build(dispatching(), tools, checkpointer=InMemorySaver())
    run(boss, ask("a:x a:never b:1"), THREAD)
    first, second, other = results(run(boss, Command(resume="yes"), THREAD))
    assert (first.text, second.status, other.text) == ("x: yes", "error", "1")
    assert second.text.startswith(BUSY)
    run(boss, ask("b:2 a:y"), THREAD)
    assert final_answer(run(boss, Command(resume="no"), THREAD)) == "12 y: no"
    assert (done, len(model.inputs), len(model.inputs[-1])) == (["x", "y"], 4, 7)


def test_a_call_that_waited_for_approval_gets_its_question(run):
    boss = boss_of(scribe("a"), approve=["a"])
    for asked, answer in [("a:1", "1"), ("a:2", "12")]:
        run(boss, asked, THREAD)
        approval = Command(resume={"decisions": [{"type": "approve"}]})
        assert final_answer(run(boss, approval, THREAD)) == answer


@pytest.mark.parametrize("then", [None, "a:Again"])
def test_after_a_crash_no_finished_step_runs_again(then, tmp_path):
    def crash(_):
        raise Crash

    model = ScriptedModel(["Hello.", call("add", a=1, b=2), crash, "Three."])
    with open_checkpointer(tmp_path / "threads.db") as saver:
        boss = boss_of(scribe("a", model, [add]), checkpointer=saver)
        boss.invoke("a:Hi", THREAD)
        with pytest.raises(Crash):
            boss.invoke("a:Sum", THREAD)
    with open_checkpointer(tmp_path / "threads.db") as saver:
        state = boss_of(scribe("a", model, [add]), checkpointer=saver).invoke(then, THREAD)
    assert final_answer(state) == "Three."
    said = [message.text for message in model.inputs[-1]]
    assert said == ["Hi", "Hello.", "Sum", "", "3", *(["Again"] if then else [])]


def test_a_call_that_timed_out_leaves_a_conversation_that_goes_on(run):
    def hang() -> None:
        """Hang."""
        has_ended.wait(60)

    has_ended, saver = threading.Event(), InMemorySaver()
    model = ScriptedModel([lambda sent: call("hang") if sent[-1].text == "1" else "Ok."], loop=True)
    tool = scribe("a", model, [hang])
    hasty = boss_of(tool, checkpointer=saver, limits=Limits(tool_timeout={"a": 1}))
    assert "timed out" in final_answer(run(hasty, "a:1", THREAD))
    run(boss := boss_of(tool, checkpointer=saver), "a:2", THREAD)
    has_ended.set()
    run(boss, "a:3", THREAD)
    assert [message.text for message in model.inputs[-1]][-3:] == ["2", "Ok.", "3"]
    assert_valid(model.inputs[-1])


def test_going_back_takes_the_memory_back_and_pruning_keeps_it(run, tmp_path):
    with open_checkpointer(tmp_path / "threads.db") as saver:
        boss = boss_of(scribe("a"), checkpointer=saver)
        run(boss, "a:1", THREAD)
        after_one = boss.get_state(THREAD).config
        run(boss, "a:2", THREAD)
        assert final_answer(run(boss, "a:3", after_one)) == "13"
        Threads(saver).prune(THREAD["configurable"]["thread_id"])
        assert final_answer(run(boss, "a:4", THREAD)) == "134"


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("build", [create_agent, nested, plain(ToolNode)])
def test_a_memory_holds_the_calls_of_its_branch_and_no_others(run, build, seed, durability):
    """Each turn goes on from a random earlier one, or from the latest, and calls one of two."""
    chance = random.Random(seed)
    with open_checkpointer(":memory:") as saver:
        boss = build(dispatching(), [scribe("a"), scribe("b")], checkpointer=saver)
        known, ends = {"a": "", "b": ""}, []
        for task in "0123456789ABCD":
            config, name = THREAD, chance.choice("ab")
            if ends and (step := chance.random()) < 0.4:
                config, known = chance.choice(ends)
                if step < 0.15:
                    boss.update_state(config, {"messages": []})
                    config = THREAD
            elif ends and step > 0.9:
                Threads(boss).prune("t")
                ends.clear()
            known = known | {name: known[name] + task}
            state = run(boss, ask(f"{name}:{task}"), config, durability=durability)
            assert final_answer(state) == known[name]
            ends.append((boss.get_state(THREAD).config, known))


def test_pruning_keeps_no_memory_of_a_branch_that_was_left(run):
    with open_checkpointer(":memory:") as saver:
        boss = boss_of(scribe("a"), scribe("b"), checkpointer=saver)
        run(boss, "a:1", THREAD)
        after_one = boss.get_state(THREAD).config
        run(boss, "a:2 b:2", THREAD)
        boss.update_state(after_one, {"messages": []})
        Threads(saver).prune("t")
        assert final_answer(run(boss, "a:3 b:3", THREAD)) == "13 3"


def test_each_turn_is_read_and_replayed_under_its_own_call():
    boss = boss_of(scribe("a", record=True), scribe("b", record=True), record=True)
    for asked in ("a:1 b:2", "b:3 a:4 a:5"):
        boss.invoke(asked, THREAD)
    _, turn = read_turns(boss.checkpointer, THREAD["configurable"]["thread_id"])
    steps = [step for step in turn.steps if step.node == "tools"]
    assert [[one.messages[0].text for one in step.nested] for step in steps] == [["3"], ["4"], []]
    silent = ScriptedModel([])
    again = create_agent(silent, [scribe("a", silent), scribe("b", silent)])
    result = replay(again, boss.checkpointer)
    assert (result.same, result.turns, result.notes) == (True, 2, ()), str(result)


def test_tools_of_one_name_under_two_agents_remember_apart(run):
    def middle(name):
        return as_tool(create_agent(dispatching(), [scribe("a")]), name=name)

    boss = boss_of(middle("m"), middle("n"))
    run(boss, "m:a:1 n:a:2", THREAD)
    assert final_answer(run(boss, "n:a:3 m:a:4", THREAD)) == "23 14"


def test_parallel_callers_do_not_write_over_a_paused_turn(run):
    done = []
    tool = scribe("a", relay(lambda text: call("confirm", what=text)), [asking_tool(done)])
    boss = boss_of(as_tool(create_agent(dispatching(), [tool]), name="m"))
    for number, at_once in enumerate([1, 2]):
        config = {"configurable": {"thread_id": str(number)}, "max_concurrency": at_once}
        (pause,) = run(boss, "m:a:x m:a:y", config)["__interrupt__"]
        busy, answered = sorted(r.text for r in results(run(boss, Command(resume="yes"), config)))
        assert (busy.startswith(BUSY), answered) == (True, f"{pause.value}: yes")
    assert len(done) == 2


def test_nor_do_parallel_runs_of_a_graph_with_a_node_that_remembers(run):
    child = create_agent(relay(call("confirm", what="x")), [asking_tool([])])
    graph = StateGraph(MessagesState).add_node("inner", parent_of(as_node(child, remember=True)))
    graph.add_conditional_edges(START, lambda _: [Send("inner", ask(text)) for text in "ab"])
    with pytest.raises(UsageError, match="several runs of its graph"):
        run(graph.compile(InMemorySaver()), {"messages": []}, THREAD)


def test_it_needs_a_tool_node_and_a_checkpointer(run):
    with pytest.raises(UsageError, match="as_node"):
        run(scribe("a", echo()), "1")
    assert "with a checkpointer" in texts(run(boss_of(scribe("a"), checkpointer=None), "a:1"))[-1]


async def test_two_nodes_that_one_function_runs_at_once_remember_apart():
    nodes = [as_node(create_agent(recalling()), remember=True) for _ in "ab"]

    async def both(state):
        asked = (
            node.ainvoke(ask(f"{state['messages'][-1].text}{n}")) for n, node in enumerate(nodes)
        )
        return {"messages": [result["messages"][-1] for result in await asyncio.gather(*asked)]}

    graph = StateGraph(MessagesState).add_node(both).add_edge(START, "both")
    agent = graph.compile(InMemorySaver())
    await agent.ainvoke(ask("x"), THREAD)
    assert texts(await agent.ainvoke(ask("y"), THREAD))[-2:] == ["x0y0", "x1y1"]


def test_a_turn_that_failed_does_not_hold_up_the_next_caller(run):
    inner = parent_of(as_node(create_agent(ScriptedModel([KeyError(), "Here."])), remember=True))

    def consult() -> str:
        """Ask the inner graph."""
        return final_answer(inner.invoke(ask("Well?")))

    model = ScriptedModel([[call("consult")] * 2, "Done."])
    boss = create_agent(model, [consult], checkpointer=InMemorySaver())
    state = run(boss, "Go.", {**THREAD, "max_concurrency": 1})
    assert [result.status for result in results(state)] == ["error", "success"]
