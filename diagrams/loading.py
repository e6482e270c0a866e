"""Loading a user's graph: from a file, a module, a factory or a `langgraph.json`."""

import asyncio
import inspect
import io
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from dotenv import load_dotenv
from langchain_core.runnables import Runnable
from langgraph.store.memory import InMemoryStore

from glassloop.base.errors import UsageError
from glassloop.base.text_files import read_text
from glassloop.diagrams.default_graphs import DEMO_TOOLS
from glassloop.models.scripted import ScriptedModel
from glassloop.tools.loading import add_to_path, explained, load_object

PROJECT_FILE = "langgraph.json"


def load_graph(
    spec: str,
    tools: Sequence[Any] = (),
    offered: Mapping[str, Any] = {},
    required: Collection[str] = (),
) -> Any:
    """The graph that `file.py:name`, `module:name` or `langgraph.json[:graph]` names.

    A factory is called with `tools` or else its file's `TOOLS`, with those of the `offered`
    arguments that it takes, and with stand-ins for the rest. It must take the `required` ones.
    """
    where, name = split_spec(spec)
    if _is_project(where):
        project = _Project.read(where)
        project.prepare()
        target = project.spec_of(name)
    else:
        nearest = (folder / PROJECT_FILE for folder in where.resolve().parents)
        if file := next(filter(Path.is_file, nearest), None):
            with suppress(UsageError):  # it was not asked for, so its faults are not in the way
                _Project.read(file).prepare()
        target = with_name(spec)
    graph = load_object(target)
    is_factory = callable(graph) and not isinstance(graph, Runnable | type)
    for name in required:
        if not (is_factory and name in inspect.signature(graph).parameters):
            raise UsageError(
                f"{spec} has no parameter {name}, so that option would be ignored. Set it there."
            )
    if is_factory:
        arguments = _stand_ins(graph, tools or own_tools(graph), offered)
        with explained(target):
            graph = _opened(graph(*arguments.args, **arguments.kwargs))
    if graph is None:
        raise UsageError(f"{spec} gives None. Name a graph, or a function that returns one.")
    return graph


def with_name(spec: str) -> str:
    """A file alone stands for its `build`, which is what `glassloop new` writes."""
    return f"{spec}:build" if spec.endswith(".py") else spec


def own_tools(factory: Any) -> Sequence[Any]:
    tools: Sequence[Any] = getattr(factory, "__globals__", {}).get("TOOLS", ())
    return tools


def several_in(spec: str) -> dict[str, str]:
    """If the spec is a whole project with more than one graph: a spec for each, by its name."""
    where, name = split_spec(spec)
    names = _Project.read(where).graphs if _is_project(where) and not name else {}
    return {name: f"{where}:{name}" for name in names} if len(names) > 1 else {}


def split_spec(spec: str) -> tuple[Path, str]:
    """The file or module, and the name in it. A folder stands for its `langgraph.json`."""
    if os.path.isdir(os.path.expanduser(spec)):
        return Path(spec, PROJECT_FILE).expanduser(), ""
    if project := re.fullmatch(r"(.*?\.json):(.*)|.*\.json", spec, re.IGNORECASE):
        return Path(project[1] or spec).expanduser(), project[2] or ""
    where, _, name = with_name(spec).rpartition(":")
    return Path(where).expanduser(), name


def _is_project(file: Path) -> bool:
    return file.suffix.lower() == ".json"


@dataclass(frozen=True)
class _Project:
    """What a `langgraph.json` says."""

    file: Path
    graphs: dict[str, Any]
    env: object
    dependencies: object

    @classmethod
    def read(cls, file: Path) -> "_Project":
        try:
            settings = json.loads(read_text(file))
        except (json.JSONDecodeError, RecursionError) as error:
            raise UsageError(f"{file} is not valid JSON: {error}. Fix the file.") from error
        match settings:
            case {"graphs": dict(graphs)} if graphs:
                return cls(file, graphs, settings.get("env"), settings.get("dependencies"))
        raise UsageError(f'{file} lists no graphs. Add "graphs": {{"agent": "./app.py:graph"}}.')

    def prepare(self) -> None:
        """Make the project importable, and set those of its variables that are not set."""
        folder = self.file.resolve().parent
        listed = self.dependencies if isinstance(self.dependencies, list) else []
        local = [folder, *((folder / str(one)).resolve() for one in listed)]
        add_to_path(*filter(os.path.isdir, [*local, *(one / "src" for one in local)]))
        with explained(f"The env of {self.file}"):
            if isinstance(self.env, dict):
                for key, value in self.env.items():
                    os.environ.setdefault(key, str(value))
            elif isinstance(self.env, str) and (folder / self.env).is_file():
                load_dotenv(stream=io.StringIO(read_text(folder / self.env)))

    def spec_of(self, name: str) -> str:
        if not name and len(self.graphs) == 1:
            (name,) = self.graphs
        if name not in self.graphs:
            problem = f"has no graph {name!r}" if name else "has several graphs"
            raise UsageError(
                f"{self.file} {problem}. Write {self.file}:NAME, with one of: "
                f"{', '.join(self.graphs)}."
            )
        match self.graphs[name]:
            case str(spec) | {"path": str(spec)} if ".py:" in spec:
                return str(self.file.parent / spec)
            case str(spec) | {"path": str(spec)} if "/" not in spec:
                return spec
        raise UsageError(
            f"{name!r} in {self.file} is no Python graph. Write it as ./file.py:name or "
            "module:name."
        )


def _stand_ins(
    factory: Any, tools: Sequence[Any], offered: Mapping[str, Any]
) -> inspect.BoundArguments:
    """An argument for each parameter that needs one, by its name or else by its type."""
    model, store = ScriptedModel([]), InMemoryStore()
    by_name = {
        "model": model,
        "llm": model,
        "tools": list(DEMO_TOOLS),
        "config": {"configurable": {}},
        "runtime": SimpleNamespace(  # what LangGraph's server passes when it only reads a graph
            access_context="assistants.read", user=None, store=store, execution_runtime=None
        ),
        "checkpointer": None,
        "store": store,
    }
    given = {**offered, **({"tools": list(tools)} if tools else {})}
    by_name |= given | {"llm": given.get("model", model)}
    by_type = {"RunnableConfig": "config", "ServerRuntime": "runtime", "BaseChatModel": "model"}
    arguments = inspect.signature(factory).bind_partial()
    for name, p in arguments.signature.parameters.items():
        is_optional = p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if is_optional and name not in given:
            continue
        typed = (role for kind, role in by_type.items() if kind in str(p.annotation))
        if (role := name if name in by_name else next(typed, None)) is None:
            raise UsageError(
                f"This function needs {name}. Name a graph, or a function that builds one from "
                f"nothing, or from any of: {', '.join(by_name)}."
            )
        arguments.arguments[name] = by_name[role]
    return arguments


def _opened(made: Any) -> Any:
    """The graph of a factory that is async, or a context manager, which is closed again."""

    async def waited_for() -> Any:
        if inspect.isawaitable(made):
            return await made
        async with made as graph:
            return graph

    if isinstance(made, AbstractContextManager):
        with made as graph:
            return graph
    if inspect.isawaitable(made) or isinstance(made, AbstractAsyncContextManager):
        return asyncio.run(waited_for())
    return made
