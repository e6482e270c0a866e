"""An MCP tool as a LangChain tool that takes any arguments and gives any result.

The same holds whoever made the tool: `mcp_tools`, `langchain.mcp` or langchain-mcp-adapters.
Results are read as the JSON that the server sent, which is the same in every version of the SDK.
"""

import base64
import json
from collections.abc import Iterable
from typing import Any

from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.json_schema import dereference_refs
from langgraph.prebuilt import ToolRuntime

from glassloop.base.secrets import without_secrets
from glassloop.base.text_files import decode
from glassloop.nodes.tools.reserved import VerbatimTool

Block = dict[str, Any]


def adapted(tool: BaseTool) -> BaseTool | None:
    """A copy of a tool that one of LangChain's MCP packages made. None for any other tool."""
    theirs = getattr(tool, "coroutine", None)
    home = getattr(theirs, "__globals__", {}).get("__name__")
    if home not in ("langchain.mcp.tools", "langchain_mcp_adapters.tools"):
        return None
    from glassloop.base.upstream.mcp_adapters import from_langchain_mcp, from_mcp_adapters

    if home == "langchain.mcp.tools":
        call = from_langchain_mcp(theirs, content_and_artifact)
    else:
        send = from_mcp_adapters(theirs, content_and_artifact)

        async def call(
            glassloop_runtime: ToolRuntime[Any, Any] = None,  # type: ignore[assignment]
            **arguments: Any,
        ) -> Any:
            return await send(runtime=glassloop_runtime, arguments=arguments)

    return VerbatimTool.like(
        tool,
        coroutine=call,
        args_schema=usable_schema(tool.args_schema),
        handle_tool_error=tool.handle_tool_error and error_content,
    )


def usable_schema(schema: Any) -> Any:
    """MCP may leave out what LangChain and some providers need."""
    if isinstance(schema, dict):
        schema = {"type": "object", **_without_loose_refs(schema, schema)}
        if not isinstance(schema.get("properties"), dict):  # PHP writes an empty one as []
            schema["properties"] = {}
    return schema


def _without_loose_refs(part: Any, schema: dict[str, Any]) -> Any:
    """One `$ref` that LangChain cannot follow would fail every request, whichever tool it used."""
    if isinstance(part, list):
        return [_without_loose_refs(item, schema) for item in part]
    if not isinstance(part, dict):
        return part
    kept = {key: _without_loose_refs(item, schema) for key, item in part.items()}
    if "$ref" in part:
        try:
            dereference_refs({"$ref": part["$ref"]}, full_schema=schema)
        except Exception:  # It also takes a parameter that is named `$ref` for one.
            del kept["$ref"]
    return kept


class ErrorResult(ToolException):
    """The server ran the tool, and says that it failed."""

    def __init__(self, blocks: list[Block]) -> None:
        super().__init__("\n".join(block["text"] for block in blocks if "text" in block))
        self.blocks = blocks


def error_content(error: ToolException) -> Any:
    """For `handle_tool_error`."""
    return error.blocks if isinstance(error, ErrorResult) else str(error)


def content_and_artifact(result: Any, secrets: Iterable[str] = ()) -> tuple[Any, Any]:
    """What a tool returns for a server's result. An error result is raised, without credentials."""
    if not hasattr(result, "content") or hasattr(result, "tool_call_id"):
        return result, None  # A `Command` or a `ToolMessage`, from an interceptor of the user's.
    given = [block.model_dump(mode="json", by_alias=True) for block in result.content]
    given = [block for block in given if block["type"] != "text" or block["text"]]
    fields = vars(result)  # Version 2 of the SDK renamed them.
    structured = fields.get("structured_content", fields.get("structuredContent"))
    blocks = []
    for block in given:
        if file := block.get("resource"):  # Only its address tells it from the next.
            blocks.append(_text(f"[file {file['uri']}]\n"))
        blocks.append(_readable(file or block))
    if structured is not None and all(block["type"] != "text" for block in given):
        blocks.append(_text(json.dumps(structured, ensure_ascii=False)))
    if fields.get("is_error", fields.get("isError")):
        blocks = [_text(without_secrets(b["text"], secrets)) if "text" in b else b for b in blocks]
        raise ErrorResult(blocks or [_text("The call failed, and the server gave no reason.")])
    artifact = None if structured is None else {"structured_content": structured}
    return blocks or [_text("The call succeeded, and returned nothing.")], artifact


def _readable(block: Block) -> Block:
    """One of LangChain's content blocks. What no model could open becomes a line of text."""
    mime_type = block.get("mimeType") or ""
    is_image = mime_type.startswith("image/")
    match block:
        case {"type": "resource_link", "uri": uri} if is_image and uri.startswith("https:"):
            return {"type": "image", "url": uri, "mime_type": mime_type}
        case {"type": "resource_link", "uri": uri}:
            about = [block.get("title") or block["name"], mime_type, block.get("description")]
            return _text(f"[link to {uri}: {', '.join(filter(None, about))}]")
        case {"type": "audio", "data": data}:  # LangChain would make JSON text of an audio block
            return {"type": "file", "base64": data, "mime_type": mime_type}
        case {"type": "image", "data": data}:
            return {"type": "image", "base64": data, "mime_type": mime_type}
        case {"blob": data} if is_image or mime_type.startswith(("application/pdf", "audio/")):
            return {"type": "image" if is_image else "file", "base64": data, "mime_type": mime_type}
        case {"blob": data}:
            text = decode(base64.b64decode(data))
            return _text(text or "[binary data, which cannot be passed to a model]")
    return _text(block["text"])


def _text(text: str) -> Block:
    return {"type": "text", "text": text}
