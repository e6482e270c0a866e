"""The page of a run, used as a person would, in the Chromium on PATH."""

import base64
import contextlib
import os
import re
import runpy
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import TypedDict

import pytest
from kit import THREAD, add, call, glassloop, runaway
from langchain.agents import create_agent as prebuilt
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt
from local_postgres import private_postgres
from picture_kit import around, chain, graph_of, nothing
from playwright.sync_api import expect, sync_playwright

from glassloop import (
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
    draw,
    open_checkpointer,
    reliable,
    route_agent,
)

ADD = call("add", a=1, b=2)
MARKUP = '</script><!-- $data <img src="missing.png" onerror="document.title=1"><a href="#x">x</a>'
PHONE = {"width": 360, "height": 700}
LONG = "\n".join(f"line {i}" + " (Needle)" * (i % 99 == 1) for i in range(201))

expect.set_options(timeout=60_000)


def broken():
    """Fail."""
    raise ValueError("no luck")


def echo(text: str) -> str:
    """Say it back."""
    return text


def ask():
    """Ask a person."""
    return interrupt("Which one?")


def mail(body: str, to: str) -> str:
    """Send an email."""
    return "Sent."


def agent_of(replies, **options):
    model = ScriptedModel(replies) if isinstance(replies, list) else replies
    options = {"record": True, "checkpointer": InMemorySaver(), **options}
    return create_agent(model, [add, broken, echo, ask], **options)


def ran(replies, **options):
    agent = agent_of(replies, **options)
    agent.invoke("Go.", THREAD)
    return agent


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("This needs chromium on PATH.")
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page.set_default_timeout(60_000)
    return page


@pytest.fixture
def show(tab, tmp_path):
    """Opens a thread's page. No test may cause an error, or a request for anything else."""
    file, faults = tmp_path / "run.html", []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda sent: sent.url.startswith(file.as_uri()) or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.emulate_media(color_scheme="light")

    def opened(graph, thread="t", **options):
        """With no graph and no options, the page that is in the file already."""
        if graph or options:
            draw(graph, file, thread=thread, **options)
        tab.goto(file.as_uri())
        return tab

    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def rows(page):
    return page.locator(".row:not([hidden]) > b").all_text_contents()


def chosen(page):
    return page.locator("[aria-selected] > b").text_content()


def lit(page):
    return page.locator("#graph .lit").evaluate_all("all => all.map(one => one.id).sort()")


def text(page, selector="#detail"):
    return " ".join(page.locator(selector).inner_text().split())


def seek(page, words):
    press(page, "/")
    page.keyboard.type(words)


def address(page):
    return page.evaluate("location.hash")


def decide(agent, *decisions):
    agent.invoke(Command(resume={"decisions": list(decisions)}), THREAD)


def ours(page, row):
    page.locator(".row").nth(row).click()
    return " ".join(" ".join(page.locator("section.is-ours").all_inner_texts()).split())


def test_arrow_keys_walk_the_run_and_light_the_graph(show):
    page = show(ran([ADD, "Three."]))
    assert rows(page) == ["input", "agent 1", "add", "agent 2"]
    assert (chosen(page), lit(page)) == ("agent 2", ["n_agent", "n_agent--n_END"])
    press(page, "ArrowUp")
    assert lit(page) == ["n_tools", "n_tools--n_agent"]
    assert re.search(r"took \d.* m?s Arguments a 1 b 2 Result 3", text(page))
    press(page, "Home", "ArrowUp")
    assert lit(page) == ["n_START", "n_START--n_agent"]
    page.locator("#n_tools").click()
    page.reload()
    assert chosen(page) == "add"


def test_it_opens_on_the_first_problem_and_says_how_each_turn_ended(show):
    usage = {"input_tokens": 1200, "output_tokens": 34, "total_tokens": 1234}
    replies = [AIMessage("Hi.", usage_metadata=usage), ADD, call("broken"), "So far."]
    agent = ran(replies, limits=Limits(max_steps=2))
    agent.invoke("Again.", THREAD)
    page = show(agent)
    assert re.match(
        r"Turn 1 ?Go\. 0 tool calls, 1,234 tokens, .*s Done after", text(page, "#turns")
    )
    assert "Stopped after 2 steps: the limit on steps is reached" in text(page, "#turns")
    assert re.fullmatch("First of 2 problems ?broken failed: .*no luck.*", text(page, ".problem"))
    assert chosen(page) == "broken"
    press(page, "n")
    assert re.search("Ended the turn max_steps.*Reply So far.*Told the model", text(page))
    press(page, "[")
    assert "Input user Go." in text(page)
    assert rows(show(agent, turn=1)) == ["input", "agent 1"]


