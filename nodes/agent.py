"""The agent node: look at the last round and the limits, then ask the model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.types import Command

from glassloop.base.io import Io
from glassloop.base.metadata_keys import RETURN_DIRECT, STOP_REASON
from glassloop.base.upstream.nodes import Node
from glassloop.base.upstream.tasks import read_state
from glassloop.models.caller import ToolCalling
from glassloop.nodes.limits import DEFAULT_LIMITS, Limits, check_limits
from glassloop.nodes.model_call import MODEL_INPUT, ModelCall, ModelLike
from glassloop.nodes.notices import stop_notice
from glassloop.nodes.pairing import open_calls, outcome_unknown, repair
from glassloop.nodes.prompt import Prompt, PromptLike
from glassloop.nodes.reply import Reply
from glassloop.nodes.run import Run
from glassloop.nodes.state import TURN, StopReason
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
        recover_calls: bool | None = None,
        record: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name="agent")
        check_limits(limits)
        self.limits = limits
        offered = as_tools(tools)
        self._direct = {t.name for t in offered if isinstance(t, BaseTool) and t.return_direct}
        output = Output.of(response_format)
        self.asker = ModelCall(
            model,
            offered,
            Prompt(system_prompt, prompt),
            output,
            tool_calling=tool_calling,
            recover_calls=recover_calls,
            repeatable=limits.repeatable if limits else (),
            record=record,
            name=name,
        )
        self.think: Think = self.asker.reply

    @property
    def can_end_without_reply(self) -> bool:
        return bool(self._direct or self.asker.output)

    def unless_settled(self, hook: Runnable[Any, Any]) -> Node:
        """A hook for before the model. A `return_direct` result passes by, but no call follows."""

        async def before_model(state: Any, config: RunnableConfig, io: Io) -> Any:
            loop = read_state(config, ["messages", TURN], own_writes=False)
            is_settled = self._settled(Turn.of(loop), loop.get("messages", []))
            return None if is_settled else await io.invoke(hook, state, config)

        return Node(before_model)

    async def run(self, input: Mapping[str, Any], config: RunnableConfig, io: Io) -> Any:
        turn, run = Turn.of(input), Run.of(config)
        stand_in, can_rewrite = turn.stand_in(outcome_unknown), run.layout.can_rewrite
        thread, repairs = repair(input.get("messages", []), stand_in, can_rewrite=can_rewrite)
        state = {**input, "messages": thread}
        turn.outcome = self._settled(turn, thread)
        results = turn.count_round(thread, self.limits.repeatable if self.limits else ())
        self._count_time(turn, run, results)

        reply = Reply([])
        if not turn.outcome and run.deadline.passed:  # whoever called this agent has moved on
            turn.outcome = "max_seconds"
            reply = Reply([stop_notice(turn.outcome, self.asker.name)])
        if not turn.outcome:
            turn.limit = self._limit_before_model(turn, run, state)
        if not (turn.outcome or turn.limit):
            # A correction that a tool result carries need not be sent again.
            reply = await self.think(state, config, io, None if results else turn.correction)
            self._count_reply(turn, reply)
            self._count_time(turn, run)
            self._admit_calls(turn, reply, run, state)

        update = {
            **self._stale(state, turn),
            **reply.update,
            "step_count": turn.steps,
            **turn.update(),
        }
        if repairs or reply.messages:
            update = {"messages": [*repairs, *reply.messages], **update}
        return [Command(update=update), *reply.commands] if reply.commands else update

    def _settled(self, turn: Turn, thread: Sequence[Any]) -> StopReason | None:
        """How the turn ends, if that was decided before the tools ran, or by them."""
        if turn.stopped or (turn.outcome and turn.replied == "calls"):
            return turn.outcome
        for result in turn.round_in(thread)[1]:
            is_direct = result.name in self._direct or RETURN_DIRECT in result.response_metadata
            if is_direct and result.status != "error":
                return "return_direct"
        return None

    def _limit_before_model(
        self, turn: Turn, run: Run, state: Mapping[str, Any]
    ) -> StopReason | None:
        if not self.limits:
            return None
        if limit := turn.used_up(self.limits):
            return limit
        return "recursion_limit" if _fewer_left(state, run.layout.supersteps_for_model) else None

    def _count_time(self, turn: Turn, run: Run, results: Sequence[ToolMessage] = ()) -> None:
        if self.limits and self.limits.max_seconds:
            turn.count_time(run.started, results)

    def _count_reply(self, turn: Turn, reply: Reply) -> None:
        """Enter the step in the books, and note whether it decides the turn."""
        turn.steps += 1
        turn.replied = "calls" if reply.calls else "text"
        turn.correction = reply.correction
        if message := reply.message:
            turn.tokens += message.usage_metadata["total_tokens"] if message.usage_metadata else 0
            turn.outcome = message.response_metadata.get(STOP_REASON)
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
        if reply.calls and (calls or not (turn.outcome or turn.correction)):
            # The tool node delivers settled results too, so that all keep the order of the calls.
            turn.ready = reply.take_results()
        elif turn.outcome:  # nothing will run, so whoever comes back here wants another reply
            turn.replied = "text"
        if not self.limits:
            return
        if _fewer_left(state, run.layout.supersteps_for_tools):
            turn.blocked = "recursion_limit"
            return
        if self.limits.max_tool_calls:
            turn.room = int(turn.left(self.limits, "max_tool_calls"))
            turn.blocked = "max_tool_calls" if calls and not turn.room else None

    def _stale(self, state: Mapping[str, Any], turn: Turn) -> dict[str, None]:
        """Clears what an earlier step left, and what this one has outdated."""
        keys = [] if turn.stopped else ["stop_reason"]
        if turn.replied and self.asker.output:
            keys.append("structured_response")
        if not (turn.limit or turn.blocked):  # or else the guard's wrap-up still needs it
            keys.append(MODEL_INPUT)
        return {key: None for key in keys if state.get(key) is not None}


def _fewer_left(state: Mapping[str, Any], supersteps: int) -> bool:
    return bool(state.get("remaining_steps", supersteps) < supersteps)
