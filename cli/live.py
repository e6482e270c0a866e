"""Showing a turn as it runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from glassloop.base.budget import Budget
from glassloop.base.metadata_keys import DURATION
from glassloop.base.spending import Spent
from glassloop.base.text import printable
from glassloop.base.usage import Usage
from glassloop.diagrams.wording import tokens
from glassloop.graph.runner import CompiledAgent
from glassloop.threads.reading import trace_entries

if TYPE_CHECKING:
    from glassloop.cli.keyboard import Keyboard

_STYLES = {"call": "cyan", "result": "green", "error": "red", "stop": "yellow", "note": "yellow"}


def show(console: Console, kind: str, text: str, seconds: float | None = None) -> None:
    """One line of a trace. The text is never read as markup."""
    took = f"  {seconds:.1f}s" if seconds and seconds >= 0.1 else ""
    line = Text.assemble((f"{kind:<8}", _STYLES.get(kind, "bold")), text, (took, "dim"))
    console.print(line, soft_wrap=True)


def show_spent(console: Console, spent: Spent) -> None:
    """The turn's tokens and cost, if its models have reported any."""
    usage = Usage(spent.total_tokens, cost=spent.total_cost, is_estimate=spent.is_estimate)
    if text := tokens([usage]):
        show(console, "spent", text)


def with_budget(config: RunnableConfig, budget: Budget) -> RunnableConfig:
    return {**config, "configurable": {**config["configurable"], "budget": budget}}


@dataclass
class _Footer:
    """What is redrawn below the trace: the reply's unfinished line, and what is being typed."""

    console: Console
    keyboard: "Keyboard | None"
    line: str = ""
    spinner: Spinner = field(default_factory=lambda: Spinner("dots", style="dim"))

    def write(self, text: str) -> None:
        lines, newline, self.line = (self.line + text).rpartition("\n")
        if newline:
            self.console.out(printable(lines), highlight=False)

    def end_line(self) -> None:
        self.write("\n" if self.line else "")

    def __rich__(self) -> Group:
        typed = self.keyboard and self.keyboard.typed
        return Group(
            Text(printable(self.line)) if self.line else self.spinner,
            *([Text(f"steer> {printable(typed)}", "bold")] if typed else []),
        )


async def watch(
    agent: CompiledAgent,
    input: Any,
    config: RunnableConfig,
    console: Console,
    *,
    streams: bool = False,
    keyboard: "Keyboard | None" = None,
) -> dict[str, Any]:
    """Run a turn, print its calls and results as they come, and return what `invoke` would.

    If it `streams`, the model's text is printed too, as that comes.
    """
    state: dict[str, Any] = {}
    interrupts: list[Any] = []
    modes = ["values", "updates", *(["messages"] if streams else [])]
    footer = _Footer(console, keyboard)
    live = Live(
        footer,
        console=console,
        refresh_per_second=20,
        transient=True,
        redirect_stdout=False,  # Rich would pass a tool's escape sequences on
        redirect_stderr=False,
    )
    live.start()
    try:
        async for mode, chunk in agent.astream(input, config, stream_mode=modes):
            if mode == "values":
                state = chunk
            elif mode == "messages":
                message, source = chunk
                if isinstance(message, AIMessage) and source["langgraph_node"] != "tools":
                    footer.write(message.text)
            elif "__interrupt__" in chunk:
                interrupts += chunk["__interrupt__"]
            elif "__metadata__" not in chunk:  # which marks a resumed run's earlier results
                footer.end_line()
                _show_update(console, chunk, state, text_is_shown=streams)
    finally:
        footer.end_line()
        live.stop()
    return {**state, "__interrupt__": interrupts} if interrupts else state


def _show_update(console: Console, update: Any, state: dict[str, Any], text_is_shown: bool) -> None:
    known = {message.id for message in state.get("messages", ())}
    hidden = ("answer", "says", "cut") if text_is_shown else ("answer",)
    for message in _messages_in(list(update.values())):
        if message.id not in known:
            seconds = message.response_metadata.get(DURATION)
            for kind, text in trace_entries(message):
                if kind not in hidden:
                    show(console, kind, text, seconds)
                    seconds = None


def _messages_in(update: Any) -> Iterator[BaseMessage]:
    if isinstance(update, BaseMessage):
        yield update
    elif isinstance(update, dict):
        yield from _messages_in(update.get("messages"))
    elif isinstance(update, list):
        for item in update:
            yield from _messages_in(item)
