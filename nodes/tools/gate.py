"""The gate that every call passes: may it run, and if not, what is its result?"""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig

from glassloop.base.failures import Call, not_run, outcome_unknown
from glassloop.base.fates import before_edits
from glassloop.base.io import Io
from glassloop.base.limits import Limits
from glassloop.base.messages import Placeholder, last_reply, last_round, open_calls
from glassloop.base.metadata_keys import NOT_RUN, WITHHELD
from glassloop.base.notices import why
from glassloop.base.tally import TURN
from glassloop.base.upstream.loops import loop_of, may_have_run_before, nodes_with_role
from glassloop.base.upstream.pauses import Dialogue
from glassloop.base.upstream.tasks import read_state, write_state
from glassloop.nodes.run import Run
from glassloop.nodes.tools.decisions import (
    MAY_HAVE_RUN,
    described,
    hear_decisions,
    is_about,
    question_about,
    record_of,
    records_for,
    result_of,
)
from glassloop.nodes.tools.outputs import results_in
from glassloop.nodes.turn import Replied, Turn, used


class Gate:
    """For the calls of the latest reply, as one task sees them."""

    def __init__(
        self, messages: Sequence[Any], config: RunnableConfig, limits: Limits | None
    ) -> None:
        self.messages, self.reply = messages, _latest_reply(messages)
        self._stored = read_state(config, [TURN], own_writes=False).get(TURN) or {}
        self.turn = Turn.load(self._stored)
        self.run = Run.of(config, self.reply.name, limits)
        self.limits, self._graph = limits, loop_of(config)
        self.records = records_for(self.reply, self.turn.approved)

    def as_edited(self, call: ToolCall) -> ToolCall:
        """A call may have been sent on while a person was editing it, in another branch."""
        first = before_edits(self.reply).get(call["id"])
        if first and (first["name"], first["args"]) == (call["name"], call["args"]):
            return next((c for c in self.reply.tool_calls if c["id"] == call["id"]), call)
        return call

    def settled(self, call: ToolCall) -> ToolMessage | None:
        """The result of a call that no run of this round can have let through."""
        for ready in self.turn.ready:
            if ready.tool_call_id == call["id"]:
                return ready
        if result := result_of(self.records.get(call["id"]), call):
            return result
        for withheld in self.reply.response_metadata.get(WITHHELD, ()):
            if all(withheld[key] == call[key] for key in ("id", "name", "args")):
                return not_run(call, "that tool is not offered in this step", "withheld")
        return None

    def needs_approval(self, call: ToolCall) -> bool:
        """By any approval node of the graph, whether or not the call came by way of that."""
        nodes = set(nodes_with_role(self._graph, "approval").values())
        return any(node.needs_approval(call) for node in nodes)

    def is_past_limit(self, call: ToolCall) -> bool:
        allowed = self._calls_allowed()
        return allowed is not None and any(
            other["id"] == call["id"] for other in self.reply.tool_calls[allowed:]
        )

    def is_decided(self, call: ToolCall) -> bool:
        return call["id"] in self.records and is_about(self.records[call["id"]], call)

    def is_approved(self, call: ToolCall) -> bool:
        return call["id"] in self.records and self.records[call["id"]]["type"] != "reject"

    def to_run(self, call: ToolCall) -> ToolCall:
        """The call, or what a person has put in its place without the reply showing it."""
        record = self.records.get(call["id"])
        if record and (edit := record.get("edited_action")):
            return {**call, "name": edit["name"], "args": edit["args"]}
        return call

    def tell_of_edit(self, call: ToolCall, output: Any) -> None:
        """The model must not take the result for that of the call which it made."""
        for result in results_in(output, call) if (ran := self.to_run(call)) is not call else ():
            note = f"A person changed this call. What ran: {described(ran)}"
            if isinstance(result.content, str):
                result.content = f"{result.content}\n\n{note}"
            else:
                result.content = [*result.content, {"type": "text", "text": note}]

    def use_up(self, calls: Sequence[ToolCall], config: RunnableConfig) -> None:
        """At the end of a task that has answered these calls: their records serve no later one."""
        if ids := [
            c["id"] for c in calls if c["id"] in self.records or c["id"] in self.turn.cut_off
        ]:
            write_state(config, used(ids))

    async def refusals(
        self, calls: Sequence[ToolCall], names: Collection[str], config: RunnableConfig, io: Io
    ) -> list[Any]:
        """For each call its output, or None if it is to run. It is then charged to the budget."""
        settled = [self.settled(call) for call in calls]
        waiting = [call for call, result in zip(calls, settled, strict=True) if not result]
        may_have_run = may_have_run_before(config)
        if undecided := [call for call in waiting if not self.is_decided(call)]:
            may_have_run = await self._ask(undecided, names, may_have_run, config, io)

        def refusal(call: ToolCall) -> ToolMessage | None:
            result = result_of(self.records.get(call["id"]), call) or self._over_limit(call)
            # The agent node's count is stored, so every run of this round has come to the same.
            was_barred = isinstance(self.turn.last, Replied) and self.is_past_limit(call)
            if result and NOT_RUN in result.response_metadata and may_have_run and not was_barred:
                return outcome_unknown(call)
            return result

        results = (result or refusal(call) for call, result in zip(calls, settled, strict=True))
        outputs: list[Any] = [result and self.turn.truthful(result) for result in results]
        for at, call in enumerate(calls if self.records else ()):
            if (record := self.records.get(call["id"])) and "output" in record:
                outputs[at] = record["output"]  # beside its result, it may say more or lead on
                self.run.meter.count_tool_calls(1)
        return outputs

    async def _ask(
        self,
        calls: list[ToolCall],
        names: Collection[str],
        may_have_run: bool,
        config: RunnableConfig,
        io: Io,
    ) -> bool:
        """Pause for calls that came past the approval node, or that have changed since.

        The decisions join the records. It returns whether the calls may have run before.
        """
        needed = (c for c in calls if c["id"] in self.records or self.needs_approval(c))
        unshown = [call for call in needed if not self.is_past_limit(call)]
        if not ((unshown or may_have_run) and loop_of(config)):
            return may_have_run
        dialogue = Dialogue(config, topic="approval")
        decisions = await hear_decisions(dialogue, calls, names, io)
        if dialogue.answered and not dialogue.was_answered_before:
            may_have_run = MAY_HAVE_RUN in dialogue.answered[0][0]
        unshown = [call for call in unshown if call["id"] not in decisions]
        if unshown and self.run.meter.aborted() != "cancelled":  # or else no call starts anyway
            may_have_run |= any(call["id"] in self.turn.cut_off for call in unshown)
            dialogue.ask(question_about(unshown, may_have_run=may_have_run))
        for call in calls:
            if decision := decisions.get(call["id"]):
                self.records[call["id"]] = record_of(decision, call, self.reply)
        return may_have_run

    def _over_limit(self, call: ToolCall) -> ToolMessage | None:
        if self.is_past_limit(call):
            self.run.meter.count_tool_calls(1)
            return not_run(call, why("max_tool_calls"), "limit")
        if reason := self.run.meter.take_tool_call(self.limits):
            return not_run(call, reason, "limit")
        return None

    def _calls_allowed(self) -> int | None:
        """Of this reply's. The agent node has worked that out, unless it is one of the user's."""
        if isinstance(self.turn.last, Replied):
            return self.turn.last.calls_allowed
        limits = self.run.meter.limits_for(self.limits)
        if not (limits and limits.max_tool_calls):
            return None
        calls, results = last_round(self.messages)
        if self.run.is_durable:  # the meter has counted, also what another tools node has answered
            earlier = self._stored.get("tool_calls", 0) - len(results)
        else:
            this_turn = takewhile(lambda message: message.type != "human", reversed(self.messages))
            earlier = sum(len(getattr(m, "tool_calls", ())) for m in this_turn) - len(calls)
        return max(limits.max_tool_calls - max(earlier, 0), 0)


