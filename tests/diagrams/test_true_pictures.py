"""A picture has every edge that can be taken and no other, and says why."""

from typing import Literal

import pytest
from kit import add
from langchain.agents import create_agent as prebuilt
from langchain.agents.middleware import after_model, before_model
from langchain_core.runnables import RunnableLambda
from langgraph.func import entrypoint, task
from langgraph.graph import END, START
from langgraph.types import Command, Send
from picture_kit import around, chain, edges, graph_of, notes, nothing

from glassloop import (
    Limits,
    ScriptedModel,
    UsageError,
    as_node,
    as_tool,
    build_graph,
    create_agent,
    draw,
)

LOOP = {
    ("START", "agent"): "",
    ("agent", "tools"): "tool calls",
    ("agent", "guard"): "limit reached",
    ("agent", "END"): "answer",
    ("tools", "agent"): "",
    ("guard", "END"): "",
}


def agent(tools=(add,), **options):
    return create_agent(ScriptedModel([]), list(tools), **options)


def exits(graph, source):
    return {target: label for (start, target), label in edges(graph).items() if start == source}


def routed(router):
    return graph_of("a", "b", "c").add_edge(START, "a").add_conditional_edges("a", router)


def test_the_default_agent_compiled_or_not():
    assert edges(agent()) == edges(build_graph(ScriptedModel([]), [add])) == LOOP
    assert edges(agent().with_retry()) == LOOP


def test_what_an_agent_lacks_is_not_drawn():
    assert edges(agent(limits=None)).keys() == {way for way in LOOP if "guard" not in way}
    assert edges(agent(tools=())).keys() == {way for way in LOOP if "tools" not in way}
    assert edges(agent(tools=()))["agent", "END"] == "answer"
    assert "..>" not in draw(agent(tools=(), limits=None))


def test_tools_and_limits_are_named():
    helper = as_tool(agent(), name="helper")
    graph = agent([add, helper], limits=Limits(max_steps=7, max_seconds=30, max_repeats=None))
    assert notes(graph, "tools") == ["add", "helper (agent)"]
    assert notes(graph, "guard") == ["max_steps = 7", "max_seconds = 30", "on_limit = wrap_up"]


def test_a_long_list_of_tools_is_cut_and_says_so():
    many = [as_tool(agent(), name=f"tool{number}") for number in range(33)]
    listed = " ".join(notes(agent(many), "tools"))
    assert "tool29" in listed
    assert listed.endswith("and 3 more")


def test_every_kind_of_interrupt_point_is_marked():
    asks = Limits(on_limit="ask")
    graph = agent(limits=asks, approve=["add"], interrupt_before=["tools"], interrupt_after="*")
    assert notes(graph, "tools") == ["add", "interrupt before", "interrupt after"]
    assert "interrupts to ask a person" in notes(graph, "guard")
    assert "interrupts to ask a person" in notes(graph, "approve")
    assert exits(graph, "guard") == {"agent": "more granted", "END": "stopped"}
    assert exits(graph, "agent")["approve"] == "tool calls"


def test_reasons_follow_a_rewired_graph():
    graph = agent(node_name="model", pre_model_hook=nothing, post_model_hook=nothing)
    assert exits(graph, "model") == {"post_model_hook": "reply", "guard": "limit reached"}
    assert exits(graph, "post_model_hook") == exits(agent(), "agent")
    assert exits(graph, "tools") == {"pre_model_hook": ""}


def test_a_structured_result_can_be_asked_for_again():
    schema = {"title": "Sum", "type": "object", "properties": {"sum": {"type": "integer"}}}
    assert exits(agent(response_format=schema), "agent")["agent"] == "invalid output"


def test_a_middleware_jump_is_an_edge():
    @before_model(can_jump_to=["end"])
    def gate(state, runtime):
        return None

    graph = agent(middleware=[gate])
    assert exits(graph, "gate.before_model") == {"agent": "no jump", "END": "jump to end"}


def test_a_jump_to_the_tools_can_be_turned_to_the_guard():
    @after_model(can_jump_to=["tools"])
    def hurry(state, runtime):
        return {"jump_to": "tools"}

    @after_model
    def last(state, runtime):
        return None

    graph = agent(middleware=[last, hurry], limits=Limits(max_tool_calls=1))
    assert exits(graph, "hurry.after_model").get("guard") == "limit reached"


def test_an_inserted_nodes_goto_replaces_its_edge_and_passes_the_approval():
    def hurry(state):
        return Command(goto="tools") if state["step_count"] else None

    graph = build_graph(ScriptedModel([]), [add], approve=["add"])
    graph.insert_before("agent", "hurry", hurry)
    assert exits(graph, "hurry") == {
        "agent": "no goto",
        "approve": "if step_count",
        "guard": "limit reached",
    }
    assert exits(graph, "approve") == {"tools": "", "guard": "limit reached"}  # round by `hurry`


