"""A run on a picture: from a stored thread, and from what `invoke` returned."""

import contextlib
import re
import time

import pytest
from kit import THREAD, add, call, runaway
from langchain.agents import create_agent as prebuilt
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command, interrupt
from picture_kit import around, chain, edges, graph_of, notes, nothing, svg_texts, taken

from glassloop import Limits, ScriptedModel, UsageError, as_node, build_graph, create_agent, draw

ADD = call("add", a=1, b=2)


def broken():
    """Fail."""
    raise ValueError("no <luck>")


def ask():
    """Ask a person."""
    return interrupt("Well?")


@tool(return_direct=True)
def final():
    """Answer."""
    return "42"


def stored(replies, tools=(add, broken, ask, final), **options):
    model = ScriptedModel(replies) if isinstance(replies, list) else replies
    agent = create_agent(model, list(tools), checkpointer=InMemorySaver(), **options)
    agent.invoke("Go.", THREAD)
    return agent


def test_edges_counts_failures_and_the_end():
    agent = stored([[ADD, call("broken")], call("broken"), "Done."])
    assert taken(agent, thread="t") == {
        ("START", "agent"): 1,
        ("agent", "tools"): 2,
        ("tools", "agent"): 2,
        ("agent", "END"): 1,
    }
    assert edges(agent, thread="t")["agent", "guard"] == "limit reached"
    on_tools = " ".join(notes(agent, "tools", thread="t"))
    assert re.search(r"3 calls, [\d.]+ m?s broken failed ×2 .*no <luck>", on_tools)
    assert notes(agent, "agent", thread="t")[-1] == "stopped here: done"
    assert "Done after 3 steps." in svg_texts(draw(agent, format="svg", thread="t"))


def test_a_limit_is_shown_on_the_guard_and_unrun_calls_are_no_failures():
    agent = stored([[ADD, ADD], "So far."], limits=Limits(max_tool_calls=1))
    assert notes(agent, "guard", thread="t")[-1] == "stopped here: max_tool_calls"
    assert "the limit on tool calls is reached" in draw(agent, thread="t")
    assert "(1 call," in draw(agent, thread="t")
    assert "failed" not in draw(agent, thread="t")


