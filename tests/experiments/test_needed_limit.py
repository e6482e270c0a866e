import datetime
import threading
from functools import partial
from typing import Literal

import pytest
from kit import THREAD, add, call
from langchain import agents
from langchain.agents import middleware
from langchain.agents.structured_output import ProviderStrategy
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel, Field

from glassloop import (
    Limits,
    ScriptedModel,
    UsageError,
    build_graph,
    create_agent,
    needed_recursion_limit,
)
from glassloop.experiments import subjects


class Careful(MessagesState):
    remaining_steps: RemainingSteps
    lock: object


def own_graph(model, tools):
    """It wraps up by itself, reserves more than it uses, and holds what cannot be serialized."""

    def agent(state):
        chosen = model.bind_tools(tools) if state["remaining_steps"] > 7 else model
        return {"messages": [chosen.invoke(state["messages"])], "lock": threading.Lock()}

    graph = StateGraph(Careful).add_node(agent).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "agent").add_edge("tools", "agent")
    return graph.add_conditional_edges("agent", tools_condition).compile()


def prebuilt_with(*layers, **options):
    return partial(agents.create_agent, middleware=layers, **options)


BUILDS = {
    "ours": create_agent,
    "stop": partial(create_agent, limits=Limits(on_limit="stop")),
    "raise": partial(create_agent, limits=Limits(on_limit="raise")),
    "unguarded": partial(create_agent, limits=None),
    "hooks": partial(create_agent, pre_model_hook=lambda _: {}, post_model_hook=lambda _: {}),
    "nested": lambda model, tools: subjects.in_parent(create_agent(model, tools)),
    "prebuilt": prebuilt_with(),
    "middleware": prebuilt_with(
        middleware.ModelCallLimitMiddleware(run_limit=9), middleware.TodoListMiddleware()
    ),
    "own": own_graph,
}


def finishes(build, rounds, limit):
    """Found with none of the code under test."""
    model = ScriptedModel([*(call("add", a=n, b=1) for n in range(rounds)), "Done."])
    try:
        result = build(model, [add]).invoke({"messages": "Go"}, {"recursion_limit": limit})
    except GraphRecursionError:
        return False
    was_free = all(model.offered) and result.get("stop_reason", "done") == "done"
    return was_free and result["messages"][-1].text == "Done."


@pytest.mark.parametrize("rounds", [1, 4])
@pytest.mark.parametrize("name", BUILDS)
def test_it_is_enough_and_one_less_is_not(name, rounds):
    limit = needed_recursion_limit(BUILDS[name], rounds=rounds)
    assert finishes(BUILDS[name], rounds, limit)
    assert not finishes(BUILDS[name], rounds, limit - 1)


class Place(BaseModel):
    kind: Literal["shop", "library"]
    opened: datetime.date


class Report(BaseModel):
    title: str = Field(min_length=3)
    pages: int = Field(gt=0)
    places: list[Place] = Field(min_length=1)
    sure: bool
    earlier: "Report | None"


@middleware.before_model
async def async_node(state, runtime):
    return None


@middleware.wrap_model_call
async def async_wrapper(request, handler):
    return await handler(request)


def summarizing(model, tools):
    layer = middleware.SummarizationMiddleware(model, trigger=("messages", 4), keep=("messages", 2))
    return agents.create_agent(model, tools, middleware=[layer])


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (build_graph, 9),
        (partial(create_agent, limits=Limits(on_limit="ask")), 9),
        (prebuilt_with(response_format=Report), 8),
        (prebuilt_with(response_format=ProviderStrategy(Report)), 8),
        (prebuilt_with(middleware.LLMToolSelectorMiddleware()), 8),
        (prebuilt_with(async_wrapper), 8),
        (prebuilt_with(async_node), 12),
        (summarizing, 12),
    ],
)
async def test_graphs_that_ask_more_of_the_script_even_inside_an_event_loop(build, limit):
    assert needed_recursion_limit(build, rounds=3) == limit


def test_the_default_max_steps_allows_24_rounds_and_says_why_not_25():
    assert needed_recursion_limit(create_agent, rounds=24) == 51
    with pytest.raises(UsageError, match=r"No recursion_limit is enough.*Limits\(max_steps=26\)"):
        needed_recursion_limit(create_agent, rounds=25)


def test_the_graphs_own_checkpointer_is_left_alone():
    saver = InMemorySaver()

    def build(model, tools):
        return create_agent(model, tools, checkpointer=saver).with_config(THREAD, recursion_limit=4)

    assert needed_recursion_limit(build, rounds=3) == 9
    assert not saver.storage


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (partial(create_agent, limits=Limits(max_steps=3, on_limit="raise")), "max_steps=4"),
        (partial(create_agent, limits=Limits(max_tool_calls=2)), "'max_tool_calls'"),
        (partial(create_agent, interrupt_before=["tools"]), "pauses after 0"),
        (partial(create_agent, pre_model_hook=lambda _: 1 / 0), "ZeroDivisionError"),
        (prebuilt_with(middleware.ModelCallLimitMiddleware(run_limit=3)), "its own limit"),
        (lambda model, tools: create_agent(model, [add]), "runs no tool"),
        (lambda model, tools: None, "returned NoneType, which is no graph"),
        (lambda: None, "raised TypeError"),
        (create_agent(ScriptedModel([])), "built already"),
        ("agent", "builds no graph"),
    ],
)
def test_it_says_why_there_is_no_answer(build, why):
    with pytest.raises(UsageError, match=why):
        needed_recursion_limit(build, rounds=3)


@pytest.mark.parametrize("rounds", [-1, 2.5, True, "3", 10**9])
def test_bad_rounds(rounds):
    with pytest.raises(UsageError, match="whole number"):
        needed_recursion_limit(create_agent, rounds=rounds)