def test_what_was_sent_and_what_changed(show):
    thought = AIMessage("Three.", additional_kwargs={"reasoning_content": "1 and 2."})
    page = show(ran([ADD, thought], system_prompt=lambda s: f"Seen {len(s['messages'])} so far."))
    assert "Thinking 1 and 2. Reply Three." in text(page)
    assert text(page, ".changes") == "Since the call before: +2 messages system prompt changed"
    assert "system changed Seen 3 so far." in text(page)
    assert "Go." not in text(page)
    press(page, "Enter", "Tab", "Tab", "Tab", "Enter")
    expect(page.locator("#detail")).to_contain_text("Go.")
    page.get_by_text("4 tools, as before").click()
    expect(page.locator("#detail")).to_contain_text("Add two numbers.")
    press(page, "Escape", "ArrowUp", "ArrowUp")
    assert "the first call system Seen 1 so far. Copy user Go. 4 tools: add, broken" in text(page)


def test_messages_that_are_no_longer_sent(show):
    def trim(state):
        return {"llm_input_messages": state["messages"][-1:]}

    graph = build_graph(ScriptedModel(["One.", "Two."]), pre_model_hook=trim, record=True)
    agent = graph.compile(InMemorySaver())
    for question in ("First.", "Second."):
        agent.invoke(question, THREAD)
    assert text(show(agent), ".changes").endswith("+1 message 1 message no longer sent")


def test_all_that_glassloop_did_is_shown_as_its_own(show):
    written = '<tool_call>{"name": "echo", "arguments": {"text": "hi"}}</tool_call>'
    replies = [ConnectionError("reset"), call("add", a="1", b=2), "", written, "Done."]
    agent = ran(replies, approve=["echo"], recover_calls=True)
    edit = {"type": "edit", "edited_action": call("echo", text="bye")}
    agent.invoke(Command(resume={"decisions": [edit]}), THREAD)
    page = show(agent)
    assert re.search('argument a The model wrote "1" Made into 1 .*again.* reset', ours(page, 1))
    assert "call 1 of 2 (it failed)" in text(page)
    assert f'The model wrote {written} Read as echo(text="hi")' in ours(page, 4)
    assert "Threw a reply away" in ours(page, 4)
    assert page.locator(".message .brand").count() == 1
    assert 'for echo text "hi" Edited to echo (changed: text) text "bye"' in ours(page, 5)
    assert "Told the model" not in ours(page, 4)  # the correction says it already


def test_a_shrunk_request(show):
    def long():
        """Say much."""
        return "Many words. " * 2000

    model = ScriptedModel([call("long"), ContextOverflowError("too long"), "Done."])
    agent = create_agent(model, [long], record=True, checkpointer=InMemorySaver())
    agent.invoke("Go.", THREAD)
    page = show(agent)
    assert re.search("Tried again at once too long .*Shrank the request to fit", ours(page, 3))
    assert "1 message no longer sent" in text(page)


def test_each_correction_is_ours_in_the_request_too(show):
    page = show(ran(["", '<tool_call>{"name": "add", "argu', "Done."], recover_calls=True))
    assert ours(page, 1).count("Threw a reply away") == 2
    assert "Told the model" not in text(page)
    assert page.locator(".message.new .brand").count() == 2


def test_giving_up_on_a_model_is_not_its_reply(show):
    assert "in place of an answer The model gave no usable" in ours(show(ran([""] * 3)), 1)


def test_a_refused_result_is_answered_by_us(show):
    schema = {"title": "Sum", "type": "object", "properties": {"n": {"type": "integer"}}}
    page = show(ran([call("Sum", n="x"), call("Sum", n=3)], response_format=schema))
    assert re.search("Answered the call of Sum itself .*does not fit", ours(page, 1))
    assert text(page, "[aria-selected] .summary") == 'Sum(n="x")'


