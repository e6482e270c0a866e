"""The loop of `glassloop chat`: read a line, stream the turn, ask about its pauses."""

import asyncio
import re
import sys
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command
from prompt_toolkit import PromptSession
from prompt_toolkit.history import InMemoryHistory
from rich.console import Console

from glassloop.base.budget import Budget
from glassloop.base.text import one_line, printable
from glassloop.cli.captured_output import captured
from glassloop.cli.live import show, show_spent, watch, with_budget
from glassloop.cli.pauses import answer_pause
from glassloop.cli.status import describe
from glassloop.graph.runner import CompiledAgent
from glassloop.threads.reading import final_answer, trace_entries

RECAP = 6
"""Messages of an earlier conversation that are shown when it is taken up again."""

COMMANDS = "The commands are /resume, which finishes a turn that was cut short, and /exit."


class Conversation:
    def __init__(self, agent: CompiledAgent, config: RunnableConfig) -> None:
        self._agent, self._config = agent, config
        self._thread = config["configurable"]["thread_id"]
        self._console = Console(highlight=False)
        self._questions = InMemoryHistory()
        self._runner = asyncio.Runner()  # one loop for all turns: the model's client is tied to it
        self._streamed = ""

    def hold(self) -> None:
        with self._runner:
            stored = self._agent.get_state(self._config)
            self._recap(stored.values.get("messages", []))
            try:
                if stored.interrupts:
                    self._turn(None, stored.interrupts)
                elif stored.next:
                    show(self._console, "note", "The last turn is unfinished. /resume finishes it.")
                while (line := self._next_line()) not in ("/exit", "/quit"):
                    self._take(line)
            except EOFError:
                pass
        show(self._console, "thread", f"Go on later with --thread {one_line(self._thread)}")

    def _take(self, line: str) -> None:
        if not re.fullmatch(r"/(\w*|\?)", line):
            self._turn(line)
        elif line != "/resume":
            show(self._console, "note", COMMANDS)
        elif (stored := self._agent.get_state(self._config)).tasks:
            self._turn(None, stored.interrupts)
        else:
            show(self._console, "note", "There is no unfinished turn to resume.")

    def _recap(self, messages: list[Any]) -> None:
        how = "Ctrl-C ends a turn, Ctrl-D the chat."
        show(self._console, "thread", f"{one_line(self._thread)}. {how}")
        for message in messages[-RECAP:]:
            for kind, text in trace_entries(message):
                show(self._console, kind, text)
        for message in messages:
            if message.type == "human":
                self._questions.append_string(printable(message.text))

    def _next_line(self) -> str:
        while True:
            try:
                if line := self._ask("you> ", self._questions).strip():
                    return line
            except KeyboardInterrupt:
                continue

    def _turn(self, input: Any, pauses: Any = ()) -> None:
        """One turn to its end. Whatever goes wrong in it, the chat goes on."""
        config = with_budget(self._config, counted := Budget())  # with no amounts, it only counts
        try:
            while True:
                if pauses:
                    answers = {
                        p.id: answer_pause(p.value, self._ask, self._console) for p in pauses
                    }
                    input = Command(resume=answers)
                with captured(self._console):
                    turn = watch(self._agent, input, config, self._console, self._write)
                    result = self._runner.run(turn)
                if not (pauses := result.get("__interrupt__")):
                    break
            if result.get("stop_reason") == "return_direct":
                print(printable(final_answer(result)))
            show_spent(self._console, counted.spent)
        except KeyboardInterrupt:
            self._write(None)
            show(self._console, "stop", "Interrupted. Ask something new, or /resume.")
        except EOFError:
            raise
        except Exception as error:
            self._write(None)
            show(self._console, "error", describe(error))

    def _write(self, text: str | None) -> None:
        """Print a piece of a streamed reply, or with None end its line."""
        if text is None:
            text = "\n" if self._streamed and not self._streamed.endswith("\n") else ""
        self._streamed = text
        print(printable(text), end="", file=self._console.file, flush=True)

    def _ask(self, prompt: str, history: InMemoryHistory | None = None) -> str:
        if sys.stdin.isatty() and sys.stdout.isatty():
            return PromptSession[str](history=history).prompt(prompt, in_thread=True)
        line = input(prompt)
        print(printable(line))  # a pipe does not echo
        return line
