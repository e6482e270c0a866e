"""Turning what went wrong in a call into a result that tells the model how to go on."""

import logging
from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import ToolException

from glassloop.base.errors import ToolTimeout, UsageError
from glassloop.base.failures import clipped, error_result, given_up, malformed, raised
from glassloop.base.schemas import pydantic_faults
from glassloop.base.upstream.tasks import is_control_flow
from glassloop.base.upstream.tool_node import InvalidArguments, handled_types

logger = logging.getLogger("glassloop")

ErrorHandling = bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]


class ToolErrors:
    """Applies `handle_tool_errors`, in the forms that `ToolNode` takes."""

    def __init__(self, handling: ErrorHandling) -> None:
        self.given = self._handling = handling
        self._handled: tuple[type[Exception], ...]
        kinds = handling if isinstance(handling, tuple | list) else (handling,)
        if isinstance(handling, bool | str):
            self._handled = (Exception,) if handling else ()
        elif all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            self._handling, self._handled = True, tuple(kinds)  # type: ignore[arg-type]
        elif callable(handling):
            self._handled = handled_types(handling)  # type: ignore[arg-type]
        else:
            raise UsageError(
                "handle_tool_errors must be True, False, a message, exception types or a "
                f"function of the exception, not {handling!r}."
            )

    def result(self, call: ToolCall, error: Exception) -> ToolMessage:
        """The call's result, unless the error is one to let through."""
        name = call["name"]
        if isinstance(error, ToolTimeout):
            logger.warning("Tool %s timed out.", name)
            return given_up(call, str(error))
        if is_control_flow(error) or not isinstance(error, self._handled):
            raise error
        logger.warning("Tool %s failed.", name, exc_info=error)
        if isinstance(self._handling, str):
            return error_result(call, self._handling)
        if callable(self._handling):
            return error_result(call, str(self._handling(error)))
        if isinstance(error, ToolException):  # written for the model
            return error_result(call, f"Error: {_words(error)}")
        return raised(call, error, _words(error))


def invalid_arguments(call: ToolCall, faults: str) -> ToolMessage:
    opening = f"Error: invalid arguments for {call['name']}."
    return malformed(call, f"{opening}\n{clipped(faults)}\nCorrect them and call it again.")


def unfit(call: ToolCall, error: InvalidArguments, tool: Any) -> ToolMessage:
    """Name the fields at fault. Those that the graph injects are not the model's business."""
    schema = tool.args_schema
    title = getattr(schema, "model_config", {}).get("title") or getattr(schema, "__name__", "")
    if error.source.title != title:
        raise error.source  # `ToolNode` blames the arguments even for an error in the tool's body
    if error.filtered_errors:
        return malformed(call, clipped(error.message))
    return invalid_arguments(call, pydantic_faults(error.source))


def _words(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # whose own text names no cause
        return clipped(
            "; ".join(f"{type(one).__name__}: {_words(one)}" for one in error.exceptions)
        )
    try:
        return clipped(str(error))
    except Exception:  # its `__str__` is the tool's code too
        return "(its message cannot be read)"