def test_the_limit_and_a_wrap_up_that_failed(show):
    limits = Limits(stop_when=lambda _, spent: "too_dear" if spent.steps else None)
    page = show(ran([ADD, RuntimeError("gone")], limits=limits))
    assert re.search(r"in place of an answer.*\(it failed\).*glassloop You cannot", text(page))
    assert re.search("The wrap-up failed .*gone", text(page))
    assert re.search(r"Went on without a reply .*\(too_dear\)", ours(page, 3))


def test_a_stop_is_one_problem_though_a_hook_follows_the_guard(show):
    graph = build_graph(runaway(), [add], limits=Limits(max_steps=1), post_model_hook=nothing)
    agent = graph.compile(InMemorySaver())
    agent.invoke("Go.", THREAD)
    page = show(agent)
    assert rows(page)[-2:] == ["guard", "post_model_hook"]
    assert page.locator(".row.is-bad > b").all_text_contents() == ["guard"]


def test_a_thread_with_nothing_to_show_says_so(show):
    graph = StateGraph(TypedDict("Count", {"n": int})).add_node("a", nothing).add_edge(START, "a")
    graph = graph.compile(InMemorySaver())
    graph.invoke({"n": 1}, THREAD, durability="exit")
    assert text(show(graph), "#notice").startswith("No step of this thread is stored")


def test_a_question_at_a_limit(show):
    agent = ran(runaway(), limits=Limits(max_steps=1, on_limit="ask"))
    agent.invoke(Command(resume=2), THREAD)
    assert re.search("Question Paused: the limit on steps .* Answer 2", ours(show(agent), 4))


def test_a_budget_stops_each_agent(show):
    worker = agent_of(runaway(), name="worker", checkpointer=None)
    model = ScriptedModel([call("worker", task="Count."), "So far."])
    boss = create_agent(model, [as_tool(worker)], checkpointer=InMemorySaver())
    boss.invoke("Go.", {"configurable": {"thread_id": "t", "budget": Budget(max_steps=3)}})
    page = show(boss)
    assert text(page, ".outcome").endswith("the shared budget has run out (budget)")
    assert re.fullmatch(r"worker: 2 steps, 2 tool calls, .* \(budget\)", text(page, ".agents"))
    assert text(page).startswith("Turn 1 › step 1 › worker › step 2 › guard")


def test_a_handoff_that_waited_is_no_model_step(show):
    def to_bob():
        """Hand off."""
        return Command(goto="bob", graph=Command.PARENT)

    alice = create_agent(ScriptedModel([[ADD, call("to_bob")]]), [add, to_bob])
    graph = graph_of("bob").add_node("alice", alice, destinations=("bob",))
    graph = graph.add_edge(START, "alice").compile(InMemorySaver())
    graph.invoke({"messages": ["Go."]}, THREAD)
    page = show(graph)
    assert rows(page)[3:] == ["agent 1", "add", "to_bob", "agent", "bob"]
    assert text(page, ".agents").endswith("(handed off)")


def test_a_pause_and_the_healing_that_follows_it(show):
    agent = ran([call("ask"), "Hello."])
    page = show(agent)
    assert text(page, ".outcome") == "Paused in tools after 1 step"
    assert "Question Which one? Answer None was given." in text(page)
    agent.invoke("Never mind.", THREAD)
    assert "Answered a call whose outcome is unknown ask()" in ours(show(agent), 3)
    assert "and closed by a later message" in text(page, "#turns")
    assert not re.search("waits|Go on with", text(page, "body"))


def test_a_thread_that_was_put_in_order(show):
    asked = AIMessage("", tool_calls=[{**ADD, "id": "1"}])
    agent = agent_of(["Done."])
    agent.invoke([asked, HumanMessage("Well?"), ToolMessage("3", tool_call_id="1")], THREAD)
    assert "Put the thread in order" in ours(show(agent), 1)


def test_a_crash_still_shows_what_the_model_was_sent(show):
    agent = agent_of([ADD, RuntimeError("gone")])
    with contextlib.suppress(RuntimeError):
        agent.invoke("Go.", THREAD)
    page = show(agent)
    assert text(page, ".outcome") == "Crashed in agent after 1 step: RuntimeError('gone')"
    assert text(page, ".next").startswith("Go on with invoke(None, config).")
    assert re.search(r"Crashed .*gone.* \(it failed\).*\+2 messages", text(page))


