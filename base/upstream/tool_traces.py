"""Ending the trace of a sync tool that was given up. Left alone, it reports success, if ever."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import CallbackManagerForToolRun
from langchain_core.tools import StructuredTool
from langgraph.prebuilt.tool_node import ToolCallRequest

from glassloop.base.frozen import replace
from glassloop.base.upstream.tool_node import takes_manager, with_body


@contextmanager
def traced_to_its_end(request: ToolCallRequest) -> Iterator[ToolCallRequest]:
    """The request to run. If the block raises while the tool is at work, tracers get that error."""
    tool, at_work = request.tool, dict[str, CallbackManagerForToolRun]()
    handlers = getattr(request.runtime.config.get("callbacks"), "handlers", ())
    is_traced = tool and (tool.callbacks or any(not one.ignore_agent for one in handlers))
    # The twin spares LangChain a slow look at the body's types, and a plain tool cannot tell.
    if not (tool and (is_traced or type(tool) is StructuredTool)) or "_run" in vars(tool):
        yield request
        return

    def body(*args: Any, run_manager: CallbackManagerForToolRun, **kwargs: Any) -> Any:
        at_work["trace"] = run_manager
        if takes_manager(tool):
            kwargs["run_manager"] = run_manager
        try:
            return tool._run(*args, **kwargs)
        finally:
            if not at_work.pop("trace", None):  # it has been ended
                run_manager.handlers = []

    try:
        yield replace(request, tool=with_body(tool, "_run", body, "run_manager"))
    except BaseException as error:
        trace = copy.copy(at_work.get("trace"))
        if trace and at_work.pop("trace", None):
            trace.on_tool_error(error, tool_call_id=request.tool_call["id"])
        raise
