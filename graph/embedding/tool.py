"""`as_tool`: an agent as another agent's tool."""

import re
import time
from collections.abc import Mapping
from typing import Annotated, Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, ToolException
from langgraph.errors import ParentCommand
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, Field

from glassloop.base.deadline import Deadline
from glassloop.base.errors import UsageError
from glassloop.base.failures import failed
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.limits_in_config import AGENT_NAMES
from glassloop.base.messages import open_calls
from glassloop.base.metadata_keys import NOTICE
from glassloop.base.notices import why
from glassloop.base.upstream.memory import memory_named, using_memory
from glassloop.base.upstream.nesting import Compiled, ParentTask
from glassloop.graph.embedding.child import own_name, run_child
from glassloop.graph.embedding.handoff import hand_off
from glassloop.graph.runner import Durable, check_compiled
from glassloop.nodes.tools.convert import IS_AGENT, KEEPS_BUDGET
from glassloop.nodes.turn import value
from glassloop.threads.reading import final_answer

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every provider accepts

_Runtime = Annotated[ToolRuntime[Any, Any] | None, InjectedToolArg]
"""Filled in by a tool node, and absent when the tool is called directly."""


class Arguments(BaseModel):
    task: str = Field(description="The whole request, in plain words. It sees nothing else.")


class RememberedArguments(BaseModel):
    task: str = Field(
        description="The request, in plain words. It remembers the earlier ones, and sees nothing "
        "else. Make one call at a time."
    )


def as_tool(
    agent: Compiled, *, name: str | None = None, description: str | None = None
) -> BaseTool:
    """A tool of one text argument, `task`. Each call is a turn in a conversation of its own.

    Args:
        agent: A compiled agent. It keeps its own limits. With `checkpointer=True`, the calls on
            one thread are the turns of one conversation.
        name: The tool's name; by default, the agent's.
        description: What the agent can do, for the model that chooses among tools.
    """
    check_compiled(agent)
    name = name or own_name(agent)
    if not (isinstance(name, str) and _TOOL_NAME.fullmatch(name)):
        raise UsageError(
            f"The tool's name is {name!r}. Pass as_tool(agent, name=...) with up to 64 letters, "
            "digits, '_' or '-'."
        )
    AGENT_NAMES.add(own_name(agent) or name)

    async def answer(request: str, runtime: _Runtime, io: Io) -> Any:
        if not request.strip():
            raise ToolException(f"The task is empty. Tell {name} what to do.")
        task = ParentTask(ensure_config())
        try:
            result = await run_child(agent, {"messages": [HumanMessage(request)]}, task, io, name)
        except ParentCommand as raised:
            if runtime is None:  # called from a node, whose graph takes the command as it is
                raise
            return hand_off(raised.args[0], task, runtime)
        if result.get("stop_reason") == "max_seconds" and (call := Deadline.current()):
            call.raise_if_timed_out(time.monotonic())  # the child may notice before its caller
        return _report(result, name)

    async def answer_alone(request: str, runtime: _Runtime, io: Io) -> Any:
        if runtime is None:
            raise UsageError(
                f"{name} remembers its calls, so only a graph's tool node can call it. In a node "
                "of your own, use as_node(agent, remember=True)."
            )
        if _is_first_call(runtime):
            with memory_named(name, agent) as config:
                async with using_memory(agent, config, io) as is_free:
                    if is_free:
                        return await answer(request, runtime, io)
        busy = "it takes one call at a time, so this one was not run. Make it in your next step."
        return failed({"id": runtime.tool_call_id, "name": name}, busy)

    logic = answer_alone if agent.checkpointer is True else answer

    def run(task: str, runtime: _Runtime = None) -> Any:
        return run_now(logic(task, runtime, SYNC))

    async def arun(task: str, runtime: _Runtime = None) -> Any:
        return await logic(task, runtime, ASYNC)

    is_ours = isinstance(agent, Durable) and agent.is_agent_graph
    return StructuredTool(
        name=name,
        description=description or f"Give the agent {name} a task, and get its answer.",
        args_schema=RememberedArguments if agent.checkpointer is True else Arguments,
        func=run,
        coroutine=arun,
        metadata={IS_AGENT: True} | ({KEEPS_BUDGET: True} if is_ours else {}),
    )


def _is_first_call(runtime: ToolRuntime[Any, Any]) -> bool:
    """Of its tool, in the reply. Unlike the first to start, a resume finds the same."""
    seen = set()
    for call in open_calls(value(runtime.state, "messages", ())):
        if call["id"] == runtime.tool_call_id:
            return call["name"] not in seen
        seen.add(call["name"])
    return True


def _report(result: Mapping[str, Any], name: str) -> str:
    """The answer, and why it is incomplete if it is."""
    if "__interrupt__" in result:
        raise UsageError(f"{name} paused for a person. Call it from a graph with a checkpointer.")
    answer, reason = final_answer(result), result.get("stop_reason")
    if reason in (None, "done", "return_direct"):
        return answer
    stopped = f"{name} stopped before finishing: {why(reason)} ({reason})."
    if NOTICE in result["messages"][-1].response_metadata or not answer.strip():
        return stopped
    return f"{stopped} Its best answer so far:\n{answer}"
