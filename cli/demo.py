"""`glassloop demo`: a bookshop assistant at work."""

import shlex
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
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

SEE_IT = "See it with `glassloop view{db}`, and play it again with `glassloop replay{db}`."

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
    db: options.Db = None,
) -> None:
    """Watch a bookshop assistant answer a three-part question."""
    import asyncio

    from rich.console import Console

    from glassloop import final_answer
    from glassloop.cli.live import show, watch
    from glassloop.cli.recipe import Recipe
    from glassloop.diagrams.picture import counted
    from glassloop.models.reliable import resolve_model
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
    recipe, thread = Recipe(model, max_steps=6), f"demo-{uuid.uuid4().hex[:8]}"

    show(console, "model", one_line(label))
    show(console, "tools", ", ".join(tool.__name__ for tool in tools))
    show(console, "user", question)
    with _storage(db) as saver:
        agent = recipe.agent(tools, SYSTEM, saver, chat_model)
        result = asyncio.run(watch(agent, question, recipe.config(thread), console))
    show(console, "answer", printable(final_answer(result)))
    show(console, "end", f"{result['stop_reason']}, after {counted(result['step_count'], 'step')}")
    if saver:
        show(console, "thread", f"{thread}. {SEE_IT.format(db=_option_for(db))}")
    raise typer.Exit(Status.of(result["stop_reason"]))


def _storage(db: str | None) -> Any:
    """The demo also plays in a folder where nothing can be written."""
    from glassloop import StorageError, open_checkpointer

    with ExitStack() as stack:
        try:
            saver = stack.enter_context(open_checkpointer(db or options.DEFAULT_DB))
            saver.check_writable()
        except StorageError:
            if db:
                raise
            return nullcontext()
        stack.pop_all()
        return saver


def _option_for(db: str | None) -> str:
    """An address may hold a password, so it is not shown."""
    return f" --db {'ADDRESS' if '://' in db else shlex.quote(one_line(db))}" if db else ""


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
