"""The stand-in: it answers for the model, the tools and the people of one stored turn."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, NoReturn

from langchain_core.messages import AIMessage, ToolCall
from langgraph.config import get_config

from glassloop.base.io import Io
from glassloop.base.metadata_keys import NOTICE
from glassloop.base.stand_in import StandIn
from glassloop.base.upstream.stored_tasks import EDITED_CALLS, as_edited, running_node
from glassloop.base.upstream.tasks import read_state
from glassloop.experiments.replay.course import (
    Difference,
    Kind,
    call_text,
    calls_asked_about,
    is_open,
    name_of,
    number_of,
)
from glassloop.experiments.replay.outputs import Outputs, Result, update_of
from glassloop.experiments.replay.places import Place, Places
from glassloop.experiments.replay.refusals import refusal, was_refused
from glassloop.experiments.replay.requests import change_in
from glassloop.experiments.replay.today import as_of_today
from glassloop.models.reliable import Request
from glassloop.nodes.state import TURN
from glassloop.nodes.tools.convert import IS_AGENT
from glassloop.nodes.tools.node import ToolsNode
from glassloop.threads.reading import RecordedRequest, StoredStep, StoredTurn, has_run

Recorded = Callable[[str], Mapping[str, list[RecordedRequest]]]
"""The requests of a namespace, by their tasks' ids."""

AS_STORED = "glassloop_as_stored"
"""In the metadata of a tool that was made from a record, and so cannot have changed."""

_BOOKS = (TURN, "step_count", "stop_reason")


class Live(NamedTuple):
    """What is real in a replay."""

    model: bool = False
    tools: Collection[str] = ()


class Halt(BaseException):
    """Ends a replay. It is no `Exception`, so that no retry or error handling takes it up."""


class Barred(Halt):
    """A call was about to be made for which only the stored output of its node can stand in."""