def test_what_is_not_stored_is_said_to_be_missing(show, tmp_path):
    assert "Not recorded." in text(show(ran(["Hi."], record=False)))

    theirs = prebuilt(ScriptedModel([ADD, "Three."]), [add], checkpointer=InMemorySaver())
    theirs.invoke({"messages": ["Go."]}, THREAD)
    page = show(None, checkpointer=theirs.checkpointer)
    assert rows(page) == ["input", "model 1", "add", "model 2"]
    assert lit(page) == ["n_model", "n_model--n_END"]
    assert "Not recorded. create_agent and reliable keep it" in text(page)

    with open_checkpointer(tmp_path / "threads.db") as saver:
        agent = ran(["Hi.", ADD, "Three."], checkpointer=saver)
        agent.invoke("Add.", THREAD)
        Threads(agent).prune()
        page = show(agent)
    assert (rows(page), lit(page)) == (["input", "reply 1", "add", "reply 2"], [])
    assert "The route is not stored" in text(page)
    press(page, "Home")
    assert "2 earlier messages" in text(page)


def test_nested_agents_open_in_place(show):
    worker = agent_of([call("broken"), "Sorry."], name="worker", checkpointer=None)
    boss = create_agent(ScriptedModel([call("worker", task="Try."), "No."]), [as_tool(worker)])
    graph = around(as_node(boss)).compile(InMemorySaver())
    graph.invoke({"messages": ["Go."]}, THREAD)
    page = show(graph)
    assert "worker: 2 steps, 1 tool call (1 failed)" in text(page, ".agents")
    assert text(page).startswith("Turn 1 › inner › step 1 › worker › step 1 › broken")
    assert lit(page) == ["n_tools"]
    press(page, "ArrowUp")
    assert "the first call user Try." in text(page)
    press(page, "ArrowLeft", "ArrowLeft")
    assert rows(page) == ["input", "before", "inner", "to inner", "agent 1", "worker", "agent 2"]
    press(page, "ArrowLeft", "ArrowLeft")
    assert (rows(page), lit(page)) == (["input", "before", "inner"], ["n_inner", "n_inner--n_END"])
    press(page, "n")
    assert chosen(page) == "broken"
    expect(page.locator("[aria-selected]")).to_be_visible()


def test_search_leads_through_every_match_in_a_fold(show):
    page = show(ran([call("echo", text=LONG), ADD, "Done."]))
    press(page, "Home", "j", "j")
    assert "line 199" not in text(page)
    page.get_by_role("button", name="Show all 201 lines").last.click()
    assert "line 199" in text(page)
    page.set_viewport_size(PHONE)
    press(page, "Escape", "Home")
    seek(page, "(needle")
    assert (rows(page), text(page, "#found")) == (["agent 1", "echo", "agent 2"], "3 steps")
    marks = page.locator("#detail mark")
    for number in range(3):
        press(page, "Enter")
        expect(marks.nth(number)).to_be_focused()
        expect(marks.nth(number)).to_be_in_viewport(ratio=1)
    press(page, "Enter")
    assert (chosen(page), text(page, "mark:focus")) == ("echo", "(Needle")
    press(page, "Shift+Enter")
    expect(marks.last).to_be_focused()
    seek(page, "line 11 line 12")  # across the edge of the fold
    assert "".join(marks.all_text_contents()) == "line 11\nline 12"
    press(page, "Escape")
    assert (len(rows(page)), page.locator("mark").count()) == (6, 0)


def test_search_finds_whatever_the_page_says(show):
    agent = ran([call("broken"), ADD, "Three.", "Bye."], system_prompt="Be terse.")
    agent.invoke("Thanks.", THREAD)
    page = show(agent)
    found = {
        "broken failed": ["broken"],
        "step 2 › add": ["add"],
        "step 3": ["agent 3"],
        "Turn 2": ["input", "agent 1"],
        "done after 3 steps": ["agent 3"],
        "terse": ["agent 1"],  # where it was first sent
        "Add two numbers": ["agent 1"],
    }
    for words, wanted in found.items():
        page.get_by_role("searchbox").fill(words)
        assert rows(page) == wanted, words
        press(page, "Enter")
        expect(page.locator("mark:focus")).to_be_in_viewport()
    page.get_by_role("searchbox").fill("failed")
    assert rows(page)[0] == "broken"


