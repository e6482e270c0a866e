"""`glassloop chat`, against a scripted loopback Ollama."""

import os
import pty
import select
import signal
import sys
import threading

import pytest
from fake_ollama import FakeOllama, Reply, calls
from kit import glassloop

ADD = ("calculator", {"expression": "1+2"})


@pytest.fixture
def ollama(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    script = []
    with FakeOllama(script) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        yield lambda *replies: script.extend(replies) or server


def chat(*lines, options=()):
    done = glassloop(
        "chat", "--tool", "calculator", "--thread", "t", *options, input="\n".join(lines)
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_approvals_outlive_the_chat_and_a_limit_asks_for_more(ollama):
    server = ollama(calls(ADD, ADD), calls(ADD), "It is \x1b]0;title\x07nine.")
    options = ("--approve", "calculator", "--max-steps", "2")
    assert 'approve calculator {"expression": "1+2"}' in chat("Add", options=options)
    shown = chat(
        "y", "e", "nine", "e", '{"expression": "4+5"}', "n", "enough", "1", options=options
    )
    for words in (
        "user    Add",
        "calculator: 3",
        "no JSON object",
        "calculator: 9",
        "rejected it (enough)",
        "limit   max_steps",
    ):
        assert words in shown
    assert shown.count("It is \ufffd]0;title\ufffdnine.\n") == 1
    assert len(server.chats) == 3


def test_a_waiting_approval_is_asked_again_without_the_option(ollama):
    ollama(calls(ADD), "As you wish.")
    chat("Add", options=("--approve", "calculator"))
    lacking = glassloop("chat", "--thread", "t", input="Hello")
    assert (lacking.returncode, "approval of calculator" in lacking.stderr) == (1, True)
    shown = chat("n", "no need", "", "n", options=("--max-steps", "1"))
    assert "rejected it (no need)" in shown
    assert "max_steps, after 1 step\n" in shown


def test_commands_never_go_to_the_model_and_a_tools_output_is_made_safe(ollama, tmp_path):
    (tmp_path / "noisy.py").write_text('def noisy():\n    "Print."\n    print("a \\x1b[2J")\n')
    server = ollama(calls(("noisy", {})), "A file.")
    lines = "/resume", "/help", "/exti", "/etc/hosts", "/resume"
    shown = chat(*lines, options=("--tools", "noisy.py"))
    assert shown.count("no unfinished turn") == shown.count("The commands are /resume") == 2
    assert [m["content"] for m in server.chats[0]["messages"]] == ["/etc/hosts"]
    assert "a \ufffd[2J\n" in shown


def test_an_error_ends_the_turn_and_not_the_chat(ollama):
    ollama(Reply(status=400, error="bad request"), "Hello.")
    shown = chat("Hi", "/resume", "/exit", "never read")
    assert shown.index("bad request") < shown.index("Hello.")
    assert "never read" not in shown


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_in_a_terminal_a_line_steers_and_ctrl_c_keeps_the_half_answer(ollama):
    is_typed = threading.Event()
    server = ollama(
        lambda _: is_typed.wait(60) and "Which one?",
        Reply("Once upon a time, ", ending="hang"),
        "The end.",
    )
    process, terminal = pty.fork()
    if not process:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.execve(
            sys.executable,
            [sys.executable, "-m", "glassloop.cli", "chat"],
            {**os.environ, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
        )
    screen = ""

    def after(words, keys):
        nonlocal screen
        while words not in screen:
            assert select.select([terminal], [], [], 120)[0], screen
            screen += os.read(terminal, 4096).decode(errors="replace")
        screen = screen.split(words, 1)[1]
        os.write(terminal, keys.encode())

    try:
        after("you>", "A story\r")
        after("⠙", "A fabls\x7fe\r")  # the spinner
        after("queued", "")
        is_typed.set()
        after("Once upon", "\x03")
        after("cancelled", "")
        after("you>", "\x1b[A\r")
        after("The end.", "")
        after("you>", "\x04")
        after("Go on later", "")
    except BaseException:
        os.kill(process, signal.SIGKILL)
        raise
    finally:
        status = os.waitpid(process, 0)[1]
        os.close(terminal)
    assert status == 0
    sent = [message["content"].strip() for message in server.chats[2]["messages"]]
    assert sent[:4] == ["A story", "Which one?", "A fable", "Once upon a time,"]
    assert sent[-1].endswith("A fable")  # recalled by the up arrow


def test_always_holds_for_one_chat_and_a_graph_of_your_own_has_approvals(ollama):
    twice = calls(("multiply", {"a": 2, "b": 3})), calls(("multiply", {"a": 6, "b": 7}))
    ollama(*twice, "It is 42.", *twice, "It is 42.")
    glassloop("new", "agent.py")
    options = "--graph", "agent.py", "--approve", "multiply", "--thread", "t"
    shown = glassloop("chat", *options, input="Go\na\n").stdout
    assert (shown.count("Run it?"), "multiply: 42" in shown) == (1, True)
    paused = glassloop("run", "Again", *options, input="y\n")
    assert (paused.returncode, paused.stderr.count("Run it?")) == (4, 2)
    done = glassloop("run", *options, input="n\nenough\n")
    assert (done.returncode, done.stdout) == (0, "It is 42.\n")
    assert "is the same (2 turns)" in glassloop("replay", "--graph", "agent.py").stdout


def test_an_option_that_a_graph_cannot_take_is_refused(ollama, tmp_path):
    (tmp_path / "g.py").write_text("import glassloop\nbuild = glassloop.create_agent('m')\n")
    done = glassloop("run", "Pay.", "--graph", "g.py", "--approve", "pay")
    assert (done.returncode, "has no parameter approve" in done.stderr) == (1, True)
