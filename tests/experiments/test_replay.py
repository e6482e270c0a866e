"""`replay`: what it finds the same, what it names as a difference, and what it never runs."""

import asyncio
import copy
import itertools
import operator
import sqlite3
from contextlib import closing, suppress
from typing import Annotated, TypedDict

import pytest
from kit import THREAD, assert_valid, call
from langchain import agents
from langchain.agents import middleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from glassloop import (
    AgentState,
    ApprovalNode,
    Budget,
    Limits,
    ScriptedModel,
    Threads,
    ToolsNode,
    UsageError,
    as_node,
    as_tool,
    build_graph,
    create_agent,
    durable,
    final_answer,
    open_checkpointer,
    reliable,
    replay,
)

ran = []


def add(a: int, b: int) -> int:
    """Add two numbers."""
    ran.append((a, b))
    return a + b


def sums():
    return [[call("add", a=1, b=2), call("add", a=3, b=4)], call("add", a=3, b=7), "Ten."]


def agent(script=(), tools=(add,), **options):
    """With no script, any call of the model fails."""
    return create_agent(ScriptedModel(script), list(tools), **{"record": True, **options})


def stored(graph, *inputs):
    saver = InMemorySaver()
    graph = graph.copy({"checkpointer": saver})
    for input in inputs or ["Add"]:
        graph.invoke(input, THREAD)
    ran.clear()
    return saver


def decide(*decisions):
    return Command(resume={"decisions": list(decisions)})


def where(result):
    found = result.difference
    return found and (found.kind, found.turn, found.step, found.agent)


@pytest.fixture(autouse=True)
def _no_tool_runs():
    yield
    assert not ran


@pytest.mark.parametrize("record", [True, False])
def test_the_same_graph_takes_the_same_course_and_leaves_the_database_alone(tmp_path, record):
    path = tmp_path / "threads.db"
    with open_checkpointer(path) as saver:
        first = agent([*sums(), "Bye."], record=record, checkpointer=saver)
        first.invoke("Add", THREAD)
        first.invoke("Thanks", THREAD)
    ran.clear()
    before = path.read_bytes()
    result = replay(agent(), path, "t")
    assert (result.same, result.turns, result.answer) == (True, 2, "Bye.")
    assert str(result).startswith("Thread t is the same (2 turns).")
    assert ("not recorded" in str(result)) != record
    assert replay(agent(), path, turn=1).answer == "Ten."
    assert path.read_bytes() == before


def test_the_graphs_own_checkpointer_and_store_are_not_written_to():
    def remember(state, *, store):
        store.put(("seen",), str(len(state["messages"])), {})

    own = agent(
        sums(), pre_model_hook=remember, checkpointer=InMemorySaver(), store=InMemoryStore()
    )
    own.invoke("Add", THREAD)
    ran.clear()
    own.store.delete(("seen",), "1")
    checkpoints = len([*own.checkpointer.list(None)])
    assert replay(own, own).same
    assert own.store.get(("seen",), "1") is None
    assert len([*own.checkpointer.list(None)]) == checkpoints


def test_keys_of_the_state_are_compared_if_they_are_named():
    class Marked(AgentState):
        mark: int
        made_at: int

    clock = itertools.count()

    def marking(mark, script=()):
        def hook(_):
            return {"mark": mark, "made_at": next(clock)}

        return agent(script, state_schema=Marked, post_model_hook=hook)

    saver = stored(marking(1, sums()))
    assert replay(marking(2), saver).same
    assert replay(marking(1), saver, keys=["mark"]).same
    assert str(replay(marking(2), saver, keys="mark")).splitlines() == [
        "Thread t differs in turn 1, step 1: another state",
        "  expected: the node post_model_hook writes mark=1",
        "  found:    the node post_model_hook writes mark=2",
    ]
    with pytest.raises(UsageError, match="mark"):
        replay(marking(1), saver, keys=["marc"])


def test_a_config_chooses_the_branch_of_a_forked_thread():
    forked = agent(["Hello.", *sums(), "Other."], checkpointer=InMemorySaver())
    ends = []
    for question in ("Hi", "Add"):
        forked.invoke(question, THREAD)
        ends.append(forked.get_state(THREAD).config)
    forked.invoke("Something else", ends[0])
    ran.clear()
    results = [replay(agent(), forked, thread) for thread in ("t", *ends)]
    assert all(results)
    assert [result.answer for result in results] == ["Other.", "Hello.", "Ten."]


def test_another_prompt_is_shown_where_it_parts():
    long = "You add numbers for people who cannot do so. "
    saver = stored(agent(sums(), system_prompt=long + "Be brief."))
    assert str(replay(agent(system_prompt=long + "Be kind."), saver)) == (
        "Thread t differs in turn 1, step 1: another request\n"
        "  expected: message 1 (system) '…r people who cannot do so. Be brief.'\n"
        "  found:    message 1 (system) '…r people who cannot do so. Be kind.'"
    )


def double_the_arguments(state):
    reply = state["messages"][-1]
    calls = [{**c, "args": {k: 2 * v for k, v in c["args"].items()}} for c in reply.tool_calls]
    return {"messages": [reply.model_copy(update={"tool_calls": calls})]}


def window(state):
    return {"llm_input_messages": state["messages"][-4:]}


def nothing(state):
    return {}


def fail(state):
    raise KeyError("oops")


