"""The stand-in at the two gates: it answers for the model and the tools of one stored turn."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, NoReturn

from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.config import get_config
from langgraph.graph import START

from glassloop.base.fates import Refused
from glassloop.base.io import Io, Node
from glassloop.base.metadata_keys import CORRECTIONS, DURATION
from glassloop.base.meter import Meter
from glassloop.base.stand_in import StandIn
from glassloop.base.upstream.stored_tasks import EDITED_CALLS, as_edited
from glassloop.base.upstream.tasks import read_state
from glassloop.experiments.replay.compare import call_key, in_words, is_open
from glassloop.experiments.replay.outputs import Outputs, update_of
from glassloop.experiments.replay.places import Mismatch, Place, Places
from glassloop.experiments.replay.requests import change_in
from glassloop.models.reliable import Request
from glassloop.nodes.tools.arguments import faults_in
from glassloop.nodes.tools.convert import IS_AGENT
from glassloop.threads.reading import RecordedRequest, StoredStep, StoredTurn, was_invalid

Recorded = Callable[[str], Mapping[str, list[RecordedRequest]]]
"""The requests of a namespace, by their tasks' ids."""

AS_STORED = "glassloop_as_stored"
"""In the metadata of a tool that was made from a record, and so cannot have changed."""

_UNRECORDED = "Requests were not compared where they were not recorded (record=True)."


class Live(NamedTuple):
    """What is real in a replay."""

    model: bool = False
    tools: Collection[str] = ()


class Halt(BaseException):
    """Ends a replay. It is no `Exception`, so that no retry or error handling takes it up."""


class Barred(Halt):
    """A call was about to be made for which only the stored output of its node can stand in."""