def test_a_search_with_no_match_keeps_the_place(show):
    page = show(ran([ADD, LONG]))
    page.get_by_role("button", name="Show all 201 lines").click()
    page.locator("#detail").evaluate("pane => pane.scrollTop = 900")
    seek(page, "Go.!")  # on the way, "Go." matches other steps
    press(page, "Enter")
    assert (text(page, "#found"), len(rows(page))) == ("no match", 4)
    assert (chosen(page), address(page)) == ("agent 2", "#turn-1/step-2")
    assert page.locator("#detail").evaluate("pane => pane.scrollTop") == 900


def test_the_address_names_the_step_and_back_returns(show):
    agent = ran(["Hi.", [ADD, call("add", a=5, b=6)], "Done."])
    agent.invoke("Add.", THREAD)
    page = show(agent)
    assert address(page) == "#turn-2/step-2"
    press(page, "ArrowUp")
    assert (address(page), text(page, "hgroup p")) == (
        "#turn-2/step-1/add-2",
        "Turn 2 › step 1 › add (2)",
    )
    press(page, "ArrowUp", "[")
    for move, path in [
        (page.go_back, "Turn 2 › step 1 › add"),
        (page.go_back, "Turn 2 › step 2"),  # a walk with the arrows is one entry
        (page.go_forward, "Turn 2 › step 1 › add"),
    ]:
        move()
        expect(page.locator("hgroup p")).to_have_text(path)
    page.goto(page.url.replace("step-1/add", "step-312"))
    for _ in range(2):
        expect(page.get_by_role("alert")).to_have_text(
            "This page has no step at #turn-2/step-312. It shows Turn 2 instead."
        )
        page.reload()
    press(page, "ArrowDown")
    assert (address(page), text(page, "#notice")) == ("#turn-2/step-1", "")


def test_right_to_left_text_reads_from_the_right(show):
    agent = agent_of(["مرحبا!\nHello!"])
    agent.invoke("שלום!", THREAD)
    page = show(agent)
    lefts = """(element, offsets) => offsets.map((offset) => {
        const range = new Range();
        range.setStart(element.firstChild, offset);
        range.setEnd(element.firstChild, offset + 1);
        return range.getBoundingClientRect().left;
    })"""
    arabic, its_end, english, the_end = page.locator(".prose").first.evaluate(lefts, [0, 5, 7, 12])
    assert english < the_end < its_end < arabic
    for selector in (".question [dir]", ".summary"):
        start, end = page.locator(selector).first.evaluate(lefts, [0, 4])
        assert end < start


def test_parallel_branches_and_a_graph_that_can_be_enlarged(show):
    model = ScriptedModel([lambda sent: "Done." if sent[1:] else ADD], loop=True)
    worker = as_node(create_agent(model, [add]))
    graph = graph_of().add_node("worker", worker)
    graph.add_conditional_edges(START, lambda _: [Send("worker", q) for q in ("Dune", "Emma")])
    graph = graph.compile(InMemorySaver())
    graph.invoke({"messages": ["Go."]}, THREAD)
    page = show(graph)
    assert [row for row in rows(page) if "[" in row] == ["worker[Dune]", "worker[Emma]"]
    assert address(page) == "#turn-1/worker-emma/step-2"
    assert re.match(r"worker: 4 steps, 2 tool calls, .* in all \(done ×2\)", text(page, ".agents"))
    assert "×2" in page.locator("#n_START--n_worker").text_content()

    label = page.get_by_text("calls the model")
    pixels = "label => label.getAttribute('font-size') * label.getScreenCTM().a"
    assert label.evaluate(pixels) >= 9
    press(page, "g")
    assert label.evaluate(pixels) >= 13
    press(page, "Escape")
    page.set_viewport_size(PHONE)
    page.get_by_role("button", name="Enlarge").click()
    assert label.evaluate(pixels) >= 13
    page.locator("#n_tools").click()
    assert chosen(page) == "add"
    expect(page.locator("h2")).to_be_in_viewport()