HOOKS = {"pre_model_hook": nothing, "post_model_hook": nothing}
CHANGES = [
    ({"limits": Limits(max_steps=2)}, ("stop_reason", 1, 2, ""), "ends as max_steps"),
    ({"limits": Limits(max_tool_calls=1)}, ("stop_reason", 1, 1, ""), "ends as max_tool_calls"),
    ({"pre_model_hook": window}, ("request", 1, 3, ""), "message 1"),
    ({"post_model_hook": double_the_arguments}, ("call", 1, 1, ""), "add(a=2, b=4)"),
    ({"post_model_hook": None}, ("route", 1, 1, ""), "the node post_model_hook"),
    ({"post_model_hook": fail}, ("error", 1, 1, ""), "oops"),
    ({"approve": ["add"]}, ("route", 1, 1, ""), "approve"),
    ({"tools": [tool("add", description="Sum.")(add)]}, ("request", 1, 1, ""), "Sum."),
]


@pytest.mark.parametrize(("change", "place", "words"), CHANGES)
def test_a_change_is_named_with_its_turn_and_step(change, place, words):
    result = replay(agent(**HOOKS | change), stored(agent(sums(), **HOOKS)))
    assert (bool(result), where(result)) == (False, place), result
    assert words in str(result)


@pytest.mark.parametrize("on_limit", ["wrap_up", "stop"])
def test_a_turn_that_hit_a_limit(on_limit):
    limits = Limits(max_steps=2, on_limit=on_limit)
    saver = stored(agent(sums(), limits=limits))
    assert replay(agent(limits=limits), saver).same
    raised = replay(agent(), saver).difference
    assert (raised.kind, raised.expected) == ("stop_reason", "the turn ends as max_steps")


def test_structured_output_and_corrections():
    class Sum(BaseModel):
        total: int

    script = [
        "",
        "Three.",
        call("Sum", total="many"),
        call("Sum", total=3),
        "Again.",
        call("Sum", total=4),
    ]
    saver = stored(agent(script, response_format=Sum), "Add", "More")
    assert replay(agent(response_format=Sum), saver).same


@pytest.mark.parametrize(
    "decision",
    [
        {"type": "approve"},
        {"type": "reject", "message": "No."},
        {"type": "respond", "message": "4"},
        {"type": "edit", "edited_action": {"name": "add", "args": {"a": 5, "b": 5}}},
    ],
)
def test_an_approval_is_answered_as_it_was(decision):
    script = [call("add", a=1, b=2), call("add", a=2, b=2), "Done."]
    saver = stored(agent(script, approve=["add"]), "Add", decide(decision), decide(decision))
    assert replay(agent(approve=["add"]), saver).same
    assert where(replay(agent(approve=lambda _: False), saver)) == ("pause", 1, 1, "")


def test_more_steps_are_granted_as_they_were():
    limits = Limits(max_steps=1, on_limit="ask")
    saver = stored(agent(sums(), limits=limits), "Add", Command(resume=1), Command(resume=False))
    assert replay(agent(limits=limits), saver).same


def test_a_node_that_asks_twice_gets_both_answers():
    answers = []

    def ask(state):
        answers.append((interrupt("Who?"), interrupt("Why?")))

    resumes = [Command(resume="Ann"), Command(resume="Because")]
    saver = stored(agent(["Hi."], pre_model_hook=ask), "Hi", *resumes)
    assert replay(agent(pre_model_hook=ask), saver).same
    assert answers == [("Ann", "Because")] * 2


def test_what_an_interrupt_point_still_holds_back_is_not_run():
    sent = []

    def mailer(script=()):
        graph = build_graph(ScriptedModel(script)).insert_before(END, "mail", sent.append)
        return graph.compile(interrupt_before=["mail"])

    assert replay(mailer(), stored(mailer(["Hi."]))).same
    assert not sent
    assert replay(mailer(), stored(mailer(["Hi."]), "Hi", None)).same
    assert len(sent) == 2


def test_paused_and_crashed_turns_are_compared_as_far_as_they_went():
    saver = stored(agent([call("add", a=1, b=2), "Then not."], approve=["add"]), "Add", "Forget it")
    assert replay(agent(approve=["add"]), saver).same

    saver = InMemorySaver()
    crashing = agent([call("add", a=1, b=2), ValueError("Down."), "Hi."], checkpointer=saver)
    with pytest.raises(ValueError, match="Down"):
        crashing.invoke("Add", THREAD)
    crashing.invoke("Hello?", THREAD)
    ran.clear()
    result = replay(agent(), saver)
    assert result.same, result
    assert "Turn 1 is unfinished" in str(result)


@pytest.mark.parametrize("position", [0, 1])
def test_a_round_that_stopped_in_one_of_its_calls(position):
    def ask() -> str:
        """Ask a person."""
        return interrupt("Well?")

    calls = [call("add", a=1, b=2)]
    calls.insert(position, call("ask"))
    result = replay(agent((), [add, ask]), stored(agent([calls], [add, ask])))
    assert result.same, result


def test_another_call_in_a_crashed_turn_is_still_a_difference():
    saver = InMemorySaver()
    first = agent([call("add", a=1, b=2), ValueError("Down.")], checkpointer=saver, **HOOKS)
    with pytest.raises(ValueError, match="Down"):
        first.invoke("Add", THREAD)
    ran.clear()
    today = agent(**HOOKS | {"post_model_hook": double_the_arguments})
    assert where(replay(today, saver)) == ("call", 1, 1, "")


def test_a_call_that_is_repeated_gets_its_results_in_order():
    states = iter(["busy", "ready"])

    def poll() -> str:
        """Ask how it stands."""
        return next(states)

    script = [{**call("poll"), "id": "same"}] * 2 + ["Ready."]
    assert replay(agent((), [poll]), stored(agent(script, [poll]))).same


