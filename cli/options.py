"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from glassloop.base.errors import UsageError

DEFAULT_MODEL = "qwen3:4b-instruct"
THINKING_TWIN = "qwen3:4b"
"""Stands in for the default where it is pulled and the default is not."""
DEFAULT_DB = "glassloop.db"


def _or_its_twin(context: Context, name: str) -> str:
    """The model that was named. If none was, the default, unless only its twin is pulled."""
    source = context.get_parameter_source("model")
    if source and source.name != "DEFAULT":
        return name
    import httpx
    import ollama

    try:
        pulled = {entry.model for entry in ollama.Client(timeout=5).list().models}
    except (OSError, ValueError, httpx.HTTPError, httpx.InvalidURL, ollama.ResponseError):
        return name  # The first call to the model says what is wrong.
    return THINKING_TWIN if THINKING_TWIN in pulled and name not in pulled else name


Model = Annotated[
    str,
    Option(
        "--model",
        "-m",
        envvar="GLASSLOOP_MODEL",
        callback=_or_its_twin,
        help="An Ollama model, or provider:model.",
    ),
]
ToolFiles = Annotated[
    list[Path] | None,
    Option("--tools", metavar="FILE.py", help="Use the public functions and tools of this file."),
]
ToolNames = Annotated[
    list[str] | None,
    Option(
        "--tool",
        metavar="NAME",
        help="A ready-made tool: calculator, current_time, read_file, python or web_search. "
        "read_file:hidden reads hidden files too.",
    ),
]
McpConfig = Annotated[
    Path | None, Option("--mcp", metavar="FILE.json", help="Use the tools of these MCP servers.")
]
System = Annotated[str | None, Option("--system", "-s", help="The system prompt.")]
Thread = Annotated[
    str | None, Option("--thread", "-t", metavar="ID", help="Go on with this thread, or start it.")
]
StoredThread = Annotated[
    str | None, Argument(metavar="[ID]", help="The thread.", show_default="the latest")
]
Checkpoint = Annotated[
    str | None,
    Option(metavar="ID", help="Of a forked thread: the branch that ends at this checkpoint."),
]


def branch(thread: str, checkpoint: str | None) -> Any:
    return {"configurable": {"thread_id": thread, "checkpoint_id": checkpoint}}


Db = Annotated[
    str | None,
    Option(
        "--db",
        metavar="FILE",
        envvar="GLASSLOOP_DB",
        show_default=DEFAULT_DB,
        help="Where threads are stored: a SQLite file or a postgresql:// address.",
    ),
]


def _at_least_one(steps: int) -> int:
    if steps < 1:
        raise UsageError(f"--max-steps is {steps}. Give a whole number of at least 1.")
    return steps


MaxSteps = Annotated[
    int, Option("--max-steps", callback=_at_least_one, help="Model calls in one turn.")
]
Approve = Annotated[
    list[str] | None, Option("--approve", metavar="TOOL", help="Ask before this tool runs.")
]
Graph = Annotated[
    str | None,
    Option("--graph", metavar="FILE.py[:NAME]", help="Your own graph, as from glassloop new."),
]

_PARAMETERS = {
    **{name: name for name in ("model", "max_steps", "approve")},
    **dict.fromkeys(("tools", "tool", "mcp"), "tools"),
}


def typed(context: Context) -> set[str]:
    """The options that stand on the command line."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source and source.name == "COMMANDLINE"}


def given_to_graph(context: Context) -> set[str]:
    """The parameters that a `--graph`'s function needs, to take the options that were typed."""
    if "system" in typed(context):
        raise UsageError("--system does not go with --graph. Set it there.")
    return {_PARAMETERS[name] for name in typed(context) if name in _PARAMETERS}