def test_a_changed_prompt_is_copied_as_sent_and_compared_by_lines(show):
    def prompt(state):
        count = len(state["messages"])
        return f"First {count}.\n{LONG}\r\n\x1b[1m\nLast {count}."

    page = show(ran([ADD, "Three."], system_prompt=prompt))
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == prompt({"messages": [0] * 3})
    page.get_by_text("what changed in it").click()
    assert page.locator("del").all_inner_texts() == ["First 1.", "Last 1."]
    assert page.locator("ins").all_inner_texts() == ["First 3.", "Last 3."]
    assert "line 100" not in text(page, ".diff")


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_call_that_a_person_answered_or_rejected_did_not_run(show, is_ours):
    replies = [[call("echo", text="a"), call("echo", text="b")], "Done."]
    allowed = {"echo": {"allowed_decisions": ["reject", "respond"]}}
    middleware = [HumanInTheLoopMiddleware(allowed)]
    agent = agent_of(replies, approve=["echo"])
    if not is_ours:
        agent = prebuilt(
            ScriptedModel(replies), [echo], middleware=middleware, checkpointer=InMemorySaver()
        )
    agent.invoke({"messages": "Go."}, THREAD)
    decide(agent, {"type": "reject"}, {"type": "respond", "message": "Mine."})
    page = show(agent)
    assert text(page, ".spent").startswith("0 tool calls, ")
    assert page.locator(".problem, .is-bad").count() == 0
    assert sorted(page.locator(".tag").all_text_contents()) == ["answered", "asked", "rejected"]


def test_an_approval_from_postgres_through_a_bad_answer_an_edit_and_pruning(show, tmp_path):
    model = ScriptedModel([call("mail", body=LONG, to="all@example.com"), "Sent."])
    with private_postgres() as server, open_checkpointer(server.address()) as saver:
        agent = create_agent(model, [mail], approve=["mail"], checkpointer=saver)
        agent.invoke("Write.", THREAD)
        with pytest.raises(UsageError):
            agent.invoke(Command(resume="nonsense"), THREAD)
        glassloop("view", "--db", server.address(), "-o", tmp_path / "run.html")
        page = show(None)
        assert server.password not in page.content()
        assert text(page, ".outcome") == "Paused in approve after 1 step"
        assert 'invoke(Command(resume={"decisions"' in text(page, ".next")
        assert re.search('kept waiting .*Asks about mail .* line 200 to "all@example', text(page))

        edited = call("mail", body=LONG, to="one@example.com")
        decide(agent, {"type": "edit", "edited_action": edited})
        assert re.search(r'\(changed: to\) .* line 200 to "one@example', ours(show(agent), 2))
        Threads(agent).prune()
        page = show(agent)
    press(page, "Home", "ArrowDown")
    assert "all@example" in text(page)
    assert "one@example" not in text(page)
    press(page, "ArrowDown")
    assert re.search("The model asked for .*all@example.*Edited to .*one@example", text(page))


def test_a_turns_time_is_by_the_clock(show):
    agent = ran([call("ask"), "Done."])
    time.sleep(1)
    agent.invoke(Command(resume="That one."), THREAD)
    assert float(re.search(r"([\d.]+) s with its pauses", text(show(agent), ".spent"))[1]) >= 1


def test_tokens_and_cost_are_those_of_the_trace(show, tmp_path):
    def priced(*replies):
        usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
        replies = [reply.model_copy(update={"usage_metadata": usage}) for reply in replies]
        return reliable(ScriptedModel(replies), price=(100, 100))

    def consult():
        """Ask another model."""
        return priced(AIMessage("Yes.")).invoke("Well?").text

    model = priced(AIMessage("", tool_calls=[{**call("consult"), "id": "1"}]), AIMessage("Yes."))
    with open_checkpointer(db := tmp_path / "threads.db") as saver:
        agent = create_agent(model, [consult], checkpointer=saver)
        agent.invoke("Go.", THREAD)
        page = show(agent)
    assert text(page, ".spent").startswith("1 tool call, 3,000 tokens, $0.30, ")
    assert text(page, ".spent") in glassloop("trace", "t", "--db", db).stdout
    press(page, "ArrowUp")
    assert "used 900 tokens in, 100 out, $0.10" in text(page)


def test_an_estimate_is_shown_as_one(show):
    page = show(ran(["Hi."], limits=Limits(max_total_tokens=10_000)))
    assert re.match(r"0 tool calls, about \d+ tokens", text(page, ".spent"))
    assert re.search(r"used about \d+ tokens in", text(page))


