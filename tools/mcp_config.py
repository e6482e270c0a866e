"""Reading an `mcpServers` file into the connections that langchain-mcp-adapters takes."""

import json
import os
import re
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from glassloop.base.errors import UsageError
from glassloop.tools.text_files import read_text

_EXAMPLE = '{"mcpServers": {"shop": {"command": "python", "args": ["server.py"]}}}'
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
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
    cwd: str | None = None
    url: str | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] | None = None
    disabled: bool | None = None


def read_connections(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the connection of each server that is not disabled, by the server's name."""
    config = _read_json(path)
    entries = config.get("mcpServers", config.get("servers")) if isinstance(config, dict) else None
    if not entries or not isinstance(entries, dict):
        raise UsageError(f'{path} names no servers under "mcpServers". Write it as {_EXAMPLE}')
    connections = {}
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict):
                raise UsageError(f"it must be an object, as in {_EXAMPLE}")
            server = _Server.model_validate(entry)
            if not server.disabled:
                connections[name] = _connection(server)
        except ValidationError as error:
            problem = "; ".join(f'"{e["loc"][0]}": {e["msg"]}' for e in error.errors())
            raise UsageError(f"Server {name!r} in {path}: {problem}.") from None
        except UsageError as error:
            raise UsageError(f"Server {name!r} in {path}: {error}") from None
    return connections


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


def _connection(server: _Server) -> dict[str, Any]:
    transport = re.sub("[-_]", "", (server.transport or "").lower())
    if transport not in ("", "stdio", "sse", "http", "streamablehttp"):
        raise UsageError(f'the type {server.transport!r} is unknown. Use "stdio", "http" or "sse".')
    if server.command and transport in ("", "stdio"):
        return {
            "transport": "stdio",
            "command": os.path.expanduser(_expand(server.command.strip())),
            "args": [_expand(arg) for arg in server.args or ()],
            "env": {name: _expand(value) for name, value in (server.env or {}).items()},
            "cwd": os.path.expanduser(_expand(server.cwd)) if server.cwd else None,
        }
    if server.url and transport != "stdio":
        url = _expand(server.url)
        is_sse = transport == "sse" or (not transport and url.rstrip("/").endswith("/sse"))
        return {
            "transport": "sse" if is_sse else "streamable_http",
            "url": url,
            "headers": {name: _expand(value) for name, value in (server.headers or {}).items()},
        }
    raise UsageError('it needs a "command" (for the type stdio) or a "url" (for http or sse).')


def _expand(value: str | bool) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment."""

    def look_up(match: re.Match[str]) -> str:
        found: str | None = os.environ.get(match[1], match[2])
        if found is None:
            raise UsageError(f"it uses {match[0]}. Set that environment variable.")
        return found

    return json.dumps(value) if isinstance(value, bool) else _VARIABLE.sub(look_up, value)