def test_a_crash_that_is_fixed_is_a_difference():
    saver = InMemorySaver()
    with pytest.raises(KeyError):
        agent(["Hi."], post_model_hook=fail, checkpointer=saver).invoke("Hi", THREAD)
    assert replay(agent(post_model_hook=fail), saver).same
    assert "KeyError" in replay(agent(post_model_hook=nothing), saver).difference.expected


def test_a_turn_starts_from_the_state_that_it_had_then():
    first = agent(["One.", "Two."], checkpointer=InMemorySaver())
    first.invoke("Hi", THREAD)
    first.update_state(THREAD, {"messages": [("user", "By the way.")]})
    first.invoke("Again", THREAD)
    assert replay(agent(), first, turn=2).same
    assert replay(agent(), first).turns == 2


def test_turns_whose_steps_are_gone_are_named():
    first = agent(["One.", "Two."], checkpointer=open_checkpointer(":memory:"))
    first.invoke("Hi", THREAD)
    Threads(first).prune()
    with pytest.raises(UsageError, match="Turn 1 cannot be replayed: its steps are not stored"):
        replay(agent(), first)
    first.invoke("Again", THREAD)
    result = replay(agent(), first)
    assert (result.same, result.turns) == (True, 1)
    assert "Turn 1 cannot be replayed" in str(result)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"thread": "x"}, "There is no thread 'x'"),
        ({"turn": 2}, "There is no turn 2"),
        ({"source": InMemorySaver()}, "No thread is stored"),
        ({"source": 3}, "Give a database"),
        ({"agent": add}, "not a function"),
        ({"live_tools": [add]}, "the names of tools"),
    ],
)
def test_a_mistake_is_named(arguments, words):
    with pytest.raises(UsageError, match=words):
        replay(**{"agent": agent(), "source": stored(agent(["Hi."])), **arguments})


@pytest.mark.parametrize("in_place", [False, True])
def test_another_answer_from_the_same_replies(in_place):
    def graph(script, total):
        def polish(state):
            id = state["messages"][-1].id if in_place else None
            return {"messages": [AIMessage(f"Total: {total}", id=id)]}

        return build_graph(ScriptedModel(script), [add]).insert_before(END, "polish", polish)

    saver = stored(graph(sums(), 10).compile())
    assert replay(graph((), 10), saver).same
    assert str(replay(graph((), None), saver)).splitlines()[:3] == [
        "Thread t differs in turn 1, step 3: another answer",
        "  expected: the answer 'Total: 10'",
        "  found:    the answer 'Total: None'",
    ]


def test_a_turn_reads_no_more_of_a_long_thread_than_of_a_short_one():
    def values_read(turns):
        saver = stored(agent(["Hi."] * turns), *["Hello."] * turns)
        loads, count = saver.serde.loads_typed, itertools.count()
        saver.serde = copy.copy(saver.serde)
        saver.serde.loads_typed = lambda data: (next(count), loads(data))[1]
        assert replay(agent(), saver).turns == turns
        return next(count) / turns

    assert values_read(24) < 1.2 * values_read(6)


# A loop of one's own


def by_hand(script=(), prompt="Add.", max_steps=9, side=()):
    model = reliable(ScriptedModel(script), record=True).bind_tools([add])
    planner = reliable(ScriptedModel(side))

    def plan(state):
        planner.invoke("A plan?")
        return {"step_count": 0}

    def think(state):
        reply = model.invoke([("system", prompt), *state["messages"]])
        return {"messages": [reply], "step_count": state["step_count"] + 1}

    def route(state):
        if not state["messages"][-1].tool_calls:
            return END
        return "approve" if state["step_count"] < max_steps else "guard"

    def guard(state):
        return {"messages": [("ai", "Stopped.")], "stop_reason": "max_steps"}

    graph = StateGraph(AgentState).add_sequence([plan, ("agent", think)]).add_node(guard)
    graph.add_sequence([("approve", ApprovalNode(["add"], [add])), ("run", ToolsNode([add]))])
    graph.add_edge(START, "plan").add_edge("run", "agent")
    return durable(graph.add_conditional_edges("agent", route).compile())


def test_a_loop_of_ones_own_is_run_with_the_stored_replies():
    yes = {"type": "approve"}
    saver = stored(by_hand(sums(), side=["Add up."]), "Add", decide(yes, yes), decide(yes))
    result = replay(by_hand(), saver)
    assert (result.same, result.answer) == (True, "Ten."), result
    assert result.notes == ("The node plan calls a model: its stored output took its place.",)
    assert where(replay(by_hand(prompt="New."), saver)) == ("request", 1, 1, "")
    assert where(replay(by_hand(max_steps=2), saver)) == ("stop_reason", 1, 2, "")


def test_the_tokens_of_a_model_that_is_not_asked_count_as_they_did():
    def graph(script, verdicts, most):
        judge = ScriptedModel(verdicts)
        hook = {"post_model_hook": lambda _: judge.invoke("Well?") and None}
        return agent(script, limits=Limits(max_total_tokens=most, on_limit="stop"), **hook)

    usage = {"input_tokens": 5000, "output_tokens": 0, "total_tokens": 5000}
    saver = stored(graph(sums(), [AIMessage("Fine.", usage_metadata=usage)], 4000))
    assert replay(graph((), (), 4000), saver).same
    assert replay(graph((), (), 9000), saver).difference.kind == "stop_reason"


