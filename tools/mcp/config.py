"""Reading an `mcpServers` file, or the same as a dict."""

import io
import json
import os
import re
from collections.abc import Callable, Mapping, Sized
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, Field, HttpUrl, ValidationError, model_validator

from glassloop.base.errors import UsageError
from glassloop.base.secrets import SHORTEST_SECRET, secrets_among
from glassloop.base.text_files import read_text

OnSkip = Callable[[str], object]
Config = str | os.PathLike[str] | Mapping[str, Any]

_EXAMPLE = '{"mcpServers": {"shop": {"command": "python", "args": ["server.py"]}}}'
_VARIABLE = re.compile(
    r"\$\{(?:env:)?(?P<name>\w+|/)(?::-(?P<default>[^}]*))?\}"
    r"|\$\{input:(?P<input>[^}]+)\}"
    # Anywhere else, a bare $NAME may be part of a password or of a shell's script.
    r"|(?:^|(?<=^Bearer ))\$(?P<bare>[A-Z_][A-Z0-9_]*)(?=$|[/:])"
)
_PASSWORD = re.compile(r"://[^\s:/@]*:([^\s/]+)@")
_LIKE_A_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\w[\w.+=-]{15,}")
# Strings come first in each pattern, so that nothing inside one is taken for the rest.
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")


class ServerConfig(BaseModel, coerce_numbers_to_str=True, hide_input_in_errors=True):
    """One entry. Other clients' own settings, such as `autoApprove`, are ignored."""

    transport: str = Field("", validation_alias=AliasChoices("type", "transport"))
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    env_file: str = Field("", validation_alias="envFile")
    cwd: str | None = None
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    disabled_tools: list[str] = Field(
        [], validation_alias=AliasChoices("disabledTools", "disabled_tools", "excludeTools")
    )
    enabled_tools: list[str] | None = Field(
        None, validation_alias=AliasChoices("includeTools", "enabledTools", "enabled_tools")
    )

    @model_validator(mode="before")
    @classmethod
    def _with_listed_tools(cls, entry: dict[str, Any]) -> dict[str, Any]:
        """Some clients list the tools to offer under `tools`. Others keep settings there."""
        names = entry.get("tools")
        is_choice = isinstance(names, list) and all(isinstance(n, str) and n != "*" for n in names)
        return {"enabled_tools": names, **entry} if is_choice else entry

    def offers(self, tool: str) -> bool:
        is_enabled = self.enabled_tools is None or tool in self.enabled_tools
        return is_enabled and tool not in self.disabled_tools

    def transports(self) -> list[str]:
        """Those to try, the likeliest first."""
        if self.command:
            return ["stdio"]
        ends_in_sse = urlsplit(self.url).path.rstrip("/").endswith("/sse")
        is_sse = self.transport == "sse" or (not self.transport and ends_in_sse)
        return ["sse", "http"] if is_sse else ["http", "sse"]

    def secrets(self) -> list[str]:
        """What may be a key. Its name need not say so."""
        url = urlsplit(self.url)
        parts = [*url.path.split("/"), *(value for _, value in parse_qsl(url.query))]
        values = [
            *(word for value in self.headers.values() for word in value.split()[-1:]),
            *(part for part in parts if not re.fullmatch("[a-z]{,19}", part)),  # not a plain word
            *_PASSWORD.findall(" ".join([self.url, *self.args, *self.env.values()])),
            *filter(_LIKE_A_KEY.fullmatch, self.env.values()),
        ]
        options = dict(re.findall(r"--([\w-]+)[= ]([^\s-]\S*)", " ".join(self.args)))
        return [
            *secrets_among(self.env | options),
            *(v for v in values if len(v) >= SHORTEST_SECRET),
        ]


class _Switch(BaseModel):
    """Read first, so that the rest of an entry that is turned off may be unfinished."""

    enabled: bool | None = None
    disabled: bool | None = None


