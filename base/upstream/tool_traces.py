"""Ending the trace of a sync tool that was given up. Left alone, it reports success, if ever."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from langchain_core.callbacks import CallbackManagerForToolRun
from langgraph.prebuilt.tool_node import ToolCallRequest


@contextmanager
def traced_to_its_end(request: ToolCallRequest) -> Iterator[ToolCallRequest]:
    """The request to run. If the block raises while the tool is at work, tracers get that error."""
    tool, at_work = request.tool, dict[str, CallbackManagerForToolRun]()
    handlers = getattr(request.runtime.config.get("callbacks"), "handlers", ())
    if not tool or not (tool.callbacks or any(not one.ignore_agent for one in handlers)):
        yield request
        return
    own = inspect.signature(tool._run)

    @wraps(tool._run)
    def body(*args: Any, run_manager: CallbackManagerForToolRun, **kwargs: Any) -> Any:
        at_work["trace"] = run_manager
        if "run_manager" in own.parameters:
            kwargs["run_manager"] = run_manager
        try:
            return tool._run(*args, **kwargs)
        finally:
            if not at_work.pop("trace", None):  # it has been ended
                run_manager.handlers = []

    if "run_manager" not in own.parameters:  # LangChain passes it only to a body that names it
        named = inspect.Parameter("run_manager", inspect.Parameter.KEYWORD_ONLY, default=None)
        parameters = sorted([*own.parameters.values(), named], key=lambda one: one.kind)
        vars(body)["__signature__"] = own.replace(parameters=parameters)
    twin = copy.copy(tool)
    vars(twin)["_run"] = body
    try:
        yield request.override(tool=twin)
    except BaseException as error:
        trace = copy.copy(at_work.get("trace"))
        if trace and at_work.pop("trace", None):
            trace.on_tool_error(error, tool_call_id=request.tool_call["id"])
        raise