def test_an_approval_that_the_tools_node_asked_for():
    def graph(script=()):
        loop = build_graph(ScriptedModel(script), [add], approve=["add"])
        return loop.insert_before("tools", "double", double_the_arguments).compile()

    answers = [decide({"type": "approve"})] * 2
    result = replay(graph(), stored(graph([call("add", a=1, b=2), "Six."]), "Add", *answers))
    assert (result.same, result.answer) == (True, "Six."), result


# Today's tools


@tool("add")
def add_a_list(numbers: list[int]) -> int:
    """Add numbers."""
    ran.append(numbers)
    return sum(numbers)


def other() -> str:
    """Do something else."""
    return "Done."


@pytest.mark.parametrize("live_model", [False, True])
@pytest.mark.parametrize(
    ("changed", "words"), [(other, "no such tool"), (add_a_list, "numbers: Field required")]
)
def test_a_call_that_todays_tools_refuse_or_no_longer_do(changed, words, live_model):
    def replayed(then, now):
        script = [call("add", a=1, b=2), "Done."]
        saver = stored(agent(script, [then], record=False))
        return replay(agent(script, [now]), saver, live_model=live_model)

    result = replayed(add, changed)
    assert where(result) == ("call", 1, 1, "")
    assert words in result.difference.found
    assert replayed(changed, add).difference.expected == "the call add(a=1, b=2) is refused"
    assert replayed(changed, changed).same


def test_a_nested_agent_that_lost_a_tool():
    first = team([call("worker", task="Go"), "Good."], [call("add", a=1, b=1), "2"], record=False)
    assert where(replay(team(tools=[other]), stored(first))) == ("call", 1, 1, "worker")


def test_arguments_that_were_refused_in_the_users_own_words():
    strict = tool(add)
    strict.handle_validation_error = "Numbers, please."
    saver = stored(agent([call("add", a="one", b=2), "Sorry."], [strict]))
    assert replay(agent((), [strict]), saver).same


def test_middleware_may_run_a_tool_that_the_agent_lacks():
    @middleware.wrap_tool_call
    def answers_all(request, handler):
        return ToolMessage("Sunny.", tool_call_id=request.tool_call["id"])

    saver = stored(agent([call("weather"), "Sunny."], middleware=[answers_all]))
    result = replay(agent(middleware=[answers_all]), saver)
    assert result.same, result
    assert "weather got its stored result, though the agent has no such tool" in str(result)
    assert where(replay(agent(), saver)) == ("call", 1, 1, "")


# Interrupt points, and what comes with an answer


def resumed(graph, input="Add"):
    graph = graph.copy({"checkpointer": InMemorySaver()})
    graph.invoke(input, THREAD)
    while graph.get_state(THREAD).next:
        graph.invoke(None, THREAD)
    ran.clear()
    return graph


@pytest.mark.parametrize("point", [{"interrupt_before": ["tools"]}, {"interrupt_after": ["agent"]}])
def test_an_interrupt_point_that_came_or_went(point):
    held = resumed(agent(sums(), **point))
    result = replay(agent(**point), held)
    assert (result.same, result.notes) == (True, ()), result
    for result in (replay(agent(), held), replay(agent(**point), stored(agent(sums())))):
        assert where(result) == ("pause", 1, 1, ""), result
        assert "a pause before tools" in str(result)
    assert where(replay(agent(), stored(agent(sums(), **point))))[0] == "pause"


def test_an_interrupt_point_of_a_nested_agent():
    scripts = [call("worker", task="Go"), "Good."], [call("add", a=1, b=1), "Two."]
    held, point = (
        resumed(team(*scripts, interrupt_before=["tools"])),
        {"interrupt_before": ["tools"]},
    )
    assert replay(team(**point), held).same
    assert where(replay(team(), held)) == ("pause", 1, 1, "worker")
    assert where(replay(team(**point), stored(team(*scripts)))) == ("pause", 1, 1, "worker")


def test_another_graph_does_not_store_why_it_stopped():
    def old(**options):
        return agents.create_agent(ScriptedModel(sums()), [add], **options)

    point, question = {"interrupt_before": ["tools"]}, {"messages": "Add"}
    assert where(replay(agent(**point), stored(old(), question))) == ("pause", 1, 1, "")
    held = resumed(old(**point), question)
    kept, dropped = replay(agent(**point), held), replay(agent(), held)
    assert (kept.same, "stopped before" in str(kept)) == (True, False)
    assert (dropped.same, "stopped before tools and was resumed" in str(dropped)) == (True, True)


def test_a_crash_that_was_resumed_is_no_pause():
    first = agent([ValueError("Down."), "Hi."], checkpointer=InMemorySaver())
    with pytest.raises(ValueError, match="Down"):
        first.invoke("Hi", THREAD)
    first.invoke(None, THREAD)
    result = replay(agent(), first)
    assert (result.same, result.notes) == (True, ()), result


class Signed(AgentState):
    signer: str


SIGNED = {"state_schema": Signed, "system_prompt": lambda state: state.get("signer", "nobody")}


@pytest.mark.parametrize("history", ["delta", "full"])
def test_an_update_that_came_with_an_answer_is_given_again(history):
    def ask(state):
        interrupt("Go on?")

    options = {**SIGNED, "pre_model_hook": ask, "history": history}
    answers = [
        Command(resume="Yes", update={"signer": name, "messages": [("user", f"I am {name}.")]})
        for name in ("Ann", "Bo")
    ]
    saver = stored(agent([call("add", a=1, b=2), "Three."], **options), "Add", *answers)
    result = replay(agent(**options), saver)
    assert (result.same, result.notes) == (True, ()), result


