"""A call's arguments as its tool would take them, worked out without running it."""

import copy
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool
from pydantic import BaseModel, ValidationError

from glassloop.base.schemas import json_schema_faults


def as_received(call: ToolCall, tool: BaseTool | None) -> dict[str, Any]:
    """With the defaults, and converted as the schema says ("5" to 5), but still as JSON values."""
    args = copy.deepcopy(call["args"])
    for schema in (tool.args_schema, tool.tool_call_schema) if tool else ():
        if isinstance(schema, dict):
            fields = schema.get("properties", {}).items()
            return {k: f["default"] for k, f in fields if type(f) is dict and "default" in f} | args
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            try:
                return args | schema.model_validate(args).model_dump(mode="json", by_alias=True)
            except ValueError:  # the first schema also wants what the graph injects
                continue
    return args


def faults_in(call: ToolCall, tool: BaseTool) -> str:
    """One line for each way in which the arguments do not fit. Empty if they do."""
    schema, shown = tool.args_schema, tool.tool_call_schema
    if isinstance(schema, dict):
        return json_schema_faults(schema, call["args"])
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        injected = schema.model_fields.keys() - getattr(shown, "model_fields", ())
        try:
            schema.model_validate(copy.deepcopy(call["args"]))
        except ValidationError as error:
            own = (fault for fault in error.errors() if injected.isdisjoint(fault["loc"][:1]))
            return "\n".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in own)
        except Exception:  # a validator's own crash, which is an error of the tool
            pass
    return ""
