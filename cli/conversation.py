"""The loop of `glassloop chat`: read a line, stream the turn, ask about its pauses."""

import asyncio
import re
import sys
from contextlib import nullcontext, suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from prompt_toolkit import PromptSession
from prompt_toolkit.history import InMemoryHistory
from rich.console import Console

from glassloop.base.budget import Budget
from glassloop.base.errors import GlassloopError
from glassloop.base.text import one_line, printable
from glassloop.cli.captured_output import captured
from glassloop.cli.keyboard import Keyboard
from glassloop.cli.live import show, show_spent, watch, with_budget
from glassloop.cli.pauses import Person
from glassloop.cli.status import describe
from glassloop.graph.runner import CompiledAgent
from glassloop.threads.reading import final_answer, trace_entries
from glassloop.threads.threads import Threads

RECAP = 6
"""Messages of an earlier conversation that are shown when it is taken up again."""

COMMANDS = "The commands are /resume, which finishes a turn that a crash cut short, and /exit."

_COMMAND = re.compile(r"/(\w*|\?)")


class Conversation:
    def __init__(self, agent: CompiledAgent, config: RunnableConfig) -> None:
        self._agent, self._config = agent, config
        self._thread = config["configurable"]["thread_id"]
        self._console = Console(highlight=False)
        self._person = Person(self._ask, self._console)
        self._questions = InMemoryHistory()
        self._runner = asyncio.Runner()  # one loop for all turns: the model's client is tied to it
        self._keyboard = Keyboard() if sys.stdin.isatty() and sys.stdout.isatty() else None
        self._typed_ahead: list[str] = []
        """Lines that were typed during a turn, and that it did not take."""

    def hold(self) -> None:
        with self._runner, suppress(EOFError):
            stored = self._agent.get_state(self._config)
            self._recap(stored.values.get("messages", []))
            if stored.interrupts:
                self._turn(None, stored.interrupts)
            elif stored.next:
                show(self._console, "note", "The last turn is unfinished. /resume finishes it.")
            while (line := self._next_line()) not in ("/exit", "/quit"):
                self._take(line)
        show(self._console, "thread", f"Go on later with --thread {one_line(self._thread)}")

    def _take(self, line: str) -> None:
        if not _COMMAND.fullmatch(line):
            self._turn(line)
        elif line != "/resume":
            show(self._console, "note", COMMANDS)
        elif (stored := self._agent.get_state(self._config)).tasks:
            self._turn(None, stored.interrupts)
        else:
            show(self._console, "note", "There is no unfinished turn to resume.")

    def _recap(self, messages: list[Any]) -> None:
        how = "Type during a turn to steer it. Ctrl-C ends a turn, Ctrl-D the chat."
        show(self._console, "thread", f"{one_line(self._thread)}. {how}")
        for message in messages[-RECAP:]:
            for kind, text in trace_entries(message):
                show(self._console, kind, text)
        for message in messages:
            if message.type == "human":
                self._questions.append_string(printable(message.text))

    def _next_line(self) -> str:
        if self._typed_ahead:
            print(f"you> {printable(self._typed_ahead[0])}")
            return self._typed_ahead.pop(0)
        while True:
            begun = ""
            if self._keyboard:
                begun, self._keyboard.typed = self._keyboard.typed, ""
            with suppress(KeyboardInterrupt):
                if line := self._ask("you> ", history=self._questions, begun=begun).strip():
                    return line

    def _turn(self, input: Any, pauses: Any = ()) -> None:
        """One turn to its end. Whatever goes wrong in it, the chat goes on."""
        budget = Budget()  # with no amounts, it counts, and can be cancelled
        try:
            while True:
                if pauses:
                    input = self._person.answer(pauses)
                with captured(self._console):
                    result = self._runner.run(self._steered(input, budget))
                if not (pauses := result.get("__interrupt__")):
                    break
            if result.get("stop_reason") == "return_direct":
                print(printable(final_answer(result)))
            show_spent(self._console, budget.spent)
        except (KeyboardInterrupt, asyncio.CancelledError):
            show(self._console, "stop", "Interrupted. Ask something new, or /resume.")
        except EOFError:
            raise
        except Exception as error:
            show(self._console, "error", describe(error))

    async def _steered(self, input: Any, budget: Budget) -> dict[str, Any]:
        """One run. The first Ctrl-C ends its turn in order, and a second leaves it unfinished."""
        config, keyboard = with_budget(self._config, budget), self._keyboard
        run = asyncio.ensure_future(
            watch(self._agent, input, config, self._console, streams=True, keyboard=keyboard)
        )

        def stop() -> None:
            run.cancel() if budget.is_cancelled else budget.cancel()

        with keyboard.read(self._steer, stop) if keyboard else nullcontext():
            return await run

    def _steer(self, line: str) -> None:
        self._questions.append_string(line)
        try:
            if _COMMAND.fullmatch(line) or not Threads(self._agent).steer(self._thread, line):
                self._typed_ahead.append(line)
            show(self._console, "queued", printable(line))
        except GlassloopError as error:
            show(self._console, "error", describe(error))

    def _ask(self, prompt: str, history: InMemoryHistory | None = None, begun: str = "") -> str:
        if self._keyboard:
            return PromptSession[str](history=history).prompt(prompt, default=begun, in_thread=True)
        line = input(prompt)
        print(printable(line))  # a pipe does not echo
        return line
