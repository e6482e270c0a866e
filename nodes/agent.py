"""The agent node: look at the last round and the limits, then ask the model."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from glassloop.base import marks
from glassloop.base.io import Io
from glassloop.base.upstream import Node
from glassloop.models.caller import ModelCaller, ToolCalling
from glassloop.nodes.asking import MODEL_INPUT, Asker, ModelLike
from glassloop.nodes.history import as_messages
from glassloop.nodes.limits import DEFAULT_LIMITS, Limits, check_limits
from glassloop.nodes.notices import WHY, stop_notice
from glassloop.nodes.pairing import is_paired, mend, not_run, open_calls
from glassloop.nodes.prompt import Prompt, PromptLike
from glassloop.nodes.reply import Reply
from glassloop.nodes.run import Run
from glassloop.nodes.structured import Output
from glassloop.nodes.turn import Turn
from glassloop.tools.convert import Tools, as_tools

MAX_RETRIES = 2
"""Times that a missing or invalid structured result is asked for again."""

Think = Callable[[Mapping[str, Any], RunnableConfig, Io, str | None], Awaitable[Reply]]


class AgentNode(Node):
    """Takes one step of a turn. The arguments are those of `create_agent`."""

    def __init__(
        self,
        model: ModelLike,
        tools: Tools = None,
        *,
        system_prompt: PromptLike | None = None,
        prompt: PromptLike | None = None,
        limits: Limits | None = DEFAULT_LIMITS,
        response_format: Any = None,
        tool_calling: ToolCalling = "auto",
        recover_calls: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name="agent")
        check_limits(limits)
        self.limits = limits
        self._repeatable = limits.repeatable if limits else ()
        offered = as_tools(tools)
        self._direct = {t.name for t in offered if isinstance(t, BaseTool) and t.return_direct}
        caller = ModelCaller(
            tool_calling=tool_calling, recover_calls=recover_calls, repeatable=self._repeatable
        )
        output = Output.of(response_format)
        self.asker = Asker(model, offered, Prompt(system_prompt, prompt), output, caller, name)
        self.think: Think = self.asker.reply

    @property
    def can_end_without_reply(self) -> bool:
        return bool(self._direct or self.asker.output)

    async def run(self, input: Mapping[str, Any], config: RunnableConfig, io: Io) -> Any:
        turn, run = Turn.of(input), Run.of(config)
        thread, repairs = _mended(input.get("messages", []), run)
        results = turn.count_round(thread, self._repeatable)
        self._count_time(turn, run, results)

        reply = Reply([])
        if turn.stopped or (turn.outcome and results):
            pass  # the turn was decided before the tools ran, or by the guard
        elif any(self._is_answer(result) for result in results):
            turn.outcome = "return_direct"
        elif run.deadline.passed:
            turn.outcome = "max_seconds"
            reply = Reply([stop_notice("max_seconds", self.asker.name)])
        else:
            turn.outcome = None
            turn.limit = self._limit_before_model(turn, run, input)
            if not turn.limit:
                reply = await self.think(
                    {**input, "messages": thread}, config, io, _nudge(turn, results)
                )
                self._count_reply(turn, reply)
                self._count_time(turn, run)
                self._admit_calls(turn, reply, run, input)

        update = {**reply.update, "step_count": turn.steps, **turn.update()}
        if repairs or reply.messages:
            update = {"messages": [*repairs, *reply.messages], **update}
        if input.get("stop_reason") and not turn.stopped:
            update["stop_reason"] = None
        if input.get(MODEL_INPUT) and not turn.limit:
            update[MODEL_INPUT] = None
        return [Command(update=update), *reply.commands] if reply.commands else update

    def _is_answer(self, result: ToolMessage) -> bool:
        is_direct = result.name in self._direct or marks.RETURN_DIRECT in result.response_metadata
        return is_direct and result.status != "error"

    def _count_time(self, turn: Turn, run: Run, results: Any = ()) -> None:
        if self.limits and self.limits.max_seconds:
            turn.count_time(run.started, results)

    def _limit_before_model(self, turn: Turn, run: Run, state: Mapping[str, Any]) -> Any:
        if not self.limits:
            return None
        if limit := turn.used_up(self.limits):
            return limit
        return "recursion_limit" if _fewer_left(state, run.layout.supersteps_for_model) else None

    def _count_reply(self, turn: Turn, reply: Reply) -> None:
        """Enter the step in the books, and decide whether the turn is settled."""
        message = reply.message
        turn.steps += 1
        turn.replied = "calls" if message and message.tool_calls else "text"
        turn.correction = reply.correction
        if message:
            turn.tokens += message.usage_metadata["total_tokens"] if message.usage_metadata else 0
            turn.outcome = message.response_metadata.get(marks.STOP_REASON)
        if reply.result is not None:
            reply.update["structured_response"] = reply.result
            turn.outcome = "done"
        elif reply.correction and turn.retries < MAX_RETRIES:
            turn.retries += 1
        elif reply.correction:
            turn.correction, turn.outcome = None, "bad_output"

    def _admit_calls(self, turn: Turn, reply: Reply, run: Run, state: Mapping[str, Any]) -> None:
        """Decide which of the reply's calls may run."""
        calls = open_calls(reply.messages)
        if calls or not (turn.outcome or turn.correction):
            # The tool node delivers settled results too, so that all keep the order of the calls.
            while turn.replied == "calls" and isinstance(last := reply.messages[-1], ToolMessage):
                turn.ready.append(last)
                reply.messages.pop()
        if not self.limits:
            return
        turn.cramped = _fewer_left(state, run.layout.supersteps_for_tools)
        if turn.cramped and (calls or turn.ready):
            turn.limit = "recursion_limit"
            return
        allowed = int(min(len(calls), turn.left(self.limits, "max_tool_calls")))
        turn.ready += [not_run(call, WHY["max_tool_calls"]) for call in calls[allowed:]]
        turn.tool_calls += len(calls)
        if calls and not allowed:
            turn.limit = "max_tool_calls"


def _mended(messages: list[Any], run: Run) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """The thread with each call answered, and the write that makes the stored one so."""
    if not run.layout.can_rewrite:
        messages = as_messages(list(messages))
    if is_paired(messages):
        return messages, []
    thread = mend(messages)
    if thread[: len(messages)] == messages:
        return thread, thread[len(messages) :]
    return thread, [RemoveMessage(REMOVE_ALL_MESSAGES), *thread] if run.layout.can_rewrite else []


def _nudge(turn: Turn, results: list[ToolMessage]) -> str | None:
    """The correction for the model, unless a tool result already carries it."""
    return None if results else turn.correction


def _fewer_left(state: Mapping[str, Any], supersteps: int) -> bool:
    return bool(state.get("remaining_steps", supersteps) < supersteps)
