"""All that a release offered is still there: names, parameters, defaults, fields and flags.

To record a release, run this file on that release's code: `python tests/test_released.py`.
Never write a released record anew.
"""

import dataclasses
import inspect
import json
import typing
from importlib.metadata import entry_points, version
from pathlib import Path
from unittest.mock import ANY

import pytest
import typer.main
from langchain_core.tools import BaseTool

import glassloop
import glassloop.tools
from glassloop import Limits, ScriptedModel, Threads, create_agent, open_checkpointer

RECORDS = Path(__file__).with_name("released")
REQUIRED = "required"

NEW_DEFAULTS = {"recover_calls": "None", "--model": ANY, "-m": ANY}
"""Changed on purpose: text recovery depends on the provider, and the default model may move."""

PUBLIC_BASES = {
    *("GlassloopError", "ValueError", "TimeoutError", "GraphRecursionError", "Exception"),
    *("StateGraph", "CompiledStateGraph", "ToolNode", "Runnable", "BaseChatModel", "BaseTool"),
    *("BaseCheckpointSaver", "list"),
}
WITH = ("__enter__", "__exit__")
ASYNC_WITH = ("__aenter__", "__aexit__")


def parameters(function):
    """Each parameter, under a key that holds its kind, and its place if it has one."""
    found = {}
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        default = "Limits()" if p.default == Limits() else repr(p.default)
        key = {
            p.POSITIONAL_ONLY: f"{place}",
            p.POSITIONAL_OR_KEYWORD: f"{place} {p.name}",
            p.KEYWORD_ONLY: p.name,
        }.get(p.kind)
        if key:
            found[key] = REQUIRED if p.default is p.empty else default
        elif p.annotation is not typing.Never:  # which takes a name only to refuse it
            found["*" if p.kind is p.VAR_POSITIONAL else "**"] = "any"
    return found


def bases(kind):
    return {f"is a {base.__name__}": True for base in kind.__mro__ if base.__name__ in PUBLIC_BASES}


def exports():
    for module in (glassloop, glassloop.tools):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)
    yield "file_reader()", glassloop.tools.file_reader(RECORDS.parent)
    yield "python_sandbox()", glassloop.tools.python_sandbox()


def describe(export):
    if isinstance(export, BaseTool):
        schema = export.tool_call_schema.model_json_schema()
        arguments = {k: repr(v.get("default")) for k, v in schema["properties"].items()}
        required = dict.fromkeys(schema.get("required", ()), REQUIRED)
        return {"tool's name": export.name, **arguments, **required}
    if not inspect.isclass(export):
        return parameters(export)
    if issubclass(export, dict):
        return dict.fromkeys(export.__annotations__, True)
    return bases(export) | (parameters(export.__init__) if "__init__" in vars(export) else {})


def results():
    """Each object that the manual hands to a program, with the members that it documents."""
    with open_checkpointer(":memory:") as saver:
        model = ScriptedModel(["Yes."], loop=True)
        graph = glassloop.build_graph(model)
        agent = create_agent(model, checkpointer=saver)
        agent.invoke("Well?", {"configurable": {"thread_id": "t"}})
        rewiring = ["insert_before", "insert_after", "replace_node", "replace_router", "compile"]
        housekeeping = ["list", "messages", "show", "export", "delete", "prune", "close", *WITH]
        housekeeping += ["copy", "steer", "stop", "asteer", "astop"]
        scripted = glassloop.sweep(max_steps=[2], rounds=1, scenarios=["done"])
        asked = glassloop.sweep_questions(model, [], ["Well?"], max_steps=[2])
        stored = glassloop.sweep_stored(saver, max_steps=[2])

        yield "Limits()", Limits(), []
        yield "ScriptedModel()", model, ["inputs", "offered"]
        yield "LimitReached()", glassloop.LimitReached("", "max_steps", {}), ["reason", "state"]
        yield "build_graph()", graph, rewiring
        yield "create_agent()", agent, []
        yield "as_node()", glassloop.as_node(graph.compile()), []
        yield "open_checkpointer()", saver, ["close", *WITH, *ASYNC_WITH]
        yield "lock_thread()", glassloop.lock_thread(saver, "t"), [*WITH, *ASYNC_WITH]
        yield "Threads()", Threads(saver), housekeeping
        yield "Threads().list()", Threads(saver).list(), []
        yield "Threads().list()[0]", Threads(saver).list()[0], []
        yield "sweep()", scripted, ["tables", "plot"]
        yield "sweep()[0]", scripted[0], []
        yield "sweep_questions()", asked, ["tables", "plot", "by_limit", "least_limit", "by_graph"]
        yield "sweep_questions()[0]", asked[0], []
        yield (
            "sweep_questions().by_limit()[0]",
            asked.by_limit()[0],
            ["answered", "score", "interval"],
        )
        yield "sweep_stored()", stored, ["tables", "plot", "by_limit", "steps"]
        yield "sweep_stored()[0]", stored[0], []
        yield "sweep_stored().by_limit()[0]", stored.by_limit()[0], []


