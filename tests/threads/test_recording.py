"""`record=True`: what is kept of each model call, what is not, and what it costs."""

import asyncio
import random
import subprocess
import sys

import pytest
from kit import THREAD, add, call
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

from glassloop import ScriptedModel, Threads, as_tool, create_agent, open_checkpointer, replay
from glassloop.threads.reading import read_requests

WORDS = random.Random(0).choices([f"w{n:x}" for n in range(3000)], k=60_000)
PROMPT = " ".join(WORDS[:400])


def page(number: int) -> str:
    """Read a page."""
    return " ".join(WORDS[400 + number * 50 :][:50])


def reader(rounds):
    return ScriptedModel([*(call("page", number=n) for n in range(rounds)), "Read."], loop=True)


def calls_of(saver, namespace=""):
    steps = read_requests(saver, "t", namespace).values()
    return [call for step in steps for request in step for call in request.calls]


def texts(messages):
    return [(m.type, m.content, getattr(m, "tool_calls", None)) for m in messages]


def window(state):
    return {"llm_input_messages": [state["messages"][0], *state["messages"][1:][-4:]]}


def forget(state):
    return {"messages": [RemoveMessage(m.id) for m in state["messages"][1:-4]]}


def clear_old_results(state):
    old, new = state["messages"][:-2], state["messages"][-2:]
    cleared = [m.model_copy(update={"content": "gone"}) if m.type == "tool" else m for m in old]
    return {"llm_input_messages": [*cleared, *new]}


SETUPS = {
    "plain": {"system_prompt": PROMPT},
    "full history": {"system_prompt": PROMPT, "history": "full"},
    "dynamic prompt": {"system_prompt": lambda s: f"Step {len(s['messages'])}. {PROMPT}"},
    "window": {"system_prompt": PROMPT, "pre_model_hook": window},
    "removal": {"system_prompt": PROMPT, "pre_model_hook": forget},
    "edited results": {"system_prompt": PROMPT, "pre_model_hook": clear_old_results},
    "folded thread": {"prompt": lambda s: "\n".join(m.text for m in s["messages"])},
}


@pytest.mark.parametrize("setup", SETUPS)
def test_each_call_is_read_back_as_the_model_got_it(setup):
    model, saver = reader(5), open_checkpointer(":memory:")
    agent = create_agent(model, [page], record=True, checkpointer=saver, **SETUPS[setup])
    agent.invoke("Read", THREAD)
    asyncio.run(agent.ainvoke("Again", THREAD))
    sent = calls_of(saver)
    assert [texts(each.messages) for each in sent] == list(map(texts, model.inputs))
    assert [[tool["function"]["name"] for tool in each.tools] for each in sent] == model.offered


def stored_bytes(rounds, turns, **options):
    """The bytes of a thread's records, and those of all else in its database."""
    with open_checkpointer(":memory:") as saver:
        agent = create_agent(reader(rounds), [page], record=True, checkpointer=saver, **options)
        for _ in range(turns):
            agent.invoke("Read", THREAD)

        def size(rows):
            cells = (cell for row in saver.conn.execute(f"SELECT * FROM {rows}") for cell in row)
            return sum(len(cell) for cell in cells if isinstance(cell, str | bytes))

        records = size("writes WHERE channel = '_sent'")
        return records, size("checkpoints") + size("writes") - records


@pytest.mark.parametrize("setup", [name for name in SETUPS if name != "full history"])
def test_records_grow_linearly_and_never_double_a_thread(setup):
    sizes = {run: stored_bytes(*run, **SETUPS[setup]) for run in [(0, 1), (0, 6), (8, 1), (24, 1)]}
    assert all(0 < records < rest for records, rest in sizes.values())
    first = sizes[0, 1][0]
    assert (sizes[24, 1][0] - first) / 24 < 1.15 * (sizes[8, 1][0] - first) / 8


def test_a_failed_call_and_a_corrected_one_are_recorded():
    model, saver = ScriptedModel([ValueError("No."), "", "Hello."]), InMemorySaver()
    agent = create_agent(model, record=True, checkpointer=saver)
    with pytest.raises(ValueError, match="No"):
        agent.invoke("Hi", THREAD)
    assert [sent.failed for sent in calls_of(saver)] == [True]
    agent.invoke(None, THREAD)
    assert [texts(sent.messages) for sent in calls_of(saver)] == list(map(texts, model.inputs))


def test_a_new_message_after_a_failed_call_is_recorded_too():
    model, saver = ScriptedModel([ValueError("No."), "Hello."]), InMemorySaver()
    agent = create_agent(model, record=True, checkpointer=saver)
    with pytest.raises(ValueError, match="No"):
        agent.invoke("Hi", THREAD)
    agent.invoke("Hi again", THREAD)
    assert [texts(sent.messages) for sent in calls_of(saver)] == list(map(texts, model.inputs))


def test_no_key_or_header_is_stored():
    secret = {"Authorization": "Bearer SECRET"}
    server = {"type": "mcp", "server_url": "https://example.com/SECRET", "headers": secret}
    model = ScriptedModel(["Hello."]).bind(extra_headers=secret, api_key="SECRET", temperature=0.5)
    saver = InMemorySaver()
    create_agent(model, [add, server], record=True, checkpointer=saver).invoke("Hi", THREAD)
    (sent,) = calls_of(saver)
    assert sent.settings["temperature"] == 0.5
    assert sent.settings["extra_headers"] == sent.tools[1]["headers"] == "(not stored)"

    assert "SECRET" not in repr(read_requests(saver, "t"))


def test_a_record_is_no_part_of_the_state_or_of_what_a_model_is_sent():
    def run(record):
        model = ScriptedModel([{**call("add", a=1, b=2), "id": "1"}, "Three."])
        agent = create_agent(model, [add], record=record, checkpointer=InMemorySaver())
        state = agent.invoke("Add", THREAD)
        keys = [sorted(m.response_metadata) for m in [*state["messages"], *model.inputs[-1]]]
        return sorted(agent.channels), sorted(state), keys

    assert run(True) == run(False)


def test_pruning_takes_the_records_and_later_ones_stand_alone(saver):
    model = reader(2)
    agent = create_agent(model, [page], system_prompt=PROMPT, record=True, checkpointer=saver)
    agent.invoke("Read", THREAD)
    Threads(saver).prune()
    assert calls_of(saver) == []
    agent.invoke("Again", THREAD)
    assert [texts(sent.messages) for sent in calls_of(saver)] == list(map(texts, model.inputs[3:]))
    assert replay(agent, saver).same
    Threads(saver).delete("t")
    assert calls_of(saver) == []


def test_a_nested_agent_records_in_its_own_namespace():
    worker = create_agent(ScriptedModel(["Done."]), system_prompt="Work.", name="w", record=True)
    boss, saver = ScriptedModel([call("w", task="Go"), "Good."]), open_checkpointer(":memory:")
    create_agent(boss, [as_tool(worker)], checkpointer=saver).invoke("Hi", THREAD)
    root, nested = sorted(saver.namespaces("t"))
    assert calls_of(saver, root) == []
    assert [m.text for m in calls_of(saver, nested)[0].messages] == ["Work.", "Go"]


def test_an_agent_that_does_not_record_imports_none_of_it():
    code = (
        "import sys; from glassloop import ScriptedModel, create_agent;"
        "create_agent(ScriptedModel(['Hello.'])).invoke('Hi');"
        "assert 'glassloop.models.recording' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