def closing_result(messages: Sequence[Any], turn: Turn, otherwise: Placeholder) -> Placeholder:
    """For the calls of a round that will not go on: what was settled about each, if anything."""

    def result_for(call: Call) -> ToolMessage:
        record = records_for(_latest_reply(messages), turn.approved).get(call["id"])
        ready = next((one for one in turn.ready if one.tool_call_id == call["id"]), None)
        return turn.truthful(result_of(record, call) or ready or otherwise(call))

    return result_for


def with_finished(messages: Sequence[Any], turn: Turn, outputs: Sequence[Any]) -> list[Any]:
    """The turn's records, and one for each open call whose result is among these outputs."""
    records = records_for(reply := _latest_reply(messages), turn.approved)
    for call in open_calls(messages):
        for output in outputs:
            if any(results_in(output, call)):
                records[call["id"]] = record_of({"type": "finished", "output": output}, call, reply)
    return [*records.values()]


def finished_outputs(messages: Sequence[Any], turn: Turn) -> list[Any]:
    """Those that `with_finished` has kept, of the calls that are still open."""
    records = records_for(_latest_reply(messages), turn.approved)
    kept = (records.get(call["id"]) for call in open_calls(messages))
    return [record["output"] for record in kept if record and "output" in record]


def _latest_reply(messages: Sequence[Any]) -> AIMessage:
    """Decisions are kept by its id, which a reducer of the user's own may not have given it."""
    reply = last_reply(messages) or AIMessage("", id="none")
    if reply.id:
        return reply
    return reply.model_copy(update={"id": str(sum(isinstance(m, AIMessage) for m in messages))})
