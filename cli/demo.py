"""`glassloop demo`: a bookshop assistant at work."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glassloop.base.text import one_line, printable
from glassloop.cli import options
from glassloop.cli.status import Status

if TYPE_CHECKING:
    from glassloop import ScriptedModel

SYSTEM = "You are the assistant of a bookshop. Use the tools to answer each part of a question."
QUESTION = (
    "Do you have Dune in stock? What are your opening hours? "
    "And what is the late fee for 3 books that are 5 days late?"
)
ONE_TOOL_QUESTION = "Do you have Dune?"

NO_OLLAMA = """\
No Ollama is running, so a scripted model plays the demo. The graph and the tools are real.
For a real model, install Ollama from https://ollama.com and run `ollama pull {model}`,
or run `make run` in a clone of glassloop.
"""

_SCRIPTED_CALLS = [
    {"name": "search_stock", "args": {"title": "Dune"}},
    {"name": "store_info", "args": {"topic": "hours"}},
    {"name": "late_fee", "args": {"books": 3, "days": 5}},
]


def command(
    model: options.Model = options.DEFAULT_MODEL,
    one_tool: Annotated[
        bool, typer.Option("--one-tool", help="One tool and one question, for a tiny model.")
    ] = False,
) -> None:
    """Watch a bookshop assistant answer a three-part question."""
    import asyncio

    from rich.console import Console

    from glassloop import Limits, create_agent, final_answer
    from glassloop.cli.live import show, watch
    from glassloop.diagrams.picture import counted
    from glassloop.models.resolve import resolve_model
    from glassloop.tools.bookshop import TOOLS

    console, parts = Console(), 1 if one_tool else 3
    chat_model, label = resolve_model(model), model
    if _ollama_is_missing(chat_model):
        console.print(
            NO_OLLAMA.format(model=one_line(model)), markup=False, highlight=False, soft_wrap=True
        )
        chat_model, label = _scripted(_SCRIPTED_CALLS[:parts]), "scripted (not a real model)"
    tools = TOOLS[:1] if one_tool else TOOLS
    question = ONE_TOOL_QUESTION if one_tool else QUESTION
    agent = create_agent(chat_model, tools, system_prompt=SYSTEM, limits=Limits(max_steps=6))

    show(console, "model", one_line(label))
    show(console, "tools", ", ".join(tool.__name__ for tool in tools))
    show(console, "user", question)
    result = asyncio.run(watch(agent, question, {}, console))
    show(console, "answer", printable(final_answer(result)))
    show(console, "end", f"{result['stop_reason']}, after {counted(result['step_count'], 'step')}")
    raise typer.Exit(Status.of(result["stop_reason"]))


def _ollama_is_missing(model: object) -> bool:
    import httpx
    import ollama
    from langchain_ollama import ChatOllama

    if not isinstance(model, ChatOllama):
        return False
    try:
        ollama.Client(model.base_url, timeout=5).list()
    except (ConnectionError, httpx.HTTPError, ollama.ResponseError):
        return True
    return False


def _scripted(calls: Sequence[Any]) -> "ScriptedModel":
    """Makes the calls, then reads out whatever the real tools returned."""
    from glassloop import ScriptedModel

    return ScriptedModel([calls, lambda sent: " ".join(m.text for m in sent if m.type == "tool")])
