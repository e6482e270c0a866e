"""The stand-in: it answers for the model, the tools and the people of one stored turn."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.types import Command, Send

from glassloop.base.io import Io
from glassloop.base.metadata_keys import NOTICE
from glassloop.base.stand_in import StandIn
from glassloop.experiments.replay.course import Difference, call_text, is_open, name_of, number_of
from glassloop.experiments.replay.places import Place, Places
from glassloop.experiments.replay.requests import change_in
from glassloop.models.request import Request
from glassloop.nodes.state import TURN
from glassloop.threads.records import Step, StoredTurn, has_run
from glassloop.threads.sent import Asked
from glassloop.tools.convert import IS_AGENT

_BOOKS = (TURN, "step_count", "stop_reason")


class Halt(BaseException):
    """Ends a replay. It is no `Exception`, so that no retry or error handling takes it up."""


@dataclass(frozen=True)
class _Result:
    call: ToolCall
    step: Step
    message: ToolMessage | None
    """None if the step did not come to its end."""


class Player(StandIn):
    def __init__(
        self,
        turn: StoredTurn,
        recorded: Callable[[str], Mapping[str, list[Asked]]],
        edges: Collection[tuple[str, str]],
        *,
        live_model: bool,
        live_tools: Collection[str],
    ) -> None:
        """`recorded` gives the requests of a namespace, and `edges` are those of today's graphs."""
        self.places = Places(turn)
        self.live_model, self.live_tools = live_model, live_tools
        self.may_run: set[str | None] = set()
        """The calls that are let through, by id."""
        self.differences: list[Difference] = []
        self.not_run: dict[str, str] = {}
        """The nodes whose stored output took their place, by their tasks' ids."""
        self.requests_compared = 0
        self.has_halted = self.has_run_a_tool = False
        self._turn, self._recorded, self._edges = turn, recorded, edges
        self._results = [found for _, inner in turn.walk() for found in _results_of(inner)]

    # The model

    def caller(self, real: Any) -> Any:
        return real if self.live_model else self

    async def has_native_output(self, request: Request, io: Io) -> bool:
        """As it was then. Asking today's model might reach its server."""
        place = self.places.here()
        if recorded := self._requests_of(place):
            return "response_format" in recorded[0].settings
        shapes = {shape.name for shape in request.output.shapes}
        replies = place.turn.replies if place.turn else ()
        return shapes.isdisjoint(call["name"] for reply in replies for call in reply.tool_calls)

    async def reply(self, request: Request, io: Io) -> AIMessage:
        place = self.places.here()
        step = place.step if request.wrap_up else self.places.step_for(place, "model")
        if recorded := self._requests_of(place):
            self.requests_compared += 1
            if change := change_in(request, recorded):
                self._halt(self._at(place, "request", *change))
        reply = next((m for m in reversed(step.made if step else ()) if m.type == "ai"), None)
        if request.wrap_up and (reply is None or NOTICE in reply.response_metadata):
            return AIMessage("")
        if not isinstance(reply, AIMessage):
            self.halt_for_lack(place, "a call of the model")
        return reply.model_copy(deep=True)

    def output(self) -> Any:
        """A node in the agent's place may reach its model by any means, so it is not run."""
        if self.live_model:
            return None
        place = self.places.here()
        if not self.places.step_for(place, "model"):
            self.halt_for_lack(place, "a call of the model")
        return self.stored_output(place, but=_BOOKS)

    def _requests_of(self, place: Place) -> list[Asked]:
        if not (place.turn and place.step):
            return []
        return self._recorded(place.turn.namespace).get(place.step.task_id, [])

    # The tools

    def result(self, call: ToolCall, tool: Any) -> Any:
        place, found = self.places.here(), self._stored(call)
        if found and found.step.nested and tool and (tool.metadata or {}).get(IS_AGENT):
            self.places.take(place, found.step)  # the agent inside is replayed in its turn
            self.may_run.add(call["id"])
            return None
        if found and found.message:
            return self._as_returned(found.step, found.message, call, place)
        if handoff := self._handoff(call, place):
            return handoff
        if call["name"] not in self.live_tools:
            self.halt_for_lack(place, f"{call_text(call)}, which has no stored result", "call")
        self.differences.append(self._at(place, "call", "a stored result", call_text(call)))
        self.places.take(place, None)
        place.is_live = self.has_run_a_tool = True
        return None

    def _stored(self, call: ToolCall) -> _Result | None:
        """That of this very call, or else the earliest for the same arguments that is left."""
        alike = [found for found in self._results if _what(found.call) == _what(call)]
        found = next((r for r in alike if r.call["id"] == call["id"]), alike[0] if alike else None)
        if found and alike[1:]:
            self._results = [other for other in self._results if other is not found]
        return found

    def _as_returned(self, step: Step, stored: ToolMessage, call: ToolCall, place: Place) -> Any:
        result = stored.model_copy(deep=True, update={"tool_call_id": call["id"], "id": None})
        if len(step.calls) != 1:  # what else the step wrote cannot be laid to one call
            return result
        goto = self._own_routes(step, place.turn)
        others = [message for message in step.made if message is not stored]
        if not (goto or others or step.update or step.removed or step.edits):
            return result
        written = [m for key, item in step.writes if key == "messages" for m in _listed(item)]
        messages = [result if _answers(m, stored.tool_call_id) else m for m in written]
        return Command(update={**step.update, "messages": messages}, goto=goto)

    def _handoff(self, call: ToolCall, place: Place) -> Command[Any] | None:
        """What a tool has sent to the graph around its own is stored there."""
        outer = place.outer.step if place.outer else None
        if not (place.outer and outer and any(_answers(m, call["id"]) for m in outer.messages)):
            return None
        command = self._command(outer, place.outer.turn)
        return Command(graph=Command.PARENT, update=command.update, goto=command.goto)

    # People, and nodes that cannot be run

    def answer(self, place: Place, question: Any) -> list[Any]:
        """What a person said to this pause, if they did. An approval holds for its calls alone."""
        if calls := _calls_asked_about(question):
            steps = [place.step, *self.places.left_in(place.turn)]
            asked = (s for s in steps if s and s.pauses)
            same = (s for s in asked if _calls_asked_about(s.pauses[-1].question) == calls)
            self.places.take(place, next(same, None))
        pauses = place.step.pauses[place.answers_given :] if place.step else ()
        place.answers_given += 1
        if not pauses:
            self._note_lack(place, f"a pause in {place.node} that was never answered", "pause")
        return [pause.answer for pause in pauses[:1] if pause.is_answered]

    def went_further(self) -> bool:
        """Whether the stored turn has steps left. If not, what an interrupt point holds stays."""
        left = (step for _, turn in self._turn.walk() for step in self.places.left_in(turn))
        return not is_open(self._turn) or any(step.status == "finished" for step in left)

    def stored_output(self, place: Place, but: Collection[str] = ()) -> Command[Any]:
        """What the task's node returned then."""
        if not place.step or place.step.status != "finished":
            self.halt_for_lack(place, f"the node {place.node}, which calls a model or a tool")
        self.not_run[place.namespace.rpartition(":")[2]] = place.node
        return self._command(place.step, place.turn, but)

    def _command(
        self, step: Step, turn: StoredTurn | None, but: Collection[str] = ()
    ) -> Command[Any]:
        keys = {*step.update, "messages"} - {*but}
        update: Any = [(key, item) for key, item in step.writes if key in keys]
        if but:
            return Command(update=dict(update))
        return Command(update=update, goto=self._own_routes(step, turn))

    def _own_routes(self, step: Step, turn: StoredTurn | None) -> list[Any]:
        """Where a step went by a `Command`. That is not stored apart from where its edges led."""
        usual = {end for start, end in self._edges if start == step.node}
        if "*" in usual:
            return []
        for other in turn.visits if turn and step.kind == "tool" else ():
            usual.add(other.node)  # the way to the model
            if other.kind == "model":
                break
        sends = [item for _, item in step.writes if isinstance(item, Send)]
        usual |= {send.node for send in sends}
        return [*(node for node in step.went_to if node not in usual), *sends]

    # Ending early

    def halt_for_lack(self, place: Place, found: str, kind: Any = "route") -> NoReturn:
        """The replay needs something that is not stored."""
        self._note_lack(place, found, kind)
        self._halt()

    def _note_lack(self, place: Place, found: str, kind: Any) -> None:
        self.has_halted = True
        turn = place.turn
        if turn and is_open(turn) and is_open(self._turn):
            return  # the stored turn went no further either
        expected = "nothing of the kind"
        if turn and kind == "route" and not any(s.made for s in self.places.left_in(turn)[:-1]):
            kind, expected = "stop_reason", f"the turn ends as {turn.stop_reason}"
        self.differences.append(self._at(place, kind, expected, found))

    def _halt(self, *difference: Difference) -> NoReturn:
        self.has_halted = True
        self.differences += difference
        raise Halt

    def _at(self, place: Place, kind: Any, expected: str, found: str) -> Difference:
        if place.turn is None:
            around = place.outer.node if place.outer else ""
            return Difference(kind, expected, found, 1, around)
        return Difference(
            kind, expected, found, number_of(place.step, place.turn), name_of(place.turn)
        )


def _results_of(turn: StoredTurn) -> Iterator[_Result]:
    """Each call that was started, with the arguments that it ran with."""
    calls: dict[str | None, ToolCall] = {}
    for step in turn.visits:
        for message in (*step.messages, *(edit.new for edit in step.edits)):
            calls |= {call["id"]: call for call in getattr(message, "tool_calls", ())}
        calls |= {call["id"]: call for call in step.calls}
        results = {m.tool_call_id: m for m in step.messages if has_run(m) and step.kind == "tool"}
        for call_id in results or [call["id"] for call in step.calls if step.nested]:
            if call_id in calls:
                yield _Result(calls[call_id], step, results.get(call_id or ""))


def _what(call: Mapping[str, Any]) -> tuple[Any, Any]:
    return call.get("name"), call.get("args")


def _calls_asked_about(question: Any) -> list[tuple[Any, Any]]:
    actions = question.get("action_requests", ()) if isinstance(question, Mapping) else ()
    return [_what(action) for action in actions]


def _answers(message: Any, call_id: str | None) -> bool:
    return isinstance(message, ToolMessage) and message.tool_call_id == call_id


def _listed(written: Any) -> list[Any]:
    return written if isinstance(written, list) else [written]
