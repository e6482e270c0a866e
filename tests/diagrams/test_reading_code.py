"""What a picture finds in a graph's code: destinations, conditions, subgraphs and interrupts."""

import runpy
from enum import StrEnum
from functools import partial
from types import SimpleNamespace
from typing import Literal

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt
from picture_kit import around, chain, edges, graph_of, notes, nothing, svg_texts, taken

from glassloop import ScriptedModel, as_node, create_agent, draw

child = chain("deep").compile()
other = chain("deeper").compile()
GRAPHS = {"one": child, "two": other}
TABLE = {"yes": "b", "no": "c"}


class Step(StrEnum):
    B = "b"
    C = "c"


def exits(graph, source="a"):
    return {target: label for (start, target), label in edges(graph).items() if start == source}


def routed(router, *path_map):
    graph = graph_of("a", "b", "c").add_edge(START, "a")
    return graph.add_conditional_edges("a", router, *path_map)


def commanding(node, **options):
    return graph_of("b", "c").add_node("a", node, **options).add_edge(START, "a")


def go(to):
    return Command(goto=to)


@pytest.mark.parametrize("wrap", [lambda g: g, as_node, lambda g: lambda state: g.invoke(state)])
def test_an_agent_of_a_swarm_ends_the_run_unless_it_hands_off(wrap):
    graph = commanding(wrap(create_agent(ScriptedModel(["Hello."]))), destinations=("b",))
    assert exits(graph) == {"b": "goto", "END": "no handoff"}
    assert graph.compile().invoke({"messages": "Hi."})["messages"][-1].text == "Hello."
    assert "END" not in exits(graph.add_edge("a", "c"))


def test_a_node_that_always_hands_off_does_not_end_the_run():
    def always(state):
        child.invoke(state)
        return Command(goto="b")

    assert exits(commanding(always)) == {"b": "goto"}


def test_a_tool_node_and_a_node_that_runs_off_its_end_can_end_the_run():
    def leave():
        """Leave."""
        return Command(goto="b")

    def maybe(state):  # noqa: RET503
        if state["urgent"]:
            return Command(goto="b")

    assert exits(commanding(ToolNode([leave]))) == {"b": "goto", "END": "no goto"}
    assert exits(commanding(maybe)) == {"b": "if urgent", "END": "no goto"}
    assert "a\n  --> b  [goto]\n" in draw(commanding(lambda state: go("b")))


@pytest.mark.parametrize(
    "annotation",
    [
        Command[Literal["b"] | Literal["c"]],
        Command[Literal["b"]] | Command[Literal["c"]] | None,
        "Command[Literal[Step.B] | Literal[Step.C]]",
    ],
)
def test_each_literal_of_a_commands_type(annotation):
    def node(state):
        return Command(goto=state["next"])

    node.__annotations__["return"] = annotation
    assert exits(commanding(node)) == {"b": "goto", "c": "goto"}


def by_variable(state):
    to = "c"
    if state["late"]:
        to = Step.B.value
    return Command(goto=to)


async def by_helper(state):
    if state.get("late", False):
        return go(Step.B)
    return go(to="c")


class ByObject:
    def __init__(self):
        self.usual = "c"

    def __call__(self, state):
        return self.choose("b", state)

    def choose(self, rare, state):
        return Command(goto=rare if state.late else self.usual)


def by_argument(rare, state, usual="c"):
    return Command(goto=rare if state.late else usual)


@pytest.mark.parametrize("node", [by_variable, by_helper, ByObject(), partial(by_argument, "b")])
def test_a_command_is_followed_through_variables_and_helpers(node):
    assert exits(commanding(node)) == {"b": "if late", "c": "otherwise"}


def test_what_is_partly_computed_keeps_its_guesses():
    def in_a_loop(state):
        to = "b"
        for to in state["next"]:
            print(to)
        return to

    def recursive(state):
        return "b" if state.late else recursive(state)

    assert exits(routed(in_a_loop)) == dict.fromkeys(["a", "b", "c", "END"], "?")
    assert exits(routed(recursive)) == {"b": "if late", "a": "?", "c": "?", "END": "?"}
    assert exits(routed(lambda state: TABLE[state["answer"]])) == {"b": "", "c": ""}


def test_a_variable_that_passes_through_a_helper():
    def logged(name):
        return name

    def router(state):
        to = "b" if state.late else "c"
        to = logged(to)
        return to  # noqa: RET504

    assert exits(routed(router)) == {"b": "if late", "c": "otherwise"}


@pytest.mark.parametrize("calls", ["h{0}(s)", "h{0}(s) if s.late else h{0}(s)"])
def test_helpers_are_followed_at_any_depth(tmp_path, calls):
    lines = [f"def h{n}(s): return {calls.format(n + 1)}" for n in range(30)]
    (tmp_path / "deep.py").write_text("\n".join([*lines, "def h30(s): return 'b'"]))
    found = exits(routed(runpy.run_path(str(tmp_path / "deep.py"))["h0"]))
    assert found["b"] != "?"
    assert ("c" in found) == ("if" in calls)  # a billion ways are not all read


def test_a_router_that_is_too_deep_to_read_can_lead_anywhere(tmp_path):
    (tmp_path / "deep.py").write_text(f"route = lambda s: 'b' if {'s + ' * 600}s else 'c'")
    router = runpy.run_path(str(tmp_path / "deep.py"))["route"]
    assert exits(routed(router)) == dict.fromkeys(["a", "b", "c", "END"], "?")


