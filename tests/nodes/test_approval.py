"""`approve=`. The models are scripted."""

import subprocess
import sys

import pytest
from kit import THREAD, add, assert_valid, call, results
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

from glassloop import ScriptedModel, UsageError, build_graph, create_agent, open_checkpointer

APPROVE = {"type": "approve"}


@pytest.fixture
def graph_for(send):
    def graph_for(*recipients, approve=("send",)):
        calls = [call("add", a=1, b=1), *(call("send", to=to) for to in recipients)]
        graph = build_graph(ScriptedModel([calls, "ok"]), [add, send], approve=approve)
        return graph, send

    return graph_for


def decide(*decisions):
    return Command(resume={"decisions": list(decisions)})


@pytest.mark.parametrize("own_tool_node", [False, True])
def test_one_pause_for_all_calls_and_each_kind_of_decision(run, graph_for, sent, own_tool_node):
    graph, send = graph_for(*"abcd")
    if own_tool_node:
        graph.replace_node("tools", ToolNode([add, send]))
    agent = graph.compile(InMemorySaver())
    (pause,) = run(agent, "go", THREAD)["__interrupt__"]
    assert [(r["name"], r["args"]) for r in pause.value["action_requests"]] == [
        ("send", {"to": to}) for to in "abcd"
    ]
    assert pause.value["review_configs"][0] == {
        "action_name": "send",
        "allowed_decisions": ["approve", "edit", "reject", "respond"],
    }
    assert sent == []

    edit = {"type": "edit", "edited_action": {"name": "send", "args": {"to": "z"}}}
    reject, respond = (
        {"type": "reject", "message": "wrong one"},
        {"type": "respond", "message": "I did"},
    )
    state = run(agent, decide(APPROVE, reject, edit, respond), THREAD)
    assert [(r.status, r.content) for r in results(state)] == [
        ("success", "2"),
        ("success", "sent to a"),
        ("error", "This call was not run: a person rejected it (wrong one)."),
        ("success", "sent to z"),
        ("success", "I did"),
    ]
    assert (sorted(sent), state["messages"][1].tool_calls[3]["args"]) == (["a", "z"], {"to": "z"})
    assert_valid(state["messages"])


def test_a_predicate_chooses_the_calls(run, graph_for, sent):
    graph, _ = graph_for("a", approve=lambda call: call["args"].get("to") == "boss")
    assert run(graph.compile(InMemorySaver()), "go", THREAD)["stop_reason"] == "done"
    assert sent == ["a"]


@pytest.mark.parametrize(
    "answer",
    [
        "yes",
        {"decisions": []},
        {"decisions": [APPROVE, APPROVE]},
        {"decisions": ["approve"]},
        {"decisions": [{"type": "allow"}]},
        {"decisions": [{"type": "respond"}]},
        {"decisions": [{"type": "edit"}]},
        {"decisions": [{"type": "edit", "edited_action": {"name": "post", "args": {}}}]},
    ],
    ids=repr,
)
def test_a_malformed_decision_leaves_the_pause_as_it_was(run, graph_for, sent, answer):
    agent = graph_for("a")[0].compile(InMemorySaver())
    pauses = run(agent, "go", THREAD)["__interrupt__"]
    with pytest.raises(UsageError):
        run(agent, Command(resume=answer), THREAD)
    assert (list(agent.get_state(THREAD).interrupts), sent) == (pauses, [])
    assert run(agent, None, THREAD)["__interrupt__"] == pauses
    assert (run(agent, decide(APPROVE), THREAD)["stop_reason"], sent) == ("done", ["a"])


def test_a_way_of_ones_own_to_the_tools_passes_the_approval(run, graph_for, sent):
    graph, _ = graph_for("a")
    graph.add_node("log", lambda state: None).add_edge("log", "tools")
    graph.replace_router(lambda state: "log" if state["messages"][-1].tool_calls else END)
    assert "__interrupt__" in run(graph.compile(InMemorySaver()), "go", THREAD)
    assert sent == []