def test_time_goes_to_the_node_that_took_it():
    graph = chain("quick").add_node("slow", lambda state: time.sleep(1.1)).add_edge("quick", "slow")
    graph = graph.compile(InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    assert float(re.fullmatch(r"1 run, (.*) s", notes(graph, "slow", thread="t")[0])[1]) >= 1.1


def test_a_pause_and_its_resume_are_one_turn():
    agent = stored([call("ask"), "Done."])
    assert notes(agent, "tools", thread="t")[-1] == "paused here"
    assert ("tools", "agent") not in taken(agent, thread="t")
    agent.invoke(Command(resume="Yes."), THREAD)
    assert set(taken(agent, thread="t").values()) == {1}
    assert "paused" not in draw(agent, thread="t")


def test_an_interrupt_point_and_a_crash():
    agent = stored([ADD, RuntimeError("gone")], interrupt_before=["tools"])
    assert notes(agent, "tools", thread="t")[-1] == "stopped before this ran"
    with contextlib.suppress(RuntimeError):
        agent.invoke(None, THREAD)
    assert re.match("crashed here: .*gone", notes(agent, "agent", thread="t")[-1])
    assert "Crashed in agent after 1 step" in draw(agent, thread="t")


def test_choosing_a_turn():
    agent = stored([ADD, "One.", "Two."])
    agent.invoke("Again.", THREAD)
    assert "turn 2: Again." in draw(agent, thread="t")
    assert ("agent", "tools") not in taken(agent, thread="t")
    assert draw(agent, thread="t", turn=1) == draw(agent, thread="t", turn=-2)
    assert taken(agent, thread="t", turn=1)["agent", "tools"] == 1
    for number in (0, 3):
        with pytest.raises(UsageError, match="has 2 turns"):
            draw(agent, thread="t", turn=number)


@pytest.mark.parametrize("wrap", [lambda a: a, as_node, lambda a: as_node(a, remember=True)])
def test_the_run_goes_into_a_box(wrap):
    inner = create_agent(ScriptedModel(["One.", call("broken"), ADD, "Two."]), [add, broken])
    graph = around(wrap(inner)).compile(InMemorySaver())
    for question in ("First.", "Second."):
        graph.invoke({"messages": [question]}, THREAD)
    assert "  |   ..> tools  [tool calls ×2]" in draw(graph, thread="t")
    assert draw(graph, thread="t").count("broken failed ×1") == 1
    assert "  |   ..> tools  [tool calls]" in draw(graph, thread="t", turn=1)
    assert "broken failed ×1" in notes(graph, "inner", thread="t", depth=0)


def test_a_box_that_stores_nothing_says_so():
    graph = around(chain("a").compile(checkpointer=False)).compile(InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    assert "its steps were not stored" in notes(graph, "inner", thread="t")


def test_parallel_branches_a_join_and_an_error_handler():
    graph = graph_of("a", "a2", "b").add_node("c", lambda state: 1 / 0, error_handler=nothing)
    graph.add_edge(START, "a").add_edge("a", "a2").add_edge(START, "b").add_edge(["a2", "b"], "c")
    graph = graph.compile(InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    all_but = {way: 1 for way in edges(graph) if way != ("c", "END")}
    assert taken(graph, thread="t") == all_but


def test_a_thread_without_its_graph():
    agent = stored(runaway(), limits=Limits(max_steps=2))
    alone = {"thread": "t", "checkpointer": agent.checkpointer}
    assert edges(None, **alone) == edges(agent, thread="t")
    assert "max_steps = " not in draw(None, **alone)

    other = chain("a", "b").compile(InMemorySaver())
    other.invoke({"messages": []}, THREAD)
    assert edges(None, thread="t", checkpointer=other.checkpointer) == edges(other, thread="t")
    with pytest.raises(UsageError, match="'a', 'b', which this graph does not have"):
        draw(agent, thread="t", checkpointer=other.checkpointer)


def test_without_its_graph_only_the_steps_that_ended_count_as_ways_to_the_end():
    agent = create_agent(
        ScriptedModel([call("add", a=1, b=2), "3"]),
        [add],
        node_name="model",
        checkpointer=InMemorySaver(),
    )
    agent.invoke("Go.", THREAD)
    assert edges(None, thread="t", checkpointer=agent.checkpointer)["model", "END"] == "×1"


def test_a_run_that_stored_only_its_end():
    graph = chain("a").compile(InMemorySaver())
    graph.invoke({"messages": ["Go."]}, THREAD, durability="exit")
    with pytest.raises(UsageError, match="durability"):
        draw(graph, thread="t")


@pytest.mark.parametrize("hooks", [{}, {"pre_model_hook": nothing, "post_model_hook": nothing}])
@pytest.mark.parametrize(
    ("replies", "limits", "recursion_limit"),
    [
        (["Hello."], Limits(), 99),
        ([[ADD, call("broken")], ADD, "Done."], None, 99),
        ([call("final")], Limits(), 99),
        ([ADD, ADD, "So far."], Limits(max_steps=2), 99),
        ([ADD, ADD], Limits(max_tool_calls=1, on_limit="stop"), 99),
        ([[ADD, ADD]], Limits(max_tool_calls=1, on_limit="stop"), 99),
        ([ADD] * 9, Limits(on_limit="stop"), 8),
        ([AIMessage("No.", response_metadata={"finish_reason": "content_filter"})], Limits(), 99),
        (
            [ADD, "So far."],
            Limits(stop_when=lambda state, spent: "mine" if spent.steps else None),
            99,
        ),
    ],
)
def test_a_result_shows_the_path_that_was_stored(replies, limits, recursion_limit, hooks):
    model = ScriptedModel(replies, loop=True)
    graph = build_graph(model, [add, broken, final], limits=limits, **hooks)
    agent = graph.compile(InMemorySaver())
    for _ in range(2):
        result = agent.invoke("Go.", {**THREAD, "recursion_limit": recursion_limit})
        assert taken(agent, run=result) == taken(agent, thread="t")
        assert draw(agent, run=result).endswith(draw(agent, thread="t").splitlines()[-1] + "\n")


def test_a_result_of_the_prebuilt():
    agent = prebuilt(ScriptedModel([ADD, "Done."]), [add], checkpointer=InMemorySaver())
    result = agent.invoke({"messages": ["Go."]}, THREAD)
    assert taken(agent, run=result) == taken(agent, thread="t") == dict.fromkeys(edges(agent), 1)


def test_a_path_that_the_messages_do_not_show_is_not_guessed():
    graph = build_graph(ScriptedModel(["Hello."])).add_node("maybe", nothing)
    graph.edges.remove((START, "agent"))
    graph.add_conditional_edges(START, lambda state: "maybe", ["maybe", "agent", END])
    agent = graph.add_edge("maybe", "agent").compile()
    result = agent.invoke("Go.")
    for subject, run in [(agent, result), (chain("a"), result), (agent, "text")]:
        with pytest.raises(UsageError, match="pass thread="):
            draw(subject, run=run)


def test_a_failure_counts_once_however_often_a_subgraph_gets_it_back():
    replies = [call("broken"), "One.", call("broken"), "Two.", "Three."]
    graph = graph_of().add_node("helper", create_agent(ScriptedModel(replies), [broken]))
    graph.add_edge(START, "helper").add_conditional_edges(
        "helper", lambda state: "helper" if state["messages"][-1].text == "One." else END
    )
    parent = graph.compile(InMemorySaver())
    parent.invoke({"messages": ["Go."]}, THREAD)
    for depth in (0, None):
        assert re.findall("broken failed ×(.)", draw(parent, thread="t", depth=depth)) == ["2"]
    parent.invoke({"messages": ["Again."]}, THREAD)
    for depth in (0, None):
        assert "failed" not in draw(parent, thread="t", depth=depth)


def test_a_node_beside_another_has_its_own_time_or_a_bound():
    graph = chain("plain").add_node("worker", create_agent(ScriptedModel(["Hi."])))
    graph = graph.add_edge(START, "worker").compile(InMemorySaver())
    graph.invoke({"messages": "Hi"}, THREAD)
    assert re.fullmatch(r"1 run, at most [\d.]+ m?s", notes(graph, "plain", thread="t")[0])
    assert re.fullmatch(r"1 run, [\d.]+ m?s", notes(graph, "worker", thread="t")[0])


def test_a_config_chooses_the_branch_of_a_fork():
    agent = create_agent(ScriptedModel([ADD, "Old.", "New."]), [add], checkpointer=InMemorySaver())
    agent.invoke("Go.", THREAD)
    old, *_, start = agent.get_state_history(THREAD)
    agent.invoke(None, start.config)
    assert ("agent", "tools") not in taken(agent, thread=THREAD)
    assert taken(agent, thread=old.config)["agent", "tools"] == 1
    page = draw(agent, format="html", thread=old.config)
    assert ("Old." in page, "New." in page) == (True, False)
    with pytest.raises(UsageError, match="has no checkpoint 'x'"):
        draw(agent, thread={"configurable": {"thread_id": "t", "checkpoint_id": "x"}})