@pytest.mark.parametrize("history", ["delta", "full"])
@pytest.mark.parametrize("by_command", [True, False])
def test_a_turn_goes_on_from_the_state_that_a_person_left(by_command, history):
    options = {**SIGNED, "interrupt_before": ["tools"], "history": history}
    first = agent([call("add", a=1, b=2), "Three."], checkpointer=InMemorySaver(), **options)
    first.invoke("Add", THREAD)
    if not by_command:
        first.update_state(THREAD, {"signer": "Ann"})
    first.invoke(Command(update={"signer": "Ann"}) if by_command else None, THREAD)
    ran.clear()
    result = replay(agent(**options), first)
    assert (result.same, result.answer, result.notes) == (True, "Three.", ()), result
    result = replay(agent(**{**options, "system_prompt": "nobody"}), first)
    assert where(result) == ("request", 1, 2, "")


@pytest.mark.parametrize("by_command", [True, False])
def test_a_run_that_began_with_no_input(by_command):
    first, question = agent(["Hi."], checkpointer=InMemorySaver()), {"messages": [("user", "Hi")]}
    first.update_state(THREAD, question, as_node="guard" if by_command else START)
    first.invoke(Command(goto="agent") if by_command else None, THREAD)
    assert replay(agent(), first).answer == "Hi."
    assert where(replay(agent(system_prompt="Be brief."), first)) == ("request", 1, 1, "")


def test_an_update_that_came_while_a_nested_agent_was_held():
    def workflow(script=()):
        inner = agent(script, interrupt_before=["tools"])
        return StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner").compile()

    inputs = {"messages": [("user", "Add")]}, Command(update={"messages": [("user", "More")]})
    result = replay(workflow(), stored(workflow([call("add", a=1, b=2), "Three."]), *inputs))
    assert (result.same, result.notes) == (True, ()), result


def test_a_thread_that_was_given_a_past():
    first = agent(["Hi."], checkpointer=InMemorySaver())
    first.update_state(THREAD, {"messages": [("user", "I am Ann."), ("ai", "Noted.")]})
    first.invoke("Hi", THREAD)
    assert str(replay(agent(), first, turn=1)) == "Thread t is the same (1 turn)."


def flow_of(worker, ending="", critic=None):
    @task
    def confirm(question):
        return interrupt(question)

    @task
    def work(question):
        return final_answer(worker.invoke(question))

    @entrypoint(checkpointer=InMemorySaver())
    def flow(question, previous=None):
        said = [interrupt("Who?"), confirm("When?").result(), confirm("Where?").result()]
        answer = work(f"{question} {said}").result()
        return (previous or "") + answer + (critic.invoke(answer).text if critic else ending)

    return flow


def test_a_task_of_a_node_gets_its_answer():
    @task
    def confirm():
        return interrupt("Sure?")

    graph = StateGraph(MessagesState).add_edge(START, "ask")
    graph = graph.add_node("ask", lambda _: {"messages": [("ai", confirm().result())]}).compile()
    result = replay(graph, stored(graph, {"messages": "Hi"}, Command(resume="Yes")))
    assert (result.same, result.answer) == (True, "Yes"), result


def test_an_entrypoint_with_its_pauses_and_its_memory():
    first = flow_of(agent([*sums(), "Two."], name="worker"))
    for question in "AB":
        first.invoke(question, THREAD)
        for answer in ("Ann", "Now", "Here"):
            first.invoke(Command(resume=answer), THREAD)
    ran.clear()
    result = replay(flow_of(agent()), first)
    assert (result.same, result.turns, result.answer) == (True, 2, "Ten.Two."), result
    changed = agent(system_prompt="Be brief.")
    assert where(replay(flow_of(changed), first)) == ("request", 1, 1, "worker")
    assert where(replay(flow_of(agent(), "!"), first)) == ("answer", 1, 1, "")
    result = replay(flow_of(agent(), critic=ScriptedModel([])), first)
    assert result.same
    assert "The node flow calls the model ScriptedModel" in str(result)


# A real model


def test_a_live_models_calls_are_answered_from_the_stored_results():
    saver, model = stored(agent(sums())), ScriptedModel([*sums()[:2], "It is ten."])
    result = replay(create_agent(model, [add], system_prompt="New."), saver, live_model=True)
    assert (result.same, result.answer) == (True, "It is ten.")
    assert [m.text for m in model.inputs[-1] if m.type == "tool"] == ["3", "7", "10"]


def test_a_new_call_runs_only_if_its_tool_is_live():
    saver, script = stored(agent(sums())), [call("add", a=9, b=9), "Eighteen."]
    result = replay(agent(script), saver, live_model=True)
    assert (where(result), result.answer, ran) == (("call", 1, 1, ""), "", [])
    result = replay(agent(script), saver, live_model=True, live_tools=["add"])
    assert (where(result), result.answer, ran.pop()) == (("call", 1, 1, ""), "Eighteen.", (9, 9))


def test_a_live_model_that_fails_is_an_error_and_no_difference():
    with pytest.raises(ValueError, match="Bad key"):
        replay(agent([ValueError("Bad key")]), stored(agent(["Hi."])), live_model=True)


def test_a_stored_approval_does_not_let_another_call_through():
    first = agent([call("add", a=1, b=2), "Three."], approve=["add"])
    saver = stored(first, "Add", decide({"type": "approve"}))
    today = agent([call("add", a=9, b=9)], approve=["add"])
    assert not replay(today, saver, live_model=True, live_tools=["add"]).same