class Player(StandIn):
    """It judges nothing: where the stored turn has no answer, it notes that and halts."""

    def __init__(self, turn: StoredTurn, outputs: Outputs, recorded: Recorded, live: Live) -> None:
        self._outputs, self._recorded = outputs, recorded
        self.places, self.live = Places(turn), live
        self.may_run: set[str | None] = set()
        """The calls that are let through, by id."""
        self.barred: dict[str, str] = {}
        """What was kept from starting and has nothing in its place, by its task's namespace."""
        self.notes: list[str] = []
        self.compares_requests = True

    # The model

    def caller(self, real: Any) -> Any:
        return real if self.live.model or self.places.here().is_live else self

    async def has_native_output(self, request: Request, io: Io) -> bool:
        """As it was then. Asking today's model might reach its server."""
        place = self.places.here()
        if recorded := self.requests_of(place):
            return "response_format" in recorded[0].settings
        shapes = {shape.name for shape in request.output.shapes}
        replies = place.turn.replies if place.turn else ()
        return shapes.isdisjoint(call["name"] for reply in replies for call in reply.tool_calls)

    async def reply(self, request: Request, io: Io) -> AIMessage:
        place, is_agents = self.places.here(), bool(request.state)
        if not place.turn and place.outer and place.outer.step and not place.outer.step.nested:
            self.bar(place.namespace, "an agent whose steps are not stored")
        if not request.wrap_up:
            self.places.take_model_step(place)
        recorded = self.requests_of(place)
        if self.compares_requests and (change := change_in(request, recorded)):
            self._halt(place, change)
        if not is_agents and _keeps_no_reply(place, request):
            self.bar(place.namespace, "a model")
        if not (reply := place.step and place.step.models_reply):
            if request.wrap_up:
                return AIMessage("")
            place.lacks_reply = True
            self._halt(place)
        if not recorded:
            self.notes.append(_UNRECORDED)
        if not place.reply:
            _count(place.step)
        place.reply = reply
        return reply.model_copy(deep=True)

    def output(self) -> Any:
        """A node in the agent's place may reach its model by any means, so it is not run."""
        if self.live.model:
            return None
        self.places.take_model_step(place := self.places.here())
        step = self._spare(place, f"{place.node} is one of your own in the agent's place")
        return update_of(step, but=("step_count", "stop_reason"))

    def requests_of(self, place: Place) -> list[RecordedRequest]:
        if not (place.turn and place.step):
            return []
        return self._recorded(place.turn.namespace).get(place.step.task_id, [])

    # The tools

    def result(self, call: ToolCall, tool: Any, is_wrapped: bool) -> Any:
        place, marks = self.places.here(), (tool and tool.metadata) or {}
        call = as_edited(call, read_state(get_config(), [EDITED_CALLS], own_writes=False))
        if found := self._outputs.find(call, place):
            if AS_STORED not in marks:
                self._check_fit(place, call, tool, found.stored.result, is_wrapped)
            if found.step.nested and IS_AGENT in marks:
                self.places.take(place, found.step)  # The agent inside is replayed in its turn.
                self.may_run.add(call["id"])
                return None
            if output := self._outputs.of_tool(found, call, place):
                if found.stored is found.step.calls[0]:
                    _count(found.step)
                return output
        return self._without_result(place, call, is_wrapped)

    def _without_result(self, place: Place, call: ToolCall, is_wrapped: bool) -> ToolMessage | None:
        stored = {call_key(one.call): one for one in (place.step.calls if place.step else ())}
        twin = stored.get(call_key(call))
        if twin and twin.fate == Refused("limit") and call["name"] not in self.live.tools:
            self.notes.append(f"A call of {call['name']} was past a limit then, and is not today.")
            return twin.result  # It may have been a `Budget`. If not, the turn ends otherwise.
        if twin and twin.result and is_wrapped and place.step and place.step.pauses:
            return twin.result  # A wrapper asked a person, and a replay does not run wrappers.
        was_due, then = twin or not stored, [one.call for one in stored.values()]
        if not (was_due and place.turn and is_open(place.turn)):
            unknown = f"{in_words([call])}, which has no stored result"
            place.mismatch = Mismatch("call", in_words(then) or "no such call", unknown)
        if call["name"] not in self.live.tools:
            self._halt(place)
        place.is_live = True
        return None

    def _check_fit(
        self, place: Place, call: ToolCall, tool: Any, stored: Any, is_wrapped: bool
    ) -> None:
        """A call that reached its tool must still do so, and one that was refused still be."""
        faults = faults_in(call, tool) if tool else "the agent has no such tool"
        # The words for arguments that do not fit may be the user's own.
        in_own_words = tool and faults and stored and stored.status == "error"
        if in_own_words or bool(faults) == was_invalid(stored):
            return
        if not is_wrapped:
            then, now = ("runs", f"is refused: {faults}") if faults else ("is refused", "runs")
            self._halt(place, Mismatch("call", f"{in_words([call])} {then}", f"it {now}"))
        self.notes.append(
            f"A call of {call['name']} got its stored result, though "
            f"{faults or 'it was refused then and fits now'}. That rests with a wrap_tool_call or "
            "a tools node of your own, which a replay does not run."
        )

    # People

    def steered(self, config: RunnableConfig, *, is_leaving: bool = False) -> Any:
        place = self.places.enter(config["metadata"])  # Its task has not begun, or has ended.
        step = place.step
        if is_leaving:
            if step and step.kind == "model" and step.went_to == (step.node,):
                return HumanMessage("")  # It came back for a message, which a fork may have left.
            step = next(iter(self.places.left_in(place.turn)), None)
        return update_of(step)["messages"][0] if step and step.kind == "steer" else None

    # Nodes that cannot be run

    def graph(self, real: Any) -> Any:
        """The graph, where a node that reaches for a model or a tool gives its stored output.

        The agent's own nodes do not: with a stored step in their place, nothing would be checked.
        """
        self._outputs.learn_routes(real)
        nodes = {
            name: node.copy({"bound": _Spared(node.bound, self, "step_count" in real.channels)})
            for name, node in real.nodes.items()
            if name != START and getattr(node.bound, "loop_role", "tools") == "tools"
        }
        return real.copy({"nodes": {**real.nodes, **nodes}})

    def bar(self, namespace: str, what: str) -> NoReturn:
        place = self.places.find(namespace)
        self.barred[namespace] = f"{place.node if place else 'the graph'} calls {what}"
        raise Barred(namespace)

    def stored_output(self, barred: Barred, is_ours: bool) -> Any:
        """What the asking task's node returned then, in place of all that was barred within it."""
        place = self.places.here()

        def is_within(namespace: str) -> bool:
            names = [place.namespace] if place.outer else [place.namespace, place.node]
            return any(f"{namespace}|".startswith(f"{name}|") for name in names)

        if place.outer and not is_within(barred.args[0]):
            raise barred
        why = [self.barred.pop(namespace) for namespace in [*self.barred] if is_within(namespace)]
        step = self._spare(place, min(why, default=f"{place.node} calls a model or a tool"))
        return self._outputs.of_node(step, place, is_ours)

    def _spare(self, place: Place, why: str) -> StoredStep:
        if not place.step or place.step.status != "finished":
            place.lacks_reply = True
            self._halt(place)
        if not place.reply:
            _count(place.step)
        place.is_spared = True
        self.notes.append(f"The node {why}: its stored output took its place.")
        return place.step

    def _halt(self, place: Place, mismatch: Mismatch | None = None) -> NoReturn:
        """If only a nested turn went no further, go on in the run around it, as happened then."""
        place.mismatch = place.mismatch or mismatch
        is_at_its_end = not place.mismatch and place.turn and is_open(place.turn)
        if is_at_its_end and not self.live.model and (outer := place.went_on_in):
            self.bar(outer.namespace, "an agent that did not finish")
        raise Halt


class _Spared(Node):
    def __init__(self, node: Runnable[Any, Any], player: Player, is_ours: bool) -> None:
        self._node, self._player, self._is_ours = node, player, is_ours

    def __getattr__(self, name: str) -> Any:
        """Tools nodes look at each other."""
        return getattr(self._node, name)

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        try:
            return await io.invoke(self._node, input, config)
        except Barred as barred:
            return self._player.stored_output(barred, self._is_ours)


def _keeps_no_reply(place: Place, request: Request) -> bool:
    """For a node that calls `reliable(model)` itself: whether the thread lacks what it asks for.

    The thread has it only if the node made one call, and added the reply as a message.
    """
    step = place.step
    if not (step and place.turn) or step.status != "finished":
        return False
    if not (reply := step.models_reply):  # A node that gives replies was at a limit here.
        return not any(other.reply for other in place.turn.steps if other.node == step.node)
    metadata = reply.response_metadata
    # One reply may take several calls, as in JSON mode. Its usage is then that of them all.
    own_tokens = reply.usage_metadata["total_tokens"] if reply.usage_metadata else 0
    has_more_tokens = sum(usage.total_tokens for usage in step.usages) > own_tokens
    made_more_calls = has_more_tokens and len(step.usages) > 1 + len(metadata.get(CORRECTIONS, ()))
    return bool(place.reply or request.output or made_more_calls) or DURATION not in metadata


def _count(step: StoredStep | None) -> None:
    """Tell the meter what a step's model calls used, so that caps are reached as they were."""
    for usage in step.usages if step else ():
        Meter.of().count_call(usage)
