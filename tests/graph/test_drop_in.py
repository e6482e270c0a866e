"""Programs written for `create_agent` or `create_react_agent`. The models are scripted."""

import operator
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain.agents import AgentState as LangChainState
from langchain.agents import create_agent as prebuilt
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import glassloop
from glassloop import Limits, ScriptedModel, UsageError, create_agent, final_answer, format_trace


def one_round():
    return ScriptedModel([{**call("add", a=1, b=2), "id": "c"}, "It is 3."], loop=True)


def shape(messages):
    return [(m.type, m.content) for m in messages]


def test_the_thread_is_the_prebuilts(run):
    ours, theirs = (
        run(
            factory(one_round(), [add], system_prompt="Be brief.", name="sums"),
            {"messages": "1+2?"},
        )
        for factory in (create_agent, prebuilt)
    )
    fields = {"type", "content", "name", "tool_calls", "tool_call_id", "status"}
    assert [m.model_dump(include=fields) for m in ours["messages"]] == [
        m.model_dump(include=fields) for m in theirs["messages"]
    ]
    assert set(ours) == {"messages", "step_count", "stop_reason"}


def test_the_default_graph():
    agent = create_agent(one_round(), [add], name="sums")
    assert isinstance(agent, CompiledStateGraph)
    assert agent.name == "sums"
    assert {(edge.source, edge.target) for edge in agent.get_graph().edges} == {
        ("__start__", "agent"),
        ("agent", "tools"),
        ("agent", "guard"),
        ("agent", "__end__"),
        ("tools", "agent"),
        ("guard", "__end__"),
    }
    assert "messages" in agent.get_input_jsonschema()["properties"]
    assert "stop_reason" in agent.get_output_jsonschema()["properties"]


@pytest.mark.parametrize(
    "input",
    [
        "hi",
        ["hi"],
        HumanMessage("hi"),
        {"messages": "hi"},
        {"messages": ("user", "hi")},
        {"messages": [("user", "hi")]},
        {"messages": {"role": "user", "content": "hi"}},
        {"messages": [{"role": "user", "content": "hi"}]},
    ],
)
def test_every_form_of_input(run, input):
    assert shape(run(create_agent(ScriptedModel(["Hello"])), input)["messages"]) == [
        ("human", "hi"),
        ("ai", "Hello"),
    ]


@pytest.mark.parametrize("reply", ["Hello", call("add", a=1, b=1)])
def test_with_no_tools_there_is_one_model_call_and_no_tools_node(run, reply):
    agent = create_agent(ScriptedModel([reply]))
    state = run(agent, "hi")
    assert "tools" not in agent.nodes
    assert (state["step_count"], state["stop_reason"]) == (1, "done")
    assert_valid(state["messages"])


async def brief_later(state):
    return "Be brief."