def read_servers(config: Config, on_skip: OnSkip) -> dict[str, ServerConfig]:
    """Return each server that is not disabled, by its name, with its variables filled in."""
    if isinstance(config, Mapping):
        source, folder, data = "the config", Path.home(), config
    elif isinstance(config, str | os.PathLike):
        source, folder, data = os.fspath(config), Path(config).absolute().parent, _read_json(config)
    else:
        raise UsageError(f"The config must be the path of a file, or a dict such as {_EXAMPLE}")
    is_map = isinstance(data, Mapping)
    entries = data.get("mcpServers", data.get("servers", data)) if is_map else None
    if not entries or not isinstance(entries, Mapping):
        raise UsageError(f'{source} names no servers under "mcpServers". Write it as {_EXAMPLE}')
    expand = partial(_expand, _variables(folder, data.get("inputs")))
    servers, faults = {}, []
    for name, entry in entries.items():
        try:
            if not isinstance(entry, Mapping):
                raise UsageError(f"it must be an object, as in {_EXAMPLE}")
            switch = _Switch.model_validate(entry)
            if switch.enabled is not False and not switch.disabled:
                servers[name] = _filled_in(ServerConfig.model_validate(_as_text(entry)), expand)
        except ValidationError as error:
            problem = "; ".join(f'"{e["loc"][0]}": {e["msg"]}' for e in error.errors())
            faults.append(f"Server {name!r} in {source}: {problem}.")
        except UsageError as error:
            faults.append(f"Server {name!r} in {source}: {error}")
    skip_or_raise(faults, servers, on_skip)
    return servers


def skip_or_raise(faults: list[str], working: Sized, on_skip: OnSkip) -> None:
    """A bad server is left out, unless there is no other."""
    if faults and not len(working):
        raise UsageError(" ".join(faults))
    for fault in faults:
        on_skip(f"Left out: {fault}")


def _read_json(path: str | os.PathLike[str]) -> Any:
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
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply. Write it as {_EXAMPLE}") from None


def _as_text(value: Any, depth: int = 2) -> Any:
    """A path or a boolean stands for its text, and a null for nothing."""
    if depth and isinstance(value, Mapping):
        return {key: _as_text(item, depth - 1) for key, item in value.items() if item is not None}
    if depth and isinstance(value, list | tuple):
        return [_as_text(item, depth - 1) for item in value]
    if isinstance(value, bool):
        return json.dumps(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _filled_in(server: ServerConfig, expand: Callable[[str], str]) -> ServerConfig:
    transport = re.sub("[-_]", "", server.transport.lower())
    if transport not in ("", "stdio", "sse", "http", "streamablehttp"):
        raise UsageError(f'the type {server.transport!r} is unknown. Use "stdio", "http" or "sse".')
    choice = server.model_dump(include={"enabled_tools", "disabled_tools"})
    if server.command and transport in ("", "stdio"):
        env_file = read_text(expand(server.env_file)) if server.env_file else ""
        saved = dotenv_values(stream=io.StringIO(env_file))
        return ServerConfig.model_construct(
            command=os.path.expanduser(expand(server.command.strip())),
            args=[expand(arg) for arg in server.args],
            env={name: value for name, value in saved.items() if value is not None}
            | {name: expand(value) for name, value in server.env.items()},
            cwd=os.path.expanduser(expand(server.cwd)) if server.cwd else None,
            **choice,
        )
    if server.url and transport != "stdio":
        url = expand(server.url).strip()
        try:
            HttpUrl(url), urlsplit(url)
        except ValueError:  # Its message would quote the address, with any key in it.
            raise UsageError('its "url" must be like https://example.com/mcp.') from None
        return ServerConfig.model_construct(
            transport=transport,
            url=url,
            headers={name: _header(name, expand(value)) for name, value in server.headers.items()},
            **choice,
        )
    raise UsageError('it needs a "command" (for the type stdio) or a "url" (for http or sse).')


def _header(name: str, value: str) -> str:
    """A pasted key may come with a line break or a no-break space."""
    value = " ".join(value.split())
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"its header {name!r} must be plain ASCII. Type the value again.")
    return value


def _variables(folder: Path, inputs: object) -> dict[str, str]:
    """The environment, over what an editor would fill in and the defaults of its `inputs`."""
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


def _expand(variables: Mapping[str, str], value: str) -> str:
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

    return _VARIABLE.sub(look_up, value)