def commands(name, command):
    flags, places = {}, iter(range(len(command.params)))
    for p in command.params:
        is_argument = p.param_type_name == "argument"
        for key in [f"{next(places)}"] if is_argument else [*p.opts, *p.secondary_opts]:
            flags[key] = REQUIRED if p.required else str(p.default)
            if p.multiple or p.nargs == -1:
                flags[f"{key} repeats"] = True
            if getattr(p, "is_flag", False):
                flags[f"{key} takes no value"] = True
            if p.envvar:
                flags[f"{key} from ${p.envvar}"] = True
    yield name, flags
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", subcommand)


def surface():
    found = {name: describe(export) for name, export in exports()}
    for name, result, members in results():
        fields = dataclasses.fields(result) if dataclasses.is_dataclass(result) else ()
        found[name] = bases(type(result)) | {f".{field.name}": True for field in fields}
        for member in filter(lambda member: hasattr(result, member), members):
            value = getattr(result, member)
            has_parameters = callable(value) and not member.startswith("__")
            found[f"{name}.{member}"] = parameters(value) if has_parameters else {}
    (script,) = entry_points(group="console_scripts", name="glassloop")
    app = inspect.getmodule(script.load()).app
    return found | dict(commands("glassloop", typer.main.get_command(app)))


def breaks(released, today):
    """What would trip a program that was written against the release."""
    for name, parts in released.items():
        if name not in today:
            yield f"{name} is gone"
            continue
        for part, was in parts.items():
            if part not in today[name]:
                yield f"{name} has lost {part}"
            elif was != REQUIRED and today[name][part] not in (was, NEW_DEFAULTS.get(part)):
                yield f"{name}: {part} was {was}, and is {today[name][part]}"
        for part, now in today[name].items():
            if now == REQUIRED != parts.get(part):
                yield f"{name} now requires {part}"


@pytest.mark.parametrize("release", sorted({"0.1.0", *(f.stem for f in RECORDS.glob("*.json"))}))
def test_what_was_released_is_still_there(release):
    released = json.loads((RECORDS / f"{release}.json").read_text())
    assert list(breaks(released, surface())) == []


@pytest.mark.parametrize(
    ("today", "is_broken"),
    [
        (lambda a, b=1, *, c=2: None, False),
        (lambda a=0, b=1, d=0, *, e=0, c=2: None, False),
        (lambda x, b=1, *, c=2: None, True),
        (lambda a, d=0, b=1, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=1, *, c=3: None, True),
        (lambda a, b, *, c=2: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
    ],
)
def test_only_what_is_optional_may_be_added(today, is_broken):
    released = parameters(lambda a, b=1, *, c=2: None)
    assert any(breaks({"f": released}, {"f": parameters(today)})) == is_broken


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in surface().items())
    with open(RECORDS / f"{version('glassloop')}.json", "x") as record:
        record.write("{\n" + ",\n".join(lines) + "\n}\n")