@pytest.mark.parametrize(
    ("on_limit", "ways"),
    [("wrap_up", {"END": "no reply", "review": "reply"}), ("stop", {"END": ""})],
)
def test_a_wrap_up_passes_what_follows_a_reply(on_limit, ways):
    graph = build_graph(ScriptedModel([]), [add], limits=Limits(on_limit=on_limit))
    graph.insert_after("agent", "review", nothing)
    assert {to: label for (start, to), label in edges(graph).items() if start == "guard"} == ways


def test_a_rule_of_ones_own_is_named_on_the_guard():
    def too_dear(state, spent):
        return None

    assert "stop_when = too_dear" in notes(agent(limits=Limits(stop_when=too_dear)), "guard")


def test_a_replaced_router_shows_a_way_that_it_did_not_declare():
    def again(state):
        return "agent" if state["step_count"] < 2 else END

    graph = build_graph(ScriptedModel([]), [add]).replace_router(again)
    assert {"agent", "END", "guard"} <= exits(graph, "agent").keys()


def test_the_prebuilt():
    graph = prebuilt(ScriptedModel([]), [add])
    assert edges(graph) == {
        ("START", "model"): "",
        ("model", "tools"): "tool calls",
        ("model", "END"): "no tool calls",
        ("tools", "model"): "",
    }
    assert notes(graph, "tools") == ["add"]


def test_keys_that_share_a_destination_share_its_edge():
    graph = graph_of("a", "b").add_edge(START, "a")
    graph.add_conditional_edges("a", nothing, {True: "b", "maybe": "b", False: END})
    assert exits(graph, "a") == {"b": "True / maybe", "END": "False"}


def test_a_router_that_declares_nothing_is_read():
    last = "c"

    def choose(state):
        def unrelated():
            return "a"

        if state["messages"]:
            return [Send(last, message) for message in state["messages"]]
        return END

    assert exits(routed(choose), "a") == {"c": "if messages, one run per Send", "END": "otherwise"}
    assert exits(routed(lambda state: "b" if state else END), "a").keys() == {"b", "END"}


def test_where_no_condition_names_a_route_the_router_does():
    def by_table(state) -> Literal["b", "c"]:
        return {1: "b", 2: "c"}[state["number"]]

    def by_match(state):
        match state["number"]:
            case 1 | 2:
                return "b"
        return "c"

    assert exits(routed(by_table), "a") == {"b": "by_table: b", "c": "by_table: c"}
    assert exits(routed(by_match), "a") == {"b": "case 1 | 2", "c": "otherwise"}


def test_a_route_that_is_declared_and_never_returned_says_so():
    def choose(state) -> Literal["b", "c", "__end__"]:
        return "b" if state["ready"] else "c"

    assert exits(routed(choose), "a") == {"b": "if ready", "c": "otherwise", "END": "declared only"}


@pytest.mark.parametrize(
    ("last", "labels"),
    [("c", {"c": "otherwise if tries", "END": "otherwise"}), (END, {"END": "otherwise"})],
)
def test_what_an_inner_condition_leaves_over_is_otherwise(last, labels):
    def choose(state):
        if state["tries"]:
            if state["failed"]:
                return "b"
            return last
        return END

    assert exits(routed(choose), "a") == {"b": "if tries and failed", **labels}


def test_a_condition_in_an_except_says_that_there_was_an_error():
    def choose(state):
        try:
            int(state["number"])
        except ValueError:
            if state["tries"]:
                return "b"
        return "c"

    assert exits(routed(choose), "a") == {"b": "on error if tries", "c": "otherwise"}


def test_a_router_in_an_agent_graph_is_read_too():
    graph = build_graph(ScriptedModel([]), [add]).add_node("a", nothing).add_node("b", nothing)
    graph.add_conditional_edges(START, lambda state: "a" if state else "b")
    assert exits(graph, "START").keys() == {"agent", "a", "b"}


def test_a_computed_destination_can_be_any_node():
    graph = routed(lambda state: state["next"])
    assert exits(graph, "a") == dict.fromkeys(["a", "b", "c", "END"], "?")
    assert notes(graph, "a") == ["destinations not declared"]
    for number in range(20):
        graph.add_node(f"more{number}", nothing)
    assert exits(graph, "a").keys() == {"(any node)", "END"}