def test_a_fan_out_says_so():
    def gather(state):
        sends = []
        for item in state["items"]:
            sends.append(Send("b", item))
        return Command(goto=sends)

    def both(state):
        return END if state["done"] else ["b", "c"]

    assert exits(commanding(gather)) == {"b": "one run per Send", "END": "nothing to send"}
    together = dict.fromkeys("bc", "otherwise, in parallel")
    assert exits(routed(both)) == {"END": "if done", **together}
    assert exits(routed(lambda state: ["b", "c"])) == dict.fromkeys("bc", "in parallel")


def test_a_long_condition_is_whole_in_every_format():
    def long(state):
        if state["quarterly_stock_review"]["shelves_counted_so_far"] >= state.get("shelves"):
            return "b"
        return "c"

    label = "if quarterly_stock_review.shelves_counted_so_far >= shelves"
    assert exits(routed(long)) == {"b": label, "c": "otherwise"}
    texts = svg_texts(draw(routed(long), format="svg"))
    assert label in " ".join(texts)
    assert label not in texts


def test_a_condition_that_cannot_be_shown_leaves_no_lone_otherwise():
    def endless(state):
        if state.first_of_the_many_things_that_must_hold and (
            state.second_of_the_many_things_that_must_hold or state.third_of_the_many_things
        ):
            return "b"
        return "c"

    assert exits(routed(endless)) == {"b": "endless: b", "c": "endless: c"}


def test_nested_conditions_say_what_tells_the_edges_apart():
    def nested(state):
        if state.open:
            if state.refused:
                if state.kind == 1:
                    return END
                return END
            if state.big:
                if state.new or state.rare:
                    return "b"
                return "c"
            return "a"
        raise ValueError

    assert exits(routed(nested)) == {
        "END": "if refused",
        "b": "if big and (new or rare)",
        "c": "otherwise if big",
        "a": "otherwise",
    }


def test_a_key_that_says_nothing_gives_way_to_the_condition():
    by_truth = routed(lambda state: state["tries"] < 3, {True: "b", False: END})
    by_name = routed(lambda state: "B" if state.more else "end", {"B": "b", "end": END})
    assert exits(by_truth) == {"b": "if tries < 3", "END": "otherwise"}
    assert exits(by_name) == {"b": "if more", "END": "otherwise"}


def test_many_reasons_are_counted_and_none_is_cut():
    graph = routed(nothing, {**{f"reason {number}": "b" for number in range(9)}, "c": "c"})
    assert exits(graph)["b"] == "reason 0 / reason 1 / reason 2 / or 6 more"


def ask(state):
    return child.invoke(state)


class Holder:
    def __init__(self, worker=child):
        self.parts = SimpleNamespace(worker=worker, spare=other)

    @property
    def trap(self):
        raise AssertionError("drawing runs none of the graph's code")

    def node(self, state):
        return self.work(state) if state else self.trap

    def work(self, state):
        return self.parts.worker.invoke(state)


@pytest.mark.parametrize(
    "node",
    [
        lambda state: ask(state),
        lambda state: [ask(one) for one in [state]].pop(),
        lambda state: GRAPHS["one"].invoke(state),
        partial(lambda graph, state: graph.invoke(state), child),
        lambda state, graph=child: graph.invoke(state),
        Holder().node,
        RunnableLambda(dict) | RunnableLambda(lambda state: ask(state)),
        child.invoke,
    ],
)
def test_a_subgraph_that_is_called_indirectly(node):
    assert "inner\n  | START\n  |   --> deep\n" in draw(around(node))


def test_a_run_is_laid_over_an_indirect_subgraph():
    graph = around(lambda state: ask(state)).compile(InMemorySaver())
    graph.invoke({"messages": []}, {"configurable": {"thread_id": "t"}})
    assert taken(graph, thread="t")["before", "inner"] == 1
    assert "  |   --> deep  [×1]" in draw(graph, thread="t")


def test_a_graph_that_is_only_mentioned_is_no_subgraph():
    def name():
        return child.name

    for node in (lambda s: s.invoke("child"), lambda s: s.child.invoke(), lambda s: name()):
        assert "deep" not in draw(around(node))


def test_subgraphs_that_cannot_be_one_box_are_named():
    def chosen(state):
        return GRAPHS[state["which"]].invoke(state)

    def late(state):
        return create_agent(state["model"]).invoke(state)

    def consult():
        """Consult."""
        return ask({})

    assert notes(around(chosen), "inner") == ["subgraph: GRAPHS['one']", "subgraph: GRAPHS['two']"]
    first, second = Holder(child), Holder(other)
    assert len(notes(around(lambda state: second.work(first.work(state))), "inner")) == 2
    assert notes(around(late), "inner") == ["builds a subgraph as it runs"]
    assert notes(around(ToolNode([consult])), "inner") == ["consult (agent)"]


def test_an_interrupt_in_a_node_a_helper_or_a_tool():
    def confirm():
        """Confirm."""
        return interrupt("Sure?")

    for node in (lambda state: interrupt("Sure?"), lambda state: confirm(), ToolNode([confirm])):
        assert "interrupts to ask a person" in notes(around(node), "inner")
    assert notes(around(lambda state: state["interrupt"]), "inner") == []


def test_a_node_that_nothing_leads_to():
    graph = chain("a").add_node("forgotten", nothing)
    assert (notes(graph, "a"), notes(graph, "forgotten")) == ([], ["no known way in"])