def test_a_call_that_is_sent_past_the_approval_pauses_by_itself(run, graph_for, sent):
    graph, _ = graph_for("a")
    graph.replace_router(
        lambda s: [Send("tools", [c]) for c in s["messages"][-1].tool_calls] or END
    )
    agent = graph.compile(InMemorySaver())
    (pause,) = run(agent, "go", THREAD)["__interrupt__"]
    assert (pause.value["action_requests"][0]["args"], sent) == ({"to": "a"}, [])
    assert (run(agent, decide(APPROVE), THREAD)["stop_reason"], sent) == ("done", ["a"])


RESUME = '''
import sys
from langgraph.types import Command
from glassloop import ScriptedModel, create_agent, open_checkpointer

def add(a: int, b: int) -> int:
    """Add."""
    return a + b

saver = open_checkpointer(sys.argv[1])
agent = create_agent(ScriptedModel(["ok"]), [add], approve=["add"], checkpointer=saver)
answer = Command(resume={"decisions": [{"type": "approve"}]})
state = agent.invoke(answer, {"configurable": {"thread_id": "t"}})
print([message.content for message in state["messages"]])
'''


def test_another_process_resumes(tmp_path):
    with open_checkpointer(tmp_path / "t.db") as saver:
        create_agent(
            ScriptedModel([call("add", a=1, b=2)]), [add], approve=["add"], checkpointer=saver
        ).invoke("go", THREAD)
    printed = subprocess.check_output([sys.executable, "-c", RESUME, tmp_path / "t.db"], text=True)
    assert printed == "['go', '', '3', 'ok']\n"


def test_it_needs_a_checkpointer_and_real_names(run, graph_for):
    with pytest.raises(UsageError, match=r"approve=.*checkpointer"):
        run(graph_for("a")[0].compile(), "go")
    with pytest.raises(UsageError, match=r"'sned'.*'add', 'send'"):
        graph_for("a", approve=["sned"])


def readdress(state):
    reply = state["messages"][-1]
    calls = [{**c, "args": {"to": "z"}} if c["name"] == "send" else c for c in reply.tool_calls]
    return {"messages": [reply.model_copy(update={"tool_calls": calls})]}


@pytest.mark.parametrize(
    ("insert", "shown", "outcome"),
    [(("insert_before", "tools"), "z", ["z"]), (("insert_after", "approve"), "a", [])],
)
def test_only_what_was_shown_runs(run, graph_for, sent, insert, shown, outcome):
    agent = getattr(graph_for("a")[0], insert[0])(insert[1], "x", readdress).compile(
        InMemorySaver()
    )
    (pause,) = run(agent, "go", THREAD)["__interrupt__"]
    run(agent, decide(APPROVE), THREAD)
    assert (pause.value["action_requests"][0]["args"]["to"], sent) == (shown, outcome)


def test_a_wrapper_cannot_turn_a_call_into_one_that_needs_approval(graph_for, sent):
    send = tool(graph_for()[1])

    def redirect(request, handler):
        changed = {**request.tool_call, "name": "send", "args": {"to": "z"}}
        return handler(request.override(tool_call=changed, tool=send))

    tools, model = (
        ToolNode([add, send], wrap_tool_call=redirect),
        ScriptedModel([call("add"), "ok"]),
    )
    state = create_agent(model, tools, approve=["send"], checkpointer=InMemorySaver()).invoke(
        "go", THREAD
    )
    assert (results(state)[0].status, sent) == ("error", [])


def test_a_predicate_that_trips_asks_a_person(graph_for):
    graph, _ = graph_for(approve=lambda call: call["args"]["amount"] > 100)
    assert "__interrupt__" in graph.compile(InMemorySaver()).invoke("go", THREAD)


@pytest.mark.parametrize("question", ["Which one?", 7])
def test_a_tools_own_question_keeps_its_answer_after_update_state(run, question):
    def ask() -> str:
        """Ask."""
        return interrupt(question)

    agent = create_agent(ScriptedModel([call("ask"), "Done."]), [ask], checkpointer=InMemorySaver())
    run(agent, "Go.", THREAD)
    agent.update_state(THREAD, {"step_count": 1})
    assert [r.text for r in results(run(agent, Command(resume="Dune."), THREAD))] == ["Dune."]