class Player(StandIn):
    def __init__(self, turn: StoredTurn, outputs: Outputs, recorded: Recorded, live: Live) -> None:
        self._turn, self._outputs, self._recorded = turn, outputs, recorded
        self.places, self.live = Places(turn), live
        self.differences: list[Difference] = []
        self.may_run: set[str | None] = set()
        """The calls that are let through, by id."""
        self.barred: dict[str, str] = {}
        """What was kept from starting and has nothing in its place, by its task's namespace."""
        self.notes: list[str] = []
        self.compares_requests = True
        self.lacks_records = self.has_halted = self.has_run_a_tool = False

    # The model

    def caller(self, real: Any) -> Any:
        return real if self.live.model else self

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
        if not place.turn and place.outer and place.outer.step and not place.outer.step.nested:
            self.bar(place.namespace, "an agent whose steps are not stored")
        step = place.step if request.wrap_up else self.places.step_for(place, "model")
        recorded = self._requests_of(place)
        if self.compares_requests and (change := change_in(request, recorded)):
            self._halt(self._at(place, "request", *change))
        reply = step.reply if step else None
        if request.wrap_up and (reply is None or NOTICE in reply.response_metadata):
            return AIMessage("")
        if not isinstance(reply, AIMessage):
            self._halt(*self._lack(place, "route", "a call of the model"))
        self.lacks_records |= not recorded
        place.reply = reply
        return reply.model_copy(deep=True)

    def output(self) -> Any:
        """A node in the agent's place may reach its model by any means, so it is not run."""
        if self.live.model:
            return None
        place = self.places.here()
        self.places.step_for(place, "model")
        step = self._instead_of(place, f"{place.node} is one of your own in the agent's place")
        return update_of(step, but=_BOOKS)

    def _requests_of(self, place: Place) -> list[RecordedRequest]:
        if not (place.turn and place.step):
            return []
        return self._recorded(place.turn.namespace).get(place.step.task_id, [])

    # The tools

    def result(self, call: ToolCall, tool: Any) -> Any:
        place = self.places.here()
        call = as_edited(call, read_state(get_config(), [EDITED_CALLS], own_writes=False))
        found = self._outputs.find(call, place)
        if found and not self._is_taken_alike(call, found, place):
            found = None
        if found and found.step.nested and tool and (tool.metadata or {}).get(IS_AGENT):
            self.places.take(place, found.step)  # the agent inside is replayed in its turn
            self.may_run.add(call["id"])
            return None
        if found and (output := self._outputs.of_tool(found, call, place)):
            return as_of_today(output, place) if self.live.model else output
        unknown = f"{call_text(call)}, which has no stored result"
        if call["name"] not in self.live.tools:
            self._halt(*self._lack(place, "call", unknown))
        self.differences += self._lack(place, "call", unknown)
        self.places.take(place, None)
        place.is_live = self.has_run_a_tool = True
        return None

    def _is_taken_alike(self, call: ToolCall, found: Result, place: Place) -> bool:
        """Whether a call that reached its tool still does, and one that was refused still is."""
        node = running_node(get_config())
        node = getattr(node, "spared", node)
        tool = getattr(node, "tools_by_name", {}).get(call["name"])
        if tool and (tool.metadata or {}).get(AS_STORED):
            return True
        why = refusal(call, tool)
        # The words for arguments that do not fit may be the user's own.
        has_errored = bool(tool and why and found.message and found.message.status == "error")
        if has_errored or bool(why) == was_refused(found.message):
            return True
        if not isinstance(node, ToolsNode) or node._around:  # they may run any call, or change it
            self.notes.append(
                f"A call of {call['name']} got its stored result, though "
                f"{why or 'it was refused then and fits now'}. That rests with a wrap_tool_call or "
                "a tools node of your own, which a replay does not run."
            )
            return True
        if why:
            text = call_text(call)
            self._halt(self._at(place, "call", f"{text} runs", f"it is refused: {why}"))
        return False

    # People

    def answer(self, place: Place, question: Any) -> list[Any]:
        """What a person said to this pause, if they did. An approval holds for its calls alone."""
        if calls := calls_asked_about(question):
            asked = (s for s in [place.step, *self.places.left_in(place.turn)] if s and s.pauses)
            same = (s for s in asked if calls_asked_about(s.pauses[-1].question) == calls)
            self.places.take(place, next(same, None))
        pauses = place.step.pauses[place.answers_given :] if place.step else ()
        place.answers_given += 1
        if not pauses:
            self.differences += self._lack(place, "pause", f"a pause in {place.node}")
        return [pause.answer for pause in pauses[:1] if pause.is_answered]

    def went_further(self) -> bool:
        """Whether the stored turn has steps left. If not, what an interrupt point holds stays."""
        left = (step for _, turn in self._turn.walk() for step in self.places.left_in(turn))
        return not is_open(self._turn) or any(step.status == "finished" for step in left)

    # Nodes that cannot be run

    def bar(self, namespace: str, what: str) -> NoReturn:
        place = self.places.find(namespace)
        self.barred[namespace] = f"{place.node if place else 'the graph'} calls {what}"
        raise Barred

    def stored_output(self) -> Any:
        """What the asking task's node returned then, in place of all that was barred within it."""
        place = self.places.here()
        names = (place.namespace, place.node)
        why = [self.barred.pop(n) for n in [*self.barred] if n.partition("|")[0] in names]
        step = self._instead_of(place, min(why, default=f"{place.node} calls a model or a tool"))
        output = self._outputs.of_node(step, place.turn)
        return as_of_today(output, place) if self.live.model else output

    def _instead_of(self, place: Place, why: str) -> StoredStep:
        if not place.step or place.step.status != "finished":
            self._halt(*self._lack(place, "route", f"the node {why}"))
        place.not_run = why
        self.notes.append(f"The node {why}: its stored output took its place.")
        return place.step

    # Where the stored turn has no answer

    def _lack(self, place: Place, kind: Kind, found: str) -> list[Difference]:
        """That is a difference, unless the stored turn went no further itself."""
        turn, step = place.turn, place.step
        was_done = step and any(m.type == "ai" or has_run(m) or was_refused(m) for m in step.made)
        if turn and is_open(turn) and not was_done:
            if is_open(self._turn):
                return []
            if not self.live.model and (outer := place.went_on_in):
                self.bar(outer.namespace, "an agent that did not finish")
        expected = (
            " and ".join(call_text(c.call) for c in (step.calls if step else ()))
            or f"no such {kind}"
        )
        if step and step.calls and any(map(was_refused, step.made)):
            expected += " is refused"
        if kind == "route" and not step and (left := self.places.left_in(turn)):
            expected = f"the node {left[0].node}"
        if turn and kind == "route" and not any(s.made for s in self.places.left_in(turn)[:-1]):
            kind, expected = "stop_reason", f"the turn ends as {turn.ending}"
        return [self._at(place, kind, expected, found)]

    def _halt(self, *difference: Difference) -> NoReturn:
        self.has_halted = True
        self.differences += difference
        raise Halt

    def _at(self, place: Place, kind: Kind, expected: str, found: str) -> Difference:
        if not (turn := place.turn):
            return Difference(kind, expected, found, 1, place.outer.node if place.outer else "")
        return Difference(kind, expected, found, number_of(place.step, turn), name_of(turn))
