"""A plain function as a tool, described by its docstring."""

import inspect
import re
import textwrap

from langchain_core.tools import BaseTool, tool
from pydantic import BaseModel

from glassloop.base.errors import UsageError

_ARGS_SECTION = re.compile(r"^(?:Args|Arguments):[ \t]*\n((?:[ \t]+.*\n?|\n(?=[ \t]))+)", re.M)
_ARG = re.compile(r"^(\w+)(?: *\(.*?\))?:(.*(?:\n[ \t]+.*)*)", re.M)


def function_tool(function: object) -> BaseTool:
    name = getattr(function, "__name__", "<lambda>")
    if not callable(function) or name == "<lambda>":
        raise UsageError(
            f"{function!r} cannot be a tool. Give a function made with def, or a BaseTool."
        )
    docstring = inspect.getdoc(function)
    if not docstring:
        raise UsageError(
            f"The function {name} has no docstring. Add one that says what it does: "
            "that is all a model knows about a tool."
        )
    description, arguments = _split_docstring(docstring)
    made = tool(name, description=description or docstring)(function)
    if arguments and isinstance(made.args_schema, type) and issubclass(made.args_schema, BaseModel):
        for key, field in made.args_schema.model_fields.items():
            field.description = field.description or arguments.get(key)
        made.args_schema.model_rebuild(force=True)
    return made


def _split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The text outside an `Args:` section, and what that section says of each argument."""
    section = _ARGS_SECTION.search(docstring)
    entries = _ARG.findall(textwrap.dedent(section[1])) if section else []
    if not section or not entries:
        return docstring, {}
    rest = f"{docstring[: section.start()].strip()}\n\n{docstring[section.end() :].strip()}"
    return rest.strip(), {name: " ".join(text.split()) for name, text in entries}