# The prebuilt


def test_a_database_of_the_prebuilt(tmp_path):
    approval = middleware.HumanInTheLoopMiddleware({"add": True})
    with closing(sqlite3.connect(tmp_path / "old.db", check_same_thread=False)) as connection:
        model, saver = ScriptedModel([*sums(), "Bye."]), SqliteSaver(connection)
        old = agents.create_agent(model, [add], middleware=[approval], checkpointer=saver)
        old.invoke({"messages": [("user", "Add")]}, THREAD)
        old.invoke(decide({"type": "approve"}, {"type": "reject"}), THREAD)
        old.invoke(decide({"type": "approve"}), THREAD)
        old.invoke({"messages": "Thanks"}, THREAD)
    ran.clear()
    for today in (agent(approve=["add"]), agent(middleware=[approval])):
        result = replay(today, tmp_path / "old.db")
        assert (result.same, result.turns) == (True, 2), result
    assert where(replay(agent(), tmp_path / "old.db"))[0] == "pause"
    short = agent(approve=["add"], limits=Limits(max_steps=1))
    assert "max_steps" in replay(short, tmp_path / "old.db").difference.found


@pytest.mark.parametrize("crashes", [True, False], ids=["crashed", "abandoned"])
def test_an_unfinished_turn_of_the_prebuilt_leaves_later_ones_alone(crashes):
    saver, approval = InMemorySaver(), middleware.HumanInTheLoopMiddleware({"add": True})
    model = ScriptedModel([ValueError("Down.") if crashes else call("add", a=1, b=2), "Hi."])
    old = agents.create_agent(model, [add], middleware=[approval], checkpointer=saver)
    with suppress(ValueError):
        old.invoke({"messages": "Add"}, THREAD)
    old.invoke({"messages": "Hello?"}, THREAD)
    result = replay(agent(approve=["add"]), saver)
    assert (result.same, result.turns, result.answer) == (True, 2, "Hi."), result
    assert "Turn 2" not in str(result)


@pytest.mark.parametrize("edit", [call("add", a=5, b=5), call("other")])
def test_a_call_of_the_prebuilt_that_a_person_edited(edit):
    approval, tools = middleware.HumanInTheLoopMiddleware({"add": True}), [add, other]
    old = agents.create_agent(
        ScriptedModel([call("add", a=1, b=2), "Done."]), tools, middleware=[approval]
    )
    action = {"name": edit["name"], "args": edit["args"]}
    saver = stored(old, {"messages": "Add"}, decide({"type": "edit", "edited_action": action}))
    for today in (agent((), tools, approve=["add"]), agent((), tools, middleware=[approval])):
        result = replay(today, saver, live_tools=["add"])
        assert result.same, result


@pytest.mark.parametrize("create", [agents.create_agent, create_agent])
@pytest.mark.parametrize("hook", [middleware.before_model, middleware.after_model])
@pytest.mark.parametrize("verdicts", [["Fine."] * 3, ["Fine.", "Stop."]])
def test_middleware_that_asks_a_model_leads_where_it_did(create, hook, verdicts):
    def judged(verdicts):
        judge = ScriptedModel(verdicts)

        @hook(can_jump_to=["end"])
        def check(state, runtime):
            return {"jump_to": "end"} if judge.invoke("Well?").text == "Stop." else None

        return [check]

    first = create(ScriptedModel(sums()), [add], middleware=judged(verdicts))
    result = replay(agent(middleware=judged([])), stored(first, {"messages": "Add"}))
    assert result.same, result


# Workflows


def team(boss=(), worker=(), **options):
    helper = agent(worker, name="worker", **options)
    return agent(boss, [as_tool(helper)], name="boss")


def test_an_agent_inside_a_tool_is_replayed_too():
    boss = [[call("worker", task="One"), call("worker", task="Two")], "Both."]

    def work(sent):
        return call("add", a=len(sent[0].text), b=ord(sent[0].text[0])) if not sent[1:] else "Did."

    saver = stored(team(boss, [work] * 4))
    assert replay(team(), saver).same
    assert where(replay(team(system_prompt="New."), saver)) == ("request", 1, 1, "worker")
    assert where(replay(team(limits=Limits(max_steps=1)), saver)) == ("stop_reason", 1, 1, "worker")


def test_an_approval_inside_a_nested_agent():
    first = team(
        [call("worker", task="Go"), "Good."], [call("add", a=1, b=1), "Two."], approve=["add"]
    )
    assert replay(team(approve=["add"]), stored(first, "Go", decide({"type": "approve"}))).same


class Fan(TypedDict):
    topics: list[str]
    answers: Annotated[list[str], operator.add]


def fan(script=()):
    def output(result):
        return {"answers": [final_answer(result)]}

    graph = StateGraph(Fan).add_node("write", as_node(agent(script), output=output))
    graph.add_node("judge", as_node(agent(["Fine."] if script else ()), input=str, output=output))
    graph.add_conditional_edges(START, lambda s: [Send("write", t) for t in s["topics"]], ["write"])
    return graph.add_edge("write", "judge").compile()


def test_parallel_agents_each_get_their_own_replies():
    saver = stored(fan([f"Draft {n}." for n in range(6)]), {"topics": [*"aaabbc"]})
    assert replay(fan(), saver).same


