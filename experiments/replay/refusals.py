"""Whether a tools node turns a call away before its tool runs: then, and today."""

import copy
from collections.abc import Collection
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall
from pydantic import BaseModel, ValidationError

from glassloop.nodes.tools.schemas import json_schema_faults
from glassloop.threads.reading import was_invalid


def was_refused(result: BaseMessage | None) -> bool:
    return was_invalid(result)


def refusal(call: ToolCall, tool: Any) -> str | None:
    """Why the tool, which may be None, would not take the call."""
    if tool is None:
        return "the agent has no such tool"
    schema, faults = tool.args_schema, ""
    if isinstance(schema, dict):
        faults = json_schema_faults(schema, call["args"])
    elif isinstance(schema, type) and issubclass(schema, BaseModel):
        faults = _faults(schema, call["args"], tool.tool_call_schema.model_fields.keys())
    return f"its arguments do not fit ({faults})" if faults else None


def _faults(schema: type[BaseModel], args: dict[str, Any], shown: Collection[str]) -> str:
    injected = schema.model_fields.keys() - shown
    try:
        schema.model_validate(copy.deepcopy(args))
    except ValidationError as error:
        own = (fault for fault in error.errors() if injected.isdisjoint(fault["loc"][:1]))
        return "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in own)
    except Exception:  # a validator's own crash, which is an error of the tool and no refusal
        pass
    return ""
