"""A tool of langchain-mcp-adapters, made to take any arguments and to give any result."""

import base64
import json
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.utils.json_schema import dereference_refs
from langgraph.prebuilt import ToolRuntime
from mcp import types

from glassloop.base.text_files import decode
from glassloop.base.upstream.mcp import intercepted
from glassloop.nodes.tools.reserved import VerbatimTool


def for_any_call(tool: BaseTool) -> BaseTool:
    """The arguments pass the adapter as one value, so that it takes none for its `runtime`."""
    send = intercepted(tool, _exchange)

    async def call(
        glassloop_runtime: ToolRuntime[Any, Any] = None,  # type: ignore[assignment]
        **arguments: Any,
    ) -> Any:
        return await send(runtime=glassloop_runtime, arguments=arguments)

    schema = tool.args_schema
    if isinstance(schema, dict):  # MCP may leave out what LangChain and some providers need
        schema = {"type": "object", **_without_loose_refs(schema, schema)}
        if not isinstance(schema.get("properties"), dict):  # PHP writes an empty one as []
            schema["properties"] = {}
    return VerbatimTool.like(tool, coroutine=call, args_schema=schema)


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


async def _exchange(request: Any, handler: Any) -> Any:
    result = await handler(request.override(args=request.args["arguments"]))
    if not isinstance(result, types.CallToolResult):  # from an interceptor of the user's
        return result
    given = [block for block in result.content if block.type != "text" or block.text]
    content = [_readable(block) for block in given]
    has_text = any(block.type == "text" for block in given)
    if result.structuredContent is not None and not has_text:
        content.append(_text(json.dumps(result.structuredContent, ensure_ascii=False)))
    if not (content or result.isError):
        content = [_text("The call succeeded, and returned nothing.")]
    return result.model_copy(update={"content": content})


def _readable(block: types.ContentBlock) -> types.ContentBlock:
    """Text for what no model could open: the adapter would pass a link as a file to fetch."""
    match block:
        case types.ResourceLink() if not _is_web_image(block):
            about = filter(None, [block.title or block.name, block.mimeType, block.description])
            return _text(f"[link to {block.uri}: {', '.join(about)}]")
        case types.AudioContent():
            return _text(f"[audio ({block.mimeType}), which cannot be passed to a model]")
        case types.EmbeddedResource(resource=types.BlobResourceContents() as file):
            if not _is_media(file.mimeType):
                text = decode(base64.b64decode(file.blob))
                return _text(text or f"[binary file {file.uri}, which cannot be passed to a model]")
    return block


def _is_media(mime_type: str | None) -> bool:
    return (mime_type or "").startswith(("image/", "application/pdf"))


def _is_web_image(link: types.ResourceLink) -> bool:
    return link.uri.scheme == "https" and (link.mimeType or "").startswith("image/")


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text)