@pytest.mark.parametrize(
    "options",
    [
        {"system_prompt": "Be brief."},
        {"system_prompt": SystemMessage("Be brief.")},
        {"system_prompt": [SystemMessage("Be brief.")]},
        {"system_prompt": [("system", "Be brief.")]},
        {"system_prompt": lambda state: "Be brief."},
        {"system_prompt": brief_later},
        {"prompt": "Be brief."},
        {"prompt": SystemMessage("Be brief.")},
        {"prompt": lambda state: [{"role": "system", "content": "Be brief."}, *state["messages"]]},
        {"prompt": ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{messages}")])},
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_form_of_prompt(run, options):
    model = ScriptedModel(["Hello"])
    state = run(create_agent(model, **options), "hi")
    assert shape(model.inputs[0]) == [("system", "Be brief."), ("human", "hi")]
    assert len(state["messages"]) == 2


def test_a_prompt_function_gets_the_config_if_it_asks(run):
    def prompt(state, config):
        return [SystemMessage(config["configurable"]["mood"]), *state["messages"]]

    model = ScriptedModel(["Hello"])
    run(create_agent(model, prompt=prompt), "hi", {"configurable": {"mood": "Be glad."}})
    assert model.inputs[0][0].content == "Be glad."


def test_a_prompt_function_that_forgets_the_thread_is_warned_about():
    with pytest.warns(UserWarning, match="system_prompt"):
        create_agent(ScriptedModel(["Hello"]), prompt=lambda state: "Be brief.").invoke(
            "a question"
        )


@pytest.mark.parametrize("is_async", [False, True])
def test_a_model_chosen_by_state_and_context(run, is_async):
    models = {"small": ScriptedModel(["small"]), "big": one_round()}

    def choose(state, runtime):
        return models[runtime.context["size"]]

    async def choose_later(state, runtime):
        return choose(state, runtime).bind_tools([add])

    agent = create_agent(choose_later if is_async else choose, [add])
    assert final_answer(run(agent, "hi", context={"size": "big"})) == "It is 3."
    assert models["big"].offered == [["add"], ["add"]]


def test_pre_model_hook_changes_what_is_sent_or_what_is_kept(run):
    def hook(state):
        if len(state["messages"]) == 2:
            return {"llm_input_messages": state["messages"][1:]}
        return {"messages": [RemoveMessage(state["messages"][0].id)]}

    model = one_round()
    state = run(create_agent(model, [add], pre_model_hook=hook), ["old", "new"])
    assert [[m.content for m in sent] for sent in model.inputs] == [["new"], ["new", "", "3"]]
    assert "llm_input_messages" not in state


def test_a_hook_that_cuts_a_call_from_its_result_cannot_break_the_request(run):
    model = runaway()
    hook = lambda state: {"llm_input_messages": state["messages"][-1:]}  # noqa: E731
    run(create_agent(model, [add], pre_model_hook=hook, limits=Limits(max_steps=1)), "go")
    assert shape(model.inputs[1])[0] == ("human", "Result of add: 1")


def test_post_model_hook_sees_each_reply_and_may_answer_calls(run):
    def hook(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage("refused", tool_call_id=c["id"]) for c in calls]}

    state = run(create_agent(one_round(), [add], post_model_hook=hook), "go")
    assert [m.content for m in state["messages"]] == ["go", "", "refused", "It is 3."]
    assert state["stop_reason"] == "done"


def test_a_turn_paused_after_its_answer_is_unfinished(run):
    agent = create_agent(
        ScriptedModel(["Hello"]),
        post_model_hook=lambda state: interrupt("ok?") and None,
        checkpointer=InMemorySaver(),
    )
    assert run(agent, "hi", THREAD)["stop_reason"] is None
    assert run(agent, Command(resume=True), THREAD)["stop_reason"] == "done"


class Counted(MessagesState):
    step_count: Annotated[int, operator.add]
    remaining_steps: int
    user: str


class FromLangChain(LangChainState):
    user: str


class Model(BaseModel):
    messages: Annotated[list, add_messages]
    remaining_steps: int = 25
    user: str = "nobody"


@dataclass
class Data:
    messages: Annotated[list, add_messages] = field(default_factory=list)
    user: str = "nobody"


@pytest.mark.parametrize("schema", [Counted, FromLangChain, Model, Data])
def test_every_kind_of_state_schema(run, schema):
    def user_of(state):
        return state["user"] if schema in (Counted, FromLangChain) else state.user

    def who(runtime: ToolRuntime) -> str:
        """Say who asks."""
        return user_of(runtime.state)

    def hook(state: schema):
        return {"user": user_of(state).upper()}

    model = ScriptedModel([call("who"), "ok"])
    agent = create_agent(
        model, [who], state_schema=schema, system_prompt=user_of, pre_model_hook=hook
    )
    state = run(agent, {"messages": "go", "user": "me", "step_count": 40})
    assert (results(state)[0].content, model.inputs[0][0].content) == ("ME", "ME")
    assert set(state) == {"messages", "user", "step_count", "stop_reason"}
    assert state["step_count"] == 2


def test_a_broken_thread_given_as_input_is_mended(run):
    calls = [{**call("add", a=1, b=1), "id": id} for id in "ab"]
    thread = ["go", AIMessage("", tool_calls=calls), "well?", ToolMessage("2", tool_call_id="b")]
    model = ScriptedModel(["ok"])
    state = run(create_agent(model, [add]), thread)
    assert_valid(state["messages"])
    assert model.inputs[0] == state["messages"][:-1]
    assert ["unknown" in r.content for r in results(state)] == [True, False]


def test_format_trace():
    model = ScriptedModel([[call("add", a=1, b=2), call("x")], "It is\n3.\x1b[2J"])
    assert format_trace(create_agent(model, [add]).invoke("1+2?")["messages"]).splitlines() == [
        "user    1+2?",
        "call    add(a=1, b=2)",
        "call    x()",
        "result  add: 3",
        "error   x: Error: x is not a valid tool, try one of [add].",
        "answer  It is 3.\ufffd[2J",
    ]


def undocumented(a: int): ...


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"tools": [add, add]}, "Two tools are named 'add'"),
        ({"tools": [undocumented]}, "undocumented has no docstring"),
        ({"interrupt_before": ["model"]}, "interrupt_before 'model'.*'agent'"),
        ({"tools": add}, "must be a list"),
        ({"tools": ["add"]}, "cannot be a tool"),
        ({"model": None}, "model"),
        ({"limits": 5}, "max_steps="),
        ({"history": "some"}, "'delta', 'full'"),
        ({"tool_calling": "xml"}, "'native'"),
        ({"handle_tool_errors": 3}, "handle_tool_errors"),
        ({"system_prompt": "a", "prompt": "b"}, "Keep one"),
        ({"system_prompt": 5}, "must be text"),
        ({"state_schema": dict}, "TypedDict"),
        ({"node_name": "tools"}, "another node's name"),
        ({"version": "v3"}, "'v1', 'v2'"),
    ],
)
def test_a_bad_argument_fails_at_once(arguments, words):
    with pytest.raises(UsageError, match=words):
        create_agent(**{"model": ScriptedModel([]), **arguments})


def test_an_unknown_argument_is_a_type_error():
    with pytest.raises(TypeError, match="sytem_prompt"):
        create_agent(ScriptedModel([]), sytem_prompt="")


@pytest.mark.parametrize(
    "input", ["", " ", [], {}, {"messages": []}, {"question": "hi"}, {"messages": [5]}], ids=repr
)
def test_no_messages_is_an_error_before_any_model_call(run, input):
    model = ScriptedModel([])
    with pytest.raises(UsageError, match="messages"):
        run(create_agent(model, system_prompt="Be brief."), input)
    assert model.inputs == []


def test_a_checkpointer_needs_a_thread_id(run):
    with pytest.raises(UsageError, match="thread_id"):
        run(create_agent(ScriptedModel([]), checkpointer=InMemorySaver()), "hi")


def test_every_public_name_is_there():
    assert all(getattr(glassloop, name).__name__ == name for name in glassloop.__all__)


def test_the_core_imports_no_extra():
    program = (
        "import sys, glassloop as g; g.create_agent(g.ScriptedModel(['hi'])).invoke('hi');"
        "print([m for m in ('langchain', 'typer', 'psycopg', 'matplotlib') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_correction_that_the_provider_refuses_ends_as_bad_output(run):
    state = run(create_agent(ScriptedModel(["", ValueError("roles must alternate")])), "hi")
    assert (state["stop_reason"], state["messages"][-1].content) == ("bad_output", "")
