"""Reading an `mcpServers` file into the connections that langchain-mcp-adapters takes."""

import io
import json
import logging
import os
import re
from collections.abc import Callable, Mapping, Sized
from functools import partial
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from glassloop.base.errors import UsageError
from glassloop.base.text_files import read_text

OnSkip = Callable[[str], object]
log_skip: OnSkip = logging.getLogger("glassloop").warning

_EXAMPLE = '{"mcpServers": {"shop": {"command": "python", "args": ["server.py"]}}}'
_VARIABLE = re.compile(
    r"\$\{(?:env:)?(?P<name>\w+|/)(?::-(?P<default>[^}]*))?\}"
    r"|\$\{input:(?P<input>[^}]+)\}"
    # Anywhere else, a bare $NAME may be part of a password or of a shell's script.
    r"|(?:^|(?<=^Bearer ))\$(?P<bare>[A-Z_][A-Z0-9_]*)(?=$|[/:])"
)
# Strings come first in each pattern, so that nothing inside one is taken for the rest.
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")


class _Server(BaseModel, coerce_numbers_to_str=True):
    """One entry. Other clients' own settings, such as `autoApprove`, are ignored."""

    transport: str | None = Field(None, validation_alias=AliasChoices("type", "transport"))
    command: str | None = None
    args: list[str] | None = None
    env: dict[str, str | bool] | None = None
    env_file: str | None = Field(None, validation_alias="envFile")
    cwd: str | None = None
    url: str | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] | None = None


class _Switch(BaseModel):
    """Read first, so that the rest of an entry that is turned off may be unfinished."""

    enabled: bool | None = None
    disabled: bool | None = None


def read_connections(path: str | os.PathLike[str], on_skip: OnSkip = log_skip) -> dict[str, Any]:
    """Return the connection of each server that is not disabled, by the server's name."""
    config: Any = _read_json(path)
    entries = config.get("mcpServers", config.get("servers")) if isinstance(config, dict) else None
    if not entries or not isinstance(entries, dict):
        raise UsageError(f'{path} names no servers under "mcpServers". Write it as {_EXAMPLE}')
    expand = partial(_expand, _variables(Path(path), config.get("inputs")))
    connections, faults = {}, []
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict):
                raise UsageError(f"it must be an object, as in {_EXAMPLE}")
            switch = _Switch.model_validate(entry)
            if switch.enabled is not False and not switch.disabled:
                connections[name] = _connection(_Server.model_validate(entry), expand)
        except ValidationError as error:
            problem = "; ".join(f'"{e["loc"][0]}": {e["msg"]}' for e in error.errors())
            faults.append(f"Server {name!r} in {path}: {problem}.")
        except UsageError as error:
            faults.append(f"Server {name!r} in {path}: {error}")
    skip_or_raise(faults, connections, on_skip)
    return connections


def skip_or_raise(faults: list[str], working: Sized, on_skip: OnSkip) -> None:
    """A bad server is left out, unless there is no other."""
    if faults and not len(working):
        raise UsageError(" ".join(faults))
    for fault in faults:
        on_skip(f"Left out: {fault}")


def _read_json(path: str | os.PathLike[str]) -> object:
    """Read JSON in which, as editors allow, there may be comments and trailing commas."""
    text = read_text(path)
    for pattern in (_COMMENT, _LAST_COMMA):  # Blanked out, so that errors keep their positions.
        text = pattern.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        found = repr(text[error.pos]) if error.pos < len(text) else "the end of the file"
        raise UsageError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno} ({found}): "
            f"{error.msg}. Write it as {_EXAMPLE}, with each backslash doubled."
        ) from None


def _connection(server: _Server, expand: Callable[[str | bool], str]) -> dict[str, Any]:
    transport = re.sub("[-_]", "", (server.transport or "").lower())
    if transport not in ("", "stdio", "sse", "http", "streamablehttp"):
        raise UsageError(f'the type {server.transport!r} is unknown. Use "stdio", "http" or "sse".')
    if server.command and transport in ("", "stdio"):
        env_file = read_text(expand(server.env_file)) if server.env_file else ""
        saved = dotenv_values(stream=io.StringIO(env_file))
        return {
            "transport": "stdio",
            "command": os.path.expanduser(expand(server.command.strip())),
            "args": [expand(arg) for arg in server.args or ()],
            "env": {name: value for name, value in saved.items() if value is not None}
            | {name: expand(value) for name, value in (server.env or {}).items()},
            "cwd": os.path.expanduser(expand(server.cwd)) if server.cwd else None,
        }
    if server.url and transport != "stdio":
        url = expand(server.url)
        is_sse = transport == "sse" or (not transport and url.rstrip("/").endswith("/sse"))
        return {
            "transport": "sse" if is_sse else "streamable_http",
            "url": url,
            "headers": {name: expand(value) for name, value in (server.headers or {}).items()},
        }
    raise UsageError('it needs a "command" (for the type stdio) or a "url" (for http or sse).')


def _variables(path: Path, inputs: object) -> dict[str, str]:
    """The environment, over what an editor would fill in and the defaults of its `inputs`."""
    folder = path.absolute().parent
    is_a_projects = folder.name.startswith(".") and folder.parent != Path.home()  # as .vscode is
    workspace = folder.parent if is_a_projects else Path.cwd()
    defaults = {
        _variable_for(str(entry.get("id"))): str(entry["default"])
        for entry in (inputs if isinstance(inputs, list) else ())
        if isinstance(entry, dict) and entry.get("default") is not None
    }
    return {
        **defaults,
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
        **os.environ,
    }


def _variable_for(input_id: str) -> str:
    return "MCP_" + re.sub(r"\W", "_", input_id).upper()


def _expand(variables: Mapping[str, str], value: str | bool) -> str:
    def look_up(match: re.Match[str]) -> str:
        name = match["name"] or match["bare"] or _variable_for(match["input"])
        found: str | None = variables.get(name, match["default"])
        if found is None and match["input"]:
            raise UsageError(
                f"it uses {match[0]}, which an editor would ask for. Put that value in the "
                f"environment variable {name}."
            )
        if found is None:
            raise UsageError(f"it uses {match[0]}. Set that environment variable.")
        return found

    return json.dumps(value) if isinstance(value, bool) else _VARIABLE.sub(look_up, value)