def test_commands_declared_or_not():
    def declared(state) -> Command[Literal["undeclared", "__end__"]]:
        return Command(goto=state["next"])

    def undeclared(state):
        return Command(goto="labelled")

    graph = graph_of().add_node(declared).add_node(undeclared).add_edge(START, "declared")
    graph.add_node("labelled", nothing, destinations={"declared": "start over"})
    assert edges(graph) == {
        ("START", "declared"): "",
        ("declared", "undeclared"): "goto",
        ("declared", "END"): "goto",
        ("undeclared", "labelled"): "goto",
        ("labelled", "declared"): "start over",
    }


def test_a_tool_that_hands_off_to_the_parent():
    def escalate():
        """Hand over."""
        return Command(goto="before", graph=Command.PARENT)

    assert exits(around(agent([escalate])), "inner") == {"END": "", "before": "goto"}


def test_joins_sends_and_error_handlers():
    graph = graph_of("a", "b").add_node("c", nothing, error_handler=nothing)
    graph.add_conditional_edges(START, lambda state: [Send("a", state)], ["a"])
    graph.add_edge(START, "b").add_edge(["a", "b"], "c")
    assert edges(graph)["START", "a"] == "one run per Send"
    assert exits(graph, "a") == exits(graph, "b") == {"c": "waits for all"}
    assert exits(graph, "c") == {"END": "", "__error_handler__c": "on error"}


def closing_over(inner):
    return lambda state: inner.invoke(state)


@pytest.mark.parametrize("stores", [None, False])
@pytest.mark.parametrize(
    "wrap", [lambda g: g, as_node, closing_over, lambda g: RunnableLambda(closing_over(g))]
)
def test_a_subgraph_is_a_box_however_it_is_held(wrap, stores):
    assert "  |   ..> tools  [tool calls]" in draw(around(wrap(agent(checkpointer=stores))))


def test_depth():
    graph = around(around(chain("deepest").compile(), "middle").compile(), "outer")
    assert "  |   | deepest" in draw(graph)
    assert draw(graph, depth=2) == draw(graph)
    assert "  | middle\n  |   (subgraph)" in draw(graph, depth=1)
    assert "deepest" not in draw(graph, depth=1)
    assert notes(graph, "outer", depth=0) == ["subgraph"]


def test_a_graph_that_calls_itself_is_opened_once():
    def recurse(state):
        return graph.invoke(state)

    graph = None
    graph = around(recurse).compile()
    assert notes(graph, "inner") == ["subgraph"]


def test_the_tasks_of_an_entrypoint_are_named_and_read():
    inner = chain("deep").compile()

    @task(name="look up")
    def search(question):
        return inner.invoke(question)

    @task
    def write(question):
        return search(question).result()

    @entrypoint()
    def work(question):
        return write(question).result()

    assert notes(work, "work") == ["task: look up", "task: write"]
    assert "--> deep" in draw(work)


def test_a_loop_that_does_not_pass_the_agent_has_its_way_to_the_guard():
    def plan(state):
        return Command(goto="plan") if state["messages"] else None

    graph = build_graph(ScriptedModel(["Hi."]), [add]).insert_before("agent", "plan", plan)
    assert exits(graph, "plan")["guard"] == "limit reached"
    result = graph.compile().invoke("Hi", {"recursion_limit": 12})
    assert result["stop_reason"] == "recursion_limit"


def test_the_functional_api():
    @entrypoint()
    def work(number):
        return number

    assert edges(work).keys() == {("START", "work"), ("work", "END")}
    assert "..>" not in draw(work)


@pytest.mark.parametrize(
    ("graph", "options", "words"),
    [
        ("agent", {}, "no graph"),
        (None, {}, "no graph"),
        (graph_of("a"), {}, "does not compile"),
        (chain("a"), {"depth": -1}, "depth is -1"),
        (chain("a"), {"turn": 1}, "needs a thread"),
        (chain("a"), {"thread": "t"}, "no checkpointer"),
    ],
)
def test_bad_arguments(graph, options, words):
    with pytest.raises(UsageError, match=words):
        draw(graph, **options)


def test_an_agent_with_no_tools_ends_by_its_answer():
    assert edges(create_agent(ScriptedModel([])))["agent", "END"] == "answer"


def test_a_router_may_send_nothing_and_a_node_may_give_no_command():
    def maybe(state):
        if state["messages"]:
            return Command(goto="b")
        return {}

    graph = graph_of("b").add_node("a", maybe)
    graph.add_conditional_edges(START, lambda state: [Send("a", m) for m in state], ["a"])
    assert edges(graph) == {
        ("START", "a"): "one run per Send",
        ("START", "END"): "nothing to send",
        ("a", "b"): "if messages",
        ("a", "END"): "no goto",
        ("b", "END"): "",
    }
    assert "..> a" in draw(graph)