def test_a_reply_that_was_cut_short(show):
    budget, is_over = Budget(max_total_tokens=10_000), threading.Event()

    class Stalled(ScriptedModel):
        def _stream(self, *_, **__):
            for word in ("So ", "far"):
                yield ChatGenerationChunk(message=AIMessageChunk(word))
            budget.cancel()
            is_over.wait(60)

    agent = agent_of(Stalled([]))
    config = {"configurable": {"thread_id": "t", "budget": budget}}
    list(agent.stream("Go.", config, stream_mode="messages"))
    is_over.set()
    page = show(agent)
    page.get_by_role("treeitem").filter(has_text="cut short").click()
    assert "Reply, as far as it came So far" in text(page)
    assert re.search(r"about \d+ tokens", text(page, ".spent"))


def test_a_loop_written_by_hand_with_a_steered_message(show, tmp_path):
    def wait():
        """Wait for a person."""
        return Threads(saver).steer("t", "In metres.")

    build = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "by_hand.py"))["build"]
    model = ScriptedModel([[call("wait"), ADD], ADD, "So far."])
    with open_checkpointer(tmp_path / "threads.db") as saver:
        graph = build(reliable(model, record=True), [wait, add], max_steps=2, checkpointer=saver)
        graph.invoke({"messages": [HumanMessage("Go.")]}, THREAD)
        page = show(graph)
    first_step = ["agent 1", "approve", "tools", "steered"]
    assert rows(page)[2:] == [*first_step, "agent 2", "approve", "add", "agent", "guard"]
    assert text(page, ".outcome").startswith("Stopped after 2 steps")
    assert "calls a model" in page.locator("#n_agent").text_content()
    assert "steered ×1" in page.locator("#n_agent--n_agent").text_content()
    page.get_by_role("treeitem").filter(has_text="wait: true, add: 3").click()
    assert re.search("of wait None. Result true Arguments of add .* Result 3", text(page))
    press(page, "ArrowDown")
    assert re.search("A person steered the turn .*In metres.", text(page))
    press(page, "ArrowDown")
    assert "user new steered into the turn In metres." in text(page)


def test_each_call_is_shown_once_among_several_tools_nodes(show):
    def both(state):
        return ["tools", "echoes"] if (way := route_agent(state)) == "tools" else way

    model = ScriptedModel([[ADD, call("echo", text="hi")], "Done."])
    graph = build_graph(model, [add, echo]).add_node("echoes", ToolsNode([echo]))
    graph.add_edge("echoes", "agent").replace_router(both, ["tools", "echoes", "guard", END])
    agent = graph.compile(InMemorySaver())
    agent.invoke("Go.", THREAD)
    page = show(agent)
    assert rows(page) == ["input", "agent 1", "add", "echo", "agent 2"]
    press(page, "ArrowUp")
    assert lit(page) == ["n_echoes", "n_echoes--n_agent"]


def test_the_page_of_a_real_models_run(show, real_ollama):
    agent = create_agent(real_ollama, record=True, checkpointer=InMemorySaver())
    reply = agent.invoke("Say hello.", THREAD)["messages"][-1]
    page = show(agent)
    used = reply.usage_metadata
    assert f"{used['total_tokens']:,} tokens, $0.00" in text(page, ".spent")
    assert " ".join(reply.text[:40].split("\n")[0].split()) in text(page)
    assert re.search(f"the first call user Say hello.*settings: .*{real_ollama}", text(page))


def test_text_stays_text(show):
    inner = agent_of([call("echo", text=MARKUP), MARKUP], system_prompt=MARKUP, checkpointer=None)
    name = MARKUP.replace(":", "")
    graph = graph_of().add_node(name, inner).add_edge(START, name).compile(InMemorySaver())
    graph.invoke({"messages": [MARKUP + "\x1b\u202e"]}, {"configurable": {"thread_id": MARKUP}})
    page = show(graph, thread=MARKUP)
    press(page, "Home")
    for _ in rows(page):
        assert "</script><!-- $data <img" in text(page)
        assert page.locator("img, a:not(.turn a)").count() == 0
        press(page, "ArrowDown")
    assert page.title().startswith("</script>")
    assert text(page, ".question").endswith("</a>\ufffd\ufffd")


