"""What a tool gave back, made fit for the graph to take: no output may end the run."""

import logging
import reprlib
import time
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.types import Command

from glassloop.base.failures import Call, failed, hide_secrets
from glassloop.base.metadata_keys import DURATION, RETURN_DIRECT
from glassloop.base.upstream.loops import reserve, writes_in
from glassloop.base.upstream.tasks import saver_of

logger = logging.getLogger("glassloop")


def results_in(output: Any, call: Call) -> Iterator[ToolMessage]:
    """The call's results, wherever they are in a tool's or a node's output."""
    if isinstance(output, ToolMessage):
        if output.tool_call_id == call["id"]:
            yield output
    elif isinstance(output, Command):
        yield from results_in(output.update, call)
    elif isinstance(output, dict):
        yield from results_in(output.get("messages"), call)
    elif isinstance(output, list):
        for item in output:
            yield from results_in(item, call)


def stamp(result: ToolMessage, tool: BaseTool | None, call: ToolCall, started: float) -> None:
    """Note on a result how long it took, and whether it is the turn's answer."""
    if not result.name:
        result.name = call["name"]
    seconds = round(time.perf_counter() - started, 4)
    result.response_metadata = {DURATION: seconds, **result.response_metadata}
    if result.status == "error":
        hide_secrets(result)  # a tool or a wrapper may have written the failure itself
    elif tool and tool.return_direct:
        result.response_metadata[RETURN_DIRECT] = True


def storable(output: Any, config: RunnableConfig) -> Any:
    """The output. It raises, as the tool's own error, what the graph would raise on taking it."""
    if type(output) is ToolMessage and type(output.content) is str and output.artifact is None:
        return output
    from glassloop.base.upstream.nesting import ParentTask

    try:
        if saver := saver_of(config):
            saver.serde.dumps_typed(output)
        for command in output if isinstance(output, list) else [output]:
            if isinstance(command, Command) and command.graph is None:
                ParentTask(config).try_out(command)
    except Exception as error:
        if isinstance(output, ToolMessage) and not isinstance(output.artifact, str | None):
            text = reprlib.repr(output.artifact)
            logger.warning("The artifact of %s is stored as text: %s", output.name, text)
            return storable(output.model_copy(update={"artifact": text}), config)
        text = f" Its text was: {output.text}" if isinstance(output, ToolMessage) else ""
        raise ValueError(f"it ran, but its result cannot be kept ({error}).{text}") from error
    return output


def unless_clashing(output: Any, call: ToolCall, config: RunnableConfig) -> Any:
    """A key with no reducer takes one write in a step. It goes to the first call that finishes."""
    writes = [write for write in writes_in(output) if write[0] != "messages"]
    if not (key := reserve(config, writes, call["id"])):
        return output
    logger.warning("Two calls of one reply wrote %r. With a reducer, it would take both.", key)
    return failed(
        call,
        f"it ran, but its changes to the state were dropped, because another call changed {key!r} "
        "at the same time. If they are still needed, make the call again, on its own.",
    )
