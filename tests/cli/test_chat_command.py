"""`glassloop chat`, against a scripted loopback Ollama."""

import os
import pty
import select
import signal
import sys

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
def test_in_a_terminal_ctrl_c_ends_the_turn_and_the_up_arrow_recalls_it(ollama):
    server = ollama(Reply("Once upon a time, ", ending="hang"), "The end.")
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
        after("Once upon", "\x03")
        after("Interrupted", "")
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
    assert server.chats[1]["messages"][-1]["content"].endswith("A story")