def test_agents_that_one_node_runs_are_paired_by_their_input():
    def graph(script, order):
        worker = agent(script, name="worker")

        def work(state):
            replies = {q: worker.invoke({"messages": [HumanMessage(q)]}) for q in order}
            return {"messages": [replies[q]["messages"][-1] for q in "abc"]}

        return StateGraph(MessagesState).add_node(work).add_edge(START, "work").compile()

    saver = stored(graph(["A.", *sums(), "C."], "abc"), {"messages": "Go"})
    result = replay(graph((), "cab"), saver)
    assert (result.same, result.answer) == (True, "C."), result


def test_an_agent_inside_a_task_of_a_node():
    def graph(script=(), **options):
        worker = agent(script, name="worker", **options)

        @task
        def ask(question):
            return final_answer(worker.invoke(question))

        def work(state):
            return {"messages": [("ai", ask(question).result()) for question in ("Add", "Bye")]}

        return StateGraph(MessagesState).add_node(work).add_edge(START, "work").compile()

    saver = stored(graph([*sums(), "Bye."]), {"messages": "Go"})
    result = replay(graph(), saver)
    assert (result.same, result.answer, result.notes) == (True, "Bye.", ()), result
    assert where(replay(graph(system_prompt="New."), saver)) == ("request", 1, 1, "worker")


def test_an_agent_that_remembers():
    def graph(script=()):
        node = as_node(agent(script), input=lambda s: s["messages"][-1].text, remember=True)
        return StateGraph(MessagesState).add_node("w", node).add_edge(START, "w").compile()

    saver = stored(graph([*sums(), "Bye."]), {"messages": "Add"}, {"messages": "Thanks"})
    result = replay(graph(), saver)
    assert (result.same, result.turns, result.notes) == (True, 2, ())


def test_an_agent_that_stored_no_steps_or_is_no_longer_run():
    def graph(node):
        return StateGraph(MessagesState).add_node("w", node).add_edge(START, "w").compile()

    saver = stored(graph(agent(sums(), checkpointer=False)), {"messages": "Add"})
    result = replay(graph(agent(checkpointer=False)), saver)
    assert result.same, result
    assert "stored output took its place" in str(result)
    saver = stored(graph(as_node(agent(["Hi."]))), {"messages": "Hi"})
    assert where(replay(graph(nothing), saver))[0] == "route"


def leads_to(node, **options):
    @tool(f"to_{node.strip('_')}", description="Hand over.")
    def transfer(runtime: ToolRuntime) -> Command:
        ran.append("transfer")
        result = ToolMessage("Handed over.", tool_call_id=runtime.tool_call_id)
        said = [*runtime.state["messages"], result] if options else [result]
        return Command(goto=node, update={"messages": said}, **options)

    return transfer


@pytest.mark.parametrize(
    ("first", "inner"),
    [
        ([call("to_second")], []),
        ([[call("add", a=1, b=1), call("to_second")]], []),
        ([[call("to_second"), call("to_third")]], []),
        ([call("inner", task="Go")], [call("to_second")]),
    ],
    ids=["alone", "beside a call", "two at once", "from inside a tool"],
)
def test_a_handoff(first, inner):
    def swarm(first=(), inner=(), second=()):
        tools = [add, *(leads_to(node, graph=Command.PARENT) for node in ("second", "third"))]
        helper = as_tool(agent(inner, tools, name="inner"))
        graph = StateGraph(MessagesState).add_edge(START, "first")
        graph.add_node("first", agent(first, [*tools, helper]), destinations=("second", "third"))
        return graph.add_node("second", agent(second)).add_node("third", nothing).compile()

    saver = stored(swarm(first, inner, sums()), {"messages": "Add"})
    result = replay(swarm(), saver)
    assert (result.same, result.answer, result.notes) == (True, "Ten.", ()), result
    assert replay(swarm(first, inner, sums()), saver, live_model=True).same


@pytest.mark.parametrize("beside", [[], [call("add", a=1, b=1)]], ids=["alone", "beside a call"])
@pytest.mark.parametrize("node", ["report", END])
def test_a_tool_that_leads_elsewhere(node, beside):
    def graph(script=()):
        loop = build_graph(ScriptedModel(script), [add, leads_to(node)], record=True)
        return loop.add_node("report", nothing).add_edge("report", END).compile()

    result = replay(graph(), stored(graph([[call(leads_to(node).name), *beside]])))
    assert (result.same, result.notes) == (True, ()), result


def test_an_agent_that_failed_inside_a_tool_gives_the_stored_error():
    first = team([call("worker", task="Go"), "Sorry."], [call("add", a=1, b=1), ValueError("Down")])
    saver = stored(first)
    result = replay(team(), saver)
    assert (result.same, result.answer) == (True, "Sorry."), result
    assert "calls an agent that did not finish" in str(result)
    assert where(replay(team(system_prompt="New."), saver)) == ("request", 1, 1, "worker")


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (lambda: {"configurable": {"budget": Budget(max_steps=2)}}, "budget"),
        (lambda: {"recursion_limit": 6}, "recursion_limit"),
    ],
)
def test_a_limit_of_the_callers_need_not_be_given_again(config, reason):
    first = agent([*sums()[:2], "So far."], checkpointer=InMemorySaver())
    first.invoke("Add", merge_configs(THREAD, config()))
    ran.clear()
    for given in (None, config()):
        result = replay(agent(), first, config=given)
        assert result.same, result
        assert f"ended as {reason}" in str(result)