def test_dark_and_narrow(show):
    page = show(ran([call("echo", text="x" * 900), "Done."]))

    def colours():
        body = "getComputedStyle(document.body).backgroundColor"
        return page.evaluate(f"[{body}, getComputedStyle(document.querySelector('polygon')).fill]")

    assert colours() == ["rgb(255, 255, 255)"] * 2
    page.emulate_media(color_scheme="dark")
    assert colours() == ["rgb(13, 17, 23)"] * 2
    press(page, "t", "ArrowUp")
    assert colours() == ["rgb(255, 255, 255)"] * 2
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_without_the_draw_extra_the_graph_is_text(show, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    page = show(ran([ADD, "Three."]))
    assert re.search(r"START.*agent.*glassloop\[draw\]", text(page, "#graph"))
    assert "Reply Three." in text(page)


def test_a_page_grows_with_the_thread_and_not_with_its_square():
    def size(steps):
        agent = ran(runaway(), limits=Limits(max_steps=steps))
        return len(draw(agent, format="html", thread="t"))

    small, middle, large = map(size, (10, 40, 70))
    assert large - middle < 1.05 * (middle - small)


def test_a_page_needs_a_thread_and_the_graph_that_ran():
    agent = ran(["Hi."])
    with pytest.raises(UsageError, match="Give its id with thread="):
        draw(agent, format="html")
    with pytest.raises(UsageError, match="which this graph does not have"):
        draw(chain("a"), format="html", thread="t", checkpointer=agent.checkpointer)


def test_a_call_of_the_prebuilt_is_shown_as_a_person_edited_it(show):
    approval = HumanInTheLoopMiddleware({"echo": True})
    model = ScriptedModel([call("echo", text="draft"), "Done."])
    agent = prebuilt(model, [echo], middleware=[approval], checkpointer=InMemorySaver())
    agent.invoke({"messages": "Go."}, THREAD)
    edit = {"type": "edit", "edited_action": {"name": "echo", "args": {"text": "final"}}}
    agent.invoke(Command(resume={"decisions": [edit]}, update={"messages": "Mind me."}), THREAD)
    page = show(agent)
    press(page, "ArrowUp")
    expect(page.locator("section", has_text="Arguments").last).to_contain_text('"final"')
    expect(page.get_by_role("treeitem").filter(has_text="Command")).to_contain_text("Mind me.")


def test_inline_images_are_shown_and_no_other_is_loaded(show):
    png = base64.b64encode(draw(chain("a"), format="png")).decode()
    svg = base64.b64encode(draw(chain("a"), format="svg").encode()).decode()

    def plot():
        """Draw it."""
        return [{"type": "image", "base64": png, "mime_type": "image/png"}]

    agent = create_agent(
        ScriptedModel([call("plot"), "Done."]), [plot], checkpointer=InMemorySaver()
    )
    blocks = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}},
        {"type": "image", "url": f"data:image/png;base64,{png}"},
        {"type": "image", "url": "missing.png"},
        {"type": "image", "base64": svg, "mime_type": "image/svg+xml"},
    ]
    agent.invoke({"messages": [HumanMessage(blocks)]}, THREAD)
    page = show(agent)
    for row, count in ((2, 1), (0, 2)):
        page.locator(".row").nth(row).click()
        expect(images := page.locator("#detail img")).to_have_count(count)
        expect(images.first).not_to_have_js_property("naturalWidth", 0)
    assert "missing.png" in text(page)
    assert "[image/svg+xml, left out of this page]" in text(page)


def test_search_marks_the_labels_of_the_graph(show):
    page = show(ran(["Hi."], record=False))
    seek(page, "limit reached")
    assert text(page, "#found") == "in the graph"
    assert page.locator(".found").get_attribute("id") == "n_agent--n_guard"
    press(page, "Escape")
    assert not page.locator(".found").count()


@pytest.mark.parametrize("given", ["Dune", [HumanMessage("Dune")], {"title": "Dune"}])
@pytest.mark.parametrize("crashes", [False, True])
def test_the_input_and_the_result_of_an_entrypoint(show, given, crashes):
    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        return broken() if crashes else "In stock."

    with contextlib.suppress(ValueError):
        flow.invoke(given, THREAD)
    page = show(flow)
    assert "Dune" in text(page, ".question")
    assert re.search("Input .*Dune", text(page))
    assert ("Returned In stock." in text(page)) != crashes