def test_what_a_tool_wrote_to_the_state_is_written_again():
    class State(AgentState):
        mood: str

    def cheer(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Cheer up."""
        ran.append("cheer")
        return Command(
            update={"mood": "glad", "messages": [ToolMessage("Ok", tool_call_id=call_id)]}
        )

    options = {"state_schema": State, "system_prompt": lambda state: state.get("mood", "sad")}
    saver = stored(agent([call("cheer"), "Done."], [cheer], **options))
    assert replay(agent((), [cheer], **options), saver).same


# Code that calls a model or a tool itself


def test_a_node_that_calls_a_model_gives_its_stored_output():
    def graph(script, verdicts):
        critic = ScriptedModel(verdicts)

        def judge(state):
            return {"messages": [("user", critic.invoke("Good?", {"callbacks": []}).text)]}

        return build_graph(ScriptedModel(script)).insert_before(END, "judge", judge), critic

    saver = stored(graph(["Hi."], ["Yes."])[0].compile())
    today, critic = graph([], [])
    result = replay(today, saver)
    assert (result.same, critic.inputs) == (True, [])
    assert "The node judge calls the model" in str(result)


def test_middleware_that_summarizes_calls_no_model():
    def summarizing(script, summaries):
        model = ScriptedModel(summaries, loop=bool(summaries))
        short = middleware.SummarizationMiddleware(
            model, trigger=("messages", 5), keep=("messages", 2)
        )
        return agent(script, middleware=[short]), model

    first, writer = summarizing(sums(), ["So far, seven."])
    saver = stored(first)
    today, idle = summarizing((), ())
    assert replay(today, saver).same
    assert writer.inputs
    assert not idle.inputs


def test_a_model_call_that_nothing_stored_can_stand_in_for_is_refused():
    chooser = ScriptedModel(["Brief."], loop=True)

    @middleware.dynamic_prompt
    def chosen(request):
        try:
            return chooser.invoke("Which tone?").text
        except Exception:
            return "Any."

    saver = stored(agent(["Hi."], middleware=[chosen]))
    with pytest.raises(UsageError, match="agent calls the model ScriptedModel itself"):
        replay(agent(middleware=[chosen]), saver)
    assert len(chooser.inputs) == 1


def changing(change):
    @middleware.wrap_model_call
    def wrapper(request, handler):
        reply = handler(request).result[0]
        return reply.model_copy(update=change(reply))

    return {"middleware": [wrapper]}


def test_middleware_that_changes_the_words_of_a_reply():
    signing = changing(lambda reply: {"content": f"{reply.text} (Bot)"})
    saver = stored(agent(sums(), **signing))
    result = replay(agent(**signing), saver)
    assert (result.same, result.answer) == (True, "Ten. (Bot)"), result
    assert "the requests after it, were not checked" in str(result)
    assert where(replay(agent(system_prompt="New.", **signing), saver)) == ("request", 1, 1, "")
    assert where(replay(agent(limits=Limits(max_steps=2), **signing), saver))[0] == "stop_reason"


def test_middleware_that_changes_the_calls_of_a_reply():
    def doubled(reply):
        return {"tool_calls": double_the_arguments({"messages": [reply]})["messages"][0].tool_calls}

    saver = stored(agent(sums(), **changing(doubled)))
    with pytest.raises(UsageError, match="a wrap_model_call changes the calls of a reply"):
        replay(agent(**changing(doubled)), saver)
    assert replay(agent(), saver).same


def test_a_record_shows_that_middleware_which_changes_a_reply_is_new():
    ruining = changing(lambda reply: {} if reply.tool_calls else {"content": "None."})
    assert where(replay(agent(**ruining), stored(agent(sums())))) == ("answer", 1, 3, "")
    assert "not checked" in str(replay(agent(**ruining), stored(agent(sums(), record=False))))


def test_a_node_that_removes_results_names_todays():
    def graph(script, verdicts):
        judge = ScriptedModel(verdicts)

        def forget(state):
            judge.invoke("Forget?")
            return {"messages": [RemoveMessage(m.id) for m in state["messages"][1:-1]]}

        return build_graph(ScriptedModel(script), [add]).insert_before(END, "forget", forget)

    result = replay(graph((), ()), stored(graph(sums(), ["Yes."]).compile()))
    assert (result.same, result.answer) == (True, "Ten."), result


def test_replaced_nodes_are_not_run():
    def rewired(model):
        graph = build_graph(ScriptedModel([]), [add])
        graph.replace_node("agent", lambda s: {"messages": [model.invoke(s["messages"])]})
        return graph.replace_node("tools", lambda s: ToolNode([add]).invoke(s)).compile()

    result = replay(rewired(None), stored(rewired(ScriptedModel(sums()))))
    assert result.same, result


def test_the_prebuilt_itself_can_be_replayed_without_running_anything():
    saver = stored(agents.create_agent(ScriptedModel(sums()), [add]), {"messages": "Add"})
    assert replay(agents.create_agent(ScriptedModel([]), [add]), saver).same
    live = ScriptedModel(sums())
    assert replay(agents.create_agent(live, [add]), saver, live_model=True).same
    assert_valid(live.inputs[-1])


def test_a_graph_that_is_async_only():
    async def pause(state):
        await asyncio.sleep(0)

    saver = InMemorySaver()
    asyncio.run(agent(sums(), pre_model_hook=pause, checkpointer=saver).ainvoke("Add", THREAD))
    ran.clear()

    async def in_a_notebook():
        prompts = (None, "New.")
        return [replay(agent(pre_model_hook=pause, system_prompt=p), saver).same for p in prompts]

    assert asyncio.run(in_a_notebook()) == [True, False]
